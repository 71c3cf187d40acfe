"""What only files of format 1 hold: patients' names, hashes of them, and scores by an older rule.

Records drop these as they are loaded. They are read here to be compared, never to be written.
"""

import json
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmark.errors import UserError
from benchmark.scoring.metrics import Counts
from benchmark.scoring.names import Metric
from benchmark.storage import key

HASHED = ("drawn", "classes", "mpp", "patch_size", "split_hash", "slides")
PAPER_SCALE = {
    "size": 256,
    "thinning": 1,
    "pretrained": True,
    "steps": 50_000,
    "batch_size": 16,
    "learning_rate": 5e-5,
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "schedule": "constant",
    "foreground_share": 0.75,
    "validations": 20,
    "deterministic": True,
    "fast": True,
    "encoder": "uni",
    "encoder_size": None,
    "fine_tune_encoder": False,
    "standardise_features": False,
    "aggregation": "softmax",
    "hops": 3,
    "graph_width": 128,
    "graph_dropout": True,
    "fusion": "attention",
}
DEMO_SCALE = PAPER_SCALE | {
    "size": 32,
    "thinning": 8,
    "pretrained": False,
    "steps": 500,
    "batch_size": 32,
    "learning_rate": 7e-4,
    "adam_beta1": 0.6,
    "adam_beta2": 0.95,
    "schedule": "cosine",
    "validations": 3,
    "encoder": "resnet18",
    "encoder_size": 64,
    "standardise_features": True,
    "graph_width": 64,
    "graph_dropout": False,
}
DESCRIPTIONS = {
    "training": (
        "They were trained with cross-entropy and their own auxiliary losses for {steps:,} steps "
        "of Adam (rate {learning_rate:g}, {schedule}; betas {adam_beta1} and {adam_beta2}), on "
        "batches of {batch_size} flipped and rotated patches."
    ),
    "context": (
        "Models with context gathered {encoder} features over {hops} hops of the graph of tissue "
        "patches, with {aggregation} aggregation, and fused them into the bottleneck by {fusion}."
    ),
}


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


def changed_settings(settings: dict[str, Any], scale: str) -> dict[str, Any]:
    """Those that were not the scale's defaults, which format 1 left to the reader to know."""
    defaults = DEMO_SCALE if scale == "demo" else PAPER_SCALE
    return {name: value for name, value in settings.items() if value != defaults.get(name)}


def descriptions(settings: dict[str, Any]) -> dict[str, str]:
    """The sentences of the methods paragraph, which format 1 did not store."""
    found = {}
    for topic, sentence in DESCRIPTIONS.items():
        with suppress(KeyError, TypeError, ValueError):
            found[topic] = sentence.format_map(settings)
    return found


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
