"""The files beside a result that list its objects, and picture the largest that it got wrong."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from benchmark.scoring.arrays import open_arrays, save_arrays
from benchmark.scoring.examples import Example, examples_in, open_examples, save_examples
from benchmark.scoring.objects import OBJECT, ObjectRows, count_matches
from benchmark.scoring.results import HeldOut, Result
from benchmark.scoring.stored import DamagedError

FORMAT = 1
PICTURED = 4
RULE = f"The {PICTURED} largest of each kind, with at most one of a kind from any slide."

Kind = Literal["missed", "false"]
KINDS: tuple[Kind, ...] = ("missed", "false")


class Failure(NamedTuple):
    """An object without a match, and its picture."""

    row: np.void
    example: Example

    @property
    def kind(self) -> Kind:
        return "missed" if self.row["is_true"] else "false"


def objects_file(run_folder: Path, subset: HeldOut) -> Path:
    return run_folder / f"objects-{subset}.npz"


def failures_file(run_folder: Path, subset: HeldOut) -> Path:
    """Named as the other file of a slide's pixels is, so that one pattern removes both."""
    return run_folder / f"examples-failures-{subset}.npz"


def worst(rows: ObjectRows) -> list[np.void]:
    """Of one slide's objects, the largest missed and the largest false."""
    wrong = rows[rows["matched_stage"] == 0]
    kinds = wrong[wrong["is_true"]], wrong[~wrong["is_true"]]
    return [each[each["area_um2"].argmax()] for each in kinds if len(each)]


def largest(failures: Iterable[Failure]) -> list[Failure]:
    """Those that `RULE` keeps. Applied to the choices of all folds, it gives the cohort's."""
    ordered = sorted(failures, key=lambda each: (-each.row["area_um2"], each.example.slide))
    return [each for kind in KINDS for each in [f for f in ordered if f.kind == kind][:PICTURED]]


def save_objects(path: Path, slides: Mapping[str, ObjectRows]) -> None:
    save_arrays(
        path,
        FORMAT,
        slides=list(slides),
        lengths=np.array([len(rows) for rows in slides.values()], np.int64),
        objects=np.concatenate([np.zeros(0, OBJECT), *slides.values()]),
    )


def load_objects(run_folder: Path, result: Result) -> dict[str, ObjectRows] | None:
    """Each slide's objects, checked against the counts of the folder's `result`. None if it was
    scored before they were kept."""
    if not (path := objects_file(run_folder, result.subset)).exists():
        return None
    with open_arrays(path, FORMAT, "a run's objects") as file:
        parts = np.split(file["objects"], np.cumsum(file["lengths"]))[:-1]
        slides = dict(zip(file["slides"].tolist(), parts, strict=True))
        classes = len(result.cohort.classes)
        counts = {name: count_matches(rows, classes).tolist() for name, rows in slides.items()}
    if counts != result.objects:
        raise DamagedError(f"{path} lists other objects than the result beside it counts.")
    return slides


def save_failures(path: Path, failures: Sequence[Failure]) -> None:
    rows = np.array([each.row for each in failures], OBJECT)
    save_examples(path, [each.example for each in failures], objects=rows)


def load_failures(path: Path) -> list[Failure]:
    with open_examples(path) as file:
        return list(map(Failure, file["objects"], examples_in(file), strict=True))
