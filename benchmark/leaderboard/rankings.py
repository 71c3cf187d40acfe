"""The entries of a board that may be ranked together, with their intervals and costs."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmark.leaderboard.boards import ENTRIES, Board
from benchmark.leaderboard.entries import Entry
from benchmark.reporting.caveats import (
    SHARED_INITIAL_WEIGHTS,
    damage_remarks,
    method_caveats,
    patients_remark,
    unknown_patients,
)
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.names import SCOPE_MEANINGS, SCOPES, Scope
from benchmark.scoring.results import INFERENCE_FIELDS, demo_notice
from benchmark.scoring.statistics import ONE_SEED, Sample, lead_in_words, rank_intervals
from benchmark.settings import ScaleName
from benchmark.storage import key
from benchmark.text import counted, first_few, format_settings

PAGES, COMPARISONS = "pages", "compare"
CROSS_VALIDATED = (
    "Every slide is tested once, by a model trained on other folds. Counts and hours are summed "
    "over the folds. Not comparable with scores on a fixed split."
)
INFERENCE_WORDS = {"blend": "blended inference", "screen": "screened inference"}
TCGA_WORDS = {True: "yes", False: "no", None: "unknown"}


class Cost(NamedTuple):
    """A model's own, and its frozen encoder's. Either is None if it was not recorded."""

    model: float | None
    encoder: float | None

    @property
    def total(self) -> float | None:
        return None if self.model is None or self.encoder is None else self.model + self.encoder

    def __str__(self) -> str:
        if self.model is None:
            return "–"
        known = self.total or self.model
        text = f"{known:,.0f}" if known >= 100 else f"{known:.3g}" if known >= 0.001 else "< 0.001"
        return f"{text} + encoder" if self.encoder is None else text


@dataclass(frozen=True)
class Standing:
    entry: Entry
    file: Path
    cohort: CohortRecord
    samples: dict[Scope, Sample]
    rank: int
    ranks: tuple[int, int] | None
    repeats: str | None
    """The name of another entry of the very same runs. They are ranked as one."""
    reruns: list[str]
    """The names of other entries that share a run's key with it, and not all its counts."""

    @property
    def page(self) -> str:
        """Its page, from the folder of boards."""
        return f"{self.file.parts[-3]}/{PAGES}/{self.file.stem}.html"

    @property
    def source(self) -> str:
        """Its entry file, from the folder of boards."""
        return f"{self.file.parts[-3]}/{ENTRIES}/{self.file.name}"

    @property
    def million_parameters(self) -> Cost:
        own, encoder = self.entry.parameters, self.entry.encoder_cost
        return self._cost(own and own / 1e6, encoder.parameters / 1e6 if encoder else None)

    @property
    def hours(self) -> Cost:
        """Of training one seed, and of encoding its cohort's patches once."""
        entry = self.entry
        hours = [seed.hours for seed in entry.seeds if seed.hours is not None]
        patches = sum(slide.patches for slide in self.cohort.slides.values())
        if entry.training_cohort:
            patches = entry.training_cohort.patches
        encoding = entry.encoder_cost.seconds * patches / 3600 if entry.encoder_cost else None
        return self._cost(fmean(hours) if hours else None, encoding)

    def _cost(self, model: float | None, encoder: float | None) -> Cost:
        # Only a model that reads features has this setting. Any other counts its encoder itself.
        is_frozen = self.entry.settings.get("fine_tune_encoder") is False
        return Cost(model, encoder if is_frozen and not self.entry.is_mixed else 0)

    @property
    def saw_tcga(self) -> str:
        return TCGA_WORDS[self.entry.saw_tcga]

    @property
    def remarks(self) -> str:
        remarks = [
            self.own_remarks,
            self.repeats and f"the same runs as {self.repeats}",
            f"also entered as {first_few(self.reruns, 3)}" if self.reruns else None,
        ]
        return "; ".join(filter(None, remarks))

    @property
    def own_remarks(self) -> str:
        """Those that depend on no other entry."""
        entry = self.entry
        alike = any(a.counts == b.counts for a, b in combinations(entry.seeds, 2))
        remarks = [
            entry.trained_on and f"trained on {entry.trained_on}",
            format_settings(entry.brief_changes)
            if entry.settings
            else "another program's predictions",
            "chosen on validation slides" if entry.search else None,
            INFERENCE_WORDS.get(entry.inference),
            "averaged over flips" if entry.flips else None,
            f"an ensemble of {counted(len(entry.members), 'run')}" if entry.members else None,
            "its costs leave out any frozen encoder" if entry.is_mixed else None,
            SHARED_INITIAL_WEIGHTS if entry.seeds_share_initial_weights else None,
            "seeds with identical counts" if alike else None,
        ]
        return "; ".join(filter(None, remarks))


