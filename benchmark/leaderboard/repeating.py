"""The shell commands that repeat an entry, and what else it takes to run them."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.datasets.card import SPARSE, built_in_card, built_in_names
from benchmark.leaderboard.boards import Board
from benchmark.leaderboard.entries import Entry
from benchmark.text import format_settings
from benchmark.workspace import Workspace, slug

PROGRAM = "python -m benchmark"
DEFAULT_COHORTS = ("demo-coad", "demo-paad")
"""Those that `run` draws when it is given no data."""
WORKDIR = Path("work_dirs/repeat")
"""For runs that are to be evaluated: with no others beside them, a pattern finds them."""


class Repeat(NamedTuple):
    commands: list[str]
    notes: list[str]


def repeat(entry: Entry, board: Board) -> Repeat:
    """The commands, to be run in the folder that holds the folder of boards."""
    cohort, folder = board.cohort, board.folder.resolve()
    split = f"{slug(folder.name)}-split.csv"
    commands = [_command("leaderboard", "split", "/".join(folder.parts[-2:]), "--out", split)]
    data = ["--data", _data(cohort.name, cohort.synthetic), "--split", split]
    notes = [_where(cohort.name, cohort.synthetic)]
    if not entry.settings:
        commands += _score(entry, data)
        notes.append(
            "Another program made the predictions. predictions/seedN holds those of seed N, "
            "a file for each test slide."
        )
        return Repeat(commands, notes)

    if entry.trained_on or entry.members or entry.flips:
        if len(cohort.subset("test")) == len(cohort.slides):
            commands, data = [], data[:2]
        evaluation = _evaluation(entry, data)
        commands, notes = commands + evaluation.commands, notes + evaluation.notes
    else:
        if cohort.synthetic and cohort.name in DEFAULT_COHORTS:
            data = ["--split", f"{cohort.name}={split}"]
            notes = ["It draws both of the demo's cohorts, and trains on each."]
        commands.append(_command("run", *data, *_training(entry), *_inference(entry)))
    return Repeat(commands, [*notes, *_requirements(entry)])


def _score(entry: Entry, data: list[str]) -> Iterator[str]:
    tcga = {True: ["--saw-tcga"], False: ["--no-saw-tcga"], None: []}[entry.saw_tcga]
    for each in entry.seeds:
        yield _command(
            *("score", *data, "--predictions", f"predictions/seed{each.seed}"),
            *("--name", entry.model, "--seed", each.seed, "--scale", entry.scale, *tcga),
        )


def _evaluation(entry: Entry, data: list[str]) -> Repeat:
    """Training on the entry's own cohort, where that is recorded, and then `evaluate`."""
    flags = [*data, *_plugins(entry), *_inference(entry)]
    if entry.flips:
        flags.append("--flips")
    if entry.members:
        return Repeat(
            [f"{PROGRAM} evaluate members/* {shlex.join([*flags, '--ensemble'])}"],
            [f"members holds the folders of its {len(entry.members)} runs."],
        )
    if not (source := entry.training_cohort):
        return Repeat(
            [f"{PROGRAM} evaluate trained/* {shlex.join(flags)}"],
            [f"trained holds the folders of its runs on {entry.trained_on}."],
        )
    training = ["--workdir", str(WORKDIR), *_training(entry)]
    notes = [f"It was trained on the split {source.split_hash} of {source.name}."]
    if not (entry.trained_on_synthetic and source.name in DEFAULT_COHORTS):
        training = ["--data", _data(source.name, entry.trained_on_synthetic), *training]
        notes.append(_where(source.name, entry.trained_on_synthetic))
    if source.folds:
        training += ["--folds", str(source.folds)]
        notes.append(f"The entry is the result of fold {source.fold}.")
    if entry.search:
        notes.append("The candidates of the search are scored too. The entry is their “best of”.")
    runs = shlex.quote(Workspace.at(WORKDIR).runs(source.name, entry.model).as_posix())
    return Repeat(
        [_command("run", *training), f"{PROGRAM} evaluate {runs}/seed* {shlex.join(flags)}"], notes
    )


def _training(entry: Entry) -> list[str]:
    flags = ["--scale", entry.scale, "--models", entry.model]
    flags += ["--seeds", ",".join(str(each.seed) for each in entry.seeds), *_plugins(entry)]
    for name, value in _settings(entry).items():
        if name == "recipe":
            flags += ["--recipe", str(value)]
        elif _is_plain(value):
            flags += ["--set", format_settings({name: value})]
    for name, values in entry.search.candidates.items() if entry.search else ():
        flags += ["--tune", f"{name}={','.join(map(str, values))}"]
    for name, file in _own_weights(entry).items():
        flags += ["--weights", f"{name}={file}"]
    return flags


def _settings(entry: Entry) -> dict[str, Any]:
    """Those that were given, and neither tuned nor taken from the card."""
    others = set(entry.search.candidates if entry.search else ())
    if _imports_features(entry):
        others |= {"encoder", "encoder_size"}
    return {name: value for name, value in entry.brief_changes.items() if name not in others}


def _requirements(entry: Entry) -> Iterator[str]:
    if entry.plugins is None:
        yield f"If {entry.model} is not built in, add --plugin FILE: this entry records none."
    for file in entry.plugins or ():
        yield f"It needs {file or 'an installed plugin package'} from the entry's authors."
    for name, file in _own_weights(entry).items():
        yield f"{file} has the SHA-256 {entry.weights[name].sha256}."
    if _imports_features(entry):
        yield f"The cohort's card names its features: {entry.encoder}."
    if others := {n: v for n, v in _settings(entry).items() if not _is_plain(v)}:
        yield f"--set cannot give {format_settings(others)}: use a suite file, or `benchmark.run`."
    if not entry.revision:
        yield "0.1.0 drew other random numbers from a seed, so expect other scores."


def _imports_features(entry: Entry) -> bool:
    return entry.settings.get("encoder") == "imported"


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float)


def _own_weights(entry: Entry) -> dict[str, str]:
    """The files that were given with --weights. A downloaded one has its repository's path."""
    return {name: each.source for name, each in entry.weights.items() if "/" not in each.source}


def _plugins(entry: Entry) -> list[str]:
    return [word for file in entry.plugins or () if file for word in ("--plugin", file)]


def _inference(entry: Entry) -> list[str]:
    return [] if entry.inference == "grid" else ["--inference", entry.inference]


def _data(name: str, synthetic: bool) -> str:
    if synthetic and name == SPARSE:
        return name
    return f"{name}=data/{name}" if name in built_in_names() else f"data/{slug(name)}"


def _where(name: str, synthetic: bool) -> str:
    if synthetic and name == SPARSE:
        return f"{name} is drawn on its first use."
    if name in built_in_names():
        got = f" To get what is public: {PROGRAM} download {name} --to data/{name}"
        return (
            f"data/{name} holds the slides and labels, as datasets/{name}/README.md describes."
            + (got if built_in_card(name).sources else "")
        )
    drawn = ", which the demo draws under work_dirs/demo" if synthetic else ""
    return f"data/{slug(name)} is the folder with the cohort's dataset.toml{drawn}."


def _command(*words: object) -> str:
    return f"{PROGRAM} {shlex.join(map(str, words))}"
