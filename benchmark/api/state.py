"""Keeping the caller's global state unchanged across a call of the Python API."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from baselines.registry import RegistryError
from baselines.user_code import ChangedCodeError
from benchmark.errors import UserError
from benchmark.parallel import set_environment
from gncaf.weights import WeightsError


@contextmanager
def api_call() -> Iterator[None]:
    """Work under torch's defaults, restore all global state, and raise mistakes as `UserError`."""
    with ExitStack() as restore:
        restore.callback(set_environment, dict(os.environ))
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():  # Asking sooner would take memory on a GPU.
            restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            restore.callback(torch.cuda.set_device, torch.cuda.current_device())
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        restore.callback(_set_determinism, *_determinism())
        torch.set_default_dtype(torch.float32)
        restore.enter_context(torch.inference_mode(False))  # This enables gradients too.
        try:
            yield
        except (RegistryError, WeightsError, ChangedCodeError) as error:
            raise UserError(str(error)) from error


def _determinism() -> tuple[bool, bool, bool]:
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.utils.deterministic.fill_uninitialized_memory,  # type: ignore[attr-defined]
    )


def _set_determinism(enabled: bool, warn_only: bool, fills: bool) -> None:
    if _determinism() != (enabled, warn_only, fills):  # Setting them imports torch's compiler.
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        torch.utils.deterministic.fill_uninitialized_memory = fills  # type: ignore[attr-defined]