@dataclass(frozen=True)
class Ranking:
    board: Board
    scale: ScaleName
    synthetic: bool
    """Whether its entries were trained or tested on synthetic slides."""
    standings: list[Standing]
    """The best first."""

    @property
    def notice(self) -> str | None:
        return demo_notice(self.synthetic, self.scale)

    @property
    def title(self) -> str:
        cohort, folder = self.board.cohort, self.board.folder.name
        title = f"{cohort.title} ({folder}), {self.scale} scale"
        if cohort.folds:
            title += f", {cohort.folds}-fold cross-validation"
        if self.synthetic and not cohort.synthetic:
            title += ", trained on synthetic slides"
        return title

    @property
    def anchor(self) -> str:
        return f"{self.board.folder.name}-{self._kind}"

    @property
    def comparison_page(self) -> str | None:
        """From the folder of boards; None if there is nothing to compare."""
        name = f"{self.board.folder.name}/{COMPARISONS}-{self._kind}.html"
        return name if len(self.standings) > 1 else None

    @property
    def _kind(self) -> str:
        return f"{self.scale}-scale{'-synthetic' if self.synthetic else ''}"

    @property
    def distinct(self) -> list[Standing]:
        return [each for each in self.standings if not each.repeats]

    @property
    def comparisons(self) -> int:
        """How many others an entry is set against. Every verdict is corrected for them."""
        return max(len(self.distinct) - 1, 1)

    @property
    def unit(self) -> str:
        """What is resampled."""
        slides = self.board.cohort.subset("test").values()
        return "patient" if all(slide.has_patient for slide in slides) else "slide"

    @property
    def lead(self) -> str:
        """A sentence on whether first beats second."""
        if len(self.distinct) == 1:
            return f"{self.distinct[0].entry.name} has no rival here yet."
        first, second = self.distinct[:2]
        return lead_in_words(
            first.entry.name,
            second.entry.name,
            first.samples["tissue"],
            second.samples["tissue"],
            self.comparisons,
            self.unit,
        )

    def caption(self, standings: list[Standing]) -> str:
        """What a reader must know of these entries' scores."""
        cohort, entries = self.board.cohort, [each.entry for each in standings]
        damage = cohort.damage | {n: s for entry in entries for n, s in entry.damage.items()}
        caveats = [unknown_patients(cohort), *damage_remarks(cohort, damage)]
        seeds = {len(entry.seeds) for entry in entries}
        sentences = [
            CROSS_VALIDATED if cohort.folds else None,
            f"{counted(len(cohort.subset('test')), 'test slide')}; intervals over "
            f"{'seeds and ' if max(seeds) > 1 else ''}{patients_remark(cohort, 'test')}.",
            ONE_SEED.replace("patient", self.unit) if 1 in seeds else None,
            *(f"{each[0].upper()}{each[1:]}." for each in caveats if each),
            f"Annotated means {SCOPE_MEANINGS['annotated']}.",
            *method_caveats((entry.model for entry in entries), cohort),
            f"Split {cohort.split_hash}; cohort file {cohort.digest}.",
        ]
        return " ".join(filter(None, sentences))


def rankings(board: Board) -> list[Ranking]:
    """One for each scale, and apart from those, for entries trained on synthetic slides."""
    groups: dict[tuple[ScaleName, bool], dict[Path, Entry]] = defaultdict(dict)
    for file, entry in board.entries.items():
        groups[entry.scale, board.cohort.synthetic or entry.trained_on_synthetic][file] = entry
    return [
        Ranking(board, scale, synthetic, _standings(entries, board.cohort))
        for (scale, synthetic), entries in groups.items()
    ]


def _standings(entries: dict[Path, Entry], cohort: CohortRecord) -> list[Standing]:
    runs = {
        file: key(
            [(seed.seed, seed.hours, seed.counts) for seed in entry.seeds],
            entry.model_dump(include={"model", *INFERENCE_FIELDS}),
        )
        for file, entry in entries.items()
    }
    distinct = {runs[file]: entry for file, entry in reversed(entries.items())}
    samples = {
        name: {
            s: Sample.by_patient([seed.counts for seed in entry.seeds], cohort, s) for s in SCOPES
        }
        for name, entry in distinct.items()
    }
    ranks = dict(zip(samples, rank_intervals([s["tissue"] for s in samples.values()]), strict=True))
    scores = [entry.scores["tissue"]["mF1"] for entry in distinct.values()]
    standings = [
        Standing(
            entry,
            file,
            cohort,
            samples[runs[file]],
            1 + sum(other > entry.scores["tissue"]["mF1"] for other in scores),
            ranks[runs[file]],
            None if distinct[runs[file]] is entry else distinct[runs[file]].name,
            [e.name for name, e in distinct.items() if name != runs[file] and e.shares_runs(entry)],
        )
        for file, entry in entries.items()
    ]
    return sorted(standings, key=lambda each: each.rank)
