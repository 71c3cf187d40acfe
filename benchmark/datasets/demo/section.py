"""One synthetic section: stroma, glands, fat and muscle, and the lesions that are to be segmented.

A lymphoid aggregate spans several patches and looks the same throughout, except for its core: an
early one has none, a primary follicle has a pink mesh, and a secondary one has a pale germinal
centre. Most of its patches therefore cannot be staged without their neighbours. In a lymph
node, likewise, only its core tells a metastasis from a benign sheet of pale cells.
"""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from benchmark.datasets.demo.textures import MPP, SIDE, Kind, sheets, smooth_noise, stain_table

WIDTH, HEIGHT = 1920, 1536
COARSE = 8
"""The plan of a section is laid out on pixels this many times as large."""
LESION_RADIUS_UM = (280, 360)
CORE_RADIUS_UM = (75, 95)
LESION_SPACING_UM = 1100

Points = NDArray[np.float64]


Cores = dict[int, tuple[tuple[float, Kind], ...]]
"""For each class of lesion, the rings of its core: their relative radius and their tissue."""
TLS_CORES: Cores = {
    1: (),
    2: ((1.1, Kind.DENDRITIC_MESH),),
    3: ((1.2, Kind.MANTLE), (0.95, Kind.GERMINAL_CENTRE)),
}


@dataclass(frozen=True)
class Style:
    gland_radius_um: tuple[float, float]
    gland_share: float
    cores: Cores
    ground: Kind = Kind.STROMA
    lesion: Kind = Kind.LYMPHOCYTES


@dataclass(frozen=True)
class Section:
    pixels: NDArray[np.uint8]
    outlines: list[tuple[int, Points]]
    """Each lesion's class and vertices."""


def draw_section(rng: np.random.Generator, style: Style) -> Section:
    plan = Image.new("L", (WIDTH, HEIGHT), Kind.GLASS)
    pen = ImageDraw.Draw(plan)

    def fill(outline: Points, kind: Kind) -> None:
        pen.polygon(outline.ravel().tolist(), fill=kind)

    middle = np.array([WIDTH, HEIGHT]) / 2
    fill(middle + blob(rng, 1, roughness=0.045, squareness=3.2) * middle * 0.93, style.ground)
    tissue = np.array(plan) > 0
    for kind in (Kind.FAT, Kind.MUSCLE):
        fill(rng.uniform(0.1, 1.9, 2) * middle + blob(rng, 1, 0.2) * rng.uniform(120, 330, 2), kind)

    stroma = np.array(plan) == style.ground
    field = smooth_noise(rng, 16, WIDTH // COARSE)
    glandular = field > np.quantile(field, 1 - style.gland_share)
    low, high = np.divide(style.gland_radius_um, MPP)
    for centre in _scatter(rng, stroma, 1.8 * high, low, tries=6000 if style.gland_share else 0):
        if glandular[int(centre[1]) // COARSE, int(centre[0]) // COARSE]:
            gland = blob(rng, rng.uniform(low, high), roughness=0.13)
            for shrink, kind in (
                (1, Kind.NUCLEI_ROW),
                (0.78, Kind.CYTOPLASM),
                (rng.uniform(0.2, 0.45), Kind.GLASS),
            ):
                fill(centre + gland * shrink, kind)

    outlines, stages = [], cycle(rng.permutation(list(style.cores)).tolist())
    for centre in _scatter(
        rng, tissue, LESION_SPACING_UM / MPP, LESION_RADIUS_UM[0] / MPP, tries=600
    ):
        stage = next(stages)
        outline = blob(rng, rng.uniform(*LESION_RADIUS_UM) / MPP, roughness=0.08)
        fill(centre + outline * 1.14, Kind.INFLAMED_STROMA)
        fill(centre + outline, style.lesion)
        core = blob(rng, rng.uniform(*CORE_RADIUS_UM) / MPP, roughness=0.07) + rng.normal(0, 6, 2)
        for size, kind in style.cores[stage]:
            fill(centre + core * size, kind)
        if stage:
            outlines.append((stage, centre + outline))
    return Section(_stain(rng, np.array(plan) * tissue), outlines)


def blob(
    rng: np.random.Generator, radius: float, roughness: float, squareness: float = 2
) -> Points:
    """An uneven closed outline around the origin."""
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    waves = np.arange(2, 8)[:, None]
    ripples = rng.normal(0, 1.6 * roughness / waves) * np.cos(
        waves * angles + rng.uniform(0, 7, waves.shape)
    )
    unit = np.column_stack([np.cos(angles), np.sin(angles)])
    unit /= np.linalg.norm(unit, squareness, axis=1, keepdims=True)
    return unit * (radius * (1 + ripples.sum(axis=0)))[:, None]


def _scatter(
    rng: np.random.Generator, allowed: NDArray[np.bool_], spacing: float, margin: float, tries: int
) -> Points:
    """Points at least `spacing` apart, with room for `margin` around each."""
    size = np.array([WIDTH, HEIGHT])
    candidates = rng.uniform(margin, size - margin - 1, (tries, 2))
    around = margin * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    x, y = (candidates[:, None] + around).astype(int).T
    candidates, chosen = candidates[allowed[y, x].all(axis=0)], []
    while len(candidates):
        chosen.append(candidates[0])
        candidates = candidates[np.linalg.norm(candidates - candidates[0], axis=1) > spacing]
    return np.array(chosen)


def _stain(rng: np.random.Generator, plan: NDArray[np.uint8]) -> NDArray[np.uint8]:
    def tiled(sheet: NDArray[np.int32]) -> NDArray[np.int32]:
        return np.tile(sheet, (-(-HEIGHT // SIDE), -(-WIDTH // SIDE)))[:HEIGHT, :WIDTH]

    # Looking the plan up a few pixels away frays its borders, as cells do.
    across, down = ((1.6 * smooth_noise(rng, 1.2)).astype(np.int32) for _ in "xy")
    fray = across + WIDTH * down
    kinds = plan.ravel().take(
        np.arange(plan.size, dtype=np.int32) + tiled(fray).ravel(), mode="clip"
    )
    places = np.roll(
        np.arange(SIDE**2, dtype=np.int32).reshape(SIDE, SIDE),
        rng.integers(SIDE, size=2).tolist(),
        (0, 1),
    )
    places = np.rot90(places, int(rng.integers(4)))
    densities = sheets().ravel()[kinds.astype(np.int32) * SIDE**2 + tiled(places).ravel()]
    return stain_table(rng).take(densities, axis=0).reshape(HEIGHT, WIDTH, 3)
