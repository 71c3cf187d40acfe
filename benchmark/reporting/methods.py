"""What was done, in words, from the recorded settings alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from benchmark.reporting.caveats import SHARED_START, damage_remarks, unknown_patients
from benchmark.reporting.results_table import Column, ResultsTable
from benchmark.scoring.format1 import PAPER_SCALE
from benchmark.scoring.names import SCOPE_MEANINGS, Scope
from benchmark.scoring.results import CohortRecord, RunRecord
from benchmark.text import as_typed, counted, some

TCGA_REMARKS = {True: "Pretrained on TCGA", False: "", None: "Not known to be free of TCGA"}
PAPER_COHORTS = ("tcga-coad", "inhouse-paad", "camelyon16")
OUR_CHOICES = (
    "The paper states no optimiser, number of steps, batch mix, augmentation, split lists, number "
    "of seeds or set of scored patches. Those above are this benchmark's choices."
)


def scope_caption(outcome: ResultsTable, scope: Scope | None, only: Column | None = None) -> str:
    """The scope, slides, seeds and encoder, which every table must name."""
    slides = [
        f"{counted(len(cohort.subset(outcome.subset)), f'{outcome.subset} slide')} "
        f"of {cohort.title}"
        for cohort in map(outcome.cohort, [only] if only else outcome.scored_columns)
    ]
    encoders = _listed(record.encoder for _, record in outcome.records if record.encoder)
    patches = f"{SCOPE_MEANINGS[scope]} ({scope})" if scope else "each scope's patches"
    seeds = f"{'mean of seeds' if len(outcome.seeds) > 1 else 'seed'} {_listed(outcome.seeds)}"
    source = f"{outcome.scale.capitalize()} scale; {seeds}; encoder {encoders or 'none'}"
    if any(record.is_external for _, record in outcome.records):
        source = f"Another program's predictions; {seeds}"
    return f"Pooled over {patches}, in {' and '.join(slides) or 'no slides'}. {source}."


def notes(outcome: ResultsTable) -> list[str]:
    """What a reader must know to judge the figures."""
    lines = ["Scores are in percent. The mean is over the labelled classes, background included."]
    for cohort in map(outcome.cohort, outcome.scored_columns):
        lines.append(f"{cohort.title}: {len(cohort.slides)} slides; split {cohort.split_hash}.")
        caveats = [unknown_patients(cohort), *damage_remarks(cohort, cohort.damage)]
        lines += [f"{cohort.title}: {caveat}." for caveat in caveats if caveat]
    trained_on = {
        run.result.run.cohort.digest: run.result.run.cohort
        for _, run in outcome.runs
        if run.result and run.result.tested_on
    }
    for cohort in trained_on.values():
        caveats = [*damage_remarks(cohort, cohort.damage)]
        if not all(slide.has_patient for slide in cohort.slides.values()):
            caveats.append("patients are unknown, so some may be among those tested")
        lines += [f"{cohort.title}, used for training: {caveat}." for caveat in caveats]
    remarks: dict[str, dict[str, None]] = {}
    for row, record in outcome.records:
        changed = as_typed(record.changed)
        is_first_release = not (record.is_external or record.revision)
        for remark in (
            record.encoder and f"Encoder {record.encoder}",
            TCGA_REMARKS[record.saw_tcga],
            changed and f"Not the default recipe ({changed})",
            record.is_external and "Predictions of another program, whose training is unchecked",
            record.still_improving and "Still improving at the last step",
            is_first_release and len(outcome.seeds) > 1 and SHARED_START.capitalize(),
        ):
            if remark:
                remarks.setdefault(remark, {})[row.label] = None
    for remark, labels in remarks.items():
        lines.append(
            f"{remark}: {'all rows' if len(labels) == len(outcome.rows) else some(labels, 16)}."
        )
    failed = [(row, run) for row, run in outcome.runs if run.failure]
    return lines + [
        f"Failed: {row.label} on {run.dataset}, seed {run.seed}." for row, run in failed
    ]


def methods(outcomes: Sequence[ResultsTable]) -> list[str]:
    """Paragraphs for a paper's methods section."""
    cohorts = {each.digest: each for o in outcomes for each in map(o.cohort, o.scored_columns)}
    records = [each for outcome in outcomes for _, each in outcome.records if not each.is_external]
    paragraphs = [" ".join(map(_cohort_sentence, cohorts.values()))]
    if records:
        paragraphs += [_training(records), *_context(records)]
    paragraphs.append(
        "Each score comes from one confusion matrix, pooled over the held-out slides and averaged "
        "over the classes that their labels hold, background included, and then over seeds. "
        "Labelled foreground outside the tissue patches counts as missed."
    )
    return paragraphs


