"""From the flat names of `--set` to the typed groups that one model reads."""

import difflib
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, ValidationError, field_validator

from baselines.options import Options
from baselines.registry import ModelSpec, context_methods
from benchmark.errors import UserError, explain
from benchmark.settings import ScaleName
from benchmark.training.recipe import Recipe
from gncaf.encoders import encoder_name


class NetworkOptions(Options):
    size: int = Field(256, ge=32, le=2048, multiple_of=32)
    thinning: int = Field(1, ge=1, le=8)
    pretrained: bool = True

    demo: ClassVar[Mapping[str, Any]] = {"size": 32, "thinning": 8, "pretrained": False}


class EncoderOptions(Options):
    encoder: str = "uni"
    encoder_size: int | None = Field(None, ge=32, le=2048)

    demo: ClassVar[Mapping[str, Any]] = {"encoder": "resnet18", "encoder_size": 64}

    @field_validator("encoder")
    @classmethod
    def _canonical(cls, name: str) -> str:
        return encoder_name(name)


class FeatureOptions(EncoderOptions):
    """The settings of an encoder that gives a context method its features."""

    fine_tune_encoder: bool = False
    standardise_features: bool = False

    demo: ClassVar[Mapping[str, Any]] = {**EncoderOptions.demo, "standardise_features": True}


class Settings(NamedTuple):
    """The groups of settings that one model reads. No other setting can make it train again."""

    network: NetworkOptions
    recipe: Recipe
    encoding: EncoderOptions | None = None
    context: Options | None = None

    @classmethod
    def of(
        cls,
        model: ModelSpec,
        scale: ScaleName,
        changes: Mapping[str, Any],
        source: object = "--set",
    ) -> Settings:
        check_settings(changes, source)
        encoding = FeatureOptions if model.reads_features else EncoderOptions
        return cls(
            NetworkOptions.at(scale, changes),
            Recipe.at(scale, changes),
            encoding.at(scale, changes) if model.uses_encoder else None,
            model.context.options.at(scale, changes) if model.context else None,
        )

    def with_encoder(self, name: str, size: int | None) -> Settings:
        changes = {"encoder": name, "encoder_size": size}
        return self._replace(encoding=self.encoding and self.encoding.model_copy(update=changes))

    def values(self) -> dict[str, Any]:
        return {name: value for group in filter(None, self) for name, value in group}

    def changed(self, scale: ScaleName) -> dict[str, Any]:
        """The values that are not the scale's defaults."""
        defaults = {name: value for group in filter(None, self) for name, value in group.at(scale)}
        return {name: value for name, value in self.values().items() if value != defaults[name]}


def check_settings(changes: Mapping[str, Any], source: object) -> None:
    """Refuse an unknown name or a bad value, whether or not any chosen model reads it."""
    groups: list[type[Options]] = [NetworkOptions, Recipe, FeatureOptions]
    taken = {"context", *(name for group in groups for name in group.model_fields)}
    for method in (each for each in context_methods() if not each.control_for):
        groups.append(method.options)
        for name in taken.intersection(method.options.model_fields):
            raise UserError(f"+{method.name} has a setting {name!r}, which is taken. Rename it.")
        if method.is_default:  # Its values are checked whichever models run.
            taken |= method.options.model_fields.keys() - {"hops"}
    names = dict.fromkeys(name for group in groups for name in group.model_fields)
    for name in changes.keys() - names:
        close = ", ".join(difflib.get_close_matches(name, names) or names)
        raise UserError(f"{source}: no setting is called {name!r}. Choose from: {close}.")
    try:
        for group in groups:
            group.at("paper", changes)
    except ValidationError as error:
        raise UserError(f"{source}: {explain(error)}.") from None
