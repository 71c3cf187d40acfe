"""Pooling the folds of a cross-validation into one result for each model and seed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from benchmark.errors import UserError
from benchmark.scoring.results import Result, Search
from benchmark.storage import key
from benchmark.text import first_few

NO_VALIDATION = (
    "--validate-only cannot be used with folds: one fold's validation slides are the test slides "
    "of others, so choosing settings by them would raise the test score. Leave out one of the two."
)


def is_fold(result: Result) -> bool:
    """Whether it holds only one fold's share of a cross-validation."""
    return result.tested_on is None and result.run.cohort.fold is not None


def pool_folds(results: Sequence[Result]) -> Result:
    """One seed's folds as one result, in which every slide is a test slide.

    Times are summed. Training curves, best steps and checksums of weights belong to single
    folds, and are left out.
    """
    if not results or not all(map(is_fold, results)):
        raise UserError("Only results on the folds of a cross-validation can be pooled.")
    if any(result.subset != "test" for result in results):
        raise UserError(NO_VALIDATION)
    results = sorted(results, key=lambda result: result.cohort.fold or 0)
    runs = [result.run for result in results]
    first, cohorts = runs[0], [run.cohort.pooled() for run in runs]
    subject = f"{first.model}, seed {first.seed}, on {first.cohort.name}"
    facts: dict[str, set[object]] = {
        "models": {run.model for run in runs},
        "seeds": {run.seed for run in runs},
        "slides, labels or folds": {(each.digest, each.content) for each in cohorts},
        "settings, weights or code": {run.method for run in runs},
    }
    for what, values in facts.items():
        if len(values) > 1:
            raise UserError(f"The folds of {subject} cannot be pooled: their {what} differ.")
    given = [run.cohort.fold for run in runs]
    expected = range(1, (first.cohort.folds or 0) + 1)
    if twice := [str(fold) for fold in expected if given.count(fold) > 1]:
        raise UserError(f"{subject} has several results for fold {first_few(twice)}. Give one.")
    if missing := [str(fold) for fold in expected if fold not in given]:
        raise UserError(
            f"{subject} has no result for fold {first_few(missing)} of {len(expected)}. "
            "A cross-validated score needs every fold."
        )
    for result in results:
        if result.counts.keys() != result.cohort.subset("test").keys():
            raise UserError(
                f"Fold {result.cohort.fold} of {subject} has counts for other slides than it tests."
            )
    seconds = [run.seconds for run in runs if run.seconds is not None]
    run = first.model_copy(
        update={
            "key": key([run.key for run in runs]),
            "cohort": cohorts[0],
            "settings": first.stated_settings,
            "search": Search.joined(runs),
            "seconds": sum(seconds) if len(seconds) == len(runs) else None,
            "still_improving": any(run.still_improving for run in runs),
            "versions": _merged([run.versions for run in runs]),
            "hardware": _merged([run.hardware for run in runs]),
            "curve": [],
            "best_step": None,
            "weights_sha256": None,
        }
    )
    return Result(
        run=run,
        subset="test",
        counts=dict(sorted(item for result in results for item in result.counts.items())),
        objects=dict(sorted(item for result in results for item in result.objects.items())),
    )


def group_folds[Key](
    results: Iterable[tuple[Key, Result]],
) -> Iterator[tuple[list[Key], list[Result]]]:
    """Group the folds of each model and seed, in fold order, with the keys that they came with.

    Every other result is a group of one, and comes first.
    """
    folds: dict[object, list[tuple[Key, Result]]] = defaultdict(list)
    for name, result in results:
        if is_fold(result):
            run, cohort = result.run, result.cohort.pooled()
            folds[run.method, run.seed, cohort.digest, cohort.content].append((name, result))
        else:
            yield [name], [result]
    for group in folds.values():
        group.sort(key=lambda pair: pair[1].cohort.fold or 0)
        yield [name for name, _ in group], [result for _, result in group]


def pool_all(results: Iterable[Result]) -> list[Result]:
    """The results, with the folds of each model and seed pooled. All others stay as they are."""
    groups = group_folds(enumerate(results))
    return [pool_folds(group) if is_fold(group[0]) else group[0] for _, group in groups]


def _merged(facts: Sequence[dict[str, str]]) -> dict[str, str]:
    """Every value that any fold had, as folds may be trained on different machines."""
    names = dict.fromkeys(name for each in facts for name in each)
    return {
        name: ", ".join(dict.fromkeys(each[name] for each in facts if name in each))
        for name in names
    }
