"""A suite: the rows and cohorts of one table, in a small TOML file."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from benchmark.errors import UserError, explain, reading
from benchmark.scoring.metrics import METRICS, Metric

BUILT_IN = Path(__file__).parent / "builtin"
MAX_BYTES = 1 << 20


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    label: str | None = None
    settings: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str) else value


class Suite(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    name: str
    title: str
    datasets: tuple[str, ...] = Field(("tcga-coad", "inhouse-paad"), min_length=1)
    metrics: tuple[Metric, ...] = Field(METRICS, min_length=1)
    rows: tuple[Row, ...] = Field(min_length=1)
    settings: dict[str, Any] = {}
    takes_plugins: bool = False
    """Whether a user's own models get rows here without being named."""
    demo_slides: int | None = Field(None, ge=3, le=1000)


def built_in_suites() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.toml"))


def find_suite(name: str) -> Suite:
    """A built-in suite, or a user's file."""
    file = BUILT_IN / f"{name.lower()}.toml" if name.lower() in built_in_suites() else Path(name)
    if not file.is_file():
        raise UserError(
            f"No suite is called {name!r}. Choose from {', '.join(built_in_suites())}, or give a file."
        )
    with reading(file, "a suite"):
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    try:
        return Suite.model_validate({"name": file.stem, "title": file.stem} | keys)
    except ValidationError as error:
        raise UserError(f"{file} is not a valid suite: {explain(error)}.") from None
