"""External validation: trained runs, scored on a cohort that they have not seen."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from benchmark.console import meter, say
from benchmark.datasets.card import Card
from benchmark.datasets.cohort import Cohort, index_cohort
from benchmark.datasets.loading import load_fixed_cohort, require_valid
from benchmark.datasets.splits import Placement, Split
from benchmark.errors import UserError
from benchmark.inference import blending
from benchmark.inference.ensemble import Ensemble, Teams, check_alike, ensemble_record
from benchmark.inference.run_folder import load_record
from benchmark.inference.screen import SCREEN_FILE, existing
from benchmark.inference.trained import TrainedRun
from benchmark.labels.class_map import spelling
from benchmark.scoring import format1
from benchmark.scoring.cohorts import describe_cohort
from benchmark.scoring.names import Inference
from benchmark.scoring.results import (
    RECORD_FILE,
    WEIGHTS_FILE,
    Result,
    RunRecord,
    has_result,
    read_result,
)
from benchmark.scoring.seen import SEEN_FILE, SeenPatients, identity
from benchmark.scoring.tally import save_result
from benchmark.storage import key, lock, sha256
from benchmark.text import first_few
from benchmark.training.device import choose_devices
from benchmark.workspace import Workspace


def held_out_cohort(
    card: Card, test_only: bool, splits: Sequence[str], workspace: Workspace
) -> Cohort:
    """The cohort with every slide as a test slide or, if asked, with its own split."""
    if test_only or splits:
        return load_fixed_cohort(card, splits, workspace)
    [cohort] = require_valid([index_cohort(card, workspace)])
    cohort.split = Split({each.id: Placement(each.patient, "test") for each in cohort.entries})
    return cohort


def evaluate(
    runs: Sequence[Path],
    cohort: Cohort,
    workspace: Workspace,
    device: str | None,
    plugins: Sequence[Path],
    inference: Inference = "grid",
    flips: bool = False,
    ensemble: bool = False,
) -> list[tuple[Path, Result]]:
    """Score each run, or their ensemble, on the cohort's test slides. Copies count once."""
    records = {run.resolve(): _checked_record(run, cohort, inference, flips) for run in runs}
    if ensemble:
        check_alike(records)
        # By their weights, so that the order in which they were given changes nothing.
        records = dict(sorted(records.items(), key=lambda pair: str(pair[1].weights_sha256)))
    scored, tested_on, slides = {}, describe_cohort(cohort), cohort.subset("test")
    indexes = [slide.index.key for slide in slides]
    groups = [records] if ensemble else [{run: record} for run, record in records.items()]
    for members, teams in [(each, _teams(each, cohort)) for each in groups]:
        record = ensemble_record(members, teams) if ensemble else next(iter(members.values()))
        who = [([s.entry.id for s in own], [members[r].key for r in t]) for t, own in teams.items()]
        screens = [sha256(existing(run / SCREEN_FILE)) for run in members if inference == "screen"]
        folder = workspace.scoring(
            cohort.card.name,
            record.model,
            record.seed,
            key(
                record.model_dump(), tested_on.model_dump(), indexes, who, blending.VERSION, screens
            ),
        )
        with lock(folder), meter() as progress:
            if not has_result(folder, "test"):
                [chosen, *_] = choose_devices(device, record.scale == "demo")
                trained = {r: TrainedRun(r, chosen, plugins, inference, flips) for r in members}
                report = progress.callback(record.title)
                predictions = chain.from_iterable(
                    Ensemble([trained[run] for run in team]).predict(own, report)
                    for team, own in teams.items()
                )
                save_result(folder, record, "test", slides, predictions, tested_on)
        scored[folder] = read_result(folder, "test")
    return list(scored.items())


