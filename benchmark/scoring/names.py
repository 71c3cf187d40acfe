"""The scopes, metrics and kinds of inference that are scored."""

from typing import Literal, get_args

Scope = Literal["annotated", "tissue"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
SCOPE_MEANINGS: dict[Scope, str] = {
    "annotated": "patches that hold labelled foreground",
    "tissue": "all tissue patches",
}
Metric = Literal["mF1", "mIoU", "mP", "mR"]
METRICS: tuple[Metric, ...] = get_args(Metric)
CLASS_METRICS: dict[Metric, str] = {"mF1": "F1", "mIoU": "IoU", "mP": "precision", "mR": "recall"}
"""What each is called for one class."""
Inference = Literal["grid", "blend", "screen"]
"""Each patch by itself; overlapping windows; or those, only where a screen expects foreground."""
WINDOWS_A_PATCH: dict[Inference, int] = {"grid": 1, "blend": 4, "screen": 4}
"""At most: a screen leaves some out."""
