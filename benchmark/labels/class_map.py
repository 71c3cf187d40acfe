"""From the names that annotators used to the classes of a card."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from benchmark.errors import UserError
from benchmark.text import first_few

BACKGROUND = 0
MARKER, REGION, SKIP, IGNORE = 252, 253, 254, 255
"""Meanings that are not classes. Only `IGNORE` is ever a value in a mask."""
UNCLASSIFIED = "unclassified"
MATURITY_SPELLINGS = {
    "e-TLS": ("early", "early TLS", "Agg"),
    "pel-TLS": ("PET-TLS", "PFL-TLS", "primary", "primary TLS", "FL-I"),
    "sel-TLS": ("SFL-TLS", "secondary", "secondary TLS", "FL-II"),
}
LESION = re.compile("tumou?r|cancer|carcinoma|lesion|metasta|malignan|tls")
BACKGROUND_NAME = re.compile(
    r"\b(back ?ground|bg|bkg|normal|benign|healthy|negative|neg|others?|rest|remainder|none|no|not"
    r"|non\w*|nothing|empty|blank|void|glass|outside|un(label+|annotat|classifi|mark)ed"
    r"|exclu\w+|holes?|cut ?outs?)\b|^(tissue|(class ?)?0)$"
)


def spelling(name: str) -> str:
    """A name without case, and without the spaces, hyphens and underscores inside it."""
    return re.sub(r"(?<=[^\W_])[\s_\-‐-―]+", "", name.strip().casefold())


def is_background_name(name: str) -> bool:
    words = re.sub(r"[\W_]+", " ", name.casefold()).strip()
    if lesion := LESION.search(words):  # "Non-tumour" is one, and "non-invasive tumour" is not.
        denied = re.search(r"\b(non?|not) ?$", words[: lesion.start()])
        return bool(denied or re.fullmatch(r"\w* (free|negative)", words[lesion.end() :]))
    return bool(BACKGROUND_NAME.search(words))


class ClassMap:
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

    @property
    def starts_with_background(self) -> bool:
        """Whether the first class is one that unlabelled tissue may be given."""
        return is_background_name(self.classes[0]) or self.find("background") == BACKGROUND

    def is_painted(self, values: NDArray[np.uint8]) -> NDArray[np.bool_]:
        return (values < len(self.classes)) | (values == IGNORE)

    def find(self, name: str | None, colour: str | None = None) -> int | None:
        candidates = (name, colour) if name else (colour, UNCLASSIFIED)
        known = (self._values.get(spelling(each)) for each in candidates if each)
        return next((value for value in known if value is not None), None)

    def unknown(self, file: object, names: Sequence[str]) -> UserError:
        example = _toml(names[:1])
        return UserError(
            f"{file} has areas of unknown class: {first_few(map(repr, names))}. "
            f"The classes are {first_few(self.classes, 20)}. In the card, map each name to its own "
            f'class under [aliases] ("its class" = {example}), leave its pixels out of training '
            f"and scores (ignore = {example}), or treat it as not drawn (skip = {example})."
        )

    def missing_background(self, file: object) -> UserError:
        first = self.classes[0]
        return UserError(
            f"{file} labels areas as {first}, the card's first class, which all unlabelled tissue "
            f"would become too. Put a background first: classes = "
            f"{_toml(['background', *self.classes])}. If unlabelled tissue really is {first}, "
            f'say so under [aliases]: {_toml(first)} = ["background"].'
        )


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
