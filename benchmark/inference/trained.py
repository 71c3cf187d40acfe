"""A trained model as a predictor of slides, with any kind of inference."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

from baselines.segmenter import Segmenter
from benchmark.console import ProgressCallback, share_of
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.inference.blending import Blend
from benchmark.inference.flips import FlippingPredictor
from benchmark.inference.model import ModelPredictor
from benchmark.inference.run_folder import (
    check_outputs,
    kept_encoder,
    load_record,
    load_trained_weights,
    trained_spec,
)
from benchmark.inference.screen import SCREEN_FILE, Screen, Screened
from benchmark.scoring.names import Inference
from benchmark.scoring.predictor import Predictions, SlidePredictor
from benchmark.scoring.results import RECORD_FILE
from benchmark.training.device import Device
from benchmark.training.features import SlideEncoder
from benchmark.training.model_config import ModelConfig
from benchmark.training.settings import Settings


class EncodingPredictor(SlidePredictor):
    """A model on each slide's grid, after its frozen encoder, if it has one."""

    def __init__(self, model: ModelPredictor, encoder: SlideEncoder | None) -> None:
        self._model, self._encoder = model, encoder

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        return self._model.predict(slides, self._encode(slides, progress))

    def logits(
        self, slides: Sequence[IndexedSlide], progress: ProgressCallback
    ) -> Iterator[Tensor]:
        return self._model.logits(slides, self._encode(slides, progress))

    def _encode(
        self, slides: Sequence[IndexedSlide], progress: ProgressCallback
    ) -> ProgressCallback:
        """Returns what is left of `progress`."""
        if not self._encoder:
            return progress
        self._encoder.encode(slides, share_of(progress, 0, 0.5))
        return share_of(progress, 0.5, 1)


def slide_predictor(
    model: Segmenter,
    config: ModelConfig,
    set_up: Callable[[], Device],
    inference: Inference,
    folder: Path,
    flips: bool = False,
) -> SlidePredictor:
    """A trained model with its encoder and, from its run's `folder`, any screen."""
    frozen = config.frozen_encoder
    # Compiling an encoder repays itself over a cohort, and not over a few new slides.
    encoder = SlideEncoder(frozen, set_up(), compiles=False) if frozen else None
    device, kind = set_up(), FlippingPredictor if flips else ModelPredictor
    on_grid = EncodingPredictor(kind(device.place(model), config.inputs(), device), encoder)
    if inference == "grid":
        return on_grid
    blend = Blend(on_grid.logits, config.neighbourhood.offsets if config.neighbourhood else None)
    return Screened(blend, Screen.load(folder / SCREEN_FILE)) if inference == "screen" else blend


class TrainedRun(SlidePredictor):
    """A run's model with its encoder. Code in its folder runs only if `plugins` names it."""

    def __init__(
        self,
        folder: Path,
        device: Device,
        plugins: Sequence[Path] = (),
        inference: Inference = "grid",
        flips: bool = False,
    ) -> None:
        self.folder, self.record = folder, (record := load_record(folder))
        spec = trained_spec(folder, record, plugins)
        settings = Settings.of(spec, "paper", record.settings, folder / RECORD_FILE)
        network, recipe, encoding, context = settings
        source = kept_encoder(folder, record, encoding, recipe) if encoding else None
        classes = len(record.cohort.classes)
        config = ModelConfig(spec, classes, network, encoding, context, source)
        self.config = config.with_finer_features()
        load_trained_weights(folder, model := self.config.build(pretrained=False))
        check_outputs(folder, model, self.config)
        self._set_up = partial(device.set_up, recipe, network.thinning)
        self._predictor = slide_predictor(
            model, self.config, self._set_up, inference, folder, flips
        )

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        self._set_up()  # The caller may have changed torch's settings since.
        return self._predictor.predict(slides, progress)
