"""The commands on an entry's page, given to a real shell and then to the real command line."""

import html
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import invented
from support.files import CARD, make_cohort, tumour_slide, write
from typer.main import get_command

from benchmark.api import running
from benchmark.cli import app
from benchmark.execution.launch import launch
from benchmark.execution.run import execute
from benchmark.experiment.options import RunOptions
from benchmark.experiment.plan import make_plans, plans_for
from benchmark.leaderboard.boards import Board, add_entries
from benchmark.leaderboard.entries import make_entry
from benchmark.leaderboard.repeating import repeat
from benchmark.leaderboard.site import build_site
from benchmark.training.device import Device
from benchmark.workspace import Workspace

pytestmark = pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")

CPU = Device("cpu", threads=1)
PLUGIN = """
from torch import nn
from baselines import register

@register("repeated-net")
def net(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, classes, 1))
"""
PLUGIN_FILE = "it's $(my) <b>net.py"
QUICK = {"steps": 2, "batch_size": 2, "validations": 1}
BOARDS = Path("leaderboards")


class Asked(Exception):
    """Holds the options that `run` was given."""


class Here:
    at_a_time = 1

    def run(self, preparation, runs, subset):
        preparation.run([CPU])
        for run in runs:
            execute(run, subset, True, CPU, lambda *_: None)
            yield run


def as_the_shell_reads(commands):
    """The arguments that each command gives to `python -m benchmark`."""
    script = "python() { shift 2; printf '%s\\037' \"$@\"; printf '\\036'; }\n" + commands
    printed = subprocess.check_output(["sh", "-ec", script], encoding="utf-8")
    return [each.split("\037")[:-1] for each in printed.split("\036")[:-1]]


def command(*arguments):
    get_command(app).main(list(map(str, arguments)), standalone_mode=False)


def options_of(arguments):
    """What a `run` command asks for. Nothing is trained."""

    def stop(suite, name, workdir, cache, **options):
        raise Asked(suite, RunOptions.of(**options), Workspace.at(workdir))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Asked) as asked:
        patch.setattr(running, "run", stop)
        command(*arguments)
    return asked.value.args


def commands_on_the_page(runs, name):
    [file] = add_entries(BOARDS, runs, name, None, name, False)
    build_site(BOARDS)
    page = (file.parents[1] / "pages" / f"{file.stem}.html").read_text("utf-8")
    return html.unescape(re.search('<pre id="commands">([^<]*)</pre>', page)[1]).split("\n")


