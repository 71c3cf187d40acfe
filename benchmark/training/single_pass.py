"""Encoding slides in the pass that stores their patches, so that no tile is decoded twice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from benchmark.console import ProgressCallback
from benchmark.datasets.store import ExtractionJob, View, one_pass
from benchmark.slides.pyramid import DamagedTileError
from benchmark.training.batches import load
from benchmark.training.device import Device
from benchmark.training.features import BATCH, Block, SlideEncoder
from benchmark.training.sources import FeatureSource

SlideJobs = Sequence[ExtractionJob]


class _Passes(IterableDataset[dict[str, Tensor]]):
    """Each loader takes whole slides. A batch without images says that its slide is complete."""

    def __init__(self, work: Sequence[SlideJobs], view: View) -> None:
        self._work, self._view = work, view

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        worker = get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        for number in range(first, len(self._work), stride):
            jobs, tag = self._work[number], {"slide": torch.tensor(number)}
            patches = one_pass(jobs[0].slide, jobs, self._view)
            with suppress(DamagedTileError):  # The check will count the damage.
                while images := list(islice(patches, BATCH)):
                    yield tag | {"image": torch.from_numpy(np.array(images))}
                yield tag


def store_and_encode(
    work: Sequence[SlideJobs], source: FeatureSource, device: Device, progress: ProgressCallback
) -> None:
    encoder, done = SlideEncoder(source, device), 0
    total = sum(jobs[0].slide.index.patches for jobs in work)
    blocks: dict[int, list[Block]] = defaultdict(list)
    for batch in load(_Passes(work, View(source.size)), None, device):
        slide = work[number := int(batch["slide"])][0].slide
        if "image" in batch:
            blocks[number].append(encoder.block(slide, batch["image"]))
            progress((done := done + len(batch["image"])) / total)
        else:
            encoder.save(slide, iter(blocks.pop(number, [])))
