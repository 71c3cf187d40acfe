"""The named recipes. Each only changes defaults, so the same values given by --set are one run."""

from typing import Any, Literal

from benchmark.settings import ScaleName

RecipeName = Literal["paper"]


def recipe_settings(name: RecipeName | None, scale: ScaleName) -> dict[str, Any]:
    """The defaults that a recipe replaces."""
    return {}
