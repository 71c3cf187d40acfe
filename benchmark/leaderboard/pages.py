"""The boards as Markdown, and as a page that sorts and filters with no server."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmark.leaderboard.boards import Board
from benchmark.leaderboard.entries import Entry
from benchmark.reporting.comparisons import patients_remark, shown, shown_ranks
from benchmark.reporting.document import Block, Document, Heading, Table, line
from benchmark.reporting.formats.html import TEMPLATES
from benchmark.reporting.formats.markdown import as_markdown
from benchmark.reporting.published import published
from benchmark.scoring.names import SCOPE_MEANINGS, SCOPES, Scope
from benchmark.scoring.statistics import Interval, Sample, rank_intervals
from benchmark.settings import departures

TITLE = "GNCAF benchmark: leaderboards"
INTRODUCTION = (
    "Entries are ranked by mF1 on all tissue, and only with those of the same cohort file and "
    "scale. Scores are in percent, with 95% intervals over patients, and are recomputed from each "
    "entry's counts."
)
NO_ENTRIES = "No result on real slides at paper scale has been entered."
TCGA_WORDS = {True: "yes", False: "no", None: "unknown"}


class Standing(NamedTuple):
    entry: Entry
    file: str
    rank: int
    ranks: tuple[int, int]
    mf1: dict[Scope, Interval]
    miou: Interval

    @property
    def hours(self) -> float | None:
        hours = [seed.hours for seed in self.entry.seeds if seed.hours is not None]
        return float(np.mean(hours)) if hours else None

    @property
    def remarks(self) -> str:
        entry = self.entry
        remarks = [
            entry.trained_on and f"trained on {entry.trained_on}",
            departures(entry.settings, entry.scale)
            if entry.settings
            else "another program's predictions",
        ]
        return "; ".join(filter(None, remarks))


class Ranking(NamedTuple):
    title: str
    notice: str | None
    caption: str
    standings: list[Standing]


def render(boards: Sequence[Board], root: Path) -> dict[Path, str]:
    rankings = [ranking for board in boards for ranking in _rankings(board)]
    real, demo = ([r for r in rankings if bool(r.notice) == is_demo] for is_demo in (False, True))
    reported = [table.table(name) for name, table in published().items()]
    blocks: list[Block] = [
        INTRODUCTION,
        Heading("Results"),
        *(map(_table, real) if real else [NO_ENTRIES]),
    ]
    blocks += [Heading("Demo entries"), *map(_table, demo)] if demo else []
    blocks += [Heading("The paper's figures: reported, not verified"), *reported]
    page = TEMPLATES.get_template("leaderboard.html").render(
        title=TITLE,
        introduction=INTRODUCTION,
        no_entries=NO_ENTRIES,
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
        samples = [
            {s: Sample.by_patient([seed.counts for seed in entry.seeds], cohort, s) for s in SCOPES}
            for entry in entries.values()
        ]
        scores = [entry.scores["tissue"]["mF1"] for entry in entries.values()]
        ranks = rank_intervals([each["tissue"] for each in samples])
        standings = [
            Standing(
                entry,
                "/".join(file.parts[-3:]),
                1 + sum(other > score for other in scores),
                spread,
                {scope: sample[scope].interval() for scope in SCOPES},
                sample["tissue"].interval("mIoU"),
            )
            for (file, entry), sample, score, spread in zip(
                entries.items(), samples, scores, ranks, strict=True
            )
        ]
        caption = (
            f"{len(cohort.part('test'))} test slides of "
            f"{patients_remark(samples[0]['tissue'].patients)}. Split {cohort.split_hash}; "
            f"cohort file {cohort.digest}. Annotated means {SCOPE_MEANINGS['annotated']}."
        )
        title = f"{cohort.title} ({board.folder.name}), {scale} scale"
        rankings.append(
            Ranking(title, notice or None, caption, sorted(standings, key=lambda s: s.rank))
        )
    return rankings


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
            f"{each.rank} ({shown_ranks(*each.ranks)})",
            *map(shown, (each.mf1["tissue"], each.miou, each.mf1["annotated"])),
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
