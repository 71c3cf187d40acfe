"""The state of an unfinished training, in one file that is replaced whole."""

import os
from collections import defaultdict
from pathlib import Path

import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmark.errors import UserError, reading
from benchmark.scoring.results import ValidationPoint
from benchmark.scoring.stored import Stored
from benchmark.storage import atomic_write

State = dict[str, Tensor]
STILL_IMPROVING_POINTS = 0.5


class Losses(BaseModel):
    """The losses of the steps since the last validation."""

    step: int
    mean: float
    last: float
    """The mean since the log's last line."""


class History(Stored):
    format: int = 2
    unvalidated: Losses | None = None
    """Format 1 was saved only after validation."""
    curve: list[ValidationPoint] = Field(default_factory=list)
    seconds: float = 0.0
    execution_mode: str = Field("", alias="manner")
    """Whether the step was compiled and captured."""

    @property
    def step(self) -> int:
        last = self.unvalidated or (self.curve[-1] if self.curve else None)
        return last.step if last else 0

    @property
    def best(self) -> ValidationPoint:
        return max(self.curve, key=lambda point: point.mf1)

    @property
    def still_improving(self) -> bool:
        *earlier, last = self.curve
        return bool(earlier) and all(
            last.mf1 > each.mf1 + STILL_IMPROVING_POINTS for each in earlier
        )


def snapshot(model: nn.Module) -> State:
    return {name: _on_host(value) for name, value in model.state_dict().items()}


def save_tensors(path: Path, tensors: State, metadata: dict[str, str]) -> None:
    with atomic_write(path) as draft:
        try:
            save_file(tensors, draft, metadata)
        except SafetensorError as error:
            raise UserError(f"{path} cannot be written: {error}. Is the disk full?") from error
        with draft.open("rb+") as file:  # So that the file survives a power cut.
            os.fsync(file.fileno())


def save_checkpoint(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, best: State, history: History
) -> None:
    groups = {"model": snapshot(model), "best": best}
    for index, state in optimiser.state_dict()["state"].items():
        groups[str(index)] = {name: _on_host(value) for name, value in state.items()}
    tensors = {
        f"{group}/{name}": value for group, state in groups.items() for name, value in state.items()
    }
    save_tensors(path, tensors, {"history": history.model_dump_json()})


def restore_checkpoint(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[State, History]:
    """Load the model and optimiser in place; return the best weights so far, and the history."""
    groups: dict[str, State] = defaultdict(dict)
    with reading(path, "a checkpoint (delete it to train afresh)"), safe_open(path, "pt") as file:
        history = History.model_validate_json(file.metadata()["history"])
        history.format = History().format
        for stored in file.keys():  # noqa: SIM118 (not a dict)
            group, name = stored.split("/", 1)
            groups[group][name] = file.get_tensor(stored)
    model.load_state_dict(groups.pop("model"))
    best = groups.pop("best", {})
    # Fused Adam walks a parameter and its moments in memory order, so their layouts must agree.
    parameters = optimiser.param_groups[0]["params"]
    for index, state in groups.items():
        for name in state.keys() - {"step"}:
            state[name] = torch.empty_like(parameters[int(index)]).copy_(state[name])
    moments = {int(index): state for index, state in groups.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return best, history


def _on_host(value: Tensor) -> Tensor:
    return value.detach().to("cpu", copy=True).contiguous()
