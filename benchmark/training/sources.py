"""Where a run's pretrained weights and patch features come from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.extensions import Extension, extensions
from benchmark.errors import UserError
from benchmark.scoring.results import WeightsRecord
from benchmark.storage import key, sha256
from benchmark.training.settings import EncoderOptions
from gncaf.encoders import ENCODERS, Encoder, PatchEncoder, encoder_name, find_encoder
from gncaf.encoders.encoder import FINE_CELLS
from gncaf.weights import HubWeights, WeightsError, commit_of

if TYPE_CHECKING:  # It brings in the slide libraries, which `doctor` does without.
    from benchmark.datasets.cohort import Cohort

IMPORTED = "imported"
"""The `encoder` setting that means the features named by the cohort's card."""


@dataclass
class WeightsFile:
    """Pretrained weights. Nothing is downloaded or read until `path` or `record` is asked for."""

    name: str
    hub: HubWeights
    local: Path | None
    alternative: str

    @property
    def is_cached(self) -> bool:
        return self.local.is_file() if self.local else self.hub.cached() is not None

    @cached_property
    def path(self) -> Path:
        if self.local and not self.local.is_file():
            raise UserError(f"{self.local}, given as the weights of {self.name}, is not a file.")
        try:
            return self.local or self.hub.fetch()
        except WeightsError as error:
            raise UserError(
                f"The weights of {self.name} could not be downloaded. {error} "
                "If you have the file, pass "
                f"--weights {self.name}=FILE. Or {self.alternative}; results will say so."
            ) from error

    @cached_property
    def record(self) -> WeightsRecord:
        source = self.local.name if self.local else f"{self.hub.repository}/{self.path.name}"
        if not self.local and (commit := commit_of(self.path)):
            source += f"@{commit}"
        return WeightsRecord(source=source, sha256=sha256(self.path))

    @cached_property
    def is_users(self) -> bool:
        """Whether it is a file of the user's that is not known to be the published one."""
        published = self.hub.cached() if self.local and self.is_cached else None
        return bool(self.local) and not (published and sha256(published) == self.record.sha256)

    @property
    def label(self) -> str:
        return (
            f"{self.name} (own weights {self.local.name})"
            if self.local and self.is_users
            else self.name
        )

    @contextmanager
    def checked(self) -> Iterator[Path]:
        """The file, for reading. It is an error if it is not the one that was hashed."""
        expected = self.record.sha256
        yield self.path
        if sha256(self.path) != expected:
            raise UserError(f"{self.path} has changed since it was hashed. Run the command again.")


@dataclass
class FeatureSource:
    name: str
    width: int
    size: int = 0
    encoder: Encoder | None = None
    weights: WeightsFile | None = None
    """None for features that were imported."""
    origin: str = ""
    fast: bool = True
    """Whether it may be run in bfloat16."""
    revision: str = ""
    fine_width: int = 0
    """Of each cell's finer feature, if those follow the patch's own within `width`."""
    extension: Extension | None = field(default=None, compare=False)
    """Set for a plugin's encoder."""

    def __getstate__(self) -> dict[str, Any]:
        """A plugin's encoder travels as its extension, which knows how to load it."""
        return vars(self) | ({"encoder": None} if self.extension else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.encoder = self.extension.value if self.extension else self.encoder

    @property
    def patch_width(self) -> int:
        """Of the feature of a whole patch."""
        return self.width - FINE_CELLS**2 * self.fine_width

    def with_finer_features(self) -> FeatureSource:
        """The source of finer features too, if it has them."""
        fine = self.encoder.fine_width if self.encoder else 0
        return replace(self, width=self.patch_width + FINE_CELLS**2 * fine, fine_width=fine)

    @property
    def _extras(self) -> list[object]:
        """For keys. Empty for a built-in encoder's plain features."""
        own = self.extension
        extras = [self.fine_width, own and (own.name, own.plugin.digest)]
        return [each for each in extras if each]

    @property
    def label(self) -> str:
        return self.weights.label if self.weights else self.name

    @property
    def architecture_key(self) -> str:
        network = self.encoder and self.encoder.network
        options = [getattr(network, name, None) for name in ("args", "keywords")]
        return key(self.name, self.size, options, *self._extras)

    @property
    def key(self) -> str:
        if not (self.encoder and self.weights):
            return key(self.name, self.origin)
        weights = self.weights.record.sha256
        return key(
            self.size, self.encoder.normalisation, weights, self.fast, self.revision, *self._extras
        )

    @property
    def saw_tcga(self) -> bool | None:
        if not (self.encoder and self.weights) or self.weights.is_users:
            return None
        return self.encoder.pretrained_on_tcga

    def build(self, pretrained: bool = True) -> PatchEncoder:
        if not (self.encoder and self.weights):
            raise UserError(
                f"This model runs the encoder itself, and {self.name} is only features. "
                "Name one with --encoder."
            )
        if not pretrained:
            return self.encoder.build(self.size)
        with self.weights.checked() as file:
            return self.encoder.load(file, self.size)


class Sources:
    """Hands out each weights file once, so that it is found and hashed once."""

    def __init__(self, local: Mapping[str, Path]) -> None:
        self._local = {encoder_name(name).lower(): file for name, file in local.items()}
        self.files: dict[str, WeightsFile] = {}

    def pretrained(self, model: str, hub: HubWeights) -> WeightsFile:
        return self._file(model, hub, "start from random weights with --set pretrained=false")

    def encoder(self, options: EncoderOptions, fast: bool = True) -> FeatureSource:
        name, wanted, encoder = options.encoder, options.encoder_size, find_encoder(options.encoder)
        others = ", ".join(
            n for n, each in ENCODERS.items() if not each.weights.gated and n != name
        )
        alternative = f"choose another encoder with --encoder NAME ({others})"
        size = encoder.fitting_size(wanted or encoder.size)
        if wanted not in (size, None, options.demo["encoder_size"]):
            raise UserError(f"{name} cannot read {wanted} px. Use --set encoder_size={size}.")
        weights = self._file(name, encoder.weights, alternative)
        own = next(iter(extensions({"encoder": name})), None)
        return FeatureSource(name, encoder.width, size, encoder, weights, fast=fast, extension=own)

    def features(self, options: EncoderOptions, fast: bool, cohort: Cohort) -> FeatureSource:
        if options.encoder != IMPORTED:
            return self.encoder(options, fast)
        width, imported = cohort.slides[0].index.feature_width, cohort.card.features
        if not (width and imported):
            raise UserError(f"{cohort.card.file} has no [features] to import.")
        origin = key([slide.index.features_digest for slide in cohort.slides])
        return FeatureSource(f"{imported.encoder} (imported)", width, origin=origin)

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
        new = WeightsFile(name, hub, self._local.get(name.lower()), alternative)
        if (file := self.files.setdefault(name, new)).hub != hub:
            raise UserError(
                f"{name} names both a model and an encoder, with other weights. Rename one of them."
            )
        return file
