"""What only files of format 1 hold: patients' names, hashes of them, and scores by an older rule.

Records drop these as they are loaded. They are read here to be compared, never to be written.
"""

import json
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmark.errors import UserError
from benchmark.scoring.metrics import Counts
from benchmark.scoring.names import Metric
from benchmark.storage import key

HASHED = ("drawn", "classes", "mpp", "patch_size", "split_hash", "slides")


class Hashes(NamedTuple):
    split: str
    cohort: str


def seen_patients(record_file: Path) -> set[str] | None:
    """The training and validation patients of a run.json; None if it has a later format."""
    if not (record := _read(record_file)):
        return None
    slides = record["cohort"]["slides"].values()
    return {slide["patient"] for slide in slides if slide["part"] != "test"}


def hashes(cohort_file: Path) -> Hashes | None:
    """As the entries of format 1 state them; None if the file has a later format."""
    if not (cohort := _read(cohort_file)):
        return None
    rows = [(_folded(n), _folded(s["patient"]), s["part"]) for n, s in cohort["slides"].items()]
    cohort["mpp"] = float(cohort["mpp"])  # A JSON formatter may have turned 1.0 into 1.
    if key(sorted(rows)) != cohort["split_hash"]:
        raise UserError(f"{cohort_file} has been edited: its slides do not give its split's hash.")
    return Hashes(cohort["split_hash"], key({name: cohort[name] for name in HASHED}))


def mean_scores(counts: Counts) -> dict[Metric, float]:
    """Over the classes that the truth holds or that were predicted."""
    held = counts.any(axis=0) | counts.any(axis=1)
    right, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    both = true + predicted
    wholes: dict[Metric, Any] = {"mF1": both / 2, "mIoU": both - right, "mP": predicted, "mR": true}
    return {
        metric: float(np.mean(100 * right[held] / np.maximum(whole[held], 0.5)))
        for metric, whole in wholes.items()
    }


def _read(file: Path) -> dict[str, Any] | None:
    content: dict[str, Any] = json.loads(file.read_bytes())
    return content if content.get("format") == 1 else None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
