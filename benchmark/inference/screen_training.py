"""Training a cohort's screen, and choosing its threshold on the validation slides."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches
from benchmark.errors import UserError
from benchmark.inference.screen import SCREEN_FILE, VIEW, Network, Screen, Threshold, evidence
from benchmark.storage import atomic_write, key, lock

VERSION = 1
MAX_STEPS, BATCH, LEARNING_RATE = 500, 64, 3e-3
MAX_PATCHES = 20_000
"""Of each kind, with and without foreground."""
RECALL, MARGIN = 0.999, 1.0
"""The threshold keeps this share of each class's validation pixels, less this margin in logits."""


def keep_screen(cohort: Cohort, steps: int, folder: Path, cache: Path) -> None:
    """Put the screen in a run's folder. All runs on one split share it, and it is trained once.

    It takes no more steps than the run, so that a trial stays brief.
    """
    steps = min(steps, MAX_STEPS)
    with lock(shared := cache / "screens" / f"{key(VERSION, cohort.key, steps)}.safetensors"):
        try:
            Screen.load(shared)
        except UserError:
            network = _trained(cohort.subset("train"), steps)
            Screen(network, choose_threshold(network, cohort.subset("validation"))).save(shared)
    with atomic_write(folder / SCREEN_FILE) as draft:
        shutil.copyfile(shared, draft)


def choose_threshold(network: Network, slides: Sequence[IndexedSlide]) -> Threshold:
    logits, pixels = [], []
    for slide in slides:
        counts = slide.layout()[1][:, 1:]
        logits.append(evidence(network, slide.within(counts.any(axis=1))))
        pixels.append(counts)
    least = [
        np.quantile(np.concatenate(logits), 1 - RECALL, weights=own, method="inverted_cdf")
        for own in np.concatenate(pixels).T
        if own.any()
    ]
    return Threshold(logit=min(least) - MARGIN if least else None)


def _trained(slides: Sequence[IndexedSlide], steps: int) -> Network:
    rng = np.random.default_rng(0)
    images, labels = _examples(slides, rng)
    kinds = [np.flatnonzero(labels == kind) for kind in np.unique(labels)]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = Network()
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        drawn = np.concatenate([rng.choice(kind, BATCH // len(kinds)) for kind in kinds])
        logits = network(_varied(images[drawn], rng))
        target = torch.from_numpy(labels[drawn]).float()
        optimiser.zero_grad()
        torch.autograd.backward(torch.binary_cross_entropy_with_logits(logits, target).mean())
        optimiser.step()
        schedule.step()
    return network.eval()


def _examples(
    slides: Sequence[IndexedSlide], rng: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Coarse views of the training pool's patches, and whether each holds foreground."""
    pools = [SlidePatches(slide, "pool") for slide in slides]
    totals = np.bincount(np.concatenate([pool.foreground for pool in pools]), minlength=2)
    images, labels = [], []
    for pool in pools:
        is_kept = rng.random(len(pool)) * totals[pool.foreground.astype(int)] < MAX_PATCHES
        with closing(pool):
            images += [pool.extract(row, VIEW) for row in np.flatnonzero(is_kept).tolist()]
        labels.append(pool.foreground[is_kept])
    return np.array(images), np.concatenate(labels)


def _varied(images: NDArray[np.uint8], rng: np.random.Generator) -> Tensor:
    """Flipped, rotated and tinted, so that a slide of another shade still passes."""
    turned = np.rot90(images[:, :: rng.choice([-1, 1])], rng.integers(4), (1, 2))
    tint = rng.uniform(0.85, 1.15, (len(images), 1, 1, 1)) * rng.uniform(
        0.95, 1.05, (len(images), 1, 1, 3)
    )
    return torch.from_numpy(255 - (255 - turned) * tint.astype(np.float32))
