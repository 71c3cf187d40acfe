"""The demo's cohorts, and the files that each is written as."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import tifffile
from PIL import Image

from benchmark.datasets.card import CARD_FILE, Card, read_card
from benchmark.datasets.demo.files import STAGES, level_options, write_geojson
from benchmark.datasets.demo.section import TLS_CORES, Cores, Section, Style, draw_section
from benchmark.datasets.demo.textures import MPP, PATCH_UM, Kind
from benchmark.datasets.indexing.measuring import SYNTHETIC_MARK
from benchmark.parallel import for_each
from benchmark.storage import atomic_write, atomic_write_text, key, lock

VERSION = 1


@dataclass(frozen=True)
class DemoCohort:
    name: str
    title: str
    slides: int
    styles: list[Style]
    """Taken in turn."""
    write: Callable[[Path, int, Section], str | None]
    """Writes one slide with its labels, and returns its line of the manifest, if any."""


def synthetic_cohort(stands_for: str, folder: Path, slides: int | None = None) -> Card:
    """The card of the synthetic version of a built-in dataset, which is generated once."""
    cohort = DEMO_COHORTS[stands_for]
    name = cohort.name if slides is None else f"{cohort.name}-{slides}"
    root = folder / f"{name}-v{VERSION}"
    with lock(root):
        if not (root / CARD_FILE).exists():
            draw = partial(_draw_slide, cohort, root)
            if any(lines := for_each(f"Drawing {name}", draw, range(slides or cohort.slides))):
                manifest = "\n".join(["slide,patient", *map(str, lines), ""])
                atomic_write_text(root / "manifest.csv", manifest)
            atomic_write_text(
                root / CARD_FILE,
                f'# {SYNTHETIC_MARK}.\nextends = "{stands_for}"\nname = "{name}"\nsplit = false\n'
                f'title = "{cohort.title}"\nmpp = {MPP}\npatch_size = {PATCH_UM / MPP:.0f}\n',
            )
    return read_card(root / CARD_FILE)


def _draw_slide(cohort: DemoCohort, root: Path, index: int) -> str | None:
    rng = np.random.default_rng([int(key(cohort.name), 16), index])
    return cohort.write(root, index, draw_section(rng, cohort.styles[index % len(cohort.styles)]))


def _patient(index: int) -> int:
    """Every eighth slide is a second one from the patient before it."""
    return index - (index % 8 == 7)


def _write_as_tcga(root: Path, index: int, section: Section) -> None:
    barcode = f"TCGA-ZZ-{_patient(index):04}-01Z-00-DX{1 + index - _patient(index)}"
    identifier = uuid.uuid5(uuid.NAMESPACE_OID, barcode)
    description = f"Aperio layout\n{SYNTHETIC_MARK}|MPP = {MPP}"
    _write_pyramid(root / str(identifier) / f"{barcode}.{identifier}.svs", section, description)
    atomic_write_text(root / "annotations" / f"{barcode}.xml", _asap(section, STAGES))


def _write_as_inhouse(root: Path, index: int, section: Section) -> str:
    name = f"drawn_{index:03}"
    _write_pyramid(root / "slides" / f"{name}.tif", section, SYNTHETIC_MARK)
    write_geojson(root / "annotations" / f"{name}.geojson", section.outlines)
    return f"{name},nobody_{_patient(index):03}"


def _write_as_camelyon(root: Path, index: int, section: Section) -> None:
    name = f"{'tumor' if section.outlines else 'normal'}_{900 + index}"  # No real slide's number.
    _write_pyramid(root / "images" / f"{name}.tif", section, SYNTHETIC_MARK)
    if section.outlines:
        atomic_write_text(
            root / "annotations" / f"{name}.xml", _asap(section, ("Exclusion", "Tumor"))
        )


def _asap(section: Section, groups: tuple[str, ...]) -> str:
    document = Element("ASAP_Annotations")
    annotations = SubElement(document, "Annotations")
    for value, ring in section.outlines:
        annotation = SubElement(
            annotations, "Annotation", Type="Polygon", PartOfGroup=groups[value]
        )
        vertices = SubElement(annotation, "Coordinates")
        for order, (x, y) in enumerate(ring):
            SubElement(vertices, "Coordinate", Order=str(order), X=f"{x:.2f}", Y=f"{y:.2f}")
    return tostring(document, "unicode")


def _write_pyramid(path: Path, section: Section, description: str) -> None:
    image = Image.fromarray(section.pixels)
    with atomic_write(path) as draft, tifffile.TiffWriter(draft) as file:
        for factor in (1, 2, 4, 8):
            file.write(np.asarray(image.reduce(factor)), **level_options(factor, description))


BENIGN: Cores = {0: ()}
LYMPH_NODE = Style(
    (0, 1),
    0,
    BENIGN | {1: ((1.2, Kind.MANTLE), (1, Kind.DENDRITIC_MESH))},
    ground=Kind.LYMPHOCYTES,
    lesion=Kind.CYTOPLASM,
)
DEMO_COHORTS = {
    "tcga-coad": DemoCohort(
        "demo-coad", "Drawn colon", 45, [Style((38, 62), 0.55, TLS_CORES)], _write_as_tcga
    ),
    "inhouse-paad": DemoCohort(
        "demo-paad", "Drawn pancreas", 45, [Style((26, 44), 0.4, TLS_CORES)], _write_as_inhouse
    ),
    "camelyon16": DemoCohort(
        "demo-camelyon",
        "Drawn lymph nodes",
        40,
        [*[LYMPH_NODE] * 3, replace(LYMPH_NODE, cores=BENIGN)],
        _write_as_camelyon,
    ),
}
