"""A report's files."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.parallel import side_by_side
from benchmark.reporting.document import Block, Document, Picture, Table
from benchmark.reporting.formats.html import as_html
from benchmark.reporting.formats.latex import as_latex, figure_as_float, table_as_float
from benchmark.reporting.formats.markdown import as_markdown
from benchmark.reporting.formats.spreadsheet import scores_as_csv, table_as_csv
from benchmark.reporting.published import study_of
from benchmark.reporting.results_table import ResultsTable
from benchmark.storage import atomic_write_text, key, lock
from benchmark.workspace import Workspace, slug

STAMP_FILE = ".rendered"
OWN_FILES = {"figures": ("png", "pdf", "tex"), "tables": ("csv", "tex")}
"""The endings of what a report writes in each of its folders."""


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
            page = as_html(document, folder / "figures")
            texts = page, as_markdown(document, has_contents=True), as_latex(document)
            for file, text in zip(
                pages + sheets, (*texts, *map(scores_as_csv, tables)), strict=True
            ):
                atomic_write_text(file, text)
            atomic_write_text(folder / STAMP_FILE, stamp)
    return pages + sheets


def _render(title: str, tables: Sequence[ResultsTable], folder: Path) -> Document:
    """Write the figures and the tables' own files, and clear away those of an earlier report."""
    # Imported here, since Matplotlib takes longer than all else that a finished run does.
    from benchmark.reporting.chart import PAGE, Chart
    from benchmark.reporting.font import plain_font
    from benchmark.reporting.sections import sections

    notice = next(filter(None, (table.notice for table in tables)), None)
    content = list(sections(tables))
    for name, endings in OWN_FILES.items():
        for outdated in [file for each in endings for file in folder.glob(f"{name}/**/*.{each}")]:
            outdated.unlink()

    blocks, drawings = list[Block](), list[tuple[Chart, float, Path]]()
    for each in content:
        if isinstance(each, Chart):
            picture = Picture(slug(each.name), each.caption, each.shows_tissue)
            for width in each.widths:
                stem = f"figures/{'' if width == PAGE else 'column/'}{picture.name}"
                drawings.append((each, width, folder / stem))
                text = figure_as_float(picture, f"{stem}.pdf", is_wide=width == PAGE)
                atomic_write_text(folder / f"{stem}.tex", text)
        blocks.append(picture if isinstance(each, Chart) else each)
        if isinstance(each, Table):
            stem = f"tables/{slug(each.name)}"
            atomic_write_text(folder / f"{stem}.csv", table_as_csv(each, notice))
            if not each.is_long:
                atomic_write_text(folder / f"{stem}.tex", table_as_float(each, notice))
    plain_font()  # Once, for all the workers.
    side_by_side(lambda each: each[0].save(each[1], notice, each[2]), drawings)
    return Document(title, notice, blocks)
