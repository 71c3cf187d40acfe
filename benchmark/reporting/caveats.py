"""Caveats for reports and boards: unknown patients, damaged slides and a method's advantages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.statistics import FEW_PATIENTS
from benchmark.studies.study import built_in_studies
from benchmark.text import counted, first_few

SHARED_INITIAL_WEIGHTS = "trained by 0.1.0, whose seeds shared their initial weights"


def method_caveats(models: Iterable[str], cohort: CohortRecord) -> list[str]:
    """What the built-in studies say of these models' scores on this cohort."""
    if cohort.synthetic or not (contexts := {model.partition("+")[2] for model in models} - {""}):
        return []
    return [
        caveat.text
        for study in built_in_studies()
        for caveat in study.caveats
        if caveat.context in contexts and caveat.dataset in (cohort.name, cohort.stands_for)
    ]


def unknown_patients(cohort: CohortRecord) -> str | None:
    if not (unknown := sum(not slide.has_patient for slide in cohort.slides.values())):
        return None
    steps = "the split and the resampling are"
    if not cohort.folds and len(cohort.subset("test")) == len(cohort.slides):
        steps = "the resampling is"
    if unknown == len(cohort.slides):
        return f"patients are unknown, so {steps} by slide"
    return f"patients are unknown for {counted(unknown, 'slide')}, for which {steps} by slide"


def resampled(cohorts: Sequence[CohortRecord], subset: str) -> str:
    """The unit that is resampled, in words."""
    known = {slide.has_patient for cohort in cohorts for slide in cohort.subset(subset).values()}
    if len(known) > 1:
        return "patients (slides, where those are unknown)"
    return "patients" if all(known) else "slides"


def unit_of(cohort: CohortRecord, subset: str) -> str:
    """The same in one word, in the singular."""
    return "slide" if resampled([cohort], subset) == "slides" else "patient"


def patients_remark(cohort: CohortRecord, subset: str) -> str:
    """How many are resampled, and whether that is too few."""
    slides = cohort.subset(subset).values()
    patients = len({slide.patient.casefold() for slide in slides if slide.has_patient})
    alone = sum(not slide.has_patient for slide in slides)
    numbers = [
        patients and counted(patients, "patient"),
        alone and f"{counted(alone, 'slide')} of unknown patients",
    ]
    remark = " and ".join(number for number in numbers if number)
    if patients + alone < FEW_PATIENTS:
        return f"{remark}, too few for an interval or a test to mean much"
    return remark


def damage_remarks(cohort: CohortRecord, damage: Mapping[str, float]) -> Iterator[str]:
    """`damage` gives the share that each damaged slide has lost."""
    if worst := sorted(damage.keys() & cohort.slides.keys(), key=lambda s: (-damage[s], s)):
        shares = (f"{s} ({cohort.slides[s].subset}, {_percent(damage[s])})" for s in worst)
        yield f"corrupt tiles are left out of {counted(len(worst), 'slide')}: {first_few(shares)}"
    # The only trace of damage in format 1 is a slide that has dropped out altogether.
    if empty := [name for name, s in cohort.slides.items() if not any(s.truth["tissue"])]:
        yield f"no pixel counts in {first_few(empty)}, for lack of readable or labelled tissue"


def _percent(share: float) -> str:
    return "under 0.1% of its tissue" if share < 0.001 else f"{share:.1%} of its tissue"
