"""The named recipes. Each only changes defaults, so the same values given by --set are one run."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from benchmark.settings import ScaleName

RecipeName = Literal["paper", "strong"]
STRONG = {
    "loss": "dice-cross-entropy",
    "optimiser": "adamw",
    "weight_decay": 0.01,
    "schedule": "cosine",
    "augmentation": "affine+stain",
    "crops": "anywhere",
    "sampling": "hard-negatives",
    "checkpoint_scope": "tissue",
}
STRONG_AT_PAPER_SCALE = {"learning_rate": 1e-4}
"""A cosine from here has the mean of the default, constant rate. The demo's decays already."""


def recipe_settings(name: RecipeName | None, scale: ScaleName) -> dict[str, Any]:
    """The defaults that a recipe replaces."""
    if name != "strong":
        return {}
    return STRONG | (STRONG_AT_PAPER_SCALE if scale == "paper" else {})


def briefly(
    settings: Mapping[str, Any], changed: Mapping[str, Any], scale: ScaleName
) -> dict[str, Any]:
    """`changed`, or a recipe's name with the changes to that recipe if those are fewer."""
    values, forms = {**settings, **changed}, [dict(changed)]
    for name in get_args(RecipeName):
        if (preset := recipe_settings(name, scale)).keys() <= values.keys():
            others = {
                n: v for n, v in values.items() if (v != preset[n] if n in preset else n in changed)
            }
            forms.append({"recipe": name} | others)
    return min(forms, key=len)