def scored(workdir):
    """The key and content of the one result that was scored there, which is then removed."""
    [file] = Path(workdir, "scores").rglob("result-test.json")
    found = file.parent.name, file.read_text("utf-8")
    shutil.rmtree(Path(workdir, "scores"))
    return found


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A folder with two cohorts, of which one has patients, and a plugin."""
    folder = tmp_path_factory.mktemp("clone")
    make_cohort(folder / "data/mine", slides=7, card='manifest = "slides.csv"\npatch_size = 256\n')
    patients = "".join(f"s{n},Ada {min(n, 5)}\n" for n in range(7))
    write(folder / "data/mine/slides.csv", f"slide,patient\n{patients}")
    subsets = ["test", "validation", "test", "train", "train", "train", "train"]
    write(
        folder / "own.csv", "slide,split\n" + "".join(f"s{n},{s}\n" for n, s in enumerate(subsets))
    )
    write(folder / PLUGIN_FILE, PLUGIN)
    return folder


@pytest.fixture
def train(clone, monkeypatch):
    monkeypatch.chdir(clone)

    def trained(settings=QUICK, **options):
        options |= {"models": "repeated-net", "plugins": PLUGIN_FILE, "settings": settings}
        asked = RunOptions.of(scale="demo", data="data/mine", **options)
        plans = make_plans("table1", asked, Workspace.at(Path("work_dirs")))
        launch(plans, Here())
        shutil.rmtree("work_dirs/splits", ignore_errors=True)  # Which a reader does not have.
        return plans[0].runs

    return trained


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fixed", {"split": "own.csv", "seeds": [3, 7]}),
        ("tuned", {"split": "own.csv", "tune": {"learning_rate": [1e-5, 0.01]}}),
        (
            "folds",
            {
                "folds": 3,
                "recipe": "strong",
                "inference": "blend",
                "settings": QUICK | {"weight_decay": 1e-7, "fast": False, "crops": "grid"},
            },
        ),
    ],
)
def test_the_commands_give_the_entrys_run_keys(train, name, options):
    runs = train(**options)
    split, run = as_the_shell_reads("\n".join(commands_on_the_page([r.folder for r in runs], name)))
    command(*split)
    assert ("--inference" in run) == ("inference" in options)
    [plan] = make_plans(*options_of(run))
    assert [each.config.key for each in plan.runs] == [each.config.key for each in runs]


def test_the_commands_of_scored_predictions_and_ensembles_give_the_entry_again(train, clone):
    runs = [each.folder for each in train(split="own.csv", seeds=[3, 7])]
    for run in runs:
        shutil.copytree(run, clone / "members" / run.name)
    shutil.copytree("data/mine/annotations", "predictions/seed4")
    data = "--data", "data/mine", "--split", "own.csv"
    score = "score", "--predictions", "predictions/seed4", "--seed", 4, "--no-saw-tcga"
    for name, arguments in {
        "scored": (*score, "--name", '--x; `y` "z" <i>'),
        "ensemble": ("evaluate", *runs, "--ensemble", "--flips", "--plugin", PLUGIN_FILE),
    }.items():
        command(*arguments, *data, "--workdir", name)
        commands = commands_on_the_page([Path(name, "scores")], name)
        for each in as_the_shell_reads("\n".join(commands)):
            command(*each)
        assert scored("work_dirs") == scored(name)


def test_an_external_validation_is_trained_and_then_evaluated(train):
    for number in (20, 21):
        tumour_slide(Path(f"data/other/slides/t{number}.tif"), number)
        shutil.copy(
            "data/mine/annotations/s0.geojson",
            write(Path(f"data/other/annotations/t{number}.geojson"), ""),
        )
    write(Path("data/other/dataset.toml"), CARD.replace("mine", "other"))
    [first] = train()
    command(
        "evaluate",
        first.folder,
        "--data",
        "data/other",
        "--plugin",
        PLUGIN_FILE,
        "--workdir",
        "outer",
    )
    run, evaluate = commands_on_the_page([Path("outer/scores")], "outer")
    [plan] = make_plans(*options_of(*as_the_shell_reads(run)))
    [again] = plan.runs
    assert again.config.key == first.config.key
    shutil.copytree(first.folder, again.folder)
    command(*as_the_shell_reads(evaluate)[0])
    assert scored("work_dirs") == scored("outer")


@pytest.mark.parametrize("scale", ["demo", "paper"])
def test_every_row_of_the_built_in_suites_gets_its_settings_again(scale, workspace):
    board = Board(workspace.root / "boards/tcga-coad", invented.cohort(slides=2))
    plans = [
        p for s in ("full", "context") for p in plans_for(s, RunOptions(scale=scale), workspace)
    ]
    rows = [row for plan in plans for row in plan.rows]
    commands = []
    for row in rows:
        result = invented.result(board.cohort, row.spec.name, scale=scale)
        result.run.settings, result.run.changed = row.settings.values(), row.settings.changed(scale)
        commands.append(repeat(make_entry([result], "any", None), board).commands[-1])
    assert len(rows) > 30
    for row, arguments in zip(rows, as_the_shell_reads("\n".join(commands)), strict=True):
        [plan] = plans_for(*options_of(arguments))
        assert [(each.spec.name, each.settings) for each in plan.rows] == [
            (row.spec.name, row.settings)
        ]
