"""The recipe of a run, at paper scale and at demo scale."""

import difflib
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from benchmark.errors import UserError, explain

ScaleName = Literal["paper", "demo"]
CONTEXT_SETTINGS = {"encoder", "encoder_size", "hops", "graph_width"}
"""Those that a model without GNCAF never reads."""


class Settings(BaseModel):
    """The defaults are the paper's scale. docs/protocol.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    size: int = Field(256, ge=32, le=2048, multiple_of=32)
    thinning: int = Field(1, ge=1, le=8)
    pretrained: bool = True

    steps: int = Field(50_000, ge=1)
    batch_size: int = Field(16, ge=2, le=4096)
    learning_rate: float = Field(5e-5, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    foreground_share: float = Field(0.75, gt=0, le=1)
    validations: int = Field(20, ge=1)
    deterministic: bool = True

    encoder: str = "uni"
    encoder_size: int | None = Field(None, ge=32, le=2048)
    hops: int = Field(3, ge=0, le=15)
    graph_width: int = Field(128, ge=8, le=4096)

    def changed(self, changes: Mapping[str, Any], source: object) -> "Settings":
        for name in changes.keys() - Settings.model_fields.keys():
            close = difflib.get_close_matches(name, Settings.model_fields) or Settings.model_fields
            raise UserError(
                f"{source}: no setting is called {name!r}. Choose from: {', '.join(close)}."
            )
        try:
            return Settings.model_validate(self.model_dump() | dict(changes))
        except ValidationError as error:
            raise UserError(f"{source}: {explain(error)}.") from None


SCALES: dict[ScaleName, Settings] = {
    "paper": Settings(),
    "demo": Settings(
        size=32,
        thinning=8,
        pretrained=False,
        steps=700,
        learning_rate=2e-3,
        schedule="cosine",
        validations=3,
        encoder="resnet18",
        encoder_size=64,
        graph_width=64,
    ),
}
DEFAULT_SEEDS: dict[ScaleName, tuple[int, ...]] = {"paper": (0, 1, 2), "demo": (0,)}
