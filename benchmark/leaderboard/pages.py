"""The boards as Markdown, and as pages that need no server."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import ChoiceLoader, PackageLoader

from benchmark.leaderboard import details
from benchmark.leaderboard.boards import Board
from benchmark.leaderboard.comparing import comparison
from benchmark.leaderboard.rankings import Ranking, rankings
from benchmark.leaderboard.repeating import PROGRAM, repeat
from benchmark.reporting.comparisons import format_interval
from benchmark.reporting.document import Block, Document, Heading, Table, line
from benchmark.reporting.formats import html
from benchmark.reporting.formats.markdown import as_markdown
from benchmark.reporting.published import published_tables

TITLE = "GNCAF benchmark: leaderboards"
"""`leaderboard build` recognises its own pages by this, including those of 0.1.0."""
INTRODUCTION = (
    "Entries are ranked by mF1 on all tissue, and only with those of the same cohort file and "
    "scale. Scores are in percent, and are recomputed from each entry's counts. Their 95% "
    "intervals, and those of the ranks, count both the choice of test cases and the noise of "
    "training."
)
ON_THE_PAGES = (
    "Open index.html in this folder to sort and filter, to compare any two entries, and for each "
    "entry's commands and citation."
)
REAL, SYNTHETIC = "Results on real tissue", "Demo boards: synthetic slides"
PUBLISHED = "Published figures: reported, not verified"
NO_ENTRIES = "No result on real slides has been entered."
ONLY_SMALL_MODELS = "All are of small models so far: none at paper scale has been entered."
COST_REMARK = (
    "Parameters and hours include any frozen encoder; “+ encoder” means that its share was not "
    "recorded. Hours are for training one seed and encoding the cohort once, on the entry's own "
    "machine."
)
STYLE, SCRIPT = "site.css", "site.js"
SUBMITTING = {
    "In a clone of the repository, get the board's split:": (
        f"{PROGRAM} leaderboard split leaderboards/BOARD --out split.csv"
    ),
    "Train with three seeds or more, at the board's scale. For another program's predictions, "
    "use the score command instead:": (
        f"{PROGRAM} run --data DATA --split split.csv --scale SCALE --seeds 0,1,2 \\\n"
        "    --plugin my_model.py --models my-net"
    ),
    "Enter every seed that you ran, and render the boards:": (
        f"{PROGRAM} leaderboard add work_dirs/runs/DATASET/my-net --board BOARD --link URL\n"
        f"{PROGRAM} leaderboard build"
    ),
    "Open a pull request with all that changed in leaderboards/. A workflow verifies the entry, "
    "and publishes its page once it is merged.": "",
}
"""Each step, with its commands."""
TEMPLATES = html.TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader(__package__), PackageLoader("benchmark.reporting")])
)


class Section(NamedTuple):
    heading: str
    remark: str | None
    rankings: list[Ranking]


def render(boards: Sequence[Board], root: Path) -> dict[Path, str]:
    """The text of every file: README.md, index.html, and then those that it links to."""
    ranked = sorted(
        (ranking for board in boards for ranking in rankings(board)),
        key=lambda each: (each.scale != "paper", each.board.folder.name),
    )
    sections, published = _sections(ranked), list(published_tables())
    pages = {
        "index.html": _page(
            "index.html",
            introduction=INTRODUCTION,
            sections=sections,
            published_heading=PUBLISHED,
            published=published,
            submitting=SUBMITTING,
        ),
    }
    for ranking in ranked:
        if name := ranking.comparison_page:
            pages[name] = _page("compare.html", ranking=ranking, data=comparison(ranking))
        for each in ranking.standings:
            pages[each.page] = _page(
                "entry.html",
                ranking=ranking,
                standing=each,
                details=details,
                repeat=repeat(each.entry, ranking.board),
            )
    files = {"README.md": _readme(sections, published)} | _with_shared_files(pages)
    return {root / name: text for name, text in files.items()}


def _page(template: str, **values: object) -> str:
    return TEMPLATES.get_template(template).render(site=TITLE, cost_remark=COST_REMARK, **values)


def _with_shared_files(pages: dict[str, str]) -> dict[str, str]:
    """Move the base page's style and script into files, or they would be half of every page."""
    base = _page("site.html")
    style, script = (re.findall(f"(?s)<{tag}>(.*)</{tag}>", base)[0] for tag in ("style", "script"))
    files = {}
    for name, text in pages.items():
        up = "../" * name.count("/")
        links = (
            f'<meta name="generator" content="{TITLE}">\n<link rel="stylesheet" href="{up}{STYLE}">'
        )
        files[name] = text.replace(f"<style>{style}</style>", links).replace(
            f"<script>{script}</script>", f'<script src="{up}{SCRIPT}"></script>'
        )
    return files | {STYLE: f"/* {TITLE} */{style}", SCRIPT: f"/* {TITLE} */{script}"}


def _sections(ranked: list[Ranking]) -> list[Section]:
    real = [each for each in ranked if not each.synthetic]
    remark = NO_ENTRIES if not real else ONLY_SMALL_MODELS if real[0].scale != "paper" else None
    sections = [Section(REAL, remark, real)]
    if synthetic := [each for each in ranked if each.synthetic]:
        sections.append(Section(SYNTHETIC, None, synthetic))
    return sections


def _readme(sections: list[Section], published: list[Table]) -> str:
    blocks: list[Block] = [INTRODUCTION, ON_THE_PAGES]
    for heading, remark, ranked in sections:
        blocks += [Heading(heading), remark or ""]
        for each in ranked:
            blocks += [Heading(each.title, 3), each.notice or "", each.lead, _table(each)]
    blocks += [Heading(PUBLISHED), *published, Heading("How to submit")]
    steps = [
        f"{number}. {step}" + (f"\n\n```sh\n{commands}\n```" if commands else "")
        for number, (step, commands) in enumerate(SUBMITTING.items(), 1)
    ]
    paragraphs = [textwrap.indent(step, "   ").lstrip() for step in steps]
    return as_markdown(Document(TITLE, None, blocks)) + "\n" + "\n\n".join(paragraphs) + "\n"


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
            details.rank(each),
            format_interval(each.samples["tissue"].interval()),
            format_interval(each.samples["tissue"].interval("mIoU")),
            format_interval(each.samples["annotated"].interval()),
            str(len(each.entry.seeds)),
            each.entry.encoder or "–",
            each.saw_tcga,
            each.remarks,
        )
        for each in ranking.standings
    ]
    # The notice is repeated, since tables get copied alone.
    caption = " ".join(filter(None, [ranking.notice, ranking.caption(ranking.standings)]))
    return Table(
        ranking.anchor,
        "Entries, by mF1 on all tissue",
        [("", headings)],
        body,
        corner="Entry",
        caption=caption,
        is_text=True,
    )
