"""The record of a cohort that every result carries."""

from contextlib import suppress
from pathlib import Path

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.naming import folded as patient_key
from benchmark.datasets.splits import Part
from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.scoring.results import CohortRecord, SlideRecord
from benchmark.scoring.seen import SEEN_FILE, SeenPatients
from benchmark.storage import key, lock


def describe_cohort(cohort: Cohort) -> CohortRecord:
    return CohortRecord(
        **cohort.card.model_dump(include={"name", "title", "classes", "mpp", "patch_size"}),
        stands_for=cohort.card.stands_for,
        drawn=cohort.drawn,
        split_hash=cohort.split.hash,
        slides={
            slide.entry.id: _describe_slide(slide, cohort.split.slides[slide.entry.id].part)
            for slide in cohort.slides
        },
    )


def save_seen_patients(cohort: Cohort, run_folder: Path, cache: Path) -> None:
    """Keep digests of the training and validation patients whom the run's record does not name."""
    described = describe_cohort(cohort)
    seen = described.part("train") | described.part("validation")
    hidden = {patient_key(s.entry.patient) for s in cohort.slides if s.entry.id in seen}
    hidden -= {patient_key(slide.patient) for slide in seen.values()}
    kept = cache / "patients" / f"{key(described.digest, sorted(hidden))}.json"
    with lock(kept):
        patients = None
        with suppress(FileNotFoundError, UserError):
            patients = SeenPatients.load(kept)
        if patients is None:
            (patients := SeenPatients.of(hidden, described.digest)).save(kept)
    patients.save(run_folder / SEEN_FILE)


def _describe_slide(slide: SurveyedSlide, part: Part) -> SlideRecord:
    survey = slide.survey
    background, *foreground = map(sum, zip(survey.pixels, survey.missed, strict=True))
    return SlideRecord(
        patient=slide.entry.patient,
        part=part,
        fingerprint=survey.fingerprint,
        labels=survey.labels_digest,
        grid=survey.grid_digest,
        patches=survey.patches,
        truth={
            "annotated": [survey.annotated_background, *foreground],
            "tissue": [background, *foreground],
        },
    )
