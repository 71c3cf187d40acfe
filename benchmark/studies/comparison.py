"""A comparison that a user names: one row against another."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import model_validator

from benchmark.studies.study import Strict


class Comparison(Strict):
    """Written "A against B". Each is a row's label, or its id, in any case."""

    row: str
    against: str

    def __str__(self) -> str:
        return f"{self.row} against {self.against}"

    @model_validator(mode="before")
    @classmethod
    def _from_words(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        names = re.split(r"\s+(?:against|vs\.?|versus)\s+", value.strip(), flags=re.IGNORECASE)
        if len(names) != 2:
            raise ValueError(f"{value!r} does not read 'A against B'")
        return {"row": names[0], "against": names[1]}

    @model_validator(mode="after")
    def _has_two_rows(self) -> Self:
        if self.row.casefold() == self.against.casefold():
            raise ValueError(f"{str(self)!r} sets a row against itself")
        return self


def rows_called(name: str, rows: Sequence[Sequence[str | None]]) -> list[int]:
    """The places of the rows that a name may mean. Each row is given as its names, of which an
    earlier one wins over any row's later one."""
    for names in zip(*rows, strict=True):
        if found := [i for i, n in enumerate(names) if n and n.casefold() == name.casefold()]:
            return found
    return []
