"""A suite: the rows and cohorts of one table, in a small TOML file."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from benchmark.errors import UserError, explain, read_toml
from benchmark.scoring.names import METRICS, Metric

BUILT_IN = Path(__file__).parents[1] / "studies/gncaf/suites"


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    label: str | None = None
    """`{encoder}` in it stands for the encoder that runs."""
    settings: dict[str, Any] = {}
    demo: dict[str, Any] = {}
    """Further settings, at demo scale only."""

    @property
    def id(self) -> str:
        """The first word of its label, or its model."""
        return [*(self.label or "").split(), self.model][0].rstrip(":").lower()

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
    rows: tuple[Row, ...] = ()
    tables: tuple[str, ...] = ()
    """Built-in suites to run in turn, in place of rows of its own."""
    settings: dict[str, Any] = {}
    takes_plugins: bool = False
    """Whether a user's own models get rows here without being named."""
    across: bool = False
    """Whether reports set its rows side by side, as the paper's Tables 3 and 4 do."""
    demo_slides: int | None = Field(None, ge=3, le=100)

    @property
    def parts(self) -> list["Suite"]:
        """One suite for each of its tables."""
        return [find_suite(name) for name in self.tables] or [self]

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if bool(self.rows) == bool(self.tables) or (self.tables and self.settings):
            raise ValueError("it needs either `rows`, with any `settings`, or `tables`")
        return self


def built_in_suites() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.toml"))


def find_suite(name: str) -> Suite:
    """A built-in suite, or a user's file."""
    file = BUILT_IN / f"{name.lower()}.toml" if name.lower() in built_in_suites() else Path(name)
    if not file.is_file():
        raise UserError(
            f"No suite is called {name!r}. Choose from {', '.join(built_in_suites())}, or give a "
            "file."
        )
    keys = read_toml(file, "a suite")
    try:
        suite = Suite.model_validate({"name": file.stem, "title": file.stem} | keys)
    except ValidationError as error:
        raise UserError(f"{file} is not a valid suite: {explain(error)}.") from None
    # A user's suite must neither replace a built-in one's report nor meet its published figures.
    is_borrowed = file.parent != BUILT_IN and suite.name.lower() in built_in_suites()
    return suite.model_copy(update={"name": f"own-{suite.name}"}) if is_borrowed else suite
