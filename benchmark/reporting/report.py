"""A whole report: its sections in order, and its files."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmark.parallel import side_by_side
from benchmark.reporting.claims import judge, verdict_tables
from benchmark.reporting.comparisons import Analysis
from benchmark.reporting.costs import cost_table
from benchmark.reporting.document import Block, Bullets, Document, Heading, Picture, Table
from benchmark.reporting.formats.html import as_html
from benchmark.reporting.formats.latex import as_latex
from benchmark.reporting.formats.markdown import as_markdown
from benchmark.reporting.formats.spreadsheet import scores_as_csv, table_as_csv
from benchmark.reporting.methods import methods
from benchmark.reporting.published import beside_published, departures, study_of
from benchmark.reporting.results_table import ResultsTable
from benchmark.reporting.tables import class_tables, object_table, score_notes, score_table
from benchmark.scoring.names import SCOPES
from benchmark.storage import atomic_write, atomic_write_text, key, lock
from benchmark.workspace import Workspace, slug

if TYPE_CHECKING:
    from benchmark.reporting.chart import Chart

STAMP_FILE = ".rendered"
DPI = 130
STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "legend.frameon": False,
    "font.family": "DejaVu Sans",
}


def write_report(
    name: str,
    title: str,
    tables: Sequence[ResultsTable],
    workspace: Workspace,
    force: bool = True,
) -> list[Path]:
    """The page, the Markdown, the LaTeX and each table's CSV. Unless `force`, a report of the
    very same runs is left as it is."""
    folder = workspace.report(name)
    pages = [folder / f"{folder.name}.{suffix}" for suffix in ("html", "md", "tex")]
    sheets = [folder / f"{slug(table.name)}.csv" for table in tables]
    stamp = key(
        [(t.model_dump_json(), [(bool(r.result), r.failure) for _, r in t.runs]) for t in tables],
        [study.model_dump_json() for study in map(study_of, tables) if study],
    )
    with lock(folder):
        is_complete = all(file.exists() for file in (*pages, *sheets, folder / STAMP_FILE))
        if force or not is_complete or (folder / STAMP_FILE).read_text("utf-8") != stamp:
            (folder / STAMP_FILE).unlink(missing_ok=True)
            document = _render(title, tables, folder)
            texts = as_html(document, folder / "figures"), as_markdown(document), as_latex(document)
            for file, text in zip(
                pages + sheets, (*texts, *map(scores_as_csv, tables)), strict=True
            ):
                atomic_write_text(file, text)
            atomic_write_text(folder / STAMP_FILE, stamp)
    return pages + sheets


def _render(title: str, tables: Sequence[ResultsTable], folder: Path) -> Document:
    """Write the figures and the tables' own files, and clear away those of an earlier report."""
    from benchmark.reporting.figures import charts
    from benchmark.reporting.gallery import galleries

    notice = next(filter(None, (table.notice for table in tables)), None)
    analyses = [Analysis(table) for table in tables]
    figures = [[*galleries(a), *charts(a)] if a.table.scored_columns else [] for a in analyses]
    blocks = [block for pair in zip(analyses, figures, strict=True) for block in _section(*pair)]
    if len(tables) == 1:
        blocks[0] = Heading("Results")
    if verdicts := verdict_tables(judge(analyses)):
        blocks += [Heading("Verdicts on the claims"), *verdicts]
    blocks += [Heading("Methods"), *filter(None, methods(tables))]
    for study in {each.source: each for each in map(study_of, tables) if each}.values():
        own = [each for each in tables if study_of(each) == study]
        if study.is_published and (found := departures(study, own)):
            blocks += [Heading(f"Departures from {study.source}", 3), Bullets(found)]

    for outdated in (*folder.glob("figures/*.p[nd][gf]"), *folder.glob("tables/*.csv")):
        outdated.unlink()
    side_by_side(
        lambda chart: _save(chart, notice, folder / "figures"), [c for cs in figures for c in cs]
    )
    for block in blocks:
        if isinstance(block, Table):
            atomic_write_text(
                folder / f"tables/{slug(block.name)}.csv", table_as_csv(block, notice)
            )
    return Document(title, notice, blocks)


def _section(analysis: Analysis, figures: Sequence["Chart"]) -> Iterator[Block]:
    table = analysis.table
    yield Heading(table.title)
    for scores in (score_table(table, scope) for scope in SCOPES):
        yield scores.transposed() if table.across else scores
    yield Bullets(score_notes(table))
    yield from beside_published(table)
    if table.scored_columns:
        yield Heading("Figures", 3)
        yield from (Picture(slug(chart.name), chart.caption + table.caveats()) for chart in figures)
        yield Heading("Statistics", 3)
        yield from map(analysis.interval_table, table.scored_columns)
        if analysis.pairs["tissue"]:
            yield analysis.pair_table()
        for column in table.scored_columns:
            yield from class_tables(table, column)
        objects = (object_table(table, column) for column in table.scored_columns)
        yield from (each for each in objects if each.body)
        if not all(record.is_external for _, record in table.records):
            yield Heading("Costs", 3)
            yield from (cost_table(table, column) for column in table.scored_columns)


def _save(chart: "Chart", notice: str | None, folder: Path) -> None:
    import matplotlib
    import seaborn as sns

    with matplotlib.rc_context(sns.axes_style("whitegrid") | sns.plotting_context("paper") | STYLE):
        figure = chart.draw(chart.widths[0])
        if notice:
            characters = int(16 * figure.get_figwidth())
            figure.suptitle(textwrap.fill(notice, characters), fontsize=7.5, color="#8a5a00")
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            with atomic_write(folder / f"{slug(chart.name)}.{suffix}") as draft:
                figure.savefig(draft, dpi=DPI, metadata=metadata)
            figure.set_layout_engine("none")  # The first file has settled it.
