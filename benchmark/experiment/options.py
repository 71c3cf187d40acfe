"""What the user asks for, beyond the suite."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from benchmark.datasets.card import names_sparse
from benchmark.errors import UserError, explain
from benchmark.recipes import RecipeName
from benchmark.scoring.names import Inference
from benchmark.scoring.results import HeldOut
from benchmark.settings import ScaleName
from benchmark.text import format_settings

MAX_SEED = 2**31 - 1


def _listed(value: Any) -> list[Any]:
    """One name, path or number stands for a list of one."""
    return [value] if isinstance(value, str | int | float | os.PathLike) else list(value)


Texts = Annotated[list[str], BeforeValidator(lambda value: list(map(str, _listed(value))))]


class RunOptions(BaseModel):
    model_config = ConfigDict(frozen=True)

    scale: ScaleName
    data: Texts = []
    split: Texts = []
    models: Texts = []
    rows: Texts = []
    seeds: Annotated[list[Annotated[int, Field(ge=0, le=MAX_SEED)]], BeforeValidator(_listed)] = []
    recipe: RecipeName | None = None
    settings: dict[str, Any] = {}
    tune: dict[str, Annotated[list[Any], BeforeValidator(_listed)]] = {}
    inference: Inference = "grid"
    weights: dict[str, Path] = {}
    plugins: Annotated[list[Path], BeforeValidator(_listed)] = []
    folds: int | None = Field(None, ge=2)
    validate_only: bool = False
    authors_labels: Texts = []

    @property
    def subset(self) -> HeldOut:
        return "validation" if self.validate_only else "test"

    @property
    def is_synthetic(self) -> bool:
        """Whether it names no cohort but a drawn one."""
        return all(map(names_sparse, self.data))

    @field_validator("weights")
    @classmethod
    def _normalised(cls, files: Mapping[str, Path]) -> dict[str, Path]:
        return {name.lower(): file.expanduser() for name, file in files.items()}

    def describe(self) -> str:
        """The changes that tell one experiment from another, in words."""
        changes = {**self.settings, **{name: file.name for name, file in self.weights.items()}}
        if self.recipe not in (None, "paper"):
            changes = {"recipe": self.recipe} | changes
        changes |= {name: " / ".join(map(str, values)) for name, values in self.tune.items()}
        if self.inference != "grid":
            changes["inference"] = self.inference
        return format_settings(changes | ({"folds": self.folds} if self.folds else {}))

    @classmethod
    def of(cls, **arguments: Any) -> Self:
        """Validate a user's arguments. None means the default."""
        given = {name: each for name, each in arguments.items() if each is not None}
        try:
            options = cls(**{"scale": "demo"} | given)
        except ValidationError as error:
            raise UserError(f"{explain(error)}.") from None
        if "scale" in given or options.is_synthetic:
            return options
        return options.model_copy(update={"scale": "paper"})
