"""External validation: trained runs, scored on a cohort that they have not seen."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmark.console import meter
from benchmark.datasets.card import Card
from benchmark.datasets.cohort import Cohort, survey_cohort
from benchmark.datasets.naming import folded
from benchmark.datasets.request import load_sound_cohorts, require_sound
from benchmark.datasets.splits import Placement, Split
from benchmark.errors import UserError
from benchmark.labels.legend import spelling
from benchmark.scoring.cohorts import describe_cohort
from benchmark.scoring.results import Result, RunRecord, result_file
from benchmark.scoring.tally import save_result
from benchmark.storage import key, lock
from benchmark.text import some
from benchmark.training.device import choose_devices
from benchmark.training.trained import TrainedRun, load_record
from benchmark.workspace import Workspace


def held_out_cohort(
    card: Card, test_only: bool, splits: Sequence[str], workspace: Workspace
) -> Cohort:
    """With all its slides as the test part, unless only its own test part is wanted."""
    if test_only or splits:
        return load_sound_cohorts([card], splits, workspace)[0]
    [cohort] = require_sound([survey_cohort(card, workspace)])
    cohort.split = Split({each.id: Placement(each.patient, "test") for each in cohort.entries})
    return cohort


def evaluate(
    runs: Sequence[Path],
    cohort: Cohort,
    workspace: Workspace,
    device: str | None,
    plugins: Sequence[Path],
) -> list[tuple[Path, Result]]:
    records = {run.resolve(): load_record(run) for run in runs}
    for run, record in records.items():
        _check(run, record, cohort)
    scored, tested_on, slides = [], describe_cohort(cohort), cohort.part("test")
    for run, record in records.items():
        folder = workspace.scoring(
            cohort.card.name, record.model, record.seed, key(record.key, cohort.key)
        )
        with lock(folder), meter() as progress:
            if not result_file(folder, "test").exists():
                trained = TrainedRun(
                    run, choose_devices(device, record.scale == "demo")[0], plugins
                )
                predictions = trained.predict(slides, partial(progress.show, record.title, total=1))
                save_result(folder, record, "test", slides, predictions, tested_on)
        scored.append((folder, Result.load(result_file(folder, "test"))))
    return scored


def _check(run: Path, record: RunRecord, cohort: Cohort) -> None:
    own, card = record.cohort, cohort.card
    if list(map(spelling, own.classes)) != list(map(spelling, card.classes)):
        raise UserError(
            f"{run} knows the classes {some(own.classes)}, and {card.file} has "
            f"{some(card.classes)}. They must be the same, in the same order."
        )
    if (own.mpp, own.patch_size) != (card.mpp, card.patch_size):
        raise UserError(
            f"{run} was trained on other patches than {card.file} has. "
            f"Set mpp = {own.mpp} and patch_size = {own.patch_size} in a card of your own."
        )
    seen = own.part("train") | own.part("validation")
    names = {folded(name) for slide, each in seen.items() for name in (slide, each.patient)}
    files = {each.fingerprint for each in seen.values() if each.patches}
    if known := dict.fromkeys(
        slide.entry.patient
        for slide in cohort.part("test")
        if slide.survey.fingerprint in files
        or {folded(slide.entry.id), folded(slide.entry.patient)} & names
    ):
        raise UserError(
            f"{run} was trained or validated on patients of {card.name}: {some(known)}. Exclude "
            "them, or score only the test part with --test-only. "
            "If other people merely share these names, rename them."
        )
    if not any(slide.survey.patches for slide in cohort.part("test")):
        raise UserError(f"No tissue was found in the slides of {card.name}.")
