"""A suite: the rows and cohorts of one table, in a small TOML file."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from benchmark.errors import UserError
from benchmark.recipes import RecipeName
from benchmark.scoring.names import METRICS, Metric
from benchmark.studies.comparison import Comparison, rows_called
from benchmark.studies.study import Strict, built_in_suites, read_file, read_study, study_folder
from benchmark.text import first_few


class Row(Strict):
    model: str
    label: str | None = None
    """`{encoder}` in it stands for the encoder that runs."""
    recipe: RecipeName | None = None
    """By default, the user's."""
    settings: dict[str, Any] = Field(default_factory=dict)
    demo: dict[str, Any] = Field(default_factory=dict)
    """Further settings, at demo scale only."""

    @property
    def id(self) -> str:
        """The first word of its label, or its model."""
        return [*(self.label or "").split(), self.model][0].rstrip(":").lower()

    @property
    def changes(self) -> dict[str, Any]:
        """What tells it from other rows of its model."""
        return ({} if self.recipe in (None, "paper") else {"recipe": self.recipe}) | self.settings

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str) else value


class Suite(Strict):
    format: Literal[1] = 1
    name: str
    title: str
    datasets: tuple[str, ...] = Field(("tcga-coad", "inhouse-paad"), min_length=1)
    metrics: tuple[Metric, ...] = Field(METRICS, min_length=1)
    rows: tuple[Row, ...] = ()
    tables: tuple[str, ...] = ()
    """Suites to run in turn (built-in ones, or its study's), in place of rows of its own."""
    settings: dict[str, Any] = Field(default_factory=dict)
    comparisons: tuple[Comparison, ...] = ()
    """The only ones that are tested, and corrected for. Without any, each row gets one."""
    add: tuple[Path, ...] = ()
    """Stored results and boards' entries, as further rows."""
    takes_plugins: bool = False
    """Whether a user's own models get rows here without being named."""
    plugin_settings: list[str] = Field(default_factory=list)
    """Each value that a plugin adds to one of these gets a row, on the last row's model."""
    across: bool = False
    """Whether reports set its rows side by side."""
    demo_slides: int | None = Field(None, ge=3, le=100)
    _study: Path | None = None

    @property
    def study(self) -> Path | None:
        """The folder of the user's study that it belongs to."""
        return self._study

    @property
    def parts(self) -> list[Suite]:
        """One suite for each of its tables."""
        return [find_suite(name) for name in self.tables] or [self]

    def under(self, recipe: RecipeName | None) -> Self:
        """The suite without the rows that name another recipe."""
        if not (rows := tuple(r for r in self.rows if not recipe or r.recipe in (None, recipe))):
            raise UserError(f"--recipe {recipe}: every row of {self.name} names another recipe.")
        return self.model_copy(update={"rows": rows})

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if bool(self.rows) == bool(self.tables) or (self.tables and self.settings):
            raise ValueError("it needs either `rows`, with any `settings`, or `tables`")
        if self.tables and (self.comparisons or self.add):
            raise ValueError("`comparisons` and `add` belong in the suites that have the rows")
        return self

    @model_validator(mode="after")
    def _compares_its_rows(self) -> Self:
        rows = [(row.label, row.id) for row in self.rows]
        may_have_more = self.add or self.takes_plugins or self.plugin_settings
        for name in (name for each in self.comparisons for name in (each.row, each.against)):
            if len(found := rows_called(name, rows)) > 1:
                raise ValueError(f"{name!r} could be any of {len(found)} rows; give each a label")
            if not (found or may_have_more):
                names = first_few(dict.fromkeys(label or id_ for label, id_ in rows), 24)
                raise ValueError(f"no row is called {name!r}; its rows are {names}")
        return self


def find_suite(name: str) -> Suite:
    """A built-in suite, or a user's file."""
    built_in = built_in_suites()
    file = built_in.get(name.lower(), Path(name)).absolute()
    if not file.is_file():
        raise UserError(
            f"No suite is called {name!r}. Choose from {', '.join(built_in)}, or give a file."
        )
    suite = read_file(Suite, file, name=file.stem, title=file.stem)
    if file in built_in.values():
        return suite
    added = tuple(file.parent / path.expanduser() for path in suite.add)
    suite = suite.model_copy(update={"add": added})
    if folder := study_folder(file):
        study = read_study(folder)
        ids = [row.id for row in suite.rows]
        for row in study.tables[suite.name].rows if suite.name in study.tables else ():
            if ids.count(row.id) > 1:
                raise UserError(
                    f"{file}: several rows would meet the published row {row.id!r}. Give each a "
                    "label that starts with a word of its own."
                )
        tables = tuple(str(file.with_name(f"{each}.toml")) for each in suite.tables)
        suite = suite.model_copy(update={"name": f"{study.name}-{suite.name}", "tables": tables})
        suite._study = folder
    # A user's suite must neither replace a built-in one's report nor be compared with its figures.
    is_taken = suite.name.lower() in built_in
    return suite.model_copy(update={"name": f"own-{suite.name}"}) if is_taken else suite
