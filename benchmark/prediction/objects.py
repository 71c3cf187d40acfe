"""A slide's predicted objects as a row of the slides' table, and as a table of their own."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from benchmark.datasets.indexing.cache import IndexedSlide
from benchmark.labels.class_map import spelling
from benchmark.prediction.outlines import Objects, PredictedObject
from benchmark.prediction.region import Region
from benchmark.storage import atomic_write_text
from benchmark.text import csv_text

UM2_PER_MM2 = 1e6
MATURE = "seltls"
OBJECT_HEADINGS = (
    *("slide", "object", "stage", "area_um2"),
    *("centroid_x_level0_px", "centroid_y_level0_px", "confidence"),
)


@dataclass(frozen=True)
class SlideObjects:
    slide: IndexedSlide
    region: Region | None
    found: Objects
    min_area: float
    """In µm². Smaller ones are specks, and do not count as objects."""
    provenance: str
    """The models, their inference, and any notice that they are a demo."""
    is_ensemble: bool

    @cached_property
    def objects(self) -> list[PredictedObject]:
        return list(islice(self.found, self.found.count(self.min_area / self.slide.pixel_um2)))

    @property
    def downsample(self) -> float:
        return self.slide.index.step / self.slide.card.patch_size

    @cached_property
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
            areas = [sum(each.pixels) for each in self.objects if value in (None, each.stage)]
            row[f"{name}_count"] = len(areas)
            row[f"{name}_area_mm2"] = round(sum(areas) * to_mm2, 6)
            row[f"{name}_per_mm2_of_tissue"] = round(len(areas) / tissue, 6) if tissue else None
        for name in classes:
            if spelling(name) == MATURE:
                row["has_mature_tls"] = row[f"{name}_count"] > 0
        if self.is_ensemble:
            total = math.fsum(each.agreement for each in self.objects)
            row["mean_agreement"] = round(total / len(self.objects), 4) if self.objects else None
        return row

    def measurements(self, found: PredictedObject) -> dict[str, float]:
        """Under the names that QuPath shows."""
        areas = [pixels * self.slide.pixel_um2 for pixels in found.pixels]
        by_class = zip(self.slide.card.classes[1:], areas[1:], strict=True)
        return {
            "Area µm^2": round(sum(areas), 1),
            "Confidence": round(found.confidence, 4),
            **({"Agreement": round(found.agreement, 4)} if self.is_ensemble else {}),
            **{f"{name} µm^2": round(area, 1) for name, area in by_class},
        }

    def write_table(self, path: Path) -> None:
        classes = self.slide.card.classes
        further = ["agreement"] * self.is_ensemble + [f"{name}_um2" for name in classes[1:]]
        rows: list[list[object]] = [[*OBJECT_HEADINGS, *further, "model"]]
        for number, each in enumerate(self.objects, 1):
            x, y = (round(place * self.downsample, 1) for place in each.centroid)
            area, *others = self.measurements(each).values()
            identity = self.slide.entry.id, number, classes[each.stage]
            rows.append([*identity, area, x, y, *others, self.provenance])
        atomic_write_text(path, csv_text(rows))
