"""Which class each outline has, by the names that it carries."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from benchmark.errors import UserError
from benchmark.labels.class_map import BACKGROUND, LESION, ClassMap, is_background_name, spelling
from benchmark.labels.shapes import Drawing, Shape
from benchmark.text import first_few

COVERED = 0.99


def classify(shapes: Sequence[Shape], class_map: ClassMap, file: object) -> NDArray[np.uint8]:
    alike = {shape[1:]: shape for shape in shapes}
    values = {names: meaning(shape, class_map, file) for names, shape in alike.items()}
    if unknown := [alike[names] for names, value in values.items() if value is None]:
        raise class_map.unknown(file, _names_to_map(unknown))
    return np.array([values[shape[1:]] for shape in shapes], np.uint8)


def meaning(shape: Shape, class_map: ClassMap, file: object) -> int | None:
    """A shape's name decides, then a text on it or on its layer, then its colour."""
    plain = class_map.find(shape.name, shape.colour)
    if plain is not None and plain >= len(class_map.classes) and (shape.name or shape.colour):
        return plain  # The card sets the whole layer aside.
    # People number their shapes, and a card's numbers are mostly meant for label images.
    names = [each for each in shape.all_texts if plain is None or not each.isdigit()]
    names = [shape.name, *names] if shape.name else names
    known = {value: name for name in names if (value := class_map.find(name)) is not None}
    if len(known) > 1:
        raise UserError(
            f"{file} has an area with names of different meanings: "
            f"{first_few(map(repr, known.values()))}. Change one, in the file or in the card."
        )
    return next(iter(known), plain)


def _names_to_map(shapes: Sequence[Shape]) -> list[str]:
    """The names that tell these shapes apart, so that mapping them merges no classes."""
    groups: dict[str, list[Shape]] = defaultdict(list)
    for shape in shapes:
        groups[shape.label].append(shape)
    finer: set[str] = set()
    for group in groups.values():
        if len(firsts := {text for shape in group for text in shape.all_texts[:1]}) > 1:
            finer |= firsts
    finer |= {shape.label for shape in shapes if shape.label in shape.texts}
    return [*sorted(finer), *sorted(groups.keys() - finer)]


def check_first_class(
    drawing: Drawing,
    values: NDArray[np.uint8],
    region: shapely.Geometry | None,
    class_map: ClassMap,
    file: object,
) -> None:
    """Unlabelled tissue takes the first class, which is wrong if that is one to be outlined."""
    if class_map.starts_with_background:
        return
    geometry = np.array([shape.geometry for shape in drawing.shapes], object)
    others = geometry[(values != BACKGROUND) & (values < len(class_map.classes))]
    tree, first = shapely.STRtree(others), spelling(class_map.classes[0])

    def is_cut_out(shape: Shape) -> bool:
        if LESION.search(first) or first in map(spelling, (shape.label, *shape.all_texts)):
            return False
        around = shapely.union_all(others[tree.query(shape.geometry)])
        within = (shape.geometry & around).area > shape.geometry.area / 2
        return within or is_background_name(shape.label)

    if all(is_cut_out(drawing.shapes[index]) for index in np.flatnonzero(values == BACKGROUND)):
        return
    if extent := region or drawing.canvas:
        labelled = shapely.union_all(geometry[class_map.is_painted(values)])
        if (labelled & extent).area >= COVERED * extent.area:
            return
    raise class_map.missing_background(file)
