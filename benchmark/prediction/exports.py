"""A slide's predicted objects as GeoJSON for QuPath, as a table and as an overlay."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageColor, ImageDraw, ImageFont
from shapely.geometry import mapping
from shapely.geometry.base import BaseGeometry

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.labels.class_map import spelling
from benchmark.labels.qupath import MINORITY_PART, SPECK
from benchmark.palette import class_colours
from benchmark.prediction.outlines import PredictedObject
from benchmark.slides.slide import Slide
from benchmark.storage import atomic_write, atomic_write_text
from benchmark.text import csv_text

OVERLAY_SIDE, MIN_OVERLAY_SIDE = 2000, 800
FILL_OPACITY = 90
LINE_HEIGHT = 22
UM2_PER_MM2 = 1e6
MATURE = "seltls"
OBJECT_HEADINGS = (
    *("slide", "object", "stage", "area_um2"),
    *("centroid_x_level0_px", "centroid_y_level0_px", "confidence"),
)


@dataclass(frozen=True)
class SlideObjects:
    slide: IndexedSlide
    objects: Sequence[PredictedObject]
    specks: Sequence[PredictedObject]
    """Too small to count as objects."""
    provenance: str
    """The model, and any notice that it is a demo."""

    @property
    def downsample(self) -> float:
        return self.slide.index.step / self.slide.card.patch_size

    def summary(self) -> dict[str, Any]:
        """The slide's row in the table of all slides."""
        index, classes = self.slide.index, self.slide.card.classes
        to_mm2 = self.slide.pixel_um2 / UM2_PER_MM2
        tissue = index.tissue_mm2 or 0.0
        row: dict[str, Any] = {
            "slide": self.slide.entry.id,
            "tissue_mm2": round(tissue, 4),
            "tissue_patches_mm2": round(sum(index.pixels) * to_mm2, 4),
        }
        for value, name in [(None, "all"), *list(enumerate(classes))[1:]]:
            areas = [int(each.pixels.sum()) for each in self.objects if value in (None, each.stage)]
            row[f"{name}_count"] = len(areas)
            row[f"{name}_area_mm2"] = round(sum(areas) * to_mm2, 6)
            row[f"{name}_per_mm2_of_tissue"] = round(len(areas) / tissue, 6) if tissue else None
        for name in classes:
            if spelling(name) == MATURE:
                row["has_mature_tls"] = row[f"{name}_count"] > 0
        return row

    def write_table(self, path: Path) -> None:
        classes = self.slide.card.classes
        by_class = [f"{name}_um2" for name in classes[1:]]
        rows: list[list[object]] = [[*OBJECT_HEADINGS, *by_class, "model"]]
        for number, each in enumerate(self.objects, 1):
            x, y = (shapely.get_coordinates(each.outline.centroid)[0] * self.downsample).round(1)
            area, confidence, *areas = self._measurements(each).values()
            identity = self.slide.entry.id, number, classes[each.stage]
            rows.append([*identity, area, x, y, confidence, *areas, self.provenance])
        atomic_write_text(path, csv_text(rows))

    def write_geojson(self, path: Path) -> None:
        """One annotation an object. Its minority stages, and specks, are detections, which QuPath
        does not count as annotations."""
        features = [
            self._object_feature(
                each,
                objectType="annotation",
                name=f"Object {number}",
                measurements=self._measurements(each),
                metadata={"model": self.provenance},
            )
            for number, each in enumerate(self.objects, 1)
        ]
        features += [
            self._object_feature(each, objectType="detection", name=SPECK) for each in self.specks
        ]
        collection = {"type": "FeatureCollection", "features": features}
        atomic_write_text(path, json.dumps(collection, allow_nan=False, separators=(",", ":")))

    def _object_feature(self, found: PredictedObject, **properties: Any) -> dict[str, Any]:
        parts = [
            self._feature(part, value, objectType="detection", name=MINORITY_PART)
            for value, part in found.minorities.items()
        ]
        return self._feature(found.outline, found.stage, **properties, childObjects=parts)

    def _feature(self, outline: BaseGeometry, value: int, **properties: Any) -> dict[str, Any]:
        """In level-0 pixels from the scan's bounds, as QuPath counts them."""
        classes, origin = self.slide.card.classes, self.slide.index.frame.scan_origin
        placed = shapely.transform(outline, lambda xy: (xy * self.downsample - origin).round(3))
        colour = ImageColor.getrgb(class_colours(classes)[classes[value]])
        properties["classification"] = {"name": classes[value], "color": colour}
        return {"type": "Feature", "geometry": mapping(placed), "properties": properties}

    def write_overlay(self, path: Path) -> None:
        longest, classes = max(self.slide.index.frame[:2]), self.slide.card.classes
        reduction = longest / min(max(longest, MIN_OVERLAY_SIDE), OVERLAY_SIDE)
        with self.slide.watch_slide(), Slide(self.slide.entry.path) as slide:
            picture = Image.fromarray(slide.thumbnail(reduction)).convert("RGBA")
        colours = {name: ImageColor.getrgb(each) for name, each in class_colours(classes).items()}
        layer = Image.new("RGBA", picture.size)
        pen, scale = ImageDraw.Draw(layer), self.downsample / reduction
        for each in self.objects:  # The largest come first, so a hole erases no other object.
            colour = colours[classes[each.stage]]
            for polygon in shapely.get_parts(each.outline):
                for hole, ring in enumerate(shapely.get_rings(polygon)):
                    points = (shapely.get_coordinates(ring) * scale).ravel().tolist()
                    pen.polygon(points, (*colour, 0 if hole else FILL_OPACITY))
                    pen.line(points, colour, 2)
        picture.alpha_composite(layer)
        page = self._captioned(picture, colours, reduction * self.slide.index.mpp)
        with atomic_write(path) as draft:
            page.save(draft, quality=90)

    def _captioned(self, picture: Image.Image, colours: dict[str, Any], mpp: float) -> Image.Image:
        width, row = max(picture.width, MIN_OVERLAY_SIDE), self.summary()
        words = textwrap.wrap(f"{self.slide.entry.id}: {self.provenance}", width // 9)
        page = Image.new(
            "RGB", (width, picture.height + LINE_HEIGHT * (len(words) + len(colours) + 2)), "white"
        )
        page.paste(picture)
        pen, font = ImageDraw.Draw(page), ImageFont.load_default(16)
        bar_mm = 10.0 ** np.floor(np.log10(picture.width * mpp / 3000))
        keys = [("black", bar_mm * 1000 / mpp, f"{bar_mm:g} mm")]
        keys += [
            (colour, 24, f"{name}: {row[f'{name}_count']}") for name, colour in colours.items()
        ]
        for number, (colour, length, text) in enumerate(
            [*keys, *((None, -8, each) for each in words)]
        ):
            y = picture.height + LINE_HEIGHT * (number + 1)
            if colour:
                pen.line((10, y, 10 + length, y), colour, 8)
            pen.text((18 + length, y), text, "black", font, "lm")
        return page

    def _measurements(self, found: PredictedObject) -> dict[str, float]:
        areas = (found.pixels * self.slide.pixel_um2).tolist()
        by_class = zip(self.slide.card.classes[1:], areas[1:], strict=True)
        return {
            "Area µm^2": round(sum(areas), 1),
            "Confidence": round(float(found.confidence), 4),
            **{f"{name} µm^2": round(area, 1) for name, area in by_class},
        }
