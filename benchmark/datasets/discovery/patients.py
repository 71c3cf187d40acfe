"""Who each slide's patient is, from every file that says so, and any conflicts between them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.discovery.manifest import Manifest
from benchmark.datasets.naming import patient_key
from benchmark.datasets.splits import SUBSETS, Split, Subset
from benchmark.datasets.validation.problems import Problem
from benchmark.text import counted, first_few

BARCODE = re.compile(
    r"(?<![a-z])(TCGA-[a-z\d]{2}-[a-z\d]{4}|C3[LN]-\d{5}|GTEX-[a-z\d]{4,5}(?=-\d{4}))(?![a-z\d])",
    re.IGNORECASE,
)
"""The part of a TCGA, CPTAC or GTEx barcode that stands for the patient."""
RESPELLED = re.compile(r"tcga[_.][a-z\d]{2}[_.][a-z\d]{4}(?=[_.]\d\d[a-z])", re.IGNORECASE)
"""A sample's barcode whose hyphens a program has replaced."""
MANGLED = re.compile(r"\d[.,]\d+E\+\d+|#[A-Z/0]+[!?]")
"""A long number that a spreadsheet has rounded, or a formula's error."""

Patients = dict[str, str]
"""By slide. A slide whose patient is unknown is absent."""


def barcode_patient(name: str) -> str | None:
    found = BARCODE.search(patient_key(name))
    return found[0].upper() if found else None


def named_in(split: Split) -> Patients:
    """The patients that a split names. A slide's own name stands for an unknown patient, unless
    another slide has that patient too."""
    named = {slide: placed.patient for slide, placed in split.slides.items() if placed.patient}
    slides = Counter(map(patient_key, named.values()))
    return {
        slide: name
        for slide, name in named.items()
        if patient_key(name) != patient_key(slide) or slides[patient_key(name)] > 1
    }


def identify(
    entries: Sequence[Entry], card: Card, manifest: Manifest, splits: Mapping[Path, Split]
) -> tuple[list[Entry], list[Problem]]:
    """The entries with their patients: from the manifest, else the card's pattern, a split file
    or a barcode. The manifest may overrule the pattern; all else must agree."""
    sources = [str(manifest.path)] if "patient" in manifest.columns else []
    if card.patient:
        sources.append(f"the `patient` pattern of {card.file}")
    meant_for_all = " or ".join(sources)
    listed = {entry.id: entry.patient for entry in entries if entry.has_patient}
    found = {e.id: m for e in entries if (m := re.search(card.patient or "", e.id, re.IGNORECASE))}
    cut = {s: name for s, m in found.items() if (name := m.groupdict().get("patient", m[0]))}
    patients = _normalised(_completed(listed, _normalised(cut)))
    slides = {entry.id for entry in entries}
    problems = list(_doubtful_group(found, patients, listed, card))
    for path, split in splits.items():
        named = _normalised({s: name for s, name in named_in(split).items() if s in slides})
        problems += _disagreements(patients, " or ".join(sources), named, str(path))
        if named:
            sources.append(str(path))
        patients = _completed(patients, named)
    source = " or ".join(sources)
    barcodes = {e.id: code for e in entries if (code := _barcode_of_file(e.path.name))}
    problems += _against_barcodes(patients, source, barcodes)
    patients = _normalised(_completed(patients, barcodes))
    problems += _doubtful_names(patients, source)
    if meant_for_all:
        advice = "Give one in the manifest, or exclude the slide."
        problems += [
            Problem(slide, f"It has no patient in {meant_for_all}. {advice}")
            for slide in sorted(slides - patients.keys())
        ]
    return [
        replace(entry, patient=patients.get(entry.id, entry.id), has_patient=entry.id in patients)
        for entry in entries
    ], problems


def leaks(split: Split) -> Iterator[tuple[str, str]]:
    """For each patient who is in several subsets, one of their slides and where they are."""
    subsets: dict[str, dict[Subset, str]] = defaultdict(dict)
    for slide, (patient, subset) in split.slides.items():
        subsets[patient_key(patient)].setdefault(subset, slide)
    for slides in subsets.values():
        if len(slides) > 1:
            first = next(iter(slides.values()))
            places = " and ".join(f"{subset} ({slide})" for subset, slide in slides.items())
            yield first, f"patient {split.slides[first].patient} in {places}"


def patient_count(entries: Sequence[Entry]) -> int | None:
    """None, unless every slide's patient is known."""
    if not all(entry.has_patient for entry in entries):
        return None
    return len({patient_key(entry.patient) for entry in entries})


def unknown_patients(entries: Sequence[Entry]) -> str | None:
    """A note on the slides whose patients are unknown, if there are any."""
    unknown = [entry.id for entry in entries if not entry.has_patient]
    if not unknown:
        return None
    which = (
        "Patients are unknown, so the split is by slide"
        if len(unknown) == len(entries)
        else f"Patients are unknown for {counted(len(unknown), 'slide')} ({first_few(unknown)}), "
        "so there the split is by slide"
    )
    return (
        f"{which}, and one patient may be in two subsets. To keep patients apart, "
        "list them in a manifest.csv with the columns slide and patient."
    )


