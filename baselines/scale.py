"""The numbers that shrink an architecture without changing its code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    size: int = 256
    """The side of the input, in pixels."""
    thinning: int = 1
    """The paper's channel counts are divided by this."""

    def channels(self, at_paper_scale: int, at_least: int = 8) -> int:
        return max(at_paper_scale // self.thinning, at_least)


def heads(width: int, head_width: int) -> int:
    """The most heads that divide `width` and are at least `head_width` wide; at least one."""
    return max((n for n in range(1, width // head_width + 1) if width % n == 0), default=1)
