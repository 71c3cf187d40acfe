"""A few training steps of one model, taken in several ways that must agree."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from baselines.contract import batch_for, build_untrained
from baselines.registry import ModelSpec
from baselines.scale import Scale
from baselines.segmenter import Segmenter
from benchmark.doctor.measuring import steps_per_second, watch_memory
from benchmark.doctor.plain import PlainStep
from benchmark.doctor.report import Check, ModelReport, Speed
from benchmark.settings import ScaleName
from benchmark.training.checkpoints import History, restore_checkpoint, save_checkpoint
from benchmark.training.device import Device
from benchmark.training.settings import Settings
from benchmark.training.sources import Sources
from benchmark.training.step import Step, distance, joined

AnyStep = Callable[[dict[str, Tensor], float, int], Tensor]
STEPS, RATE = 4, 2e-5
"""Few and small steps, since training soon magnifies rounding until it hides real faults."""
FIRST_HALF, SECOND_HALF = range(STEPS // 2), range(STEPS // 2, STEPS)
LENGTH_TOLERANCE = 0.1
NOISE_FACTOR, MIN_TOLERANCE, MAX_NOISE = 2, 0.05, 0.3


class Trials:
    """Trains one model in several ways, always from the same weights and on the same batches."""

    def __init__(self, spec: ModelSpec, scale: ScaleName, device: Device) -> None:
        self._spec, self._settings = spec, Settings.of(spec, scale, {})
        self._recipe = self._settings.recipe.model_copy(
            update={"deterministic": spec.architecture.deterministic}
        )
        self._device = device.set_up(self._recipe, self._settings.network.thinning)
        self._plain_device = Device(device.name, device.threads)
        self._initial = joined((model := self._build()).parameters())
        self._batches = [self._batch(number, model) for number in range(STEPS)]

    def report(self) -> ModelReport:
        with self._nondeterministic_kernels():
            plain = self._plain_speed()
        self._device.take_over_process()
        peak = watch_memory(self._device)
        model, step, start_seconds = self._fast(self._build())
        with TemporaryDirectory() as folder:
            self._train(step, FIRST_HALF)
            save_checkpoint(file := Path(folder, "halfway"), model, step.optimiser, {}, History())
            self._train(step, SECOND_HALF)
            state, mode = _state(model), step.execution_mode
            fast = self._speed(step, peak)
            del model, step
            checks = [self._mode_check(mode), self._against_plain()]
            if self._recipe.deterministic or not self._device.is_cuda:
                checks.append(self._exact("a repeat is exact", state, None))
                checks.append(self._exact("resuming is exact", state, file))
        return ModelReport(
            model=self._spec.name,
            checks=checks,
            hardware=self._device.describe() | {"step": ", ".join(mode)},
            batch_size=self._recipe.batch_size,
            start_seconds=start_seconds,
            plain=plain,
            fast=fast,
        )

    def _plain_speed(self) -> Speed:
        peak = watch_memory(self._device)
        self._train(step := PlainStep(self._build(), self._recipe, self._plain_device), range(1))
        return self._speed(step, peak)

    def _against_plain(self) -> Check:
        """Compare the fast loop with the plain one. Dropout is off, as their masks differ."""
        with self._nondeterministic_kernels():
            model = _without_dropout(self._build())
            self._train(plain := PlainStep(model, self._recipe, self._plain_device))
            squares = (
                plain.optimiser.state[w].get("exp_avg_sq", 0 * w) for w in model.parameters()
            )
            expected, gradients = self._update(model), joined(squares).sqrt()
            del plain
            rounded = self._rounded_update()
        model, step, _ = self._fast(_without_dropout(self._build()))
        self._train(step)
        sizes = [weight.numel() for weight in model.parameters()]
        return compare_updates(self._update(model), expected, rounded, gradients.split(sizes))

    def _rounded_update(self) -> Tensor:
        """The plain loop's update from rounded weights, in the fast precision and other seeds."""
        model = _without_dropout(self._build())
        with torch.no_grad():
            for weight in model.parameters():
                weight.copy_(weight.bfloat16())
        start = joined(model.parameters())
        device = replace(self._plain_device, bfloat16=self._device.bfloat16)
        self._train(PlainStep(model, self._recipe, device), first_seed=STEPS)
        return joined(model.parameters()) - start

    def _fast(
        self, model: Segmenter, checkpoint: Path | None = None
    ) -> tuple[Segmenter, Step, float]:
        """Set up a step as `train` does. Also returns the seconds to compile and capture it."""
        gc.collect()  # An earlier CUDA graph may still hold its memory.
        step = Step(self._device.place(model), self._recipe, self._device)
        if checkpoint:
            restore_checkpoint(checkpoint, model, step.optimiser)
        started = time.perf_counter()
        step.accelerate(*self._batches[:2])
        return model, step, time.perf_counter() - started

    def _exact(self, name: str, expected: Tensor, checkpoint: Path | None) -> Check:
        model, step, _ = self._fast(self._build(), checkpoint)
        self._train(step, SECOND_HALF if checkpoint else range(STEPS))
        unequal = int((_state(model) != expected).sum())
        detail = f"{unequal:,} of {len(expected):,} values differ"
        return Check(name=name, passed=not unequal, detail=detail)

    def _mode_check(self, mode: list[str]) -> Check:
        wanted = ["compiled" if self._device.compiles else "eager"]
        wanted += ["captured"] if self._device.captures else []
        detail = f"the step is {' and '.join(mode)}; this device allows {' and '.join(wanted)}"
        return Check(name="the fast path is taken", passed=mode == wanted, detail=detail)

    def _build(self) -> Segmenter:
        network, recipe, encoding, context = self._settings
        self._device.seed(0)
        encoder = None
        if encoding and self._spec.architecture.accepts("encoder"):
            encoder = Sources({}).encoder(encoding, recipe.fast).build(pretrained=False)
        return build_untrained(self._spec, Scale(network.size, network.thinning), context, encoder)

    def _batch(self, number: int, model: Segmenter) -> dict[str, Tensor]:
        self._device.seed(number)
        size, context = self._settings.network.size, self._settings.context
        whole = batch_for(self._spec, size, self._recipe.batch_size, context)
        # Each step has its own answer, so that one which reads a stale batch goes wrong.
        whole["mask"] = whole["mask"].rot90(number, (1, 2)).contiguous()
        batch = {name: whole[name].contiguous() for name in (*model.inputs, "mask")}
        return {k: v.pin_memory() for k, v in batch.items()} if self._device.is_cuda else batch

    def _train(self, step: AnyStep, numbers: range = range(STEPS), first_seed: int = 0) -> None:
        for number in numbers:
            step(self._batches[number], RATE * (number + 1) / STEPS, first_seed + number)

    def _update(self, model: Segmenter) -> Tensor:
        return joined(model.parameters()) - self._initial

    def _speed(self, step: AnyStep, peak: Callable[[], int | None]) -> Speed:
        steps = steps_per_second(lambda: step(self._batches[0], RATE, 0))
        return Speed(patches_per_second=steps * self._recipe.batch_size, peak_bytes=peak())

    @contextmanager
    def _nondeterministic_kernels(self) -> Iterator[None]:
        """Turn off deterministic kernels, which are slower and which a plain loop never uses."""
        before = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(False)
        yield
        torch.use_deterministic_algorithms(before)