def departures_from_the_paper(outcomes: Sequence[ResultsTable]) -> list[str]:
    found: list[str] = []
    for outcome in outcomes:
        for column in outcome.scored_columns:
            cohort = outcome.cohort(column)
            if cohort.synthetic or cohort.stands_for not in PAPER_COHORTS:
                found.append(
                    f"{cohort.title} is {'drawn, and ' if cohort.synthetic else ''}"
                    "not a cohort of the paper."
                )
            elif not outcome.has_authors_labels(column):
                found.append(f"The labels of {cohort.title} are not declared to be the authors'.")
            if (cohort.mpp, cohort.patch_size) != (1, 256):
                found.append(
                    f"{cohort.title} is scored on patches of {cohort.patch_size} px at "
                    f"{cohort.mpp:g} µm/px, not 256 px at 1."
                )
    labelled = [pair for outcome in outcomes for pair in outcome.records]
    for name, default in PAPER_SCALE.items():
        readers = [
            (row.label, record.settings[name])
            for row, record in labelled
            if name in record.settings
        ]
        for value in dict.fromkeys(value for _, value in readers if value != default):
            rows = list(dict.fromkeys(label for label, each in readers if each == value))
            where = "" if all(each == value for _, each in readers) else f", for {some(rows)}"
            usual = "the encoder's own" if default is None else str(default).lower()
            found.append(f"{as_typed({name: value})} in place of {usual}{where}.")
    return [*dict.fromkeys(found), OUR_CHOICES]


def _cohort_sentence(cohort: CohortRecord) -> str:
    parts = Counter(slide.subset for slide in cohort.slides.values())
    patients = len({slide.patient.casefold() for slide in cohort.slides.values()})
    sizes = ", ".join(
        f"{parts[subset]} {subset}" for subset in ("train", "validation", "test") if parts[subset]
    )
    if unknown := unknown_patients(cohort):
        slides = f"slides ({sizes}; {unknown})"
    else:
        places = {(slide.patient.casefold(), slide.subset) for slide in cohort.slides.values()}
        shared = "no patient is" if len(places) == patients else "some patients are"
        slides = f"slides of {counted(patients, 'patient')} ({sizes}; {shared} in two parts)"
    return (
        f"{cohort.title} has {len(cohort.slides)} {'drawn ' if cohort.synthetic else ''}{slides}, "
        f"whose tissue was cut into patches of {cohort.patch_size} px at {cohort.mpp:g} µm/px."
    )


def _training(records: Sequence[RunRecord]) -> str:
    def recorded(source: str, name: str) -> str:
        return _listed(getattr(record, source).get(name, "(unknown)") for record in records)

    usual = _usual(records)
    width = (
        "their full width" if usual["thinning"] == 1 else f"1/{usual['thinning']} of their width"
    )
    starts = _listed(
        w.source for r in records for name, w in r.weights.items() if name != r.encoder
    )
    start = f"pretrained weights where they have any ({starts})" if starts else "random weights"
    recipe = (
        "They were trained with cross-entropy and their own auxiliary losses for {steps:,} steps "
        "of Adam (rate {learning_rate:g}, {schedule}; betas {adam_beta1} and {adam_beta2}), on "
        "batches of {batch_size} flipped and turned patches, {foreground_share:.0%} of them "
        "holding foreground."
    ).format_map(usual)
    return (
        f"Models had {width}, read {usual['size']} px, and started from {start}. {recipe} Of "
        f"{min(usual['validations'], usual['steps'])} checkpoints, the one with the best "
        f"validation mF1 was kept. They ran on {recorded('hardware', 'device')} in "
        f"{recorded('hardware', 'precision')}, with gncaf-bench "
        f"{recorded('versions', 'gncaf-bench')} and PyTorch {recorded('versions', 'torch')}."
    )


def _context(records: Sequence[RunRecord]) -> list[str]:
    if not (records := [each for each in records if "hops" in each.settings]):
        return []
    usual, (encoder, _) = _usual(records), Counter(r.encoder for r in records).most_common(1)[0]
    return [
        f"GNCAF gathered {'fine-tuned' if usual['fine_tune_encoder'] else 'frozen'} {encoder} "
        f"features over {usual['hops']} hops of the 4-connected graph of tissue patches, with "
        f"{usual['aggregation']} aggregation of width {usual['graph_width']}, and fused them into "
        f"the bottleneck by {usual['fusion']}."
    ]


def _usual(records: Sequence[RunRecord]) -> dict[str, Any]:
    """Each setting's most common value. The list of departures names the others."""
    return {
        name: Counter(r.settings[name] for r in records if name in r.settings).most_common(1)[0][0]
        for name in {name for record in records for name in record.settings}
    }


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))
