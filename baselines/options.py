"""The base of every group of settings."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """Each field is a setting that `--set` can change. Its default is that of paper scale.

    Run keys hold only the values that differ from these defaults. So a new field changes no key,
    and a field's default must never change.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    demo: ClassVar[Mapping[str, Any]] = {}
    """The defaults that demo scale replaces."""

    @classmethod
    def at(cls, scale: str, changes: Mapping[str, Any] | None = None) -> Self:
        """The scale's defaults, with those of `changes` that are fields of this group."""
        own = {name: value for name, value in (changes or {}).items() if name in cls.model_fields}
        return cls.model_validate({**(cls.demo if scale == "demo" else {}), **own})
