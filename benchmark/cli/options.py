"""Flags that several commands share, and their parsing."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option
from typer.core import TyperCommand

from benchmark.scoring.names import Inference

WORKDIR = Path("work_dirs")


class ScaleChoice(StrEnum):
    demo = "demo"
    paper = "paper"


DATA_HELP = "NAME=FOLDER for a built-in dataset, a folder with a dataset.toml, or a card file."
Data = Annotated[
    list[str] | None, Option("--data", metavar="DATA", help=f"{DATA_HELP} Repeatable.")
]
SomeData = Annotated[list[str], Option("--data", metavar="DATA", help=f"{DATA_HELP} Repeatable.")]
OneData = Annotated[str, Option("--data", metavar="DATA", help=DATA_HELP)]
Workdir = Annotated[Path, Option(help="Where splits, runs and reports are kept.")]
Cache = Annotated[
    Path | None, Option(help="Where patches and features are kept.", show_default="WORKDIR/cache")
]
Splits = Annotated[
    list[str] | None,
    Option("--split", metavar="[DATASET=]SPLIT", help="A split file, or a card's named split."),
]
SuiteName = Annotated[
    str, Option("--suite", metavar="SUITE", help="A built-in suite or a TOML file.")
]
Models = Annotated[str | None, Option(metavar="A,B", help="Only these models.")]
ScaleFlag = Annotated[
    ScaleChoice | None, Option("--scale", show_default="demo on drawn slides, else paper")
]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting. Repeatable.")
]
EncoderName = Annotated[
    str | None,
    Option("--encoder", metavar="NAME", help="The patch encoder of models with context."),
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file that registers models. Repeatable.")
]
Weights = Annotated[
    list[str] | None,
    Option("--weights", metavar="NAME=FILE", help="Local weights of an encoder or model."),
]
DeviceName = Annotated[
    str | None,
    Option("--device", help="cpu, mps, cuda or cuda:N.", show_default="a GPU if present"),
]
Jobs = Annotated[int | None, Option(min=1, help="How many runs go at a time.")]
Gpus = Annotated[str | None, Option(metavar="all|0,1", help="Run one job on each of these GPUs.")]
ValidateOnly = Annotated[
    bool, Option("--validate-only", help="Score validation slides, never test slides.")
]
Folds = Annotated[
    int | None,
    Option(min=2, metavar="K", help="Cross-validate: test every patient once, in K folds."),
]
Name = Annotated[
    str | None, Option("--name", metavar="NAME", help="The name of the experiment and its report.")
]
AuthorsLabels = Annotated[
    str | None,
    Option(
        metavar="DATASET,…", help="Declare that these cohorts' labels are the paper's authors'."
    ),
]
RecipeName = Annotated[
    str | None,
    Option("--recipe", metavar="paper|strong", help="How to train.", show_default="paper"),
]
InferenceName = Annotated[
    Inference | None,
    Option(
        "--inference",
        case_sensitive=False,
        help="Each patch by itself; overlapping windows; or those, only where foreground may be.",
    ),
]
Flips = Annotated[bool, Option("--flips", help="Average over the four flips of each window.")]
Json = Annotated[
    bool, Option("--json", help="Print one JSON document, and nothing else, on standard output.")
]


class StrictCommand(TyperCommand):
    """Refuses a repeated single-value option, of which Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            takes_one = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one and given.count(option) > 1:
                raise BadParameter("It is given more than once.", ctx, param_hint=option.opts[0])
        return super().parse_args(ctx, args)


def pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for value in values or ():
        name, separator, rest = value.partition("=")
        if not separator:
            raise BadParameter(f"{value!r} is not NAME=VALUE.", param_hint=flag)
        if parsed.setdefault(name.strip().lower(), rest.strip()) != rest.strip():
            raise BadParameter(f"{name.strip()} is given two values. Keep one.", param_hint=flag)
    return parsed


def model_options(
    scale: str | None,
    models: str | None,
    changes: list[str] | None,
    encoder: str | None,
    weights: list[str] | None,
    plugins: list[Path] | None,
) -> dict[str, Any]:
    """The flags that choose and change models, as the Python API's arguments."""
    return {
        "scale": scale and str(scale),
        "models": names(models),
        "settings": pairs(
            "--set", [*(changes or ()), *([f"encoder={encoder}"] if encoder else ())]
        ),
        "weights": pairs("--weights", weights),
        "plugins": plugins or (),
    }


def names(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def seeds(text: str | None) -> list[int]:
    if not all(seed.isdecimal() and len(seed) < 20 for seed in names(text)):
        raise BadParameter(
            f"{text!r} is not a list of whole numbers, like 0,1,2.", param_hint="--seeds"
        )
    return [int(seed) for seed in names(text)]


def print_json(document: object) -> None:
    print(json.dumps(_finite(document), indent=2, default=str))


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send what plugins and libraries print to standard error."""
    with redirect_stdout(sys.stderr):
        yield


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
