"""Encoding every tissue patch of a slide once, for all the runs that use that encoder."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from benchmark.datasets.store import SlidePatches, View, feature_rows
from benchmark.datasets.survey import SurveyedSlide
from benchmark.errors import UserError
from benchmark.training.batches import load
from benchmark.training.device import Device
from benchmark.training.inference import Report
from benchmark.training.sources import FeatureSource

BATCH = 64


class _Images(Dataset[dict[str, Tensor]]):
    def __init__(self, patches: SlidePatches, view: View) -> None:
        self._patches, self._view = patches, view

    def __getitem__(self, start: int) -> dict[str, Tensor]:
        rows = range(len(self._patches))[start : start + BATCH]
        return {"image": torch.from_numpy(self._patches.read(rows, self._view))}


def encode_slides(
    slides: Sequence[SurveyedSlide], source: FeatureSource, device: Device, report: Report
) -> None:
    device.set_up(deterministic=True)
    encoder = source.build().to(device.name, memory_format=torch.channels_last)  # type: ignore[call-overload]
    done, total = 0, sum(slide.survey.patches for slide in slides)

    def features(patches: SlidePatches) -> Iterator[NDArray[np.float32]]:
        nonlocal done
        for batch in load(
            _Images(patches, View(source.size)), range(0, len(patches), BATCH), device
        ):
            with torch.inference_mode(), device.autocast():
                block = encoder(device.send(batch)["image"]).float().cpu().numpy()
            if not np.isfinite(block).all():
                raise UserError(
                    f"The encoder's features for {patches.slide.entry.id} are not finite."
                )
            done += len(block)
            report(done / total)
            yield block

    for slide in slides:
        if not (rows := feature_rows(slide, source.key, source.width)).is_complete():
            with closing(SlidePatches(slide, "tissue")) as patches:
                rows.write(features(patches))
