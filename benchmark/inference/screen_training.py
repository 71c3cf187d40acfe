"""Training a cohort's screen, and choosing its threshold on the validation slides."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, binary_cross_entropy_with_logits

from baselines.losses import IGNORED
from benchmark.datasets.cohort import Cohort
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.store import SlidePatches
from benchmark.errors import UserError
from benchmark.inference.screen import (
    CELLS,
    SCREEN_FILE,
    VIEW,
    Network,
    Screen,
    Threshold,
    evidence,
)
from benchmark.storage import atomic_write, key, lock

Bytes = NDArray[np.uint8]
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
        logits.append(evidence(network, slide.within(counts.sum(axis=1) > 0)))
        pixels.append(counts)
    least = [
        np.quantile(np.concatenate(logits), 1 - RECALL, weights=own, method="inverted_cdf")
        for own in np.concatenate(pixels).T
        if own.any()
    ]
    return Threshold(logit=min(least) - MARGIN if least else None)


def _trained(slides: Sequence[IndexedSlide], steps: int) -> Network:
    rng = np.random.default_rng(0)
    images, cells = _examples(slides, rng)
    holds_foreground = (cells == 1).any(axis=(1, 2))
    kinds = [np.flatnonzero(holds_foreground == kind) for kind in np.unique(holds_foreground)]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = Network()
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        drawn = np.concatenate([rng.choice(kind, BATCH // len(kinds)) for kind in kinds])
        pixels, target = _varied(images[drawn], cells[drawn], rng)
        loss = binary_cross_entropy_with_logits(network(pixels), target, target != IGNORED)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    return network.eval()


def _examples(slides: Sequence[IndexedSlide], rng: np.random.Generator) -> tuple[Bytes, Bytes]:
    """Coarse views of the training pool's patches, and which of their cells hold foreground."""
    pools = [SlidePatches(slide, "pool") for slide in slides]
    totals = np.bincount(np.concatenate([pool.foreground for pool in pools]), minlength=2)
    images, cells = [], []
    for pool in pools:
        is_kept = rng.random(len(pool)) * totals[pool.foreground.astype(int)] < MAX_PATCHES
        with closing(pool):
            for row in np.flatnonzero(is_kept).tolist():
                images.append(pool.extract(row, VIEW))
                cells.append(_cells(pool.read([row], None)))
    return np.array(images), np.array(cells)


def _cells(mask: Bytes) -> Bytes:
    """1 for a cell with any foreground, 0 for one that is all background, and else IGNORED."""
    found = np.concatenate([(mask > 0) & (mask != IGNORED), mask == IGNORED])
    foreground, unknown = adaptive_max_pool2d(torch.from_numpy(found).float(), CELLS).numpy()
    return np.where(foreground, 1, unknown * IGNORED).astype(np.uint8)


def _varied(images: Bytes, cells: Bytes, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Flipped, rotated and tinted, so that a slide of another shade still passes."""
    step, turns, count = rng.choice([-1, 1]), int(rng.integers(4)), len(images)
    images, cells = (np.rot90(each[:, ::step], turns, (1, 2)).copy() for each in (images, cells))
    tint = rng.uniform(0.85, 1.15, (count, 1, 1, 1)) * rng.uniform(0.95, 1.05, (count, 1, 1, 3))
    tinted = 255 - (255 - images) * tint.astype(np.float32)
    return torch.from_numpy(tinted), torch.from_numpy(cells).float()
