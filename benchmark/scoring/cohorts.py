"""The record of a cohort that every result carries."""

from contextlib import suppress
from pathlib import Path

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.splits import Placement
from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.scoring.results import CohortRecord, SlideRecord
from benchmark.scoring.seen import SEEN_FILE, SeenPatients, identity
from benchmark.storage import key, lock


def describe_cohort(cohort: Cohort) -> CohortRecord:
    split = cohort.split.anonymous()
    return CohortRecord(
        **cohort.card.model_dump(include={"name", "title", "classes", "mpp", "patch_size"}),
        stands_for=cohort.card.stands_for,
        drawn=cohort.drawn,
        split_hash=split.hash,
        slides={
            slide.entry.id: _describe_slide(slide, split.slides[slide.entry.id])
            for slide in cohort.slides
        },
    )


def save_seen_patients(cohort: Cohort, run_folder: Path, cache: Path) -> None:
    """Keep digests of the training and validation patients whom the run's record does not name."""
    described = describe_cohort(cohort)
    seen = described.part("train") | described.part("validation")
    hidden = {identity(s.entry.patient) for s in cohort.slides if s.entry.id in seen}
    hidden -= {identity(slide.patient) for slide in seen.values()}
    kept = cache / "patients" / f"{key(described.digest, sorted(hidden))}.json"
    with lock(kept):
        patients = None
        with suppress(FileNotFoundError, UserError):
            patients = SeenPatients.load(kept)
        if patients is None:
            (patients := SeenPatients.of(hidden, described.digest)).save(kept)
    patients.save(run_folder / SEEN_FILE)


def _describe_slide(slide: SurveyedSlide, placed: Placement) -> SlideRecord:
    survey = slide.survey
    background, *foreground = map(sum, zip(survey.pixels, survey.missed, strict=True))
    return SlideRecord(
        patient=placed.patient,
        has_patient=slide.entry.has_patient,
        part=placed.part,
        fingerprint=survey.fingerprint,
        content=survey.content,
        damaged_share=survey.damaged_share,
        labels=survey.labels_digest,
        grid=survey.grid_digest,
        patches=survey.patches,
        truth={
            "annotated": [survey.annotated_background, *foreground],
            "tissue": [background, *foreground],
        },
    )
