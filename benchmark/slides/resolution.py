"""The places where a TIFF can state the size of its pixels."""

import re
from typing import Any

from defusedxml import ElementTree
from tifffile import RESUNIT, TiffFile

from benchmark.slides.pyramid import PixelSize

MICRONS = {
    **dict.fromkeys(("µm", "μm", "um", "\\u00B5m", "micron", "microns", RESUNIT.MICROMETER), 1),
    **dict.fromkeys(("mm", RESUNIT.MILLIMETER), 1e3),
    **dict.fromkeys(("cm", RESUNIT.CENTIMETER), 1e4),
    **dict.fromkeys(("in", "inch", RESUNIT.INCH), 25_400),
    "pm": 1e-6,
    "Å": 1e-4,
    "nm": 1e-3,
    "dm": 1e5,
    "m": 1e6,
}


def stated_resolutions(file: TiffFile, page: Any) -> list[PixelSize]:
    """µm/px in x and y by each statement that the file makes, the format's own first."""
    stated = [_by_aperio(page), _by_ome(file, page), _by_tags(file, page)]
    return [size for size in stated if size]


def ome_pixels(file: TiffFile, page: Any) -> Any:
    """OME's `Pixels` element for the image of this page's size, or None."""
    if not file.ome_metadata:
        return None
    size = f"[@SizeX='{page.imagewidth}'][@SizeY='{page.imagelength}']"
    return ElementTree.fromstring(file.ome_metadata).find(f"{{*}}Image/{{*}}Pixels{size}")


def _by_aperio(page: Any) -> PixelSize | None:
    found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+(?:[eE][-+]?\d+)?)", page.description)
    return (float(found[1].replace(",", ".")),) * 2 if found else None


def _by_ome(file: TiffFile, page: Any) -> PixelSize | None:
    if (pixels := ome_pixels(file, page)) is None:
        return None
    sizes = [
        float(size.replace(",", ".")) * MICRONS[unit]
        for axis in "XY"
        if (size := pixels.get(f"PhysicalSize{axis}"))
        and (unit := pixels.get(f"PhysicalSize{axis}Unit", "µm")) in MICRONS
    ]
    return (sizes[0], sizes[-1]) if sizes else None


def _by_tags(file: TiffFile, page: Any) -> PixelSize | None:
    unit = (file.imagej_metadata or {}).get("unit", page.resolutionunit)
    if unit not in MICRONS or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return MICRONS[unit] / page.resolution[0], MICRONS[unit] / page.resolution[1]
