"""The memory of a context method that embeds its neighbours with the model's own encoder."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from baselines.segmenter import Segmenter
from benchmark.console import ProgressCallback
from benchmark.datasets.store import SlidePatches, View
from benchmark.training.batches import SCORING_BATCH, PatchSet, load
from benchmark.training.device import Device
from benchmark.training.neighbourhoods import Memory


def has_memory(patches: PatchSet) -> bool:
    return bool((context := patches.inputs.context) and isinstance(context.nodes, Memory))


@torch.no_grad()
def fill_memory(
    model: Segmenter,
    patches: PatchSet,
    device: Device,
    progress: ProgressCallback = lambda *_: None,
) -> None:
    """Embed every patch within reach of `patches`, if they have a memory.

    It follows from the weights and the slide alone, and takes two bytes for each channel of the
    bottleneck. The model is left in evaluation mode.
    """
    if not has_memory(patches):
        return
    clear_memory(patches)
    model.eval()
    slides = [each.within_reach for each in patches.neighbourhoods]
    views = {name: patches.inputs.views[name] for name in model.views}
    with closing(_Images(slides, views)) as images:
        for number, batch in enumerate(load(images, range(len(images.rows)), device)):
            with device.autocast():
                embeddings = model.embed(device.send(batch)).half().cpu().numpy()
            slide, rows = images.rows[number]
            if (own := patches.neighbourhoods[slide]).memory is None:
                own.memory = np.empty((len(slides[slide]), embeddings.shape[1]), np.float16)
            own.memory[rows] = embeddings[: len(rows)]
            progress((number + 1) / len(images.rows))


def clear_memory(patches: PatchSet) -> None:
    for each in patches.neighbourhoods:
        each.memory = None


class _Images(Dataset[dict[str, Tensor]]):
    """Batches of one shape. Each slide starts a batch, so that no other slide can affect it."""

    def __init__(self, slides: Sequence[SlidePatches], views: Mapping[str, View]) -> None:
        self._slides, self._views, self._open = slides, views, 0
        self.rows = [
            (slide, range(len(patches))[first : first + SCORING_BATCH])
            for slide, patches in enumerate(slides)
            for first in range(0, len(patches), SCORING_BATCH)
        ]

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        slide, rows = self.rows[number]
        if slide != self._open:
            self.close()
            self._open = slide
        padded = np.arange(SCORING_BATCH) % len(rows)
        return {
            name: torch.from_numpy(self._slides[slide].read(rows, view)[padded])
            for name, view in self._views.items()
        }

    def close(self) -> None:
        self._slides[self._open].close()
