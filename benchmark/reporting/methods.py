"""Captions, notes and a methods section, written from the recorded settings."""

from collections import Counter
from collections.abc import Iterable, Sequence

from benchmark.reporting.caveats import SHARED_INITIAL_WEIGHTS, damage_remarks, unknown_patients
from benchmark.reporting.results_table import Column, ResultsRow, ResultsTable
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.names import SCOPE_MEANINGS, Inference, Scope
from benchmark.scoring.results import RunRecord, Search
from benchmark.scoring.statistics import RESAMPLES
from benchmark.text import counted, first_few, format_settings

TCGA_REMARKS = {True: "Pretrained on TCGA", False: "", None: "Not known to be free of TCGA"}
TUNING = (
    "Where several values are given, every model was trained with each combination. For each seed "
    "and fold, the one with the best mF1 on all tissue of its own validation slides was chosen, "
    "and no other was tested."
)
FROM_BOARD = "From a board, which records no objects, no curves and no sign of unfinished training"
BLEND = "windows that overlap by half, whose probabilities were blended with smooth weights"
INFERENCES: dict[Inference, str] = {
    "grid": "Each patch of the grid was predicted by itself",
    "blend": f"Slides were predicted in {BLEND}",
    "screen": (
        "A small network screened each slide at low resolution, with a threshold chosen on "
        f"validation slides; what it kept was predicted in {BLEND}, and the rest was "
        "taken as background"
    ),
}
FLIPS = "Predictions were averaged over four flips"
STATISTICS = (
    f"Intervals, ranks and tests add the variance over {RESAMPLES:,} resamples of patients (or of "
    "slides, where patients are unknown), the same for every model, to the variance over seeds, "
    "and use Student's t. Tests are two-sided, with Holm's correction. With one seed, an interval "
    "is over patients alone, and there is no test."
)


def scope_caption(table: ResultsTable, scope: Scope | None, only: Column | None = None) -> str:
    """The scope, slides, seeds and encoder, which every table must name."""
    slides = [
        f"{counted(len(cohort.subset(table.subset)), f'{table.subset} slide')} of {cohort.title}"
        + (f" ({cohort.folds} folds, pooled)" if cohort.folds else "")
        for cohort in map(table.cohort, [only] if only else table.scored_columns)
    ]
    encoders = _listed(record.encoder for _, record in table.records if record.encoder)
    patches = f"{SCOPE_MEANINGS[scope]} ({scope})" if scope else "each scope's patches"
    seeds = _seeds(table.seeds)
    if _other_seeds(table):
        seeds += ", unless the notes say otherwise"
    source = f"{table.scale.capitalize()} scale; {seeds}; encoder {encoders or 'none'}"
    external = dict.fromkeys(row.label for row, record in table.records if record.is_external)
    if external and all(record.is_external for _, record in table.records):
        source = f"Another program's predictions; {seeds}"
    elif external:
        source += f". Another program's predictions: {first_few(external)}"
    source += f".{table.caveats(only)}"
    return f"Pooled over {patches}, in {' and '.join(slides) or 'no slides'}. {source}"


