"""`check`, `inspect` and `split`: looking at data before anything is trained."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from benchmark.cli import options as flags


def check(
    data: flags.SomeData,
    splits: flags.Splits = None,
    folds: flags.Folds = None,
    workdir: flags.Workdir = flags.WORKDIR,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """List a cohort's problems and write a page of its slides. Exits 1 if any blocks a run."""
    from benchmark.console import say
    from benchmark.datasets.cohort import load_cohort
    from benchmark.datasets.inspection.summary import (
        patient_row,
        problem_rows,
        slide_rows,
        summary,
        write_page,
    )
    from benchmark.datasets.loading import find_cards, splits_by_card
    from benchmark.scoring.cohorts import describe_cohort
    from benchmark.scoring.results import COHORT_FILE
    from benchmark.workspace import Workspace

    workspace = Workspace.at(workdir, cache)
    cards = find_cards(data, workspace)
    chosen = splits_by_card(cards, splits or [])
    cohorts = [
        load_cohort(card, workspace, chosen.get(card.name), freeze=False, folds=folds)
        for card in cards
    ]
    pages = [write_page(cohort, workspace) for cohort in cohorts]
    files = [page.with_name(COHORT_FILE) for page in pages]
    for cohort, file in zip(cohorts, files, strict=True):
        file.unlink(missing_ok=True)
        if not cohort.blocked:
            record = describe_cohort(cohort)
            (record.pooled() if cohort.folds else record).save(file)
    files = [file for file in files if file.exists()]
    if as_json:
        flags.print_json(
            {
                "slides": [row for cohort in cohorts for row in slide_rows(cohort)],
                "problems": [row for cohort in cohorts for row in problem_rows(cohort)],
                "patients": list(map(patient_row, cohorts)),
                "pages": pages,
                "cohort_files": files,
            }
        )
    else:
        print("\n\n".join(map(summary, cohorts)))
    say(f"Wrote {', '.join(map(str, pages + files))}.")
    if any(cohort.blocked for cohort in cohorts):
        raise Exit(1)


def inspect(
    file: Annotated[Path, Argument(help="A slide or a label file.")],
    dataset: Annotated[
        str | None,
        Option(metavar="NAME", help="Apply this dataset's, or card's, classes and cut-outs."),
    ] = None,
    slide: Annotated[Path | None, Option(help="The slide that the labels belong to.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Show what the program sees in one file. Areas are in level-0 px²."""
    from benchmark.datasets.inspection.files import inspect_file

    found = inspect_file(file, dataset, slide)
    if as_json:
        flags.print_json(found)
        return
    for name, value in found.items():
        if isinstance(value, dict):
            lines = "".join(f"\n  {key}: {number:,.0f}" for key, number in value.items())
            print(f"{name}:{lines or ' none'}")
        else:
            print(f"{name}: {'not stated' if value is None else value}")


def split(
    data: Annotated[list[str], Option("--data", metavar="DATA", help=flags.DATA_HELP)],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    extend: Annotated[
        bool, Option("--extend", help="Add and drop slides, and move no patient.")
    ] = False,
    splits: Annotated[
        list[str] | None,
        Option(
            "--split", help="The split to start from.", show_default="--out, else the cohort's own"
        ),
    ] = None,
    folds: flags.Folds = None,
    workdir: flags.Workdir = flags.WORKDIR,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Freeze a cohort's split, or its folds, in a portable file."""
    from benchmark.datasets.folds import folds_hash
    from benchmark.datasets.freezing import freeze_split
    from benchmark.datasets.loading import find_cards, splits_by_card
    from benchmark.workspace import Workspace

    if len(data) > 1:
        raise BadParameter("a split is of one cohort. Give it once.", param_hint="--data")
    workspace = Workspace.at(workdir, cache)
    [card] = find_cards(data, workspace)
    source = splits_by_card([card], splits or []).get(card.name)
    frozen = freeze_split(card, workspace, out, source, extend, folds)
    is_fixed = len(frozen) == 1
    split_hash = frozen[0].anonymous().hash if is_fixed else folds_hash(frozen)
    if as_json:
        slides = [
            {"id": name, "patient": patient, "split": subset} | ({} if is_fixed else {"fold": fold})
            for fold, each in enumerate(frozen, 1)
            for name, (patient, subset) in sorted(each.slides.items())
        ]
        flags.print_json({"file": out, "hash": split_hash, "slides": slides})
    elif is_fixed:
        print(f"Wrote {out}: {frozen[0].sizes()}; hash {split_hash}.")
    else:
        print(f"Wrote {out}: {len(frozen)} folds; hash {split_hash}.")
        for fold, each in enumerate(frozen, 1):
            print(f"  fold {fold}: {each.sizes()}")
