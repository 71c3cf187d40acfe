"""Problems and notes on a slide and its labels, from their measurements."""

import math

from benchmark.datasets.card import Card
from benchmark.datasets.discovery.files import Entry
from benchmark.datasets.slide_index import SlideIndex
from benchmark.datasets.validation.problems import Problem, notice
from benchmark.labels.truth import Labels
from benchmark.slides.slide import Slide
from benchmark.text import first_few

MAX_OFF_SLIDE = 0.1
NOTED_OFF_TISSUE = 0.01
MAX_DAMAGED_SHARE = 0.05
HOW_TO_EXCLUDE = 'exclude = ["{0}"] in the card, or yes in an `exclude` column of the manifest'


def slide_findings(card: Card, entry: Entry, slide: Slide, index: SlideIndex) -> list[Problem]:
    found = []
    if slide.mpp and not math.isclose(slide.mpp, index.mpp, rel_tol=0.02):
        found.append(f"The file says {slide.mpp:g} µm/px; the stated {index.mpp:g} is used.")
    if index.mpp > 1.25 * card.mpp:
        found.append(
            f"At {index.mpp:g} µm/px it is coarser than the card's {card.mpp:g}, and is enlarged."
        )
    if not math.isclose(span := index.step * index.mpp, card.patch_size * card.mpp, rel_tol=0.02):
        found.append(
            f"Its imported patches span {span:.0f} µm, not {card.patch_size * card.mpp:g}."
        )
    if index.pen_mm2:
        found.append(f"About {index.pen_mm2:.2g} mm² looks like pen, and is not counted as tissue.")
    if not (index.patches or index.damage):
        found.append("No tissue was found, so it has no patches.")
    problems = [notice(entry.id, message) for message in found]
    return [*problems, _damage(entry, slide, index)] if slide.damage else problems


def _damage(entry: Entry, slide: Slide, index: SlideIndex) -> Problem:
    places = first_few(
        f"({box.left:.0f}, {box.top:.0f}) at level {level}" for level, box in sorted(slide.damage)
    )
    fault = f"{entry.path.name} has corrupt tiles: {places}."
    if not index.damage:
        return notice(entry.id, f"{fault} A finer level is read there.")
    cost = f"They cover {100 * index.damaged_share:.3g}% of its tissue"
    if index.damaged_foreground:
        cost += f" and {100 * index.damaged_foreground:.3g}% of its labelled foreground"
    if max(index.damaged_share, index.damaged_foreground) > MAX_DAMAGED_SHARE:
        advice = "Copy or scan the slide again, or exclude it."
        return Problem(entry.id, f"{fault} {cost}; the limit is {MAX_DAMAGED_SHARE:.0%}. {advice}")
    return notice(entry.id, f"{fault} {cost}. Those pixels are ignored in training and scores.")


def label_findings(card: Card, entry: Entry, labels: Labels, index: SlideIndex) -> list[Problem]:
    found = []
    if labels.not_drawn:
        kinds = ", ".join(f"{kind}: {count}" for kind, count in sorted(labels.not_drawn.items()))
        found.append(notice(entry.id, f"Not drawn from {entry.labels[0].name}: {kinds}."))
    if entry.negative and index.classes:
        found.append(
            Problem(entry.id, f"It is declared negative, but {entry.labels[0]} holds foreground.")
        )
    off_slide = labels.share_outside(*index.frame[:2])
    missed = sum(index.missed) / max(sum(index.missed) + sum(index.pixels[1:]), 1)
    off_tissue = (1 - off_slide) * missed
    if off_slide + off_tissue > NOTED_OFF_TISSUE:
        blocking = off_slide > MAX_OFF_SLIDE or off_tissue > card.max_off_tissue
        advice = (
            "Were they drawn at another scale, or for another slide? Fix them or exclude the "
            "slide. If the tissue is only too pale to find, raise max_off_tissue in the card."
            if blocking
            else "What is off the tissue counts as missed."
        )
        shares = f"{off_slide:.0%} lies off the slide and {off_tissue:.0%} off the tissue"
        found.append(
            Problem(
                entry.id, f"Of the labels in {entry.labels[0].name}, {shares}. {advice}", blocking
            )
        )
    return found
