"""How the many names of one slide, its labels and its features are recognised as one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from benchmark.datasets.card import Card
from benchmark.labels.files import IMAGE_SUFFIXES, OUTLINE_SUFFIXES
from benchmark.slides.slide import SLIDE_SUFFIXES

_SUFFIXES = "|".join(map(re.escape, (*SLIDE_SUFFIXES, *OUTLINE_SUFFIXES, *IMAGE_SUFFIXES, ".h5")))
_TRAILING_SUFFIXES = re.compile(f"({_SUFFIXES}){{1,3}}$", re.IGNORECASE)


def slide_id(name: str, card: Card) -> str:
    """A name or path without its folders and suffixes, cut down by the card's `slide_id`."""
    stem = _TRAILING_SUFFIXES.sub("", re.split(r"[/\\]", name.strip())[-1])
    return first_match(card.slide_id, stem) or stem


def without_label_word(name: str) -> str:
    return re.sub(r"[-_ ](mask|labels?|annotations?|pred(ictions?)?)$", "", name)


def first_match(pattern: str | None, text: str) -> str | None:
    found = re.search(pattern, text, re.IGNORECASE) if pattern else None
    return found[0] if found else None


def folded(name: str) -> str:
    """The form in which names are compared."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(1 << 15)  # Pooling folds asks again for each run.
def patient_key(name: str) -> str:
    """The form in which patients are compared: as they read, whatever their case, the width of
    their characters, their kinds of space and dash, or any invisible marks."""
    stand_ins = {"Cc": "", "Cf": "", "Pd": "-"}
    plain = re.sub(r"\s", " ", unicodedata.normalize("NFKC", name)).replace("\N{MINUS SIGN}", "-")
    visible = "".join(stand_ins.get(unicodedata.category(each), each) for each in plain)
    return folded(" ".join(visible.split()))


class Selection:
    """A card's list of slides: ids, file names, or patterns with `*` and `?`."""

    def __init__(self, names: Iterable[str], card: Card) -> None:
        self._card = card
        self.unmatched = {folded(name): name for name in names}
        self._exact = set(self.unmatched)
        self._patterns: dict[str, list[str]] = defaultdict(list)
        """By their plain beginnings, so that a slide is not tried against every one."""
        for name in self._exact:
            if re.search(r"[*?]", name):
                self._patterns[re.split(r"[*?\[]", name)[0]].append(name)

    def matches(self, file_name: str) -> set[str]:
        """The folded names and patterns that mean this slide."""
        stem = _TRAILING_SUFFIXES.sub("", file_name)
        forms = {folded(form) for form in (file_name, stem, slide_id(file_name, self._card))}
        hits = forms & self._exact
        if self._patterns:
            hits |= {
                pattern
                for form in forms
                for length in range(len(form) + 1)
                for pattern in self._patterns.get(form[:length], ())
                if fnmatchcase(form, pattern)
            }
        for hit in hits:
            self.unmatched.pop(hit, None)
        return hits

    def holds(self, file_name: str) -> bool:
        return bool(self.matches(file_name))
