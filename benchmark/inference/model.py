"""A model's predictions for a set of patches, at the card's resolution."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from baselines.segmenter import Batch, Segmenter
from benchmark.console import ProgressCallback, share_of
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.errors import UserError
from benchmark.parallel import made_ahead
from benchmark.scoring.predictor import Patch, Predictions, Shares, SlidePredictor, without_ignored
from benchmark.training.batches import Inputs, PatchSet, ScoringBatches, load
from benchmark.training.device import Device
from benchmark.training.heap import release_freed_memory
from benchmark.training.memory import fill_memory, has_memory

BATCHES_BETWEEN_RELEASES = 16
MEMORY_SHARE = 0.25


class Output(NamedTuple):
    logits: Tensor
    classes: Tensor
    is_finite: Tensor


class ModelPredictor(SlidePredictor):
    """Runs a model on patches, for scoring, validation and `predict` alike."""

    def __init__(self, model: Segmenter, inputs: Inputs, device: Device) -> None:
        self._model, self._inputs, self._device = model, inputs, device
        self._compiled: Callable[[Batch], Tensor] | None = None

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        return self.patches(PatchSet(slides, "tissue", self._inputs), progress)

    def patches(
        self, patches: PatchSet, progress: ProgressCallback = lambda *_: None, packed: bool = False
    ) -> Predictions:
        with closing(patches), closing(self._patches(patches, packed, progress)) as pairs:
            stream = (patch for patch, _ in pairs)
            for each in patches.slides:
                yield each.slide, islice(stream, len(each))

    def logits(
        self, slides: Sequence[IndexedSlide], progress: ProgressCallback
    ) -> Iterator[Tensor]:
        """Those of the patches that `predict` gives, in order, and still on the device."""
        patches = PatchSet(slides, "tissue", self._inputs)
        with closing(patches), closing(self._patches(patches, False, progress)) as pairs:
            yield from (logits for _, logits in pairs)

    @torch.no_grad()
    def start(self, batch: dict[str, Tensor], side: int, patches: int = 0) -> Output:
        """Start one batch on the device, without waiting. `patches` is the size of the job."""
        inputs = self._device.send({name: batch[name] for name in self._model.inputs})
        if self._model.training:
            self._model.eval()
        with self._device.autocast():
            forward: Callable[[Batch], Tensor] = self._model.forward
            if (device := self._device.for_inference(patches)).compiles:
                self._compiled = self._compiled or device.compile(forward, lambda run: run(inputs))
                forward = self._compiled
            logits = forward(inputs).float().contiguous(memory_format=torch.channels_last)
        is_finite = logits.sum().isfinite()
        if logits.shape[-1] != side:
            logits = torch.nn.functional.interpolate(logits, side, mode="bilinear")
        return Output(logits, logits.max(dim=1).indices.byte(), is_finite)

    def _patches(
        self, patches: PatchSet, packed: bool, progress: ProgressCallback
    ) -> Generator[tuple[Patch, Tensor]]:
        if has_memory(patches):
            fill_memory(self._model, patches, self._device, share_of(progress, 0, MEMORY_SHARE))
            progress = share_of(progress, MEMORY_SHARE, 1)
        batches = ScoringBatches(patches, packed)
        side, ahead = patches.slides[0].slide.card.patch_size, None
        loading = load(batches, range(len(batches)), self._device)
        with closing(loading if self._device.loaders else made_ahead(loading)) as loaded:
            for number, (batch, following) in enumerate(pairwise(chain(loaded, [None]))):
                assert batch
                output = ahead or self.start(batch, side, len(patches))
                if not output.is_finite:
                    raise UserError(
                        "The model diverged: its output is not finite. Lower learning_rate."
                    )
                classes, truths = output.classes.cpu().numpy(), batch["mask"].numpy()
                # The device works on the next batch while the caller counts this one.
                ahead = self.start(following, side, len(patches)) if following else None
                progress((number + 1) / len(batches))
                if (number + 1) % BATCHES_BETWEEN_RELEASES == 0:
                    release_freed_memory()
                for place, index in enumerate(batches.indices[number]):
                    truth, logits = truths[place], output.logits[place]
                    prediction = without_ignored(classes[place], truth)
                    probabilities = partial(_probabilities, logits)
                    yield Patch(patches.box(index), truth, prediction, probabilities), logits


def _probabilities(logits: Tensor) -> Shares:
    return logits.contiguous().softmax(0).cpu().numpy()