def notes(table: ResultsTable) -> list[str]:
    """What a reader must know to judge the figures."""
    lines = ["Scores are in percent. The mean is over the labelled classes, background included."]
    for cohort in map(table.cohort, table.scored_columns):
        split = f"{cohort.folds} folds, split" if cohort.folds else "split"
        lines.append(f"{cohort.title}: {len(cohort.slides)} slides; {split} {cohort.split_hash}.")
        caveats = [unknown_patients(cohort), *damage_remarks(cohort, cohort.damage)]
        lines += [f"{cohort.title}: {caveat}." for caveat in caveats if caveat]
    trained_on = {
        run.result.run.cohort.digest: run.result.run.cohort
        for _, run in table.runs
        if run.result and run.result.tested_on
    }
    for cohort in trained_on.values():
        caveats = [*damage_remarks(cohort, cohort.damage)]
        if not all(slide.has_patient for slide in cohort.slides.values()):
            caveats.append("patients are unknown, so some may be among those tested")
        lines += [f"{cohort.title}, used for training: {caveat}." for caveat in caveats]
    lines = list(dict.fromkeys(lines))  # Each fold is a training cohort of its own.
    remarks: dict[str, dict[str, None]] = {}
    for row, record in table.records:
        scoring = record.inference_changes
        changed = format_settings(
            {n: v for n, v in record.brief_changes.items() if n not in scoring}
        )
        is_first_release = not (record.is_external or record.revision)
        has_seeds = len({run.seed for run in row.runs}) > 1
        for remark in (
            record.encoder and f"Encoder {record.encoder}",
            TCGA_REMARKS[record.saw_tcga],
            changed and f"Not the default recipe ({changed})",
            scoring and f"Not the default inference ({format_settings(scoring)})",
            row.is_from_board and FROM_BOARD,
            record.is_external and "Predictions of another program, whose training is unchecked",
            record.still_improving and "Still improving at the last step",
            is_first_release and has_seeds and SHARED_INITIAL_WEIGHTS.capitalize(),
        ):
            if remark:
                remarks.setdefault(remark, {})[row.label] = None
    for remark, labels in remarks.items():
        lines.append(
            f"{remark}: {'all rows' if len(labels) == len(table.rows) else first_few(labels, 16)}."
        )
    lines += [f"{label}: {_seeds(seeds)}." for label, seeds in _other_seeds(table)]
    lines += filter(None, map(_winners, table.rows))
    failed = [(row, run) for row, run in table.runs if run.failure]
    failures = (f"Failed: {row.label} on {run.dataset}, seed {run.seed}." for row, run in failed)
    return [*lines, *dict.fromkeys(failures)]


def _seeds(seeds: Sequence[int]) -> str:
    return f"{'mean of seeds' if len(seeds) > 1 else 'seed'} {_listed(seeds)}"


def _other_seeds(table: ResultsTable) -> list[tuple[str, list[int]]]:
    """The rows whose seeds are not the table's."""
    rows = ((row.label, sorted({run.seed for run in row.runs})) for row in table.rows if row.runs)
    return [(label, seeds) for label, seeds in rows if seeds != sorted(table.seeds)]


def _winners(row: ResultsRow) -> str | None:
    if not (search := Search.joined(run.result.run for run in row.runs if run.result)):
        return None
    wins = Counter(format_settings(choice.values) for choice in search.choices).most_common()
    listed = "; ".join(f"{values} ({counted(number, 'run')})" for values, number in wins)
    return f"Chosen on validation slides for {row.label}: {listed}."


def methods(tables: Sequence[ResultsTable]) -> list[str]:
    """Paragraphs for a methods section."""
    cohorts = {each.digest: each for t in tables for each in map(t.cohort, t.scored_columns)}
    records = [each for table in tables for _, each in table.records if not each.is_external]
    paragraphs = [" ".join(map(_cohort_sentence, cohorts.values()))]
    if records:
        recipes: dict[str, list[RunRecord]] = {}
        for record in records:
            recipes.setdefault(record.recipe, []).append(record)
        for name, own in recipes.items():
            paragraphs.append((f"The {name} recipe. " if len(recipes) > 1 else "") + _training(own))
        if any(record.search for record in records):
            paragraphs.append(TUNING)
        paragraphs += [*_context(records), _inference(tables)]
    paragraphs.append(
        "Each score comes from one confusion matrix, pooled over the held-out slides and averaged "
        "over the classes that their labels hold, background included, and then over seeds. "
        "Labelled foreground outside the tissue patches counts as missed."
    )
    paragraphs.append(STATISTICS)
    return paragraphs


