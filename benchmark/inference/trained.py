"""A trained run, loaded from its folder as a predictor."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmark.console import ProgressCallback, share_of
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.inference.model import ModelPredictor
from benchmark.inference.run_folder import (
    check_outputs,
    kept_encoder,
    load_record,
    load_trained_weights,
    trained_spec,
)
from benchmark.scoring.predictor import Predictions, SlidePredictor
from benchmark.scoring.results import RECORD_FILE
from benchmark.training.device import Device
from benchmark.training.features import SlideEncoder
from benchmark.training.model_config import ModelConfig
from benchmark.training.settings import Settings


class TrainedRun(SlidePredictor):
    """A run's model with its encoder. Code in its folder runs only if `plugins` names it."""

    def __init__(self, folder: Path, device: Device, plugins: Sequence[Path] = ()) -> None:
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
        frozen = self.config.frozen_encoder
        # Compiling an encoder repays itself over a cohort, and not over a few new slides.
        self._encoder = SlideEncoder(frozen, device, compiles=False) if frozen else None
        self._set_up = partial(device.set_up, recipe, network.thinning)
        device = self._set_up()
        self._predictor = ModelPredictor(device.place(model), self.config.inputs(), device)

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        self._set_up()  # The caller may have changed torch's settings since.
        if self._encoder:
            self._encoder.encode(slides, share_of(progress, 0, 0.5))
            progress = share_of(progress, 0.5, 1)
        return self._predictor.predict(slides, progress)
