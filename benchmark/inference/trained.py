"""A trained model as a predictor of slides, with any kind of inference."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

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
        screen = Screen.load(folder / SCREEN_FILE) if inference == "screen" else None
        spec = trained_spec(folder, record, plugins)
        settings = Settings.of(spec, "paper", record.settings, folder / RECORD_FILE)
        network, recipe, encoding, context = settings
        source = kept_encoder(folder, record, encoding, recipe) if encoding else None
        classes = len(record.cohort.classes)
        config = ModelConfig(spec, classes, network, encoding, context, source)
        self.config = config.with_finer_features()
        load_trained_weights(folder, model := self.config.build(pretrained=False))
        check_outputs(folder, model, self.config)
        frozen, inputs = self.config.frozen_encoder, self.config.inputs()
        # Compiling an encoder repays itself over a cohort, and not over a few new slides.
        encoder = SlideEncoder(frozen, device, compiles=False) if frozen else None
        self._set_up = partial(device.set_up, recipe, network.thinning)
        device = self._set_up()
        kind = FlippingPredictor if flips else ModelPredictor
        on_grid = EncodingPredictor(kind(device.place(model), inputs, device), encoder)
        self._predictor: SlidePredictor = on_grid
        if inference != "grid":
            neighbourhood = self.config.neighbourhood
            self._predictor = Blend(
                on_grid.logits, neighbourhood.offsets if neighbourhood else None
            )
        if screen:
            self._predictor = Screened(self._predictor, screen)

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        self._set_up()  # The caller may have changed torch's settings since.
        return self._predictor.predict(slides, progress)
