"""A study: a publication's suites, figures, claims and settings, read from a folder of TOML."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from benchmark.errors import UserError, explain, read_toml
from benchmark.recipes import RecipeName
from benchmark.scoring.names import Metric, Scope

BUILT_IN = Path(__file__).parent
STUDY_FILE, PUBLISHED_FILE = "study.toml", "published.toml"


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PublishedRow(Strict):
    id: str
    label: str
    scores: list[float]
    backbone: str | None = None


class PublishedTable(Strict):
    title: str
    datasets: list[str] = Field(min_length=1)
    metrics: list[Metric] = Field(min_length=1)
    across: bool = False
    rows: list[PublishedRow] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        ids, cells = [row.id for row in self.rows], len(self.datasets) * len(self.metrics)
        for row in self.rows:
            if len(row.scores) != cells or not 1 < max(row.scores) <= 100:
                raise ValueError(f"row {row.id!r} needs each dataset's metrics, in percent")
            if ids.count(row.id) > 1 or row.backbone not in (None, *ids):
                raise ValueError(f"row {row.id!r} needs its own id, and a row's id as any backbone")
        return self


class Published(Strict):
    format: Literal[1] = 1
    tables: dict[str, PublishedTable] = {}


class Contrast(Strict):
    """`better` is claimed to beat `worse`, whose settings are the same but for `change`."""

    better: str
    worse: str
    change: dict[str, Any] = {}


class Claim(Strict):
    text: str
    contrasts: list[Contrast] = Field(min_length=1)
    context: str | None = None
    """Every further backbone that ran with and without this context method counts too."""
    recipe: RecipeName | None = None
    """That of its rows. By default, the rows nearest the defaults are taken."""
    only_on: list[str] = []
    not_on: list[str] = []


class Caveat(Strict):
    """A sentence that goes with every score of a context method on a dataset."""

    context: str
    dataset: str
    text: str


class Study(Strict):
    """The keys of study.toml, which docs/studies.md explains."""

    format: Literal[1] = 1
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]*$")
    source: str
    is_published: bool = True
    datasets: list[str]
    mpp: float
    patch_size: int
    scope: Scope
    settings: dict[str, Any] = {}
    comparable_suites: list[str] = []
    comparison_note: str = ""
    departures: list[str] = []
    claims: list[Claim] = []
    caveats: list[Caveat] = []
    """Read from the built-in studies alone, since they also go on boards."""
    tables: dict[str, PublishedTable] = {}
    """From published.toml, by suite."""


def read_file[Content: Strict](kind: type[Content], file: Path, **defaults: object) -> Content:
    noun = f"{kind.__name__.lower()} file"
    try:
        return kind.model_validate(defaults | read_toml(file, f"a {noun}"))
    except ValidationError as error:
        raise UserError(f"{file} is not a valid {noun}: {explain(error)}.") from None


def read_study(folder: Path) -> Study:
    file = folder / PUBLISHED_FILE
    tables = read_file(Published, file).tables if file.exists() else {}
    return read_file(Study, folder / STUDY_FILE, tables=tables)


def built_in_studies() -> list[Study]:
    return [read_study(file.parent) for file in sorted(BUILT_IN.glob(f"*/{STUDY_FILE}"))]


def built_in_suites() -> dict[str, Path]:
    return {file.stem: file for file in sorted(BUILT_IN.glob("*/suites/*.toml"))}


def study_folder(suite_file: Path) -> Path | None:
    """A study's suites lie beside its study.toml, or in suites/ there."""
    folder = suite_file.parent.parent if suite_file.parent.name == "suites" else suite_file.parent
    return folder if (folder / STUDY_FILE).exists() else None
