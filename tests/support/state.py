"""A process's global state, which the Python API must leave alone."""

import os
import pickle
import random

import numpy as np
import torch


def state():
    return {
        "threads": torch.get_num_threads(),
        "torch": torch.get_rng_state().tolist(),
        "numpy": pickle.dumps(np.random.get_state()),
        "random": random.getstate(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "gradients": torch.is_grad_enabled(),
        "dtype": torch.get_default_dtype(),
        "environment": dict(os.environ),
    }


def assert_unchanged(before):
    changed = [name for name, value in state().items() if value != before[name]]
    assert not changed, (changed, os.environ.items() ^ before["environment"].items())
