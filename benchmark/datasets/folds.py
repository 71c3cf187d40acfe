"""Cross-validation by patient: a split for each fold, made evenly, and the file that holds them.

Folds are numbered from 1. All arithmetic is in integers and ties go by a hash of the patient, so
the result depends on no seed, file order or machine.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, islice, product
from pathlib import Path

from benchmark.datasets.naming import patient_key
from benchmark.datasets.sheets import BLANK, Sheet
from benchmark.datasets.splits import (
    FOLDS_FORMAT,
    SPELLINGS,
    SUBSETS,
    Member,
    Placement,
    Split,
    parse_subset,
    read_split,
    read_split_sheet,
    split_in,
)
from benchmark.errors import UserError
from benchmark.storage import atomic_write_text, key
from benchmark.text import csv_text, first_few

TRAIN_PER_VALIDATION = 4
SWAP_CANDIDATES = 24
"""From each side. It bounds the search, and large cohorts are nearly even without swaps."""

Amounts = tuple[int, ...]
"""Patients, slides, and then the slides of each class, followed by the patients of each."""
Penalties = tuple[int, int, int]
"""What a group lacks, worst first."""


def make_folds(members: Sequence[Member], folds: int, earlier: Sequence[Split] = ()) -> list[Split]:
    """A split for each fold. Patients whom the `earlier` folds hold keep all their places."""
    patients = _Patients(members)
    if len(patients.amounts) < (least := 4 if folds == 2 else folds):
        raise UserError(
            f"{folds} folds need at least {least} patients, and there are {len(patients.amounts)}."
        )
    places = [{patient_key(p): subset for p, subset in each.slides.values()} for each in earlier]
    settled = {p: i for i, fold in enumerate(places) for p in fold if fold[p] == "test"}
    everyone = [patients.total[0], *patients.holders(patients.total)]

    def penalties(_fold: int, held: Amounts) -> Penalties:
        """Training and validation each need a patient of every class from outside the fold."""
        inside = [held[0], *patients.holders(held)]
        short = [max(min(n, 2) - (n - m), 0) for n, m in zip(everyone, inside, strict=True)]
        return (not held[0]) + short[0], sum(each**2 for each in short), 0

    tested = patients.spread([1] * folds, penalties, settled)
    splits = []
    for fold in range(folds):
        subsets = dict.fromkeys(tested, "train") | (places[fold] if places else {})
        subsets |= {p: "test" for p in tested if tested[p] == fold}
        split = Split(
            {m.slide: Placement(m.patient, parse_subset(subsets[_patient_key(m)])) for m in members}
        )
        keeps = settled if "validation" in subsets.values() else {}
        splits.append(with_validation(split, members, keeps))
    return splits


def with_validation(split: Split, members: Sequence[Member], keep: Iterable[str] = ()) -> Split:
    """With about a fifth of the training side held out, and every class on both sides if that
    can be. The patients in `keep`, given by their keys, stay where they are."""
    side = [m for m in members if m.slide in split.slides and split.slides[m.slide][1] != "test"]
    patients, kept = _Patients(side), set(keep)
    settled = {
        _patient_key(m): int(split.slides[m.slide][1] != "train")
        for m in side
        if _patient_key(m) in kept
    }

    def penalties(group: int, held: Amounts) -> Penalties:
        missing = patients.holders(held).count(0)
        return (not held[0], 0, missing) if group else (not held[0], missing, 0)

    start = {} if settled else dict.fromkeys(patients.cover() or (), 1)
    subsets = patients.spread([1, TRAIN_PER_VALIDATION], penalties, settled, start)
    chosen = {
        m.slide: Placement(m.patient, "validation" if subsets[_patient_key(m)] else "train")
        for m in side
    }
    return Split(split.slides | chosen)


def _patient_key(member: Member) -> str:
    return patient_key(member.patient)


class _Patients:
    """Each patient's counts, and the search that spreads patients over groups."""

    def __init__(self, members: Sequence[Member]) -> None:
        slides: dict[str, list[Member]] = defaultdict(list)
        for member in members:
            slides[_patient_key(member)].append(member)
        classes = sorted({value for member in members for value in member.classes})
        self.classes = len(classes)
        self.amounts: dict[str, Amounts] = {}
        """Largest patient first."""
        for patient in sorted(slides, key=lambda p: (-len(slides[p]), key(p))):
            counts = [sum(value in m.classes for m in slides[patient]) for value in classes]
            self.amounts[patient] = (1, len(slides[patient]), *counts, *map(bool, counts))
        self.nothing: Amounts = (0,) * (2 + 2 * self.classes)
        self.total: Amounts = tuple(
            map(sum, zip(self.nothing, *self.amounts.values(), strict=True))
        )
        # Even numbers of slides matter most, then of each class, and of patients least.
        importance = [1, 16, *[4] * self.classes, *[0] * self.classes]
        self._weights = [
            (each << 64) // max(total, 1) ** 2
            for each, total in zip(importance, self.total, strict=True)
        ]

    def holders(self, amounts: Amounts) -> Amounts:
        """The number of patients who have each class."""
        return amounts[2 + self.classes :]

    def cover(self, chosen: tuple[str, ...] = ()) -> tuple[str, ...] | None:
        """A few patients who hold every class that two patients have, as all the others still do.
        None if there are no such patients."""
        held = self.nothing
        for patient in chosen:
            held = _shifted(held, self.amounts[patient], self.nothing)
        counts = list(zip(self.holders(self.total), self.holders(held), strict=True))
        if any(total == taken for total, taken in counts):
            return None
        wanted = [(total, i) for i, (total, taken) in enumerate(counts) if total > 1 and not taken]
        if not wanted:
            return chosen
        rarest = min(wanted)[1]
        # Patients with the same classes are alike here, and the smallest of them stands for all.
        alike = {self.holders(amounts): p for p, amounts in self.amounts.items()}
        found = (self.cover((*chosen, p)) for classes, p in alike.items() if classes[rarest])
        return next(filter(None, found), None)

    def spread(
        self,
        costs: Sequence[int],
        penalties: Callable[[int, Amounts], Penalties],
        settled: Mapping[str, int],
        start: Mapping[str, int] | None = None,
    ) -> dict[str, int]:
        """Each patient's group: placed one by one, then moved and swapped while that helps.

        A group's share is inverse to its cost. Patients in `start` may move, `settled` ones not.
        """
        held = [self.nothing] * len(costs)
        groups: dict[str, int] = {}
        movable: list[dict[Amounts, list[str]]] = [{} for _ in costs]

        def cost(group: int, amounts: Amounts) -> tuple[int, ...]:
            size = sum(w * each**2 for w, each in zip(self._weights, amounts, strict=True))
            return *penalties(group, amounts), costs[group] * size

        def change(group: int, gained: Amounts, lost: Amounts) -> Amounts:
            after = cost(group, _shifted(held[group], gained, lost))
            return tuple(a - b for a, b in zip(after, cost(group, held[group]), strict=True))

        def place(patient: str, group: int) -> None:
            groups[patient], amounts = group, self.amounts[patient]
            held[group] = _shifted(held[group], amounts, self.nothing)
            if patient not in settled:
                movable[group].setdefault(amounts, []).append(patient)

        def take(group: int, amounts: Amounts) -> str:
            held[group] = _shifted(held[group], self.nothing, amounts)
            patient = movable[group][amounts].pop()
            if not movable[group][amounts]:
                del movable[group][amounts]
            return patient

        def improve(one: int, two: int) -> bool:
            offers = [
                [self.nothing, *islice(reversed(movable[group]), SWAP_CANDIDATES)]
                for group in (one, two)
            ]
            gain, first, second = min(
                (tuple(map(sum, zip(change(one, b, a), change(two, a, b), strict=True))), a, b)
                for a, b in product(*offers)
            )
            if gain >= (0, 0, 0, 0):
                return False
            for source, target, amounts in ((one, two, first), (two, one, second)):
                if amounts != self.nothing:
                    place(take(source, amounts), target)
            return True

        given = {**(start or {}), **settled}
        for patient in sorted(self.amounts, key=lambda p: p not in given):
            amounts = self.amounts[patient]
            _, best = min((change(g, amounts, self.nothing), g) for g in range(len(costs)))
            place(patient, given.get(patient, best))
        while sum(improve(*pair) for pair in combinations(range(len(costs)), 2)):
            pass
        return groups


