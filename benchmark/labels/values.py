"""Label images that give each pixel's class as a value, a colour or an entry of a palette."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmark.errors import UserError
from benchmark.labels.class_map import BACKGROUND, IGNORE, REGION, SKIP, ClassMap
from benchmark.labels.outlines import Mask
from benchmark.labels.rasters import Raster
from benchmark.slides.pyramid import Pixels

COLOURED = 1 << 40
"""Added to a packed RGB colour, to tell it from a plain value."""
TRANSPARENT = COLOURED - 1
BLACK, WHITE = 0, 255
PIXELS_AT_ONCE = 1 << 20


class Values:
    """A value is a position among the classes unless the card names it, as "255" or "#ff0000".

    In an instance mask it is instead the number of an object, whose class is `instance_class`.
    """

    def __init__(
        self,
        path: Path,
        raster: Raster,
        class_map: ClassMap,
        unlabelled: int,
        instance_class: int | None = None,
    ) -> None:
        self._instance_class = instance_class
        self._path, self._class_map, self._unlabelled = path, class_map, unlabelled
        self._is_single_tile = raster.level[:2] == raster.level[3:]
        self._seen: dict[float, int] = {}
        self._colours = None
        if raster.palette is not None:
            colours = _codes(raster.palette[None])[0]
            self._colours = colours if self._goes_by_colour(raster, colours.tolist()) else None
        if instance_class:
            self._require_background(raster)

    def translate(self, tile: Pixels) -> Mask:
        if tile.shape[-1] in (2, 4) and _is_planes(tile):
            raise UserError(
                f"{self._path} seems to hold one plane for each class, but is saved as colours "
                "and transparency. Save it as a grey TIFF, or with one value for each class."
            )
        masks = []
        for codes, lengths in self.runs(tile):
            found, which = np.unique(codes, return_inverse=True)
            self._learn(found.tolist())
            values = np.array([self._seen[code] for code in found.tolist()], np.uint8)
            masks.append(np.repeat(values[which], lengths))
        is_outline = self._is_single_tile and self._seen.keys() == {BLACK, TRANSPARENT}
        if is_outline and self._named(BLACK) is None:
            raise UserError(
                f"{self._path} is black where it is not transparent. Under [aliases] in the card, "
                'map "#000000" to the class that black stands for.'
            )
        return (masks[0] if len(masks) == 1 else np.concatenate(masks)).reshape(tile.shape[:2])

    def runs(self, tile: Pixels) -> Iterator[tuple[Pixels, Pixels]]:
        """Masks are long runs of one value: the code and the length of each, a band at a time."""
        rows = max(PIXELS_AT_ONCE // tile.shape[1], 1)
        for top in range(0, len(tile), rows):
            flat = tile[top : top + rows].reshape(-1, tile.shape[-1])
            changes = np.ones(len(flat), bool)
            changes[1:] = np.logical_or.reduce([each[1:] != each[:-1] for each in flat.T])
            starts = np.flatnonzero(changes)
            codes = _codes(flat[starts])
            lengths = np.diff(starts, append=len(flat))
            yield codes if self._colours is None else self._colours[codes.astype(int)], lengths

    def _require_background(self, raster: Raster) -> None:
        """A mask that was saved through a colour map would be objects from edge to edge."""
        used: set[float] = set()
        for tile in raster.differing_tiles():
            used.update(code for codes, _ in self.runs(tile) for code in codes.tolist())
            if any(self._meaning(code) != self._instance_class for code in used):
                return
        if len(used) > 1 or max(used, default=0) >= COLOURED:
            raise UserError(
                f"{self._path} is an instance mask without 0 or black, so all of it would be "
                "objects. Under [aliases] in the card, map its background's value or colour to "
                f"{self._class_map.classes[0]}."
            )

    def _learn(self, codes: list[float]) -> None:
        meanings = {code: self._meaning(code) for code in codes if code not in self._seen}
        if unknown := [code for code, value in meanings.items() if value is None]:
            error = self._class_map.unknown(self._path, [name_of(code) for code in unknown[:1000]])
            if unknown[0] < TRANSPARENT and self._named(1) is None:
                error = UserError(
                    f"{error} Map every value: one that is not mapped is a position among the "
                    f"classes, so 1 is read as {self._class_map.classes[1]}."
                )
            raise error
        seen = self._seen | {code: value or BACKGROUND for code, value in meanings.items()}
        # Black or 0 is nothing drawn, if the first class has a colour or starts the count at 1.
        marks_first = any(
            (code == 1 or code >= COLOURED) and self._named(code) == BACKGROUND for code in seen
        )
        has_unlabelled = BACKGROUND in (seen.get(BLACK), seen.get(TRANSPARENT))
        is_stated = self._class_map.starts_with_background or self._named(BLACK) is not None
        if marks_first and has_unlabelled and not is_stated:
            raise self._class_map.missing_background(self._path)
        self._seen = seen

    def _named(self, code: float) -> int | None:
        value = self._class_map.find(name_of(code))
        if value is None and code in range(256):
            return self._class_map.find(_hex(int(code)))
        return value

    def _meaning(self, code: float) -> int | None:
        classes = range(len(self._class_map.classes))
        if code == TRANSPARENT:
            black = self._meaning(BLACK)
            return self._unlabelled if black in classes[1:] else black
        value = self._named(code)
        if value is None and self._instance_class and code > 0 and code % 1 == 0:
            return self._instance_class
        if value is None and code in classes:
            return int(code) or self._unlabelled
        if value in (None, IGNORE) or value in classes:
            return value
        return {SKIP: self._unlabelled, REGION: BACKGROUND}.get(value or 0)

    def _goes_by_colour(self, raster: Raster, colours: list[int]) -> bool:
        """Whether a palette image is read by its colours, since they contradict its indices.

        Programs that save a picture with a palette put its colours in any order.
        """
        blank = (BLACK, TRANSPARENT)
        differing = {
            index
            for index, colour in enumerate(colours)
            if colour != index and self._meaning(colour) not in (None, self._meaning(index))
        }
        if colours[0] in blank and all(colours[index] in blank for index in differing):
            return False
        used: set[int] = set()
        for tile in raster.differing_tiles():
            used.update(index for codes, _ in self.runs(tile) for index in codes.tolist())
        classes = range(len(self._class_map.classes))
        greys = {colours[index] for index in used if colours[index] < 256}
        is_grey = len(greys) == len(used) and all(self._meaning(grey) in classes for grey in greys)
        named = [i for i in used & differing if self._class_map.find(_hex(colours[i])) is not None]
        if stated := [i for i in used if self._class_map.find(str(i)) is not None]:
            if clash := sorted(set(named) & set(stated)):
                raise UserError(
                    f"In {self._path} the value {clash[0]} has the colour "
                    f"{_hex(colours[clash[0]])}, and the card gives the two different meanings. "
                    "Map only one of them."
                )
            if any(stated) and not named:
                return False
        misplaced = [colours[index] for index in used if index]
        is_reordered = colours[0] not in blank and (
            any(colour in blank for colour in misplaced)
            or (colours[0] >= COLOURED and WHITE in misplaced)
        )
        return bool(named) or is_grey or is_reordered


def _is_planes(tile: Pixels) -> bool:
    """Whether the last sample, which the file calls alpha, behaves like one more class."""
    if tile.dtype.kind == "u" and tile.max() == 1:
        return True
    if tile[..., -1].all() or tile[..., :-1][tile[..., -1] > 0].any():
        return False
    hidden = tile[..., :-1]
    return bool((hidden != hidden[..., :1]).any())


def _codes(pixels: Pixels) -> Pixels:
    """One number a pixel: its value if it is grey, and otherwise its packed colour."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0].astype(np.uint8) if pixels.dtype == bool else pixels[..., 0]
    samples = np.moveaxis(pixels.astype(np.int64), -1, 0)
    if (samples != np.moveaxis(pixels, -1, 0)).any():
        raise ValueError("its colours are fractions. Save one whole value for each class")
    red, green, blue = samples[:3] if len(samples) > 2 else samples[[0, 0, 0]]
    grey = (red == green) & (green == blue)
    codes = np.where(grey, red, COLOURED + (red << 16) + (green << 8) + blue)
    return np.where(samples[-1] == 0, TRANSPARENT, codes) if len(samples) in (2, 4) else codes


def _hex(code: int) -> str:
    return "#" + f"{code:02x}" * 3 if code < 256 else name_of(code)


def name_of(code: float) -> str:
    return f"#{int(code) - COLOURED:06x}" if code >= COLOURED else f"{code:.15g}"
