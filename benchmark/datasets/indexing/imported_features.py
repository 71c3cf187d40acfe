"""Feature files from TRIDENT and CLAM. Their own patches become the grid of every model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from benchmark.datasets.card import Card
from benchmark.errors import UserError, reading
from benchmark.slides.grid import Grid
from benchmark.slides.slide import Slide

SPAN_TOLERANCE = 0.1
"""TRIDENT rounds to a magnification: its 256 µm are 238 µm on a 0.2325 µm/px slide."""
MAX_OVERLAP = 0.25
MAX_PATCHES = 5_000_000
PIECE_SPACING = 1 << 20
"""Rows between the graph cells of pieces whose grids are offset, so that no edge joins them."""
KIND = "a TRIDENT or CLAM feature file"


def adopt_grid(path: Path, slide: Slide, mpp: float, card: Card) -> tuple[Grid, int]:
    """The file's patches, in the order of its rows, and the width of its features."""
    import h5py

    with reading(path, KIND), h5py.File(path) as file:
        count, width = file["features"].shape
        if file["coords"].shape != (count, 2) or count > MAX_PATCHES:
            raise ValueError(f"it needs one (x, y) for each feature, and at most {MAX_PATCHES:,}")
        corners = np.asarray(file["coords"], np.float64)
        stated = dict(file["coords"].attrs)
        _check_encoder(path, file["features"].attrs.get("encoder"), card)
        if "patch_size_level0" in stated:
            step = _trident_step(stated, slide)
        else:
            step = _clam_step(stated or _clam_attributes(path, card), slide)

    span, wanted = step * mpp, card.patch_size * card.mpp
    if not abs(span / wanted - 1) <= SPAN_TOLERANCE:
        raise UserError(
            f"{path} has patches of {span:.0f} µm, and the card's span {wanted:.0f} µm. Extract "
            f"them again at that size, or set mpp = {span / card.patch_size:.3g} in the card."
        )
    if not ((corners >= 0) & (corners < (slide.width, slide.height))).all():
        raise UserError(f"{path} has patches outside {slide.path}. Is it another slide's?")
    _, piece = np.unique(corners % step, axis=0, return_inverse=True)
    cells = (corners // step).astype(np.int64)
    cells[:, 1] += piece.ravel() * PIECE_SPACING
    grid = Grid(step, corners, cells)
    covered = (
        shapely.union_all(shapely.box(*grid.boxes().T)).area if piece.any() else count * step**2
    )
    if len(np.unique(cells, axis=0)) < count or covered < (1 - MAX_OVERLAP) * count * step**2:
        raise UserError(f"{path} has patches that overlap. Extract them with no overlap.")
    return grid, width


def feature_files(path: Path | None, card: Card) -> list[Path]:
    """All that `adopt_grid` may read."""
    if path is None:
        return []
    sibling = _clam_patches(path, card)
    return [path, sibling] if sibling.is_file() else [path]


def read_features(path: Path) -> Iterator[NDArray[np.float32]]:
    import h5py

    with reading(path, KIND), h5py.File(path) as file:
        for start in range(0, len(file["features"]), 4096):
            block = np.asarray(file["features"][start : start + 4096], np.float32)
            if not np.isfinite(block).all():
                raise ValueError("some features are not finite")
            yield block


def _check_encoder(path: Path, stated: Any, card: Card) -> None:
    name = stated.decode() if isinstance(stated, bytes) else stated
    if card.features and name and name.casefold() != card.features.encoder.casefold():
        raise UserError(
            f"{path} was made by the encoder {name!r}, and the card says {card.features.encoder!r}."
        )


def _trident_step(stated: dict[str, Any], slide: Slide) -> float:
    size = stated.get("level0_width", slide.width), stated.get("level0_height", slide.height)
    if size != (slide.width, slide.height):
        raise ValueError(
            f"it is for a slide of {size[0]} × {size[1]} px, not {slide.width} × {slide.height}"
        )
    if stated.get("overlap"):
        raise ValueError("its patches overlap; extract them with no overlap")
    return float(stated["patch_size_level0"])


def _clam_step(stated: dict[str, Any], slide: Slide) -> float:
    level = slide.pyramid.levels[int(stated["patch_level"])]
    return float(stated["patch_size"]) * round(level.downsample)


def _clam_patches(path: Path, card: Card) -> Path:
    named = card.features and card.features.patches
    return (card.root / named if named else path.parent.parent / "patches") / path.name


def _clam_attributes(path: Path, card: Card) -> dict[str, Any]:
    import h5py

    sibling = _clam_patches(path, card)
    if not sibling.is_file():
        raise UserError(
            f"{path} does not state its patch size, and CLAM's {sibling}, which would, does not "
            'exist. Name its folder under [features] in the card: patches = "…".'
        )
    with reading(sibling, "a CLAM patch file"), h5py.File(sibling) as file:
        return dict(file["coords"].attrs)
