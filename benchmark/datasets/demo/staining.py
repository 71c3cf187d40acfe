"""The pixels of a planned resection. They are made a tile at a time, to save memory."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmark.datasets.demo.resection import Resection
from benchmark.datasets.demo.section import COARSE
from benchmark.datasets.demo.textures import SIDE, TILE, Kind, sheets, smooth_noise, stain_table

FRAY = 8
"""The farthest that a pixel looks for its kind of tissue."""
INKS = ((38, 44, 128), (62, 40, 120), (28, 104, 84), (34, 32, 40))
"""Blue, violet, green and black."""


class Stainer:
    """One laboratory's stain and pen."""

    def __init__(self, rng: np.random.Generator, plan: Resection) -> None:
        self.plan, self.colours = plan, stain_table(rng)
        self.ink = INKS[rng.integers(len(INKS))]
        across, down = (
            (1.6 * smooth_noise(rng, 1.2)).clip(-FRAY, FRAY).astype(np.int32) for _ in "xy"
        )
        rows, columns = np.indices((SIDE, SIDE), np.int32) % TILE + FRAY
        self.frayed = (rows + down) * (TILE + 2 * FRAY) + columns + across
        places = np.arange(SIDE**2, dtype=np.int32).reshape(SIDE, SIDE)
        self.places = np.rot90(
            np.roll(places, rng.integers(SIDE, size=2).tolist(), (0, 1)), int(rng.integers(4))
        )
        # Lymphocytes fill the stroma in this order: in small clusters and files between its fibres.
        order = smooth_noise(rng, 1.5) + 0.6 * smooth_noise(rng, (1.5, 10))
        ranks = order.ravel().argsort(kind="stable").argsort()  # Or ties would depend on the CPU.
        self.order = (ranks * 255 // SIDE**2).astype(np.uint8)

    def image(self) -> Image.Image:
        image = Image.new("RGB", self.plan.kinds.size)
        for top, left in product(range(0, image.height, TILE), range(0, image.width, TILE)):
            image.paste(self._tile(left, top), (left, top))
        return image

    def _tile(self, left: int, top: int) -> Image.Image:
        plan, sheet = self.plan, np.s_[top % SIDE :, left % SIDE :]
        places = self.places[sheet][:TILE, :TILE]
        around = plan.kinds.crop((left - FRAY, top - FRAY, left + TILE + FRAY, top + TILE + FRAY))
        kinds = np.asarray(around).take(self.frayed[sheet][:TILE, :TILE])
        if infiltrate := _enlarged(plan.infiltrate, left, top):
            is_loose = np.isin(kinds, (Kind.STROMA, Kind.INFLAMED_STROMA, Kind.MUSCLE))
            kinds[is_loose & (self.order[places] < np.asarray(infiltrate))] = Kind.LYMPHOCYTES
        starts = kinds.astype(np.int32) * SIDE**2
        densities = sheets().take(starts + places)
        pixels = self._coloured(densities)
        if fold := _enlarged(plan.folds, left, top):
            # A pleat is three layers thick, and the other two show cells from further on.
            shifted = ((places + shift) % SIDE**2 for shift in (9_000, 70_000))
            layers = [sheets().take(starts + each) for each in shifted]
            pixels.paste(self._coloured(_stacked([densities, *layers])), mask=fold)
        if ink := _enlarged(plan.ink, left, top):
            pixels.paste(self.ink, mask=ink)
        return pixels

    def _coloured(self, densities: NDArray[np.uint16]) -> Image.Image:
        return Image.fromarray(self.colours.take(densities, axis=0))


def _stacked(layers: list[NDArray[np.uint16]]) -> NDArray[np.uint16]:
    haematoxylin, eosin = (each.sum(axis=0).clip(max=255) for each in np.divmod(layers, 256))
    return (haematoxylin * 256 + eosin).astype(np.uint16)


def _enlarged(coarse: Image.Image, left: int, top: int) -> Image.Image | None:
    """A coarse map over one tile, unless it is empty there."""
    x, y, side = left // COARSE, top // COARSE, TILE // COARSE
    part = coarse.crop((x - 1, y - 1, x + side + 1, y + side + 1))
    if not part.getbbox():
        return None
    return part.resize((TILE, TILE), Image.Resampling.BILINEAR, (1, 1, side + 1, side + 1))
