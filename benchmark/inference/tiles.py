"""Another program's predictions for the tiles that `export` wrote."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmark.datasets.exporting.tiles import NAME, Tile, tiling
from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.datasets.naming import folded
from benchmark.datasets.store import SlidePatches
from benchmark.errors import UserError, reading
from benchmark.labels.outlines import Mask
from benchmark.scoring.predictor import Patch, without_ignored
from benchmark.storage import ChangedError, key, sha256
from benchmark.text import first_few


@dataclass(frozen=True)
class PredictedTiles:
    """All the tiles of one slide."""

    files: Sequence[tuple[Tile, Path, str]]
    """Each tile, its file, and the hash that the file had when it was found."""

    @property
    def checked(self) -> str:
        return key([(tile.name, digest) for tile, _, digest in self.files])

    def patches(self, slide: IndexedSlide) -> Iterator[Patch]:
        """Yield the patches in the grid's order, with one row of tiles in memory."""
        side, classes = slide.card.patch_size, len(slide.card.classes)
        tile_of = {row: n for n, (tile, *_) in enumerate(self.files) for row in tile.patches}
        masks: dict[int, Mask] = {}
        with closing(SlidePatches(slide, "tissue")) as patches:
            for row, number in sorted(tile_of.items()):
                tile, file, digest = self.files[number]
                if number not in masks:
                    masks[number] = _read(tile, file, digest)
                top, left = tile.squares[tile.patches[row]]
                [truth] = patches.read([row], None)
                mask = without_ignored(masks[number][top : top + side, left : left + side], truth)
                if mask.max() >= classes:
                    raise UserError(
                        f"{file} holds the value {mask.max()}. Save each pixel's class as its "
                        f"position, from 0 to {classes - 1}, among {first_few(slide.card.classes)}."
                    )
                if row == max(tile.patches):
                    del masks[number]
                yield Patch(patches.grid.box(row), truth, mask)


def is_tile(path: Path) -> bool:
    """Whether it is named as a tile's mask or, with nnU-Net's suffix, as a tile's image."""
    return bool(NAME.fullmatch(path.stem.removesuffix("_0000")))


def find_tiles(folder: Path, slides: Sequence[IndexedSlide], split: str) -> list[PredictedTiles]:
    """The predicted tiles of each slide; empty if `folder` holds no tile of any of them."""
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.rglob("*.png")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if (name := NAME.fullmatch(path.stem)) and not is_hidden:
            if name["split"] != split:
                raise UserError(
                    f"{path} was exported with another split, so its model may have been trained "
                    "on these test slides. Give `score` the --workdir, --split and --folds that "
                    "`export` had."
                )
            found[folded(name["slide"])][folded(path.stem)].append(path)
    if not any(folded(slide.entry.id) in found for slide in slides):
        return []
    return [_match(folder, slide, split, found[folded(slide.entry.id)]) for slide in slides]


def _match(
    folder: Path, slide: IndexedSlide, split: str, files: Mapping[str, list[Path]]
) -> PredictedTiles:
    if not files:
        if slide.index.patches:
            raise UserError(f"{folder} has no tile of {slide.entry.id}. Predict all its tiles.")
        return PredictedTiles([])
    if repeated := next((paths for paths in files.values() if len(paths) > 1), None):
        raise UserError(
            f"One tile has several files: {first_few(map(str, repeated))}. Give the folder of one "
            "model's masks."
        )
    size = min(int(name["size"]) for name in map(NAME.fullmatch, files) if name)
    tiles = {folded(tile.name): tile for tile in tiling(slide, split, size)[1]}
    if others := [str(files[name][0]) for name in files if name not in tiles]:
        raise UserError(
            f"These are not among the {size} px tiles of {slide.entry.id}: {first_few(others)}. "
            "Keep only the predictions for one export, made with this card."
        )
    if missing := [f"{tile.name}.png" for name, tile in tiles.items() if name not in files]:
        raise UserError(f"{folder} is missing tiles: {first_few(missing)}. Predict them too.")
    return PredictedTiles([(tile, files[n][0], sha256(files[n][0])) for n, tile in tiles.items()])


def _read(tile: Tile, file: Path, digest: str) -> Mask:
    """Read a tile's mask, padded to the full tile size."""
    with reading(file, "a label image"), Image.open(file, formats=["PNG"]) as image:
        if image.size != (tile.width, tile.height) or len(image.getbands()) > 1:
            raise UserError(
                f"{file} is {image.width} × {image.height} px in {image.mode}. It must be "
                f"{tile.width} × {tile.height} px like the exported tile, with one value a pixel."
            )
        values = np.asarray(image)
    if sha256(file) != digest:
        raise ChangedError(file)
    mask = np.zeros((tile.size, tile.size), np.uint8)
    mask[: tile.height, : tile.width] = values.astype(np.uint16).clip(max=255)
    return mask
