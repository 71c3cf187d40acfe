"""What the user asks for, beyond the suite and the data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from benchmark.errors import UserError, explain
from benchmark.scoring.results import HeldOut
from benchmark.settings import ScaleName

MAX_SEED = 2**31 - 1


def listed(value: Any) -> list[Any]:
    """One name, path or number stands for a list of one, and None for an empty one."""
    return (
        [value]
        if isinstance(value, str | int | os.PathLike)
        else []
        if value is None
        else list(value)
    )


Names = Annotated[list[str], BeforeValidator(listed)]


class RunOptions(BaseModel):
    model_config = ConfigDict(frozen=True)

    scale: ScaleName
    models: Names = []
    rows: Names = []
    seeds: Annotated[list[Annotated[int, Field(ge=0, le=MAX_SEED)]], BeforeValidator(listed)] = []
    settings: dict[str, Any] = {}
    weights: dict[str, Path] = {}
    plugins: Annotated[list[Path], BeforeValidator(listed)] = []
    folds: int | None = Field(None, ge=2)
    subset: HeldOut = "test"
    authors_labels: Names = []

    @field_validator("weights")
    @classmethod
    def _in_full(cls, files: Mapping[str, Path]) -> dict[str, Path]:
        return {name.lower(): file.expanduser() for name, file in files.items()}

    @classmethod
    def of(cls, **arguments: Any) -> Self:
        """From a user's arguments, of which None means the default."""
        try:
            return cls(**{name: each for name, each in arguments.items() if each is not None})
        except ValidationError as error:
            raise UserError(f"{explain(error)}.") from None
