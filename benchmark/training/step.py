"""One optimiser step, made as quick as the device and the model allow."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from baselines.segmenter import Batch, Segmenter
from baselines.training_parts import LOSSES
from benchmark.console import say
from benchmark.training.augmentation import augment
from benchmark.training.device import Device, first_line
from benchmark.training.recipe import OPTIMISERS, Recipe

WARM_UP_STEPS = 3
REPLAY_TOLERANCE = 0.05
"""Relative. A replay is exact unless the model has kernels that are not deterministic."""


class Step:
    def __init__(self, model: Segmenter, recipe: Recipe, device: Device) -> None:
        self._model, self._device, self._rate = model, device, recipe.learning_rate
        self._recipe = recipe
        criterion = LOSSES[recipe.loss].apply
        self._loss: Callable[[Batch], Tensor] = lambda batch: model.loss(batch, criterion)
        self._run: Callable[[dict[str, Tensor]], Tensor] = self._launch
        self.execution_mode = ["eager"]
        # A captured step can see a new rate only in a tensor.
        rate = torch.tensor(0.0, device=device.name) if device.captures else 0.0
        capturable = device.captures and device.is_cuda
        build = OPTIMISERS[recipe.optimiser].apply
        self.optimiser = build(recipe, model.parameters(), rate, capturable)

    def __call__(self, batch: dict[str, Tensor], rate: float, seed: int) -> Tensor:
        """Take a step. Its loss stays on the device, since reading it makes the host wait."""
        group = self.optimiser.param_groups[0]
        group["lr"] = group["lr"].fill_(rate) if self._device.captures else rate
        self._device.seed(seed)
        return self._run(batch)

    def accelerate(self, batch: dict[str, Tensor], other: dict[str, Tensor]) -> None:
        """Compile and capture, by trial steps on two batches that leave no trace."""

        def trial(loss: Callable[[Batch], Tensor]) -> None:
            self._loss = loss
            with self._restoring_state():
                self(batch, 0.0, 0)

        warnings.filterwarnings("ignore", ".*capturable=True")  # Trial steps are not captured.
        self._model.train()
        plain = self._loss
        self._loss = self._device.compile(plain, trial)
        self.execution_mode = ["eager" if self._loss is plain else "compiled"]
        if self._device.captures:
            try:
                self._capture(batch, other)
                self.execution_mode.append("captured")
            except Exception as error:
                self._run = self._launch
                say(f"The step cannot be captured, so it runs more slowly: {first_line(error)}")

    def _launch(self, batch: dict[str, Tensor]) -> Tensor:
        self.optimiser.zero_grad()
        batch = augment(self._device.send(batch), self._recipe)
        with self._device.autocast():
            loss = self._loss(batch)
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def _capture(self, batch: dict[str, Tensor], other: dict[str, Tensor]) -> None:
        inputs = {name: value.clone() for name, value in self._device.send(batch).items()}
        expected = self._effects(other, batch)
        with self._restoring_state():
            replay = record(lambda: self._launch(inputs))

        def run(batch: dict[str, Tensor]) -> Tensor:
            for name, value in batch.items():
                inputs[name].copy_(value, non_blocking=True)
            return replay()

        self._run = run
        for name, found in self._effects(other, batch).items():
            if not distance(found, expected[name]) <= REPLAY_TOLERANCE:
                raise RuntimeError(f"a replay gives other {name} than the model does")

    def _effects(self, first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
        """What two steps do. They differ in batch, rate and seed, which a replay must follow."""
        with self._restoring_state():
            weights, buffers = joined(self._model.parameters()), joined(self._model.buffers())
            losses = [self(first, self._rate, 1).clone(), self(second, self._rate / 2, 2).clone()]
            return {
                "losses": joined(losses),
                "updates": joined(self._model.parameters()) - weights,
                "running statistics": joined(self._model.buffers()) - buffers,
            }

    @contextmanager
    def _restoring_state(self) -> Iterator[None]:
        """Restore weights and moments afterwards, in place: a CUDA graph holds their addresses."""
        weights = copy.deepcopy(self._model.state_dict())
        moments = {each: copy.deepcopy(state) for each, state in self.optimiser.state.items()}
        try:
            yield
        finally:
            self._model.load_state_dict(weights)
            for parameter, state in self.optimiser.state.items():
                for name, value in state.items():
                    value.copy_(moments[parameter][name] if parameter in moments else 0)


def joined(tensors: Iterable[Tensor]) -> Tensor:
    """A copy of the floating-point tensors, as one vector on the host."""
    return torch.cat([t.detach().flatten().cpu() for t in tensors if t.is_floating_point()]).float()


def distance(found: Tensor, expected: Tensor) -> float:
    """The length of their difference, as a share of the length of `expected`."""
    # A mask of -inf among the buffers changes by NaN, in both.
    difference = (found - expected).masked_fill(found.isnan() & expected.isnan(), 0)
    return (difference.norm() / expected.nan_to_num().norm().clamp(min=1e-30)).item()


def record(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`step` as one CUDA graph. At batch 16, launching kernels costs more than running them."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_STEPS):
            step()
        # A capture that fails midway can spoil the process, so what would break it is found first.
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay
