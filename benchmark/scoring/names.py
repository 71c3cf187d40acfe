"""The scopes and metrics that are scored."""

from typing import Literal, get_args

Scope = Literal["annotated", "tissue"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
SCOPE_MEANINGS: dict[Scope, str] = {
    "annotated": "patches that hold labelled foreground",
    "tissue": "all tissue patches",
}
Metric = Literal["mF1", "mIoU", "mP", "mR"]
METRICS: tuple[Metric, ...] = get_args(Metric)
