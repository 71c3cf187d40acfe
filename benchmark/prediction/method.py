"""What decides a prediction: one run or an ensemble of them, and the kind of inference."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from benchmark.console import ProgressCallback, say
from benchmark.datasets.card import Card
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.errors import UserError
from benchmark.inference.ensemble import Ensemble, check_alike
from benchmark.inference.run_folder import check_can_predict, load_record
from benchmark.inference.trained import TrainedRun
from benchmark.scoring.names import Inference
from benchmark.scoring.predictor import Predictions, SlidePredictor
from benchmark.scoring.results import RunRecord
from benchmark.slides.slide import PLAUSIBLE_MPP
from benchmark.storage import key
from benchmark.text import first_few
from benchmark.training.device import Device
from benchmark.training.heap import without_collections

Paths = Iterable[Path | str] | Path | str
DEFAULT_INFERENCE: Inference = "blend"


@dataclass(frozen=True)
class Method:
    records: Mapping[Path, RunRecord]
    inference: Inference
    flips: bool
    plugins: Sequence[Path]

    @classmethod
    def of(cls, runs: Paths, inference: Inference, flips: bool, plugins: Paths) -> Self:
        """Checks the runs, and shows their notices. It loads no model."""
        if inference not in (kinds := get_args(Inference)):
            raise UserError(f"There is no inference {inference!r}. Choose from {first_few(kinds)}.")
        records: dict[Path, RunRecord] = {}
        for folder in as_paths(runs):
            if folder in records:
                raise UserError(f"{folder} is given twice. Give each run once.")
            records[folder] = load_record(folder)
            check_can_predict(folder, records[folder])
        if not records:
            raise UserError("No run was given. `status` shows each row's run folder.")
        check_alike(records)
        # In one order, however they were given, since a sum's rounding depends on it.
        ordered = dict(sorted(records.items(), key=lambda item: (item[1].seed, item[1].key)))
        method = cls(ordered, inference, bool(flips), as_paths(plugins))
        for notice in method.notices:
            say(notice, "bold yellow")
        return method

    @property
    def first(self) -> RunRecord:
        """Its classes and patches are those of all."""
        return next(iter(self.records.values()))

    @property
    def key(self) -> str:
        keys = [record.key for record in self.records.values()]
        return keys[0] if len(keys) == 1 else key(keys)

    @property
    def weights(self) -> list[str]:
        return sorted(record.weights_sha256 or "" for record in self.records.values())

    @property
    def is_small(self) -> bool:
        return all(record.scale == "demo" for record in self.records.values())

    @property
    def notices(self) -> list[str]:
        return list(dict.fromkeys(each.notice for each in self.records.values() if each.notice))

    @property
    def description(self) -> str:
        models = "; ".join(
            f"{record.title}, seed {record.seed}, trained on {record.cohort.title}"
            for record in self.records.values()
        )
        ensemble = f"An ensemble of {len(self.records)}: " if len(self.records) > 1 else ""
        return f"{ensemble}{models}. Inference: {self.inference}{', with flips' * self.flips}."

    @property
    def provenance(self) -> str:
        return " ".join([self.description, *self.notices])

    def card(self, mpp: float | None = None) -> Card:
        """The card for new slides: the runs' classes and patches, and `mpp` for silent ones."""
        if mpp is not None:
            check_resolution("--mpp", mpp)
        shared = {"name", "classes", "mpp", "patch_size", "all_tissue"}
        keys = self.first.cohort.model_dump(include=shared)
        return Card(**keys, slide_mpp=mpp, slides=(), labels=(), root=Path(), file=Path())


class LoadedMethod(SlidePredictor):
    """A method's models, on a device."""

    def __init__(self, method: Method, device: Device) -> None:
        with without_collections():
            runs = [
                TrainedRun(folder, device, method.plugins, method.inference, method.flips)
                for folder in method.records
            ]
        self.method, self.has_context = method, any(run.config.reach for run in runs)
        self._predictor = runs[0] if len(runs) == 1 else Ensemble(runs)

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        return self._predictor.predict(slides, progress)


def as_paths(given: Paths) -> list[Path]:
    return [
        Path(each).expanduser() for each in ([given] if isinstance(given, Path | str) else given)
    ]


def check_resolution(option: str, mpp: float) -> None:
    low, high = PLAUSIBLE_MPP
    if not low <= mpp <= high:
        raise UserError(f"{option} {mpp:g} is not between {low} and {high} µm/px.")
