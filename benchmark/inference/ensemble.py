"""Several runs as one predictor: the mean of their probabilities."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from benchmark.console import ProgressCallback
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.errors import UserError
from benchmark.labels.class_map import spelling
from benchmark.scoring.predictor import Patch, Predictions, Shares, SlidePredictor, without_ignored
from benchmark.scoring.results import RunRecord, Search, demo_notice
from benchmark.settings import ScaleName
from benchmark.storage import key

Teams = dict[tuple[Path, ...], list[IndexedSlide]]
"""Slides, by the members that predict them."""


class Ensemble(SlidePredictor):
    """Its members go through a slide side by side, so that no one's output need be kept."""

    def __init__(self, members: Sequence[SlidePredictor]) -> None:
        self._members = members

    def predict(self, slides: Sequence[IndexedSlide], progress: ProgressCallback) -> Predictions:
        first, *others = self._members
        streams = [each.predict(slides, lambda *_: None) for each in others]
        for found in zip(first.predict(slides, progress), *streams, strict=True):
            yield found[0][0], map(_mean, zip(*(patches for _, patches in found), strict=True))


def _mean(patches: Sequence[Patch]) -> Patch:
    box, truth, classes, *_ = patches[0]

    @cache
    def probabilities() -> Shares:
        own = [each.probabilities() for each in patches if each.probabilities]
        return np.mean(own, axis=0)

    def agreement() -> Shares:
        return np.mean([each.prediction == classes for each in patches], axis=0, dtype=np.float32)

    # Where all members choose one class, so does their mean.
    if not all(np.array_equal(each.prediction, classes) for each in patches[1:]):
        classes = without_ignored(probabilities().argmax(0).astype(np.uint8), truth)
    return Patch(box, truth, classes, probabilities, agreement)


def check_alike(records: Mapping[Path, RunRecord]) -> None:
    """Refuse runs that cannot make an ensemble."""

    def patches(record: RunRecord) -> tuple[object, ...]:
        cohort = record.cohort
        return list(map(spelling, cohort.classes)), cohort.mpp, cohort.patch_size, cohort.all_tissue

    (first, example), *_ = records.items()
    seen: dict[str, Path] = {}
    for folder, record in records.items():
        if patches(record) != patches(example):
            raise UserError(
                f"{folder} and {first} differ in their classes, resolution, patch size or tissue "
                "rule, so they make no ensemble. Give runs that were trained on like cohorts."
            )
        if (twin := seen.setdefault(record.weights_sha256 or record.key, folder)) != folder:
            raise UserError(f"{twin} and {folder} hold the same model. Give only one of them.")


def ensemble_record(members: Mapping[Path, RunRecord], teams: Teams) -> RunRecord:
    """One record for all the members. It is a demo's if any of them is."""
    if len(records := list(members.values())) < 2:
        raise UserError("--ensemble needs two or more runs.")
    first = max(records, key=lambda each: (each.cohort.synthetic, each.scale == "demo"))
    scale: ScaleName = "demo" if any(each.scale == "demo" for each in records) else "paper"
    weights = [str(each.weights_sha256) for each in records]
    tcga, sizes = {each.saw_tcga for each in records}, sorted({len(team) for team in teams})

    def total(field: str) -> float | None:
        values = [getattr(each, field) for each in records]
        return None if None in values else sum(values)

    def shared(field: str) -> dict[str, object]:
        own = getattr(first, field).items()
        return {n: v for n, v in own if all(getattr(r, field).get(n) == v for r in records)}

    how_many = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
    words = (
        f"An ensemble of {len(records)} runs averaged their probabilities. Each slide was "
        f"predicted by the {how_many} that had not been trained or validated on its patient."
    )
    is_one_model = len({each.model for each in records}) == 1
    encoders = sorted({each.encoder for each in records if each.encoder})
    searches = [each.search and each.search.candidates for each in records]
    sources = dict(sorted({each.cohort.name: each.cohort.title for each in records}.items()))
    named = {"name": "+".join(sources), "title": " and ".join(sources.values())}
    cohort = first.cohort.pooled() if first.cohort.fold else first.cohort
    return first.model_copy(
        update={
            "key": key(weights),
            "model": first.model if is_one_model else "ensemble",
            "title": f"Ensemble of {' and '.join(sorted({each.title for each in records}))}",
            "seed": 0,
            "scale": scale,
            "notice": demo_notice(first.cohort.synthetic, scale),
            "cohort": cohort.model_copy(update=named),
            "saw_tcga": True in tcga or (None if None in tcga else False),
            "changed": shared("changed"),
            "descriptions": shared("descriptions") | {"ensemble": words},
            "members": weights,
            "search": Search.joined(records) if all(s == searches[0] for s in searches) else None,
            "encoder": " and ".join(encoders) or None,
            "encoder_cost": first.encoder_cost if is_one_model and len(encoders) < 2 else None,
            "weights": {name: file for each in records for name, file in each.weights.items()},
            **{field: total(field) for field in ("parameters", "flops", "seconds")},
            "curve": [],
            "best_step": None,
            "weights_sha256": None,
        }
    )