def _teams(members: Mapping[Path, RunRecord], cohort: Cohort) -> Teams:
    """The test slides, grouped by the members that have not seen their patient."""
    seen = {run: _seen_patients(run, record, cohort) for run, record in members.items()}
    teams: Teams = {}
    for slide in cohort.subset("test"):
        team = tuple(run for run in members if slide.entry.patient not in seen[run])
        teams.setdefault(team, []).append(slide)
    if known := dict.fromkeys(slide.entry.patient for slide in teams.get((), ())):
        who = "Every member of the ensemble" if len(members) > 1 else next(iter(members))
        raise UserError(
            f"{who} was trained or validated on patients of {cohort.card.name}: "
            f"{first_few(known)}. "
            "Exclude them, or score only the test subset with --test-only. "
            "If other people merely share these names, rename them."
        )
    # A score on a split is ranked with others on it, none of which learnt from its test patients.
    if len(cohort.subset("test")) < len(cohort.slides):
        for run in (each for each in members if seen[each]):
            raise UserError(
                f"{run} was trained or validated on test patients of {cohort.card.name}: "
                f"{first_few(sorted(seen[run]))}. Leave it out, or score all slides, without "
                "--test-only and --split."
            )
    return teams


def _checked_record(run: Path, cohort: Cohort, inference: Inference, flips: bool) -> RunRecord:
    """The run's record as its result will hold it, if the run fits the cohort."""
    record = load_record(run)
    _check_patches(run, record, cohort)
    weights = sha256(run / WEIGHTS_FILE)
    if record.weights_sha256 not in (None, weights):
        raise UserError(
            f"{run / WEIGHTS_FILE} is not the file that this run wrote. Restore it, or train again."
        )
    stated = {"key": record.public_key, "weights_sha256": weights}
    return record.scored_by(inference, flips).model_copy(update=stated)


def _check_patches(run: Path, record: RunRecord, cohort: Cohort) -> None:
    own, card = record.cohort, cohort.card
    if list(map(spelling, own.classes)) != list(map(spelling, card.classes)):
        raise UserError(
            f"{run} knows the classes {first_few(own.classes)}, and {card.file} has "
            f"{first_few(card.classes)}. They must be the same, in the same order."
        )
    if (own.mpp, own.patch_size) != (card.mpp, card.patch_size):
        raise UserError(
            f"{run} was trained on other patches than {card.file} has. "
            f"Set mpp = {own.mpp} and patch_size = {own.patch_size} in a card of your own."
        )
    if not any(slide.index.patches for slide in cohort.subset("test")):
        raise UserError(f"No tissue was found in the slides of {card.name}.")


def _seen_patients(run: Path, record: RunRecord, cohort: Cohort) -> set[str]:
    """The cohort's test patients whom the run was trained or validated on."""
    seen = record.cohort.subset("train") | record.cohort.subset("validation")
    files = {each.fingerprint for each in seen.values() if each.patches}
    names = {
        slide.entry.id: {identity(slide.entry.id), identity(slide.entry.patient)}
        for slide in cohort.subset("test")
    }
    shown = {identity(name) for slide, each in seen.items() for name in (slide, each.patient)}
    met = shown | _unnamed_patients(run, record, set().union(*names.values()))
    return {
        slide.entry.patient
        for slide in cohort.subset("test")
        if slide.index.fingerprint in files or names[slide.entry.id] & met
    }


def _unnamed_patients(run: Path, record: RunRecord, names: set[str]) -> set[str]:
    """Those of `names` whom the run saw, though its record need not name them."""
    if (plain := format1.seen_patients(run / RECORD_FILE)) is not None:
        return names & set(map(identity, plain))
    slides = record.cohort.slides
    if not (file := run / SEEN_FILE).exists():
        if not any(s.has_patient and s.patient in slides for s in slides.values()):
            return set()  # No patient is named after a slide, so no name was dropped.
        raise UserError(
            f"{file} is missing, so the patients that the run saw cannot be recognised. Copy it "
            "with the run. If its owner withholds it, and you know that the cohorts share no "
            "patient, write {} in that file."
        )
    patients = SeenPatients.load(file)
    if patients.cohort is None:
        say(f"Note: {file} lists nobody, so only slides and their names are compared.", "yellow")
    elif patients.cohort != record.cohort.digest:
        raise UserError(f"{file} belongs to a run on another cohort. Copy the run's own.")
    return patients.among(names)
