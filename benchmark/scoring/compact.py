"""Results in little memory, for a report, which holds those of all its rows and seeds at once."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from benchmark.scoring.results import Result


class MatricesAsText(Mapping[str, Any]):
    """Each slide's matrices as JSON. Lists of integers take four to eight times the memory."""

    def __init__(self, by_slide: Mapping[str, Any]) -> None:
        self._texts = {slide: to_json(matrices) for slide, matrices in by_slide.items()}

    def __getitem__(self, slide: str) -> Any:
        return from_json(self._texts[slide])

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


def compact(result: Result) -> Result:
    """A copy to be read, and neither changed nor saved."""
    return result.model_copy(
        update={"counts": MatricesAsText(result.counts), "objects": MatricesAsText(result.objects)}
    )
