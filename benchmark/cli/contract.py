"""`test-model`: the contract test, for a user's own model."""

from itertools import product
from typing import Annotated, Any

from typer import Argument, Exit, Option

from benchmark.cli import options as flags


def test_model(
    name: Annotated[
        str,
        Argument(help="As unet+mine; or a backbone, which is tested with context too."),
    ],
    plugins: flags.Plugins = None,
    scale: Annotated[flags.ScaleChoice | None, Option(show_default="both")] = None,
    as_json: flags.Json = False,
) -> None:
    """Check that a model can be trained and scored here, and explain why if it cannot."""
    from baselines.contract import ContractError, check_contract, check_for_gpu
    from baselines.plugins import load_plugins
    from baselines.registry import find_model, usual_forms
    from baselines.scale import Scale
    from benchmark.console import say
    from benchmark.training.settings import NetworkOptions

    checks: list[dict[str, Any]] = []
    with flags.stdout_to_stderr():
        load_plugins(plugins or [])
        models = [find_model(name)]
        if not models[0].context:
            models = usual_forms(models[0].architecture)
        for model, label in product(models, ("demo", "paper")):
            if scale in (None, label):
                settings = NetworkOptions.at(label)
                size = Scale(settings.size, settings.thinning)
                failure, slowdowns = None, []
                try:
                    passed = check_contract(model, size, overfit=label == "demo")
                    slowdowns = check_for_gpu(model, size)
                    if not slowdowns:
                        passed.append("a simulated GPU")
                    say(f"{model.name} at {label} scale passes: {', '.join(passed)}.")
                    for slowdown in slowdowns:
                        say(f"On a GPU: {slowdown}", "yellow")
                except ContractError as error:
                    say(failure := str(error), "red")
                checks.append(
                    {
                        "model": model.name,
                        "scale": label,
                        "failure": failure,
                        "slow_on_gpu": slowdowns,
                    }
                )
    if as_json:
        flags.print_json({"checks": checks})
    if any(check["failure"] for check in checks):
        raise Exit(1)
