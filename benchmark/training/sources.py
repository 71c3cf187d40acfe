"""Where a run's pretrained weights and patch features come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmark.datasets.cohort import Cohort
from benchmark.errors import UserError
from benchmark.scoring.results import WeightsRecord
from benchmark.settings import Settings
from benchmark.storage import key, sha256
from gncaf.encoders import ENCODERS, Encoder, PatchEncoder, find_encoder
from gncaf.weights import HubWeights, WeightsError

IMPORTED = "imported"
"""The `encoder` setting that means the features named by the cohort's card."""


@dataclass
class WeightsFile:
    """Nothing is downloaded or read until `path` or `record` is asked for."""

    name: str
    hub: HubWeights
    local: Path | None
    alternative: str

    @property
    def is_at_hand(self) -> bool:
        return self.local.is_file() if self.local else self.hub.cached() is not None

    @cached_property
    def path(self) -> Path:
        if self.local and not self.local.is_file():
            raise UserError(f"{self.local}, given as the weights of {self.name}, is not a file.")
        try:
            return self.local or self.hub.fetch()
        except WeightsError as error:
            raise UserError(
                f"The weights of {self.name} cannot be had. {error} If you have the file, pass "
                f"--weights {self.name}=FILE. Or {self.alternative}; results will say so."
            ) from error

    @cached_property
    def record(self) -> WeightsRecord:
        source = self.local.name if self.local else f"{self.hub.repository}/{self.path.name}"
        return WeightsRecord(source=source, sha256=sha256(self.path))


@dataclass
class FeatureSource:
    name: str
    width: int
    size: int = 0
    encoder: Encoder | None = None
    weights: WeightsFile | None = None
    """None for features that were imported."""
    origin: str = ""

    @property
    def key(self) -> str:
        if not (self.encoder and self.weights):
            return key(self.name, self.origin)
        return key(self.name, self.size, self.encoder.normalisation, self.weights.record.sha256)

    @property
    def saw_tcga(self) -> bool | None:
        return self.encoder.pretrained_on_tcga if self.encoder else None

    def build(self, pretrained: bool = True) -> PatchEncoder:
        if not (self.encoder and self.weights):
            raise UserError(
                f"This model runs the encoder itself, and {self.name} is only features. "
                "Name one with --encoder."
            )
        if not pretrained:
            return self.encoder.build(self.size)
        return self.encoder.load(self.weights.path, self.size)


class Sources:
    """Hands out each weights file once, so that it is found and hashed once."""

    def __init__(self, local: Mapping[str, Path]) -> None:
        self._local = local
        self.files: dict[str, WeightsFile] = {}

    def start(self, model: str, hub: HubWeights) -> WeightsFile:
        return self._file(model, hub, "start from random weights with --set pretrained=false")

    def encoder(self, settings: Settings) -> FeatureSource:
        encoder = find_encoder(settings.encoder)
        name = next((name for name in ENCODERS if ENCODERS[name] is encoder), settings.encoder)
        others = ", ".join(
            other for other, each in ENCODERS.items() if not each.weights.gated and other != name
        )
        weights = self._file(
            name, encoder.weights, f"choose another encoder with --encoder NAME ({others})"
        )
        return FeatureSource(
            name, encoder.width, settings.encoder_size or encoder.size, encoder, weights
        )

    def features(self, settings: Settings, cohort: Cohort) -> FeatureSource:
        if settings.encoder != IMPORTED:
            return self.encoder(settings)
        width, imported = cohort.slides[0].survey.feature_width, cohort.card.features
        if not (width and imported):
            raise UserError(f"{cohort.card.file} has no [features] to import.")
        return FeatureSource(f"{imported.encoder} (imported)", width, origin=cohort.key)

    def require_all(self) -> None:
        """Find every file now, and report all that are missing together."""
        missing = []
        for file in self.files.values():
            try:
                file.record  # noqa: B018 (finds and hashes it)
            except UserError as error:
                missing.append(str(error))
        if missing:
            raise UserError("\n".join(missing))

    def _file(self, name: str, hub: HubWeights, alternative: str) -> WeightsFile:
        return self.files.setdefault(
            name, WeightsFile(name, hub, self._local.get(name.lower()), alternative)
        )