def _shifted(amounts: Amounts, gained: Amounts, lost: Amounts) -> Amounts:
    return tuple(a + b - c for a, b, c in zip(amounts, gained, lost, strict=True))


def folds_hash(splits: Sequence[Split]) -> str:
    """A hash of every slide's patient, and its subset in every fold."""
    return key([split.anonymous().hash for split in splits])


def fold_numbers(names: Iterable[str], source: Path) -> dict[str, int]:
    """Folds as people name them (0 to 4, A to E, fold1 to fold10), numbered from 1 in order."""

    def order(name: str) -> tuple[str | int, ...]:
        plain = re.sub(r"[\s_-]+|(?<=\d)[.,]0+$", "", name.casefold())
        return tuple(int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", plain)))

    orders = {name: order(name) for name in names}
    # Other programs mark slides that belong to no fold in these ways.
    odd = [n for n in orders if n.casefold() in SPELLINGS or re.match(r"-\d", n)]
    if any(each[::2] == ("", "") for each in orders.values()):
        # Among numbers, "?" or "#REF!" would become a fold of its own.
        odd += [name for name, each in orders.items() if each[::2] != ("", "")]
    if odd:
        raise UserError(
            f"{source} has {odd[0]!r} under `fold`. Give each slide the fold that tests it, such "
            "as 1 to 5. For a fixed split, head the column `split`."
        )
    numbers = {each: number for number, each in enumerate(sorted(set(orders.values())), 1)}
    return {name: numbers[each] for name, each in orders.items()}


def folds_from(tested: Mapping[str, tuple[str, str]], source: Path) -> list[Split]:
    """From each slide's patient and the fold that tests it. Validation is yet to be chosen."""
    numbers = fold_numbers((fold for _, fold in tested.values()), source)
    if (count := len(set(numbers.values()))) < 2:
        raise UserError(f"{source} has only one fold. Cross-validation needs at least 2.")
    return [
        Split(
            {
                slide: Placement(patient, "test" if numbers[fold] == number else "train")
                for slide, (patient, fold) in tested.items()
            }
        )
        for number in range(1, count + 1)
    ]


def write_splits(splits: Sequence[Split], path: Path) -> None:
    """A fixed split, or folds with a row for each slide in each fold."""
    if len(splits) == 1:
        splits[0].write(path)
        return
    rows = [
        (slide, patient, str(fold), subset)
        for fold, split in enumerate(splits, 1)
        for slide, (patient, subset) in sorted(split.slides.items())
    ]
    table = csv_text([("slide", "patient", "fold", "split"), *rows])
    atomic_write_text(path, f"# gncaf-bench split format {FOLDS_FORMAT}\n{table}")


def read_splits(path: Path) -> list[Split]:
    """The one split in a file, or one for each of its folds."""
    sheet = read_split_sheet(path)
    if not {"slide", "fold"} <= sheet.columns or _is_fixed(sheet):
        return [read_split(path)]
    for number, row in sheet.rows.items():
        if patient_key(row["fold"]) in BLANK:
            raise sheet.error(number, f"{row['slide']} has no fold")
    numbers = fold_numbers((row["fold"] for row in sheet.rows.values()), path)
    if not sheet.columns & {"split", *SUBSETS}:
        tested: dict[str, tuple[str, str]] = {}
        for number, row in sheet.rows.items():
            patient = "" if patient_key(row.get("patient", "")) in BLANK else row["patient"]
            listed = patient, str(numbers[row["fold"]])
            if tested.setdefault(row["slide"], listed) != listed:
                raise sheet.error(number, f"{row['slide']} is listed twice, with different values")
        return folds_from(tested, path)
    splits = [
        split_in(sheet, [n for n, row in sheet.rows.items() if numbers[row["fold"]] == fold])
        for fold in sorted(set(numbers.values()))
    ]
    _require_each_tested_once(splits, path)
    return splits


def _is_fixed(sheet: Sheet) -> bool:
    """Whether it gives each slide one subset, so that its `fold` column is ignored."""
    listed = {(row["slide"], row["fold"]) for row in sheet.rows.values()}
    has_subsets = sheet.columns & {"split", *SUBSETS}
    return bool(has_subsets) and len(listed) == len({slide for slide, _ in listed})


def _require_each_tested_once(splits: Sequence[Split], path: Path) -> None:
    rows = Counter((slide, p.patient) for split in splits for slide, p in split.slides.items())
    if uneven := sorted({slide for (slide, _), n in rows.items() if n != len(splits)}):
        raise UserError(
            f"{path} must list every slide in each of its {len(splits)} folds, with one patient, "
            f"and does not for {first_few(uneven)}."
        )
    tests = Counter(s for split in splits for s, p in split.slides.items() if p.subset == "test")
    if wrong := sorted(slide for slide, _ in rows if tests[slide] != 1):
        raise UserError(
            f"{path} must test every slide in exactly one fold, "
            f"and does not for {first_few(wrong)}."
        )