def _barcode_of_file(name: str) -> str | None:
    return barcode_patient(RESPELLED.sub(lambda code: re.sub("[_.]", "-", code[0]), name))


def _doubtful_group(
    found: Mapping[str, re.Match[str]], patients: Patients, listed: Patients, card: Card
) -> Iterator[Problem]:
    """The whole match is the patient, but many people expect the first group to be."""
    groups = {
        slide: patient_key(match[1])
        for slide, match in found.items()
        if match.re.groups and match[1] and "patient" not in match.re.groupindex
        if slide not in listed and not barcode_patient(match[0])
    }
    numbered = {name for name in groups.values() if re.search(r"\d", name)}
    if len(numbered) >= len(SUBSETS) and (pair := next(_divided(groups, patients), None)):
        other, slide = pair
        yield Problem(
            slide,
            f"The `patient` pattern of {card.file} gives it and {other} two patients, as the whole "
            f"match counts, though its brackets hold {found[slide][1]!r} for both. Write them as "
            "(?P<patient>…) if they hold the patient, and as (?:…) if not.",
        )


def _normalised(patients: Patients) -> Patients:
    """With one spelling for each patient, and a sample's barcode cut down to its patient."""
    names = {slide: barcode_patient(name) or name for slide, name in patients.items()}
    spellings = {patient_key(name): name for name in sorted(names.values(), reverse=True)}
    return {slide: spellings[patient_key(name)] for slide, name in names.items()}


def _completed(patients: Patients, others: Patients) -> Patients:
    """With the slides that only `others` names, under the names that `patients` has for them."""
    known_as = {name: patients[slide] for slide, name in others.items() if slide in patients}
    return {slide: known_as.get(name, name) for slide, name in others.items()} | patients


def _fuzzy_key(name: str) -> tuple[str, ...]:
    """What is left of a name after careless typing or a spreadsheet: its words and numbers."""
    letters = unicodedata.normalize("NFKD", re.sub(r"^(\d+)[.,]0+$", r"\1", patient_key(name)))
    bare = "".join(each for each in letters if not "\u0300" <= each <= "\u036f")
    pieces = re.findall(r"\d+|[^\d\s_.,:/#'-]+", bare)
    return tuple(piece.lstrip("0") for piece in pieces)


def _divided(patients: Patients, others: Patients) -> Iterator[tuple[str, str]]:
    """Pairs of slides that have one patient in `patients`, and two in `others`."""
    first: dict[str, str] = {}
    for slide, name in patients.items():
        if slide in others and others[earlier := first.setdefault(name, slide)] != others[slide]:
            yield earlier, slide


def _disagreements(ours: Patients, source: str, theirs: Patients, file: str) -> Iterator[Problem]:
    """Files that share no name, as when one has pseudonyms, need only group the slides alike."""
    fix = "Fix the one that is wrong, or empty the cell in the split file."
    if set(map(_fuzzy_key, ours.values())) & set(map(_fuzzy_key, theirs.values())):
        for slide, name in theirs.items():
            if slide in ours and _fuzzy_key(name) != _fuzzy_key(ours[slide]):
                message = f"Its patient is {name} in {file}, but {ours[slide]} in {source}."
                yield Problem(slide, f"{message} {fix}")
        return
    for one, two, pairs in (
        (source, file, _divided(ours, theirs)),
        (file, source, _divided(theirs, ours)),
    ):
        for other, slide in pairs:
            yield Problem(slide, f"It has the patient of {other} in {one}, but not in {two}. {fix}")


def _against_barcodes(patients: Patients, source: str, barcodes: Patients) -> Iterator[Problem]:
    for slide, code in barcodes.items():
        if barcode_patient(patients.get(slide, "")) not in (None, code):
            message = f"Its patient is {patients[slide]} in {source}, but {code} by its barcode."
            yield Problem(slide, f"{message} Fix the patient.")
    for other, slide in _divided(barcodes, patients):
        yield Problem(
            slide,
            f"Its barcode shows the patient of {other}, but in {source} they have two: "
            f"{patients[other]} and {patients[slide]}. Give them one.",
        )


def _doubtful_names(patients: Patients, source: str) -> Iterator[Problem]:
    first: dict[tuple[str, ...], tuple[str, str]] = {}
    for name, slide in {name: slide for slide, name in patients.items()}.items():
        other_name, other = first.setdefault(_fuzzy_key(name), (name, slide))
        if other != slide:
            yield Problem(
                slide,
                f"Are {other_name!r} ({other}) and {name!r} ({slide}) in {source} one patient? "
                "Spell them alike if so, and give them clearly different names if not.",
            )
        if MANGLED.fullmatch(name):
            yield Problem(
                slide,
                f"Its patient in {source} is {name}, which a spreadsheet has corrupted. "
                "Enter the patients again in a column that is formatted as text.",
            )
