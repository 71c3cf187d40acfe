"""A report's content, free of any format. Every string in it is plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

Record = Mapping[str, float | str | None]
"""One observation, by column name. Numbers are numbers, and None or NaN is a missing one."""


class Cell(NamedTuple):
    value: float | str
    best: bool = False
    arrow: bool = False

    def __str__(self) -> str:
        return self.value if isinstance(self.value, str) else f"{self.value:z.2f}"


class Line(NamedTuple):
    label: str
    cells: Sequence[Cell]


def line(label: str, *values: float | str) -> Line:
    return Line(label, [Cell(value) for value in values])


@dataclass(frozen=True)
class Table:
    name: str
    """The name of its files under tables/."""
    title: str
    groups: list[tuple[str, list[str]]]
    """Each group's title, and the headings of its columns."""
    body: list[Line]
    footer: list[Line] = field(default_factory=list)
    corner: str = "Method"
    caption: str = ""
    is_text: bool = False
    """Its cells are words, and not numbers to be aligned."""
    is_long: bool = False
    """It belongs on the page and in a CSV file, but not in LaTeX or Markdown."""
    data: Sequence[Record] = ()
    """The rows of its CSV file. Without them, the file holds the body's cells."""

    @property
    def headings(self) -> list[str]:
        return [f"{group} {each}".strip() for group, headings in self.groups for each in headings]

    def transposed(self) -> Table:
        """The table with its rows as columns."""
        lines = self.body + self.footer
        columns = zip(*(each.cells for each in lines), strict=True)
        corner, labels = self.groups[0] if len(self.groups) == 1 else ("", self.headings)
        groups = [("", [each.label for each in lines])]
        body = list(map(Line, labels, columns, strict=bool(lines)))
        return replace(self, groups=groups, body=body, footer=[], corner=corner)


class Heading(NamedTuple):
    text: str
    level: int = 2


class Bullets(NamedTuple):
    items: list[str]


class Picture(NamedTuple):
    name: str
    """The name of its files under figures/."""
    caption: str
    shows_tissue: bool = False


Block = Heading | Table | Picture | Bullets | str


class Document(NamedTuple):
    title: str
    notice: str | None
    """Repeated on every table, since tables get copied alone."""
    blocks: list[Block]

    @property
    def after_the_opening(self) -> int:
        """The place of the first section with a table or a figure, where the contents go."""
        start = 0
        for place, block in enumerate(self.blocks):
            if isinstance(block, Table | Picture):
                break
            if isinstance(block, Heading) and block.level == 2:
                start = place
        return start
