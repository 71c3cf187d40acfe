"""The base of every JSON file that is stored with a format number."""

from pathlib import Path
from typing import Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    field_validator,
)

from benchmark.errors import UserError, explain
from benchmark.storage import atomic_write_text

MAX_BYTES = 128 << 20


class DamagedError(UserError):
    """A stored file is corrupt, and may safely be written again."""


class Record(BaseModel):
    """A field's alias is its key in stored files."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Stored(Record):
    format: int = 1
    """A subclass's default is the format that it writes, and the latest that it reads."""

    @field_validator("format")
    @classmethod
    def _is_known(cls, number: int) -> int:
        if not 1 <= number <= cls.model_fields["format"].default:
            raise ValueError(f"there is no format {number}")
        return number

    def save(self, path: Path) -> None:
        atomic_write_text(path, self.model_dump_json() + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB.")
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            for found in error.errors():
                stated = found["input"]
                if found["loc"] == ("format",) and isinstance(stated, int) and stated > 1:
                    raise UserError(
                        f"{path} has format {stated}, from a later release. "
                        "Upgrade gncaf-bench to read it."
                    ) from None
            raise DamagedError(f"{path} is damaged: {explain(error)}.") from None
