"""Made-up results on the folds of a cross-validation."""

from benchmark.datasets.splits import Placement, Split
from benchmark.scoring.cohort_record import CohortRecord
from support import invented


def fold_results(model="unet", skill=0.6, seed=0, folds=3, slides=12, shift=0, **fields):
    """One for each fold. Together they hold the counts of `invented.result` on all slides."""
    whole = invented.result(invented.cohort(slides=slides), model, skill, seed, **fields)
    results = []
    for fold in range(1, folds + 1):
        cohort = whole.cohort.model_dump(by_alias=False) | {"folds": folds, "fold": fold}
        for number, slide in enumerate(cohort["slides"].values(), shift):
            tested, validates = number % folds + 1, (number + 1) % folds + 1
            subset = {tested: "test", validates: "validation"}.get(fold, "train")
            slide.update(fold=tested, validates=[validates], subset=subset)
        parts = {name: Placement(name, each["subset"]) for name, each in cohort["slides"].items()}
        record = CohortRecord(**cohort | {"split_hash": Split(parts).hash})
        run = whole.run.model_copy(update={"cohort": record, "key": f"{model}{seed}-{fold}"})
        counts, objects = (
            {name: each[name] for name in record.subset("test")}
            for each in (whole.counts, whole.objects)
        )
        results.append(whole.model_copy(update={"run": run, "counts": counts, "objects": objects}))
    return results
