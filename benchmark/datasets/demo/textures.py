"""Repeating sheets of haematoxylin and eosin density, one for each kind of tissue."""

from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

MPP = 2.0
PATCH_UM = 256
SIDE = 512
TILE = 256

Field = NDArray[np.float32]


class Kind(IntEnum):
    GLASS = 0
    STROMA = 1
    LYMPHOCYTES = 2
    DENDRITIC_MESH = 3
    GERMINAL_CENTRE = 4
    NUCLEI_ROW = 5
    CYTOPLASM = 6
    FAT = 7
    MUSCLE = 8
    INFLAMED_STROMA = 9
    MANTLE = 10
    CAPSULE = 11
    SINUS = 12
    SOLID_TUMOUR = 13
    NECROSIS = 14


def smooth_noise(
    rng: np.random.Generator, sigma: float | tuple[float, float], side: int = SIDE
) -> Field:
    """Repeating noise of unit variance."""
    noise = ndimage.gaussian_filter(
        rng.standard_normal((side, side), np.float32), sigma, mode="wrap"
    )
    return noise / noise.std()


def _spots(rng: np.random.Generator, per_mm2: float, radius: float | tuple[float, float]) -> Field:
    """Scattered round or long nuclei, with the radius in µm."""
    seeds = rng.random((SIDE, SIDE)) < per_mm2 * (MPP / 1000) ** 2
    sigma = np.broadcast_to(radius, 2) / MPP / 1.6
    strength = seeds * rng.uniform(0.7, 1.2, seeds.shape).astype(np.float32)
    spots = ndimage.gaussian_filter(strength, sigma, mode="wrap") * 2 * np.pi * sigma.prod()
    return np.clip(1.6 * spots - 0.15, 0, 1)


def _waved(rng: np.random.Generator, fields: list[Field]) -> list[Field]:
    """Fields bent alike, as fibres and the nuclei between them are."""
    rows, columns = np.indices((SIDE, SIDE), np.float32)
    bent = rows + 11 * smooth_noise(rng, 34) + 1.2 * smooth_noise(rng, 5), columns
    return [ndimage.map_coordinates(field, bent, order=1, mode="grid-wrap") for field in fields]


@cache
def sheets() -> NDArray[np.uint16]:
    """(kind, row, column), with haematoxylin in the high byte and eosin in the low one."""
    rng = np.random.default_rng(0)
    grain, blotches = smooth_noise(rng, 0.8), smooth_noise(rng, 9)
    fibres, spindles = _waved(rng, [smooth_noise(rng, (0.9, 9)), _spots(rng, 750, (2, 6.5))])
    bundles, rods = _waved(rng, [smooth_noise(rng, (2, 30)), _spots(rng, 500, (1.8, 9))])
    mesh = np.exp(-1.5 * smooth_noise(rng, 3.5) ** 2)
    macrophages = _spots(rng, 170, 10)
    centres = rng.random((SIDE, SIDE)) < 0.0012
    _, nearest = ndimage.distance_transform_edt(~np.tile(centres, (3, 3)), return_indices=True)
    membranes = ndimage.morphological_gradient(nearest.sum(axis=0) + nearest[0] * SIDE, 2) > 0
    membranes = membranes[SIDE:-SIDE, SIDE:-SIDE]
    densities = {
        Kind.GLASS: (0 * grain, 0 * grain),
        Kind.STROMA: (
            0.05 + 0.55 * np.maximum(spindles, _spots(rng, 260, 3)),
            0.36 + 0.11 * fibres + 0.04 * blotches,
        ),
        Kind.INFLAMED_STROMA: (0.08 + 0.62 * _spots(rng, 2_800, 3), 0.32 + 0.09 * fibres),
        Kind.MANTLE: (0.5 + 0.45 * _spots(rng, 24_000, 3), 0.2 + 0.04 * grain),
        Kind.LYMPHOCYTES: (0.2 + 0.56 * _spots(rng, 15_000, 3), 0.22 + 0.04 * grain),
        Kind.DENDRITIC_MESH: ((0.2 + 0.56 * _spots(rng, 9_000, 3)) * (1 - mesh), 0.3 + 0.7 * mesh),
        Kind.GERMINAL_CENTRE: (
            (0.1 + 0.24 * _spots(rng, 4_200, 5)) * (1 - macrophages),
            (0.06 + 0.02 * grain) * (1 - macrophages),
        ),
        Kind.NUCLEI_ROW: (0.25 + 0.42 * _spots(rng, 8_000, 4), 0.32 + 0.03 * grain),
        Kind.CYTOPLASM: (0.15 + 0.02 * grain, 0.38 + 0.04 * grain - 0.3 * _spots(rng, 1_500, 6)),
        Kind.FAT: (0.015 + 0.08 * membranes, 0.04 + 0.36 * membranes),
        Kind.MUSCLE: (0.07 + 0.5 * rods, 0.5 + 0.05 * fibres - 0.4 * (bundles > 1.4)),
        Kind.CAPSULE: (0.05 + 0.4 * rods, 0.58 + 0.08 * fibres),
        Kind.SINUS: (0.04 + 0.45 * _spots(rng, 1_800, 3.5), 0.12 + 0.14 * mesh),
        Kind.SOLID_TUMOUR: (0.18 + 0.52 * _spots(rng, 4_200, 6), 0.28 + 0.04 * grain),
        Kind.NECROSIS: (0.08 + 0.6 * _spots(rng, 2_500, 1.8), 0.6 + 0.08 * grain + 0.05 * blotches),
    }
    levels = (np.clip([densities[kind] for kind in Kind], 0, 1) * 255).astype(np.uint16)
    return levels[:, 0] << 8 | levels[:, 1]


def stain_table(rng: np.random.Generator) -> NDArray[np.uint8]:
    """The colour of every pair of densities under one laboratory's stain, by Beer and Lambert."""
    haematoxylin = (
        np.array([1.85, 2.45, 0.95]) * rng.uniform(0.82, 1.18) * rng.uniform(0.94, 1.06, 3)
    )
    eosin = np.array([0.17, 1.35, 0.55]) * rng.uniform(0.78, 1.22) * rng.uniform(0.9, 1.1, 3)
    high, low = np.divmod(np.arange(1 << 16), 256)
    density = (np.outer(high, haematoxylin) + np.outer(low, eosin)) / 255
    return (rng.uniform(240, 247) * np.exp(-density)).astype(np.uint8)
