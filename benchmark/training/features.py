"""Encoding every tissue patch of a slide once, for all the runs that use that encoder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from benchmark.datasets.store import SlidePatches, View, feature_rows
from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.settings import SCALES
from benchmark.training.batches import load
from benchmark.training.device import Device
from benchmark.training.inference import Report
from benchmark.training.sources import FeatureSource

BATCH = 64
PARAMETERS_WORTH_COMPILING = 50_000_000


class _Images(Dataset[dict[str, Tensor]]):
    def __init__(self, patches: SlidePatches, view: View) -> None:
        self._patches, self._view = patches, view

    def __getitem__(self, start: int) -> dict[str, Tensor]:
        rows = range(len(self._patches))[start : start + BATCH]
        return {"image": torch.from_numpy(self._patches.read(rows, self._view))}


class SlideEncoder:
    """How it runs depends on the encoder and the device alone, so that sharding changes nothing."""

    def __init__(self, source: FeatureSource, device: Device, pretrained: bool = True) -> None:
        device = device.set_up(SCALES["paper"])
        network = device.place(source.build(pretrained))
        is_large = sum(each.numel() for each in network.parameters()) > PARAMETERS_WORTH_COMPILING
        self._source, self._device = source, device if is_large else replace(device, compiles=False)
        blank = torch.zeros(BATCH, source.size, source.size, 3, dtype=torch.uint8)
        with torch.no_grad(), device.autocast():
            self._network: Callable[[Tensor], Tensor] = self._device.compile(
                network.forward, lambda run: run(blank.to(device.name))
            )

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        count, images = len(images), self._device.send({"image": images})["image"]
        if self._device.compiles and count < BATCH:  # Another shape would be compiled anew.
            images = torch.cat([images, images[-1:].expand(BATCH - count, -1, -1, -1)])
        with self._device.autocast():
            return self._network(images)[:count].float()

    def encode(self, slides: Sequence[SurveyedSlide], report: Report) -> None:
        done, total = 0, sum(slide.survey.patches for slide in slides)

        def blocks(patches: SlidePatches) -> Iterator[NDArray[np.float32]]:
            nonlocal done
            images = _Images(patches, View(self._source.size))
            for batch in load(images, range(0, len(patches), BATCH), self._device):
                if not np.isfinite(block := self.features(batch["image"]).cpu().numpy()).all():
                    slide = patches.slide.entry.id
                    raise UserError(f"The encoder's features for {slide} are not finite.")
                done += len(block)
                report(done / total)
                yield block

        for slide in slides:
            with closing(SlidePatches(slide, "tissue")) as patches:
                feature_rows(slide, self._source.key, self._source.width).write(blocks(patches))


def encode_slides(
    slides: Sequence[SurveyedSlide], source: FeatureSource, device: Device, report: Report
) -> None:
    SlideEncoder(source, device).encode(slides, report)