def _cohort_sentence(cohort: CohortRecord) -> str:
    counts = Counter(slide.subset for slide in cohort.slides.values())
    patients = len({slide.patient.casefold() for slide in cohort.slides.values()})
    sizes = ", ".join(
        f"{counts[subset]} {subset}" for subset in ("train", "validation", "test") if counts[subset]
    )
    if cohort.folds:
        sizes = (
            f"cross-validated in {cohort.folds} folds, with each slide tested once and validation "
            "slides taken from the training side"
        )
    if unknown := unknown_patients(cohort):
        slides = f"slides ({sizes}; {unknown})"
    else:
        places = {(s.patient.casefold(), s.subset, s.fold) for s in cohort.slides.values()}
        shared = "no patient is" if len(places) == patients else "some patients are"
        slides = f"slides of {counted(patients, 'patient')} ({sizes}; {shared} in two subsets)"
    kind = "synthetic " if cohort.synthetic else ""
    return (
        f"{cohort.title} has {len(cohort.slides)} {kind}{slides}, whose tissue was "
        f"cut into patches of {cohort.patch_size} px at {cohort.mpp:g} µm/px."
    )


def _training(records: Sequence[RunRecord]) -> str:
    def recorded(source: str, name: str) -> str:
        return _listed(getattr(record, source).get(name, "(unknown)") for record in records)

    usual = _nearest_to_default(records)
    thinning, checkpoints = (
        usual.settings["thinning"],
        min(usual.settings[n] for n in ("validations", "steps")),
    )
    if usual.search and not {"validations", "steps"}.isdisjoint(usual.search.candidates):
        checkpoints = "the"
    width = "their full width" if thinning == 1 else f"1/{thinning} of their width"
    files = _listed(w.source for r in records for name, w in r.weights.items() if name != r.encoder)
    weights = f"pretrained weights where they have any ({files})" if files else "random weights"
    training = usual.descriptions.get("training") or _settings(usual)
    return (
        f"Models had {width}, read {usual.settings['size']} px, and started from {weights}. "
        f"{training} Of {counted(checkpoints, 'checkpoint')}, the "
        f"best by validation mF1 was kept. They ran on {recorded('hardware', 'device')} in "
        f"{recorded('hardware', 'precision')}, with gncaf-bench "
        f"{recorded('versions', 'gncaf-bench')} and PyTorch {recorded('versions', 'torch')}."
    )


def _settings(record: RunRecord) -> str:
    """For a board's entry, which holds no descriptions."""
    return f"The settings of {record.title} were {format_settings(record.stated_settings)}."


def _inference(tables: Sequence[ResultsTable]) -> str:
    """Each way of predicting, with its rows unless they are all."""
    pairs = [(row, run) for table in tables for row, run in table.records if not run.is_external]
    rows: dict[str, list[str]] = {}
    for row, run in pairs:
        for sentence in (INFERENCES[run.inference], run.flips and FLIPS, _ensemble(run)):
            if sentence:
                rows.setdefault(sentence, []).append(row.label)
    return " ".join(
        f"{sentence}."
        if len(labels) == len(pairs)
        else f"For {first_few(dict.fromkeys(labels))}: {sentence[0].lower()}{sentence[1:]}."
        for sentence, labels in rows.items()
    )


def _ensemble(run: RunRecord) -> str | None:
    if not run.members:
        return None
    return f"The probabilities of {counted(len(run.members), 'model')} were averaged as an ensemble"


def _context(records: Sequence[RunRecord]) -> Iterable[str]:
    """One sentence for each context method."""
    found: dict[str, list[RunRecord]] = {}
    for record in (each for each in records if "context" in each.descriptions):
        found.setdefault(record.model.partition("+")[2], []).append(record)
    return dict.fromkeys(
        _nearest_to_default(each).descriptions["context"] for each in found.values()
    )


def _nearest_to_default(records: Sequence[RunRecord]) -> RunRecord:
    """The record that changes the fewest settings. The notes name the rows that differ."""
    return min(records, key=lambda record: len(record.changed))


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))