def compare_updates(
    found: Tensor, expected: Tensor, rounded: Tensor, gradients: Sequence[Tensor]
) -> Check:
    """`found` must be as long as `expected`, and about as near to it as `rounded` is.

    Adam moves a weight whose gradient is mere rounding as far as any other, so each counts by
    the size of its gradient. In the first layers of a deep network, rounding alone can redirect a
    whole tensor's update. Such tensors count only towards the length.
    """
    sizes = [len(each) for each in gradients]

    def distances(update: Tensor) -> Tensor:
        parts = zip(update.split(sizes), expected.split(sizes), gradients, strict=True)
        return torch.tensor([distance(a * by, b * by) for a, b, by in parts])

    noise, learns = distances(rounded), torch.tensor([bool(each.any()) for each in gradients])
    steady = learns & (noise <= max(MAX_NOISE, noise[learns].min().item()))
    apart = distances(found)[steady].mean().item()
    allowed = NOISE_FACTOR * noise[steady].mean().item() + MIN_TOLERANCE
    length = (found.norm() / expected.norm()).item()
    return Check(
        name="its weights follow the plain loop's",
        passed=apart <= allowed and abs(length - 1) <= LENGTH_TOLERANCE,
        detail=f"the update is {length:.2f} times as long, and {apart:.0%} apart (limit "
        f"{allowed:.0%}) in {steady.sum()} of {learns.sum()} tensors",
    )


def _without_dropout(model: Segmenter) -> Segmenter:
    """Turn off dropout layers, timm's stochastic depth, and attention and graph dropout."""
    for layer in model.modules():
        rates = (
            ("p",) if isinstance(layer, nn.modules.dropout._DropoutNd) else ("drop_prob", "dropout")
        )
        for name in rates:
            if isinstance(getattr(layer, name, None), float):
                setattr(layer, name, 0.0)
    return model


def _state(model: Segmenter) -> Tensor:
    return joined(model.state_dict().values())
