"""The record of a cohort that every result carries."""

from contextlib import suppress
from pathlib import Path

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.splits import Placement, Split
from benchmark.errors import UserError
from benchmark.scoring.cohort_record import CohortRecord, SlideRecord
from benchmark.scoring.seen import SEEN_FILE, SeenPatients, identity
from benchmark.storage import key, lock


def describe_cohort(cohort: Cohort) -> CohortRecord:
    split = cohort.split.anonymous()
    return CohortRecord(
        **cohort.card.model_dump(include={"name", "title", "classes", "mpp", "patch_size"}),
        all_tissue=cohort.card.all_tissue,
        stands_for=cohort.card.stands_for,
        is_subset=cohort.card.is_subset,
        synthetic=cohort.synthetic,
        split_hash=split.hash,
        fold=cohort.fold,
        folds=cohort.folds,
        slides={
            slide.entry.id: _describe_slide(slide, split.slides[slide.entry.id], cohort.fold_splits)
            for slide in cohort.slides
        },
    )


def save_seen_patients(cohort: Cohort, run_folder: Path, cache: Path) -> None:
    """Keep digests of the training and validation patients whom the run's record does not name."""
    described = describe_cohort(cohort)
    seen = described.subset("train") | described.subset("validation")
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


def _describe_slide(slide: IndexedSlide, placed: Placement, folds: list[Split]) -> SlideRecord:
    index = slide.index
    background, *foreground = map(sum, zip(index.pixels, index.missed, strict=True))
    subsets = [split.slides[slide.entry.id].subset for split in folds]
    return SlideRecord(
        patient=placed.patient,
        has_patient=slide.entry.has_patient,
        subset=placed.subset,
        fingerprint=index.fingerprint,
        content=index.content,
        damaged_share=index.damaged_share,
        labels=index.labels_digest,
        grid=index.grid_digest,
        patches=index.patches,
        fold=subsets.index("test") + 1 if subsets else None,
        validates=[fold for fold, subset in enumerate(subsets, 1) if subset == "validation"],
        truth={
            "annotated": [index.annotated_background, *foreground],
            "tissue": [background, *foreground],
        },
    )
