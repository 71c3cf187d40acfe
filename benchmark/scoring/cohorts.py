"""The record of a cohort that every result carries."""

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.splits import Part
from benchmark.datasets.survey import SurveyedSlide
from benchmark.scoring.results import CohortRecord, SlideRecord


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
