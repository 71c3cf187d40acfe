"""What the files of all drawn cohorts share: pyramid levels and GeoJSON labels."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.datasets.demo.section import Points
from benchmark.datasets.demo.textures import MPP, TILE
from benchmark.storage import atomic_write_text

STAGES = ("background", "e-TLS", "pel-TLS", "sel-TLS")


def level_options(factor: int, description: str, mpp: float = MPP) -> dict[str, Any]:
    """tifffile's arguments for the level that is `factor` times smaller than the slide."""
    return {
        "tile": (TILE, TILE),
        "compression": "jpeg",
        "compressionargs": {"level": 88},
        "description": description,
        "resolution": (10_000 / mpp / factor,) * 2,
        "resolutionunit": "centimeter",
        "subfiletype": int(factor > 1 and not description.startswith("Aperio")),
        "metadata": None,
    }


def write_geojson(path: Path, outlines: list[tuple[int, Points]]) -> None:
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Polygon",
                "coordinates": [np.vstack([ring, ring[:1]]).round(2).tolist()],
            },
            "properties": {"objectType": "annotation", "classification": {"name": STAGES[stage]}},
        }
        for stage, ring in outlines
    ]
    atomic_write_text(path, json.dumps({"type": "FeatureCollection", "features": features}))
