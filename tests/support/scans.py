"""Cohorts of large JPEG slides, made by repeating a piece of real tissue."""

from functools import cache
from typing import NamedTuple

import imagecodecs
import numpy as np
import tifffile

from support.files import CARD, feature, geojson, write

GLASS, TISSUE_MPP = 243, 0.25
PERIOD = 4
"""The tissue repeats after this many tiles."""


class Scanner(NamedTuple):
    mpp: float
    tile: int = 240
    factors: tuple[int, ...] = (1, 4, 16)
    is_aperio: bool = True
    """Aperio's files hold RGB, and their sides seldom divide by the factors. The others hold
    YCbCr with halved colour, and their sides do."""
    quality: int = 70


def write_scan(path, tissue, side, scanner):
    """A disc of tissue that covers half of a square of glass."""
    mpp, tile, factors, is_aperio, quality = scanner
    colours = {"outcolorspace": "rgb", "subsampling": "444"} if is_aperio else {}

    def encode(pixels):
        return imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), quality, **colours)

    def tiles(factor):
        span = PERIOD * tile * mpp / TISSUE_MPP
        piece = tissue.resize((PERIOD * tile // factor,) * 2, box=(0, 0, span, span))
        texture = np.tile(piece, (factor, factor, 1)).reshape(PERIOD, tile, PERIOD, tile, 3)
        whole = cache(lambda row, column: encode(texture[row, :, column]))
        glass, across = encode(np.full((tile, tile, 3), GLASS, np.uint8)), side // factor
        offsets = (np.arange(across + tile) / across - 0.5) ** 2
        for row, column in np.ndindex((-(-across // tile),) * 2):
            ys, xs = (offsets[start * tile :][:tile] for start in (row, column))
            row, column = row % PERIOD, column % PERIOD
            if ys.max() + xs.max() < 0.16:
                yield whole(row, column)
            elif ys.min() + xs.min() > 0.16:
                yield glass
            else:
                is_inside = (ys[:, None] + xs < 0.16)[..., None]
                yield encode(np.where(is_inside, texture[row, :, column], GLASS))

    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for factor in factors:
            file.write(
                tiles(factor), shape=(side // factor, side // factor, 3), dtype="uint8",
                tile=(tile, tile), compression="jpeg", metadata=None,
                compressionargs={"outcolorspace": "rgb"} if is_aperio else None,
                photometric="rgb" if is_aperio else "ycbcr",
                subsampling=(1, 1) if is_aperio else (2, 2),
                description=f"Aperio Image Library\n|MPP = {mpp}" if is_aperio else None,
                subfiletype=int(factor > 1 and not is_aperio),
                resolution=(1e4 / mpp,) * 2, resolutionunit="centimeter",
            )  # fmt: skip


def write_scans(root, tissue, scanner, slides, millimetres, labelled):
    """Each slide has four ragged outlines, which cover the share `labelled` of its tissue."""
    angles = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    ring *= 0.2 * labelled**0.5 * (1 + 0.05 * np.sin(40 * angles))[:, None]
    for number in range(slides):
        side = (round(millimetres * 1000 / scanner.mpp / 16) + number) * 16 + scanner.is_aperio
        name = f"s{number}.svs" if scanner.is_aperio else f"s{number}.tif"
        write_scan(root / "slides" / name, tissue, side, scanner)
        rings = (side * (ring + 0.335 + 0.33 * np.array(place)) for place in np.ndindex(2, 2))
        outlines = geojson(*(feature("tumour", each.tolist()) for each in rings))
        write(root / f"annotations/s{number}.geojson", outlines)
    write(root / "dataset.toml", CARD)
    return root
