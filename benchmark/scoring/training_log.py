"""The log that a run keeps as it trains. Reading it does not import torch."""

import csv
from pathlib import Path
from typing import NamedTuple

LOG_FILE = "log.csv"


class LogLine(NamedTuple):
    step: int
    loss: float
    """The mean training loss since the line before."""
    learning_rate: float
    validation_mF1: float | None = None


def read_log(run_folder: Path) -> list[LogLine]:
    """The log's complete lines. One that was cut short by a kill is skipped."""
    try:
        *complete, _ = (run_folder / LOG_FILE).read_text("utf-8", "replace").split("\n")
    except FileNotFoundError:
        return []
    lines = []
    for cells in csv.reader(complete[1:]):
        try:
            step, loss, rate, score = cells
            lines.append(
                LogLine(int(step), float(loss), float(rate), float(score) if score else None)
            )
        except ValueError:
            continue
    return lines


def latest(lines: list[LogLine]) -> str:
    """The last step, loss and validation score, in words."""
    if not lines:
        return ""
    scores = (line.validation_mF1 for line in reversed(lines) if line.validation_mF1 is not None)
    words = f"step {lines[-1].step:,}, loss {lines[-1].loss:.3f}"
    return (
        words if (score := next(scores, None)) is None else f"{words}, validation mF1 {score:.1f}"
    )
