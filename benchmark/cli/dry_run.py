"""What `run --dry-run` prints: the runs, their weights, and the disk and time that they take."""

from collections.abc import Sequence

from benchmark.cli.options import print_json
from benchmark.scoring.results import demo_notice
from benchmark.suites.estimate import hours, runs_bytes
from benchmark.suites.launch import unfinished
from benchmark.suites.plan import Plan
from benchmark.suites.prepare import Preparation
from benchmark.training.device import Device


def show_plans(
    plans: Sequence[Plan], devices: Sequence[Device], timed: bool, as_json: bool
) -> None:
    choices, files = plans[0].choices, plans[0].sources.files.values()
    runs, pending = {str(run): run for plan in plans for run in plan.runs}, unfinished(plans)
    left = set(map(str, pending))
    if not as_json:
        for name in runs:
            print(f"{'to do' if name in left else 'finished':8}  {name}")
        for file in files:
            state = "at hand" if file.is_at_hand else "not here yet"
            print(
                f"Weights of {file.name}: {file.local or file.hub.repository} ({state})", flush=True
            )

    preparation = Preparation.for_runs(pending, choices.part, plans[0].workspace)
    disk = {
        "required_bytes": preparation.required_bytes,
        "optional_bytes": preparation.optional_bytes,
        "runs_bytes": runs_bytes(pending, len(devices), pretrained=False),
    }
    time = hours(preparation, pending, choices.part, devices) if timed else None
    if as_json:
        listed = [
            {
                "dataset": run.cohort.card.name,
                "model": run.blueprint.model_name,
                "seed": run.seed,
                "finished": name not in left,
                "settings": run.blueprint.recipe,
            }
            for name, run in runs.items()
        ]
        print_json(
            {
                "notice": demo_notice(
                    any(run.cohort.drawn for run in runs.values()), choices.scale
                ),
                "runs": listed,
                "weights": [{"name": file.name, "at_hand": file.is_at_hand} for file in files],
                "disk": disk,
                "hours": time,
            }
        )
        return
    stored, optional, trained = (f"{size / 1e9:.2f} GB" for size in disk.values())
    print(f"{len(left)} of {len(runs)} runs to do.")
    print(
        f"Disk: {stored} for patches and features, {trained} at most for weights and checkpoints, "
        f"and {optional} for held-out patches if there is room."
    )
    if time is not None:
        duration = f"{time:,.1f} hours" if time > 1.5 else f"{60 * time:.1f} minutes"
        print(
            f"Time: about {duration} on this machine's {devices[0].name}, {len(devices)} at a time."
        )
