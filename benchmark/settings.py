"""The recipe of a run, at paper scale and at demo scale."""

import difflib
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from benchmark.errors import UserError, explain

ScaleName = Literal["paper", "demo"]
ENCODER_SETTINGS = {"encoder", "encoder_size"}
GNCAF_SETTINGS = {
    "fine_tune_encoder",
    "standardise_features",
    "aggregation",
    "hops",
    "graph_width",
    "graph_dropout",
    "fusion",
}
"""A model that does not read a setting is not trained again when it changes."""


class Settings(BaseModel):
    """The defaults are the paper's scale. docs/protocol.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    size: int = Field(256, ge=32, le=2048, multiple_of=32)
    thinning: int = Field(1, ge=1, le=8)
    pretrained: bool = True

    steps: int = Field(50_000, ge=1)
    batch_size: int = Field(16, ge=2, le=4096)
    learning_rate: float = Field(5e-5, gt=0)
    adam_beta1: float = Field(0.9, ge=0, lt=1)
    adam_beta2: float = Field(0.999, ge=0, lt=1)
    schedule: Literal["constant", "cosine"] = "constant"
    foreground_share: float = Field(0.75, gt=0, le=1)
    validations: int = Field(20, ge=1)
    deterministic: bool = True
    fast: bool = True

    encoder: str = "uni"
    encoder_size: int | None = Field(None, ge=32, le=2048)
    fine_tune_encoder: bool = False
    standardise_features: bool = False
    aggregation: Literal["softmax", "gcn", "add", "mean", "attention"] = "softmax"
    hops: int = Field(3, ge=1, le=15)
    graph_width: int = Field(128, ge=8, le=4096)
    graph_dropout: bool = True
    fusion: Literal["attention", "attention-without-residual", "concatenate", "multiply"] = (
        "attention"
    )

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
        steps=500,
        batch_size=32,
        learning_rate=7e-4,
        adam_beta1=0.6,
        adam_beta2=0.95,
        schedule="cosine",
        validations=3,
        encoder="resnet18",
        encoder_size=64,
        standardise_features=True,
        graph_width=64,
        graph_dropout=False,
    ),
}
DEFAULT_SEEDS: dict[ScaleName, tuple[int, ...]] = {"paper": (0, 1, 2), "demo": (0,)}


def changed_settings(recipe: Mapping[str, Any], scale: ScaleName) -> dict[str, Any]:
    default = SCALES[scale].model_dump()
    return {name: value for name, value in recipe.items() if value != default.get(name)}


def departures(recipe: Mapping[str, Any], scale: ScaleName) -> str:
    """The settings that are not the scale's own, as they would be typed."""
    return ", ".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in changed_settings(recipe, scale).items()
    )
