"""A benchmark suite for whole-slide segmentation.

docs/python.md describes these names. Each is imported at its first use, since torch loads slowly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["UserError", "export", "load_cohort", "load_model", "load_results", "run"]

_MODULES = {
    "UserError": "errors",
    "export": "api.exporting",
    "load_cohort": "api.cohorts",
    "load_model": "api.models",
    "load_results": "api.results",
    "run": "api.running",
}

if TYPE_CHECKING:
    from benchmark.api.cohorts import load_cohort
    from benchmark.api.exporting import export
    from benchmark.api.models import load_model
    from benchmark.api.results import load_results
    from benchmark.api.running import run
    from benchmark.errors import UserError
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'benchmark' has no attribute {name!r}")
        return getattr(import_module(f"benchmark.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
