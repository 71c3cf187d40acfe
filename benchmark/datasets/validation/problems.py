"""What can be wrong with a cohort. Problems are gathered, so that one pass reports them all."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    slide: str | None
    message: str
    blocking: bool = True

    def __str__(self) -> str:
        return f"{self.slide}: {self.message}" if self.slide else self.message


def notice(slide: str | None, message: str) -> Problem:
    """Something to know that does not stop a run."""
    return Problem(slide, message, blocking=False)
