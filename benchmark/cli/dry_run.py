"""What `run --dry-run` prints: the runs, their weights, and the disk and time that they take."""

from collections.abc import Sequence

from rich.filesize import decimal

from benchmark.cli.options import print_json
from benchmark.execution.estimate import hours, runs_bytes
from benchmark.execution.launch import unfinished
from benchmark.execution.prepare import Preparation
from benchmark.execution.tuning import untried
from benchmark.experiment.plan import Plan
from benchmark.experiment.search import candidates_of
from benchmark.scoring.results import demo_notice
from benchmark.training.device import Device

DISK = (
    "Disk: {} for patches and features, {} for held-out patches if there is room, {} for weights, "
    "and up to {} for checkpoints while runs train."
)


def show_plans(
    plans: Sequence[Plan], devices: Sequence[Device], timed: bool, as_json: bool
) -> None:
    options, files = plans[0].options, plans[0].sources.files.values()
    runs = {str(r): r for plan in plans for run in plan.runs for r in (*candidates_of(run), run)}
    pending = unfinished(plans)
    pending = untried(pending) + pending
    left = set(map(str, pending))
    preparation = Preparation.for_runs(pending, options.subset, plans[0].workspace)
    weights, checkpoints = runs_bytes(pending, len(devices))
    disk = {
        "required_bytes": preparation.required_bytes,
        "optional_bytes": preparation.optional_bytes,
        "weights_bytes": weights,
        "checkpoints_bytes": checkpoints,
    }
    if not as_json:
        for name in runs:
            print(f"{'to do' if name in left else 'finished':8}  {name}")
        for file in files:
            state = "cached" if file.is_cached else "not cached"
            print(f"Weights of {file.name}: {file.local or file.hub.repository} ({state})")
        print(f"Runs to do: {len(left)} of {len(runs)}.")
        print(DISK.format(*map(decimal, disk.values())), flush=True)

    time = hours(preparation, pending, options.subset, devices) if timed else None
    if as_json:
        synthetic = any(run.config.cohort.synthetic for run in runs.values())
        listed = [
            {
                "dataset": run.config.cohort.card.name,
                "model": run.config.model.spec.name,
                "seed": run.config.seed,
                "fold": run.config.cohort.fold,
                "finished": name not in left,
                "settings": run.config.settings.values() | run.config.changed,
            }
            for name, run in runs.items()
        ]
        print_json(
            {
                "notice": demo_notice(synthetic, options.scale),
                "runs": listed,
                "weights": [{"name": file.name, "at_hand": file.is_cached} for file in files],
                "disk": disk,
                "hours": time,
            }
        )
    elif time is not None:
        duration = f"{time:,.1f} hours" if time > 1.5 else f"{60 * time:.1f} minutes"
        machine = f"this machine's {devices[0].name}, {len(devices)} at a time"
        print(f"Time: about {duration} on {machine}.")
