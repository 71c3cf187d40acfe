"""What a model and its frozen encoder cost to run. It is recorded, and is part of no key."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from baselines.segmenter import Segmenter
from benchmark.scoring.results import EncoderCost
from benchmark.scoring.stored import DamagedError
from benchmark.storage import key, lock
from benchmark.training.device import Device
from benchmark.training.sources import FeatureSource

TIMED_BATCHES = 3


def count_flops(network: nn.Module, inputs: Any) -> int | None:
    """Of one forward pass, and of any pass for a memory; None if the counter cannot run them."""
    # The counter misses fused attention, which these two settings rule out.
    with suppress(Exception), sdpa_kernel(SDPBackend.MATH), torch.enable_grad():
        with FlopCounterMode(display=False) as counter:
            network.eval()(inputs)
            if isinstance(network, Segmenter) and network.has_memory:
                network.embed(inputs)
        return int(counter.get_total_flops())
    return None


def encoder_cost(source: FeatureSource, device: Device, cache: Path) -> EncoderCost:
    """Measured once for each encoder and kind of machine."""
    name = key(source.architecture_key, source.revision, device.describe())
    with lock(file := cache / "costs" / f"{name}.json"):
        with suppress(FileNotFoundError, DamagedError):
            return EncoderCost.load(file)
        (cost := _measure(source, device)).save(file)
    return cost


def _measure(source: FeatureSource, device: Device) -> EncoderCost:
    encoder = device.place(source.build(pretrained=False))
    shape = 32 if device.is_cuda else 8, source.size, source.size, 3
    images, seconds = torch.zeros(shape, dtype=torch.uint8, device=device.name), []
    with torch.no_grad(), device.autocast():
        for _ in range(TIMED_BATCHES):
            started = time.perf_counter()
            encoder(images).cpu()
            seconds.append(time.perf_counter() - started)
    return EncoderCost(
        parameters=sum(each.numel() for each in encoder.parameters()),
        flops=count_flops(encoder, images[:1]),
        seconds=min(seconds) / len(images),
    )
