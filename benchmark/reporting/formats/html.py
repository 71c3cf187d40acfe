"""A document as one page that needs no other file."""

import base64
import io
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from PIL import Image

from benchmark.reporting.document import Block, Cell, Document, Heading, Picture, Table

PIXELS_PER_INCH = 144
"""Of a figure on the screen, where text of 7 pt is then as large as the tables'."""
TISSUE_DPI = 200
"""Tissue is most of a page's bytes."""
LEADING_NUMBER = re.compile(r"([<>]?) ?([+-]?\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?)(?![\w.])")


class Entry(NamedTuple):
    """A line of the table of contents."""

    id: str
    title: str
    is_section: bool
    parts: list[Entry]


class Embedded(NamedTuple):
    url: str
    width: int
    height: int
    shown_width: int


def as_html(document: Document, figures: Path) -> str:
    blocks = document.blocks
    ids = _ids(blocks)
    pictures = [block for block in blocks if isinstance(block, Picture)]
    with ThreadPoolExecutor(4) as pool:
        images = pool.map(lambda each: (each.name, _embedded(each, figures)), pictures)
    return TEMPLATES.get_template("report.html").render(
        document=document,
        ids=ids,
        contents=_contents(blocks, ids),
        contents_before=document.after_the_opening,
        images=dict(images),
    )


def _title(block: Block) -> str:
    match block:
        case Heading():
            return block.text
        case Table():
            return block.title
        case Picture():
            return block.caption.partition(". ")[0].removesuffix(".")
    return ""


def _ids(blocks: Sequence[Block]) -> list[str]:
    """Made from titles and names, so that a link outlasts a new rendering."""
    ids, used = [], Counter(["contents"])
    for block in blocks:
        text = block.name if isinstance(block, Table | Picture) else _title(block)
        name = "-".join(re.findall(r"[a-z0-9]+", text.lower())) or "section"
        used[name] += 1
        ids.append(name if used[name] == 1 else f"{name}_{used[name]}")
    return ids


def _contents(blocks: Sequence[Block], ids: Sequence[str]) -> list[Entry]:
    """Every heading, table and figure, each under the heading that it belongs to."""
    top: list[Entry] = []
    sections = {1: top}
    for block, name in zip(blocks, ids, strict=True):
        if title := _title(block):
            entry = Entry(name, title, isinstance(block, Heading), [])
            if isinstance(block, Heading):
                sections = {level: each for level, each in sections.items() if level < block.level}
            sections[max(sections)].append(entry)
            if isinstance(block, Heading):
                sections[block.level] = entry.parts
    return top


def _embedded(picture: Picture, figures: Path) -> Embedded:
    with Image.open(figures / f"{picture.name}.png") as opened:
        image, inches = opened.convert("RGB"), opened.width / opened.info["dpi"][0]
    if picture.shows_tissue:
        image.thumbnail((round(inches * TISSUE_DPI), image.height), Image.Resampling.HAMMING)
    image.save(content := io.BytesIO(), "webp", quality=65, method=0)
    url = f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"
    return Embedded(url, *image.size, round(inches * PIXELS_PER_INCH))


def _sort_value(cell: Cell) -> Markup:
    """The attribute that a cell sorts by: its number unrounded, or the one that its text starts
    with, as in "86.1 (83.2 to 88.5)" and "<0.001"."""
    if not isinstance(value := cell.value, str):
        return Markup(f' data-value="{value:.10g}"')
    if not (found := LEADING_NUMBER.match(value)):
        return Markup()
    beyond = {"<": 1 - 1e-6, ">": 1 + 1e-6, "": 1}[found[1]]
    return _sort_value(Cell(float(found[2].replace(",", "")) * beyond))


TEMPLATES = Environment(
    loader=PackageLoader("benchmark.reporting"),
    autoescape=True,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters.update(
    kind=lambda block: type(block).__name__, title_of=_title, sort_value=_sort_value
)
