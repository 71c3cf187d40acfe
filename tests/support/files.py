"""Slides, label files and cohorts for tests, written without any of the product's code."""

import json

import numpy as np
import tifffile
from PIL import Image

PINK, PURPLE, WHITE = (225, 150, 195), (70, 40, 130), (255, 255, 255)
CARD = """\
name = "mine"
classes = ["background", "tumour"]
slides = "slides/*"
labels = "annotations/*"
mpp = 1.0
"""


def canvas(width, height, colour=PINK, boxes=()):
    pixels = np.full((height, width, 3), colour, np.uint8)
    for (left, top, right, bottom), fill in boxes:
        pixels[top:bottom, left:right] = fill
    return pixels


def noise(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(40, 220, (height // 8, width // 8, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def write_slide(path, pixels, mpp=1.0, factors=(1, 4), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if mpp:
        options = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} | options
    options = {"tile": (256, 256), "compression": "zlib", "metadata": None} | options
    with tifffile.TiffWriter(path) as file:
        for factor in factors:
            height, width = (side // factor * factor for side in pixels.shape[:2])
            level = np.asarray(Image.fromarray(pixels[:height, :width]).reduce(factor))
            file.write(level, subfiletype=int(factor > 1), **options)
    return path


def write_sparse_slide(
    path, width, height, has_tissue, mpp=0.25, factors=(1, 4, 16, 64), quality=None
):
    """Tiles exist only where `has_tissue(left, top, right, bottom)` says so."""
    import imagecodecs

    path.parent.mkdir(parents=True, exist_ok=True)
    tile = imagecodecs.jpeg8_encode(noise(512, 512), quality, subsampling="444")
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in factors:
            step, shape = 512 * factor, (height // factor, width // factor, 3)
            tiles = (
                tile if has_tissue(x, y, x + step, y + step) else b""
                for y in range(0, shape[0] * factor, step)
                for x in range(0, shape[1] * factor, step)
            )
            file.write(
                tiles, shape=shape, dtype="uint8", tile=(512, 512), compression="jpeg",
                photometric="ycbcr", subsampling=(1, 1), subfiletype=int(factor > 1), metadata=None,
                resolution=(1e4 / mpp,) * 2, resolutionunit="centimeter",
            )  # fmt: skip
    return path


def corrupt_tile(path, index, level=0, midway=False):
    with tifffile.TiffFile(path) as file:
        page = file.pages[level]
        start, size = page.dataoffsets[index], page.databytecounts[index]
    with path.open("r+b") as file:
        file.seek(start + size // 2 * midway)
        file.write(b"\xff\xd9" * 20 if midway else bytes(size))


def square(left, top, side):
    return [(left, top), (left + side, top), (left + side, top + side), (left, top + side)]


def feature(name, *rings, **properties):
    closed = [[list(point) for point in [*ring, ring[0]]] for ring in rings]
    classification = {"classification": {"name": name}} if name else {}
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": closed},
        "properties": classification | properties,
    }


def geojson(*features):
    return json.dumps({"type": "FeatureCollection", "features": features})


def asap(*shapes):
    def annotation(group, ring):
        vertices = "".join(
            f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(ring)
        )
        return (
            f'<Annotation Type="Polygon" PartOfGroup="{group}">'
            f"<Coordinates>{vertices}</Coordinates></Annotation>"
        )

    body = "".join(annotation(*shape) for shape in shapes)
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def tumour_slide(path, number=0, **options):
    """768 × 512 px of tissue with a tumour of 200 px at (100, 100); no two numbers look alike."""
    boxes = [
        ((100, 100, 300, 300), PURPLE),
        ((600, 400, 601 + number % 90, 401 + number // 90), PURPLE),
    ]
    return write_slide(path, canvas(768, 512, boxes=boxes), **options)


def make_cohort(root, slides=5, card="", name="tumour", **options):
    for number in range(slides):
        tumour_slide(root / f"slides/s{number}.tif", number, **options)
        write(
            root / f"annotations/s{number}.geojson", geojson(feature(name, square(100, 100, 200)))
        )
    write(root / "dataset.toml", CARD + card)
    return root


def load(data, workspace, **options):
    from benchmark.datasets.card import find_card
    from benchmark.datasets.cohort import load_cohort

    return load_cohort(find_card(str(data)), workspace, **options)


def problems(cohort, blocking=True):
    return "\n".join(str(each) for each in cohort.problems if each.blocking == blocking)
