"""The boards as Markdown, and as a page that sorts and filters with no server."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmark.leaderboard.boards import Board
from benchmark.leaderboard.entries import Entry
from benchmark.recipes import briefly
from benchmark.reporting.caveats import (
    SHARED_INITIAL_WEIGHTS,
    damage_remarks,
    method_caveats,
    patients_remark,
    unknown_patients,
)
from benchmark.reporting.comparisons import format_interval, format_ranks
from benchmark.reporting.document import Block, Document, Heading, Table, line
from benchmark.reporting.formats.html import TEMPLATES
from benchmark.reporting.formats.markdown import as_markdown
from benchmark.reporting.published import published_tables
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.names import SCOPE_MEANINGS, SCOPES, Scope
from benchmark.scoring.results import SMALL_NOTICE
from benchmark.scoring.statistics import Interval, Sample, rank_intervals
from benchmark.storage import key
from benchmark.text import counted, format_settings

TITLE = "GNCAF benchmark: leaderboards"
"""`leaderboard build` recognises its own pages by this, including those of 0.1.0."""
INTRODUCTION = (
    "Entries are ranked by mF1 on all tissue, and only with those of the same cohort file and "
    "scale. Scores are in percent, with 95% intervals from resampling, and are recomputed from "
    "each entry's counts."
)
CROSS_VALIDATED = (
    "Every slide is tested once, by a model trained on other folds. Counts and hours are summed "
    "over the folds. Not comparable with scores on a fixed split."
)
PUBLISHED = "Published figures: reported, not verified"
NO_ENTRIES = "No result on real slides at paper scale has been entered."
SMALL_MODELS = "Real tissue, demo-scale models"
TCGA_WORDS = {True: "yes", False: "no", None: "unknown"}


class Standing(NamedTuple):
    entry: Entry
    file: str
    rank: int
    ranks: tuple[int, int] | None
    mf1: dict[Scope, Interval]
    miou: Interval
    repeats: str | None
    """The name of another entry of the very same runs. They are ranked as one."""

    @property
    def hours(self) -> float | None:
        hours = [seed.hours for seed in self.entry.seeds if seed.hours is not None]
        return float(np.mean(hours)) if hours else None

    @property
    def remarks(self) -> str:
        entry = self.entry
        alike = any(a.counts == b.counts for a, b in combinations(entry.seeds, 2))
        remarks = [
            entry.trained_on and f"trained on {entry.trained_on}",
            format_settings(briefly(entry.settings, entry.changed, entry.scale))
            if entry.settings
            else "another program's predictions",
            "chosen on validation slides" if entry.search else None,
            SHARED_INITIAL_WEIGHTS if entry.seeds_share_initial_weights else None,
            "seeds with identical counts" if alike else None,
            self.repeats and f"the same runs as {self.repeats}",
        ]
        return "; ".join(filter(None, remarks))


class Ranking(NamedTuple):
    title: str
    notice: str | None
    caption: str
    standings: list[Standing]


def render(boards: Sequence[Board], root: Path) -> dict[Path, str]:
    rankings = [ranking for board in boards for ranking in _rankings(board)]
    real = [each for each in rankings if not each.notice]
    demo: dict[str, list[Ranking]] = defaultdict(list)
    for ranking in sorted(rankings, key=lambda each: each.notice != SMALL_NOTICE):
        if ranking.notice:
            demo[SMALL_MODELS if ranking.notice == SMALL_NOTICE else "Demo entries"].append(ranking)
    reported = list(published_tables())
    blocks: list[Block] = [
        INTRODUCTION,
        Heading("Results"),
        *(map(_table, real) if real else [NO_ENTRIES]),
    ]
    for heading, section in demo.items():
        blocks += [Heading(heading), *map(_table, section)]
    blocks += [Heading(PUBLISHED), *reported]
    page = TEMPLATES.get_template("leaderboard.html").render(
        title=TITLE,
        introduction=INTRODUCTION,
        no_entries=NO_ENTRIES,
        published_heading=PUBLISHED,
        real=real,
        demo=demo,
        reported=reported,
        tcga_words=TCGA_WORDS,
    )
    return {
        root / "README.md": as_markdown(Document(TITLE, None, blocks)),
        root / "index.html": page,
    }


def _rankings(board: Board) -> list[Ranking]:
    groups: dict[tuple[str, str], dict[Path, Entry]] = defaultdict(dict)
    for file, entry in board.entries.items():
        groups[entry.scale, entry.notice or ""][file] = entry
    cohort, rankings = board.cohort, []
    for (scale, notice), entries in sorted(groups.items(), reverse=True):
        standings = _standings(entries, cohort)
        damage = cohort.damage | {n: s for e in entries.values() for n, s in e.damage.items()}
        caveats = [unknown_patients(cohort), *damage_remarks(cohort, damage)]
        caption = (
            f"{counted(len(cohort.subset('test')), 'test slide')}; intervals over "
            f"{patients_remark(cohort, 'test')}. "
            + "".join(f"{each[0].upper()}{each[1:]}. " for each in caveats if each)
            + f"Split {cohort.split_hash}; cohort file {cohort.digest}. "
            f"Annotated means {SCOPE_MEANINGS['annotated']}."
        )
        caption = " ".join([caption, *method_caveats((e.model for e in entries.values()), cohort)])
        title = f"{cohort.title} ({board.folder.name}), {scale} scale"
        if cohort.folds:
            title += f", {cohort.folds}-fold cross-validation"
            caption = f"{CROSS_VALIDATED} {caption}"
        rankings.append(
            Ranking(title, notice or None, caption, sorted(standings, key=lambda s: s.rank))
        )
    return rankings


def _standings(entries: dict[Path, Entry], cohort: CohortRecord) -> list[Standing]:
    runs = {
        file: key([(seed.seed, seed.hours, seed.counts) for seed in entry.seeds], entry.model)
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
    standings = []
    for file, entry in entries.items():
        first, sample = distinct[runs[file]], samples[runs[file]]
        standings.append(
            Standing(
                entry,
                "/".join(file.parts[-3:]),
                1 + sum(other > entry.scores["tissue"]["mF1"] for other in scores),
                ranks[runs[file]],
                {scope: sample[scope].interval() for scope in SCOPES},
                sample["tissue"].interval("mIoU"),
                None if first is entry else first.name,
            )
        )
    return standings


def _table(ranking: Ranking) -> Table:
    headings = [
        "Rank (95%)",
        "Tissue mF1",
        "Tissue mIoU",
        "Annotated mF1",
        "Seeds",
        "Encoder",
        "Pretrained on TCGA",
        "Remarks",
    ]
    body = [
        line(
            each.entry.name,
            f"{each.rank} ({format_ranks(*each.ranks)})" if each.ranks else str(each.rank),
            *map(format_interval, (each.mf1["tissue"], each.miou, each.mf1["annotated"])),
            str(len(each.entry.seeds)),
            each.entry.encoder or "–",
            TCGA_WORDS[each.entry.saw_tcga],
            each.remarks,
        )
        for each in ranking.standings
    ]
    caption = " ".join(filter(None, [ranking.notice, ranking.caption]))
    return Table(
        ranking.title,
        ranking.title,
        [("", headings)],
        body,
        corner="Entry",
        caption=caption,
        is_text=True,
    )
