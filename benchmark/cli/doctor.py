"""`doctor`: whether this machine trains correctly, and how fast."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from benchmark.cli import options as flags

if TYPE_CHECKING:
    from benchmark.doctor.report import Check, Report, Speed


def doctor(
    models: flags.Models = None,
    scale: Annotated[
        flags.ScaleChoice | None, Option(show_default="paper on a GPU, demo on a CPU")
    ] = None,
    device: flags.DeviceName = None,
    plugins: flags.Plugins = None,
    out: Annotated[Path, Option(help="The JSON file to write.")] = Path("doctor.json"),
    as_json: flags.Json = False,
) -> None:
    """Check the install and each model's fast training, and time it. Needs no data or network."""
    from baselines.plugins import load_plugins
    from baselines.registry import find_model
    from benchmark.console import say
    from benchmark.doctor.checkup import checkup, default_models
    from benchmark.text import counted

    with flags.stdout_to_stderr():
        load_plugins(plugins or [])
        specs = [find_model(name) for name in flags.names(models)] or default_models()
        report = checkup(specs, scale.value if scale else None, device, out, _show_latest)
    if as_json:
        flags.print_json(report.model_dump())
    if report.failures:
        say(f"{counted(report.failures, 'check')} failed. The report is {out}.", "red")
        raise Exit(1)
    say(f"All checks passed. The report is {out}.")


def _show_latest(report: Report) -> None:
    from benchmark.console import say

    def show(checks: list[Check]) -> None:
        for check in checks:
            verdict, style = ("ok", None) if check.passed else ("FAILED", "red")
            say(f"  {verdict:6} {check.name}: {check.detail}", style)

    if not report.models:
        say(
            f"Checking {report.device} at {report.scale} scale." if report.device else "The install"
        )
        show(report.install)
        return
    say((model := report.models[-1]).model)
    show(model.checks)
    if model.fast and model.plain:
        say(f"  Fast: {_speed(model.fast)}. Plain: {_speed(model.plain)}.")


def _speed(speed: Speed) -> str:
    memory = f" in {speed.peak_bytes / 2**30:.1f} GiB" if speed.peak_bytes else ""
    return f"{speed.patches_per_second:,.1f} patches a second{memory}"
