"""The simplest context: the backbone sees a window twice as wide, and is scored at its centre."""

from baselines.context.method import ContextMethod
from baselines.options import Options
from baselines.registry import add_context


def _describe(_options: Options, _features: str) -> str:
    return (
        "Wide backbones saw a window twice as wide at the same resolution, and were trained and "
        "scored on the patch at its centre."
    )


add_context(ContextMethod("wide", "Wide", Options, _describe, window=2), _describe)
