"""A training step and a scoring batch on simulated CUDA tensors, which need no GPU.

They have shapes, types and a device, but no values. So the model takes its `is_cuda` branches
under CUDA's autocast rules, and each operation that it asks for can be judged.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from baselines.segmenter import Batch, Segmenter

NOT_DETERMINISTIC = (
    *("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "fractional_max_pool2d_backward", "max_unpool2d"),
    *("upsample_linear1d_backward", "upsample_bilinear2d_backward", "upsample_bicubic2d_backward"),
    *("_upsample_bilinear2d_aa_backward", "_upsample_bicubic2d_aa_backward"),
    *("upsample_trilinear3d_backward", "reflection_pad1d_backward", "reflection_pad2d_backward"),
    *("grid_sampler_2d_backward", "cudnn_grid_sampler_backward", "nll_loss2d_forward"),
    *("_ctc_loss_backward", "put", "put_", "histc"),
)
"""Kernels that raise on a GPU, by the documentation of `torch.use_deterministic_algorithms`."""
MAX_SCATTERED = 10_000_000
"""Values in one step. A deterministic scatter of single values sorts them all."""


@dataclass
class Findings:
    errors: list[str] = field(default_factory=list)
    """What would stop a run on a GPU."""
    slowdowns: list[str] = field(default_factory=list)
    scattered: int = 0


def simulate(model: Segmenter, batch: Batch, deterministic: bool = True) -> Findings:
    """Find what would fail or be slow on a GPU. This uses up `model`, which loses its values."""
    checker = _OperationChecker(deterministic)
    errors, slowdowns = checker.findings.errors, checker.findings.slowdowns
    with _simulated_cuda(deterministic):
        _move(model)
        inputs = {name: _on_gpu(value) for name, value in batch.items()}
        try:
            with checker:
                with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
                    loss = model.train().loss(inputs)
                _backward(loss)
                with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
                    model.eval()(inputs)
        except fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException:
            slowdowns.append(
                f"It reads a value, or makes a shape from values ({checker.last}), so its step "
                "cannot be captured. What follows that could not be checked."
            )
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            if checker.left_gpu or isinstance(error, fake_tensor.UnsupportedOperatorException):
                slowdowns.append(f"It could not be checked to the end ({cause}).")
            else:
                errors.append(f"It raises {cause}")
    if deterministic and checker.findings.scattered > MAX_SCATTERED:
        slowdowns.append(
            f"A step scatters {checker.findings.scattered / 1e6:.0f} million values, which is slow "
            "when deterministic. If it upsamples, use the layers of baselines.upsampling."
        )
    return checker.findings


def scattered_values(name: str, arguments: Any) -> int:
    """How many single values an ATen operation scatters. Whole slices are quick."""
    if "index_put" in name and len(arguments[1]) == arguments[0].ndim:
        return arguments[2].numel()
    if name.startswith(("scatter_add", "scatter_reduce")):
        return arguments[3].numel()
    # The compiler writes nearest upsampling as indexing, whose gradient is a scatter.
    is_nearest = "upsample_nearest" in name and name.endswith("backward")
    return arguments[0].numel() if is_nearest else 0


class _OperationChecker(TorchDispatchMode):
    def __init__(self, deterministic: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.findings, self.last, self.left_gpu = Findings(), "", False
        self._deterministic = deterministic

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "prim":
            return op(*args, **(kwargs or {}))
        self.last = name = op.overloadpacket.__name__
        result = op(*args, **(kwargs or {}))
        self.findings.scattered += scattered_values(name, args)
        if self._deterministic and name in NOT_DETERMINISTIC:
            _add_once(
                self.findings.errors,
                f"{name} has no deterministic form on a GPU. Replace it, or register the model "
                "with deterministic=False.",
            )
        tensors = [each for each in tree_leaves((args, result)) if isinstance(each, Tensor)]
        is_copy = name in ("_to_copy", "copy_")
        on_host = name.startswith("lift_fresh") or any(
            each.is_cpu and (each.ndim or is_copy) for each in tensors
        )
        if on_host and any(each.is_cuda for each in tensors):
            self.left_gpu |= is_copy and result.is_cpu
            _add_once(
                self.findings.slowdowns,
                f"It copies between the host and the GPU ({name}), so its step cannot be "
                "captured. Keep constants in buffers.",
            )
        return result


def _add_once(findings: list[str], text: str) -> None:
    if text not in findings:
        findings.append(text)


@contextmanager
def _simulated_cuda(deterministic: bool) -> Iterator[None]:
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(deterministic)
    try:
        with (
            fake_tensor.FakeTensorMode(allow_non_fake_inputs=True),
            # Autocast would turn itself off where there is no GPU.
            mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
            mock.patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
        ):
            yield
    finally:
        torch.use_deterministic_algorithms(before)


def _on_gpu(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda:0")


def _move(model: nn.Module) -> None:
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, nn.Parameter(_on_gpu(weight), weight.requires_grad))
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            setattr(module, name, _on_gpu(buffer))


@torch.no_grad()
def _backward(loss: Tensor) -> None:
    """Autograd's engine needs a real GPU's streams, so its nodes are called here, latest first."""
    waiting: dict[Any, dict[int, Tensor]] = {loss.grad_fn: {0: torch.ones_like(loss)}}
    while waiting:
        node = max(waiting, key=lambda each: each._sequence_nr())
        given, is_custom = waiting.pop(node), isinstance(node, BackwardCFunction)
        results = (node.apply if is_custom else node)(
            *map(given.get, range(len(node._input_metadata)))
        )
        gradients = results if isinstance(results, tuple) else (results,)
        parents = [each for each in node.next_functions if each[0] or not is_custom]
        if is_custom:  # It also answers for arguments that are not tensors.
            gradients = tuple(
                g for g, n in zip(gradients, node.needs_input_grad, strict=False) if n
            )
        for (parent, index), gradient in zip(parents, gradients, strict=True):
            if parent and gradient is not None and not hasattr(parent, "variable"):
                form = parent._input_metadata[index]
                # There are no values, so one gradient stands for the sum of all.
                gradient = gradient.sum_to_size(form.shape).to(form.dtype)
                waiting.setdefault(parent, {})[index] = gradient
