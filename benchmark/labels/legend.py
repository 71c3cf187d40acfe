"""From the names that annotators used to the classes of a card."""

import re
from collections.abc import Iterable, Mapping, Sequence

from benchmark.errors import UserError
from benchmark.text import some

BACKGROUND = 0
MARKER, REGION, SKIP, IGNORE = 252, 253, 254, 255
"""Meanings that are not classes. Only `IGNORE` is ever a value in a mask."""
UNCLASSIFIED = "unclassified"
MATURITY_SPELLINGS = {
    "e-TLS": ("early", "early TLS", "Agg"),
    "pel-TLS": ("PET-TLS", "PFL-TLS", "primary", "primary TLS", "FL-I"),
    "sel-TLS": ("SFL-TLS", "secondary", "secondary TLS", "FL-II"),
}


def spelling(name: str) -> str:
    """A name without case, and without the spaces, hyphens and underscores inside it."""
    return re.sub(r"(?<=[^\W_])[\s_\-‐-―]+", "", name.strip().casefold())


class Legend:
    def __init__(self, classes: Sequence[str], meanings: Mapping[int, Iterable[str]]) -> None:
        self.classes = list(classes)
        own = [(name, value) for value, name in enumerate(classes)]
        given = [(name, value) for value, names in meanings.items() for name in names]
        self._values: dict[str, int] = {}
        for name, value in own + given:
            if self._values.setdefault(spelling(name), value) != value:
                raise ValueError(f"{name!r} is given two meanings")
        for stage, names in MATURITY_SPELLINGS.items():
            if (known := self._values.get(spelling(stage))) is not None:
                self._values = dict.fromkeys(map(spelling, names), known) | self._values

    @property
    def marks_regions(self) -> bool:
        return REGION in self._values.values()

    def find(self, name: str | None, colour: str | None = None) -> int | None:
        candidates = (name, colour) if name else (colour, UNCLASSIFIED)
        known = (self._values.get(spelling(each)) for each in candidates if each)
        return next((value for value in known if value is not None), None)

    def unknown(self, file: object, names: Sequence[str]) -> UserError:
        example = f'["{names[0]}"]'
        return UserError(
            f"{file} has areas of unknown class: {some(map(repr, names))}. "
            f"The classes are {', '.join(self.classes)}. In the card, map a name under [aliases] "
            f'("{self.classes[-1]}" = {example}), leave its pixels out of training and scores '
            f"(ignore = {example}), or treat it as not drawn (skip = {example})."
        )
