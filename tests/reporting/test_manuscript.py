"""Tables and figures as they reach a two-column paper."""

import re
import shutil
import subprocess
from itertools import combinations, product

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image, ImageColor
from support import invented, vision

from benchmark.palette import OTHER_COLOURS, class_colours, outlined
from benchmark.reporting.chart import COLOURS, COLUMN, PAGE, Chart, styled, wrapped
from benchmark.reporting.document import Document, Heading, Picture, Table, line
from benchmark.reporting.figures import BARS, SCOPE_STYLES
from benchmark.reporting.formats.latex import figure_as_float, table_as_float
from benchmark.reporting.formats.markdown import as_markdown
from benchmark.reporting.gallery import galleries
from benchmark.reporting.sections import sections
from benchmark.scoring.examples import SIDE, Example, save_examples
from benchmark.scoring.results import SYNTHETIC_NOTICE, examples_file
from benchmark.slides.pyramid import Box

METHODS = "", "+GNCAF-self", "+Wide window", "+Memory attention", "+GNCAF", "+Context map"
WIDTHS_UM = 90, 4100
TISSUE = np.random.default_rng(0).normal((150, 90, 170), 25, (SIDE, SIDE, 3)).clip(0, 255)
needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and poppler"
)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """With as many rows as the suite `context`, and labels as long."""
    names = list(product(("paper", "strong"), ("UNet", "TransUNet"), METHODS))
    rows = [(f"{net}{method}".lower(), 0.5 + n / 60) for n, (_, net, method) in enumerate(names)]
    table = invented.results_table(invented.cohort(slides=6), rows, [0, 1], suite="own")
    folder, mask = tmp_path_factory.mktemp("run"), np.zeros((SIDE, SIDE), np.uint8)
    mask[99:300, 99:300] = 2
    image = TISSUE.astype(np.uint8)
    examples = [
        Example("s0", Box(0, 0, 2 * um, 2 * um), 0.5, image, mask, mask) for um in WIDTHS_UM
    ]
    save_examples(examples_file(folder, "test"), examples)
    for number, (row, (recipe, net, method)) in enumerate(zip(table.rows, names, strict=True)):
        row.label, row.runs[0].folder = f"{net}{method} (recipe={recipe})", folder
        row.backbone = number - number % len(METHODS) if method else None
    return table


@pytest.fixture(scope="module")
def content(table):
    return list(sections([table]))


def shown_texts(figure):
    """Ticks beyond the limits of their axes have labels, which are never drawn."""
    unseen = set()
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        for place, tick in zip(axis.get_ticklocs(), axis.get_major_ticks(), strict=True):
            unseen |= set() if low <= place <= high else {tick.label1}
    texts = [each for each in figure.findobj(Text) if each.get_visible() and each not in unseen]
    return [each for each in texts if each.get_text().strip()]


@pytest.mark.parametrize("kind", ["regions", "models", "differences", "confusion", "cost"])
def test_text_is_large_whole_and_apart_at_every_width(content, kind):
    [chart] = [each for each in content if isinstance(each, Chart) and each.name.endswith(kind)]
    assert chart.widths == (PAGE, COLUMN)
    for width in chart.widths:
        with styled():
            figure = chart.finished(width, SYNTHETIC_NOTICE)
            figure.draw_without_rendering()
            texts = shown_texts(figure)
            boxes = [each.get_window_extent().padded(-3) for each in texts]
        assert figure.get_figwidth() == width and figure.get_figheight() < 8.1
        assert min(each.get_fontsize() for each in texts) >= 7
        assert not [each for each in texts if "…" in each.get_text()]
        placed = list(zip(texts, boxes, strict=True))
        assert not [text for text, box in placed if figure.bbox.count_contains(box.corners()) < 4]
        pairs = combinations(placed, 2)
        assert not [(a, b) for (a, first), (b, second) in pairs if first.overlaps(second)]
        assert figure.legends or kind == "confusion"


def test_each_band_has_its_image_and_truth_and_scale_bars_are_true(table):
    with styled():
        figure = next(galleries(table, table.columns[0])).draw(PAGE)
    texts = [each.get_text() for each in figure.texts]
    assert texts.count("Image") == texts.count("Truth") == 2
    shapes = [each for each in figure.artists if hasattr(each, "get_width")]
    bars = [each for each in shapes if each.get_gid() == "scale"]
    tiles = np.array([each.get_bbox().bounds for each in shapes if each not in bars]).round(6)
    lefts, bottoms, widths, heights = map(set, tiles.T)
    assert (len(lefts), len(bottoms), len(widths), widths) == (8, 4, 1, heights)
    lengths = [
        bar.get_width() / tiles[0, 2] * um for bar, um in zip(bars, WIDTHS_UM * 2, strict=True)
    ]
    assert lengths == pytest.approx([20, 2000] * 2, rel=1e-4)
    assert [each for each in texts if each[0].isdigit()] == ["20 µm", "2 mm"] * 2


def test_tissue_shows_through_a_class_and_is_untouched_beside_it():
    image, mask = TISSUE.astype(np.uint8), np.zeros((SIDE, SIDE), np.uint8)
    mask[:, 100:] = 1
    shown = outlined(image, mask, invented.CLASSES)
    np.testing.assert_array_equal(shown[:, :100], image[:, :100])
    assert (shown[:, 100] == ImageColor.getrgb(class_colours(invented.CLASSES)["e-TLS"])).all()
    before, after = (np.ravel(Image.fromarray(e[:, 110:]).convert("L")) for e in (image, shown))
    assert np.corrcoef(before, after)[0, 1] > 0.98 and after.std() > before.std() / 2


@pytest.mark.parametrize("sight", vision.VISIONS)
def test_colours_stay_apart_with_colour_blindness(sight):
    def least(colours):
        return vision.least_distance([ImageColor.getrgb(each) for each in colours], sight)

    scopes = [style["color"] for _, style in SCOPE_STYLES.values()]
    for colours in (COLOURS, OTHER_COLOURS, scopes, [colour for _, colour in BARS.values()]):
        assert least(colours) > 15
    for classes in (invented.CLASSES, ["background", "benign", "malignant", "other"]):
        assert least(class_colours(classes).values()) > 25
        masks = (np.full((SIDE, SIDE), value, np.uint8) for value in (1, 2, 3))
        tints = [outlined(TISSUE.astype(np.uint8), m, classes).mean(axis=(0, 1)) for m in masks]
        assert vision.least_distance(tints, sight) > 12
    if sight == "deuteranopia":  # The simulation sees Matplotlib's red and green as one.
        assert least(["#d62728", "#2ca02c"]) < 15


@needs_tex
def test_floats_fit_a_two_column_paper_in_type_of_seven_points(content, tmp_path):
    slide = "TCGA-AA-3543-01Z-00-DX1.20129c52_157d_4d66_809f_d21694683c8d"
    numbers = np.arange(70 * 24).reshape(70, 24) / 100 + 10
    huge = [line(f"{slide} & 50%" if not n else "a", *row) for n, row in enumerate(numbers)]
    tables = [each for each in content if isinstance(each, Table) and not each.is_long] + [
        Table("huge", "Huge", [(f"Cohort {n}", list("abcd")) for n in range(6)], huge),
        Table(
            "words", "Words", [("", ["a", "b"])], [line(*["Many words. " * 9] * 3)], is_text=True
        ),
        Table("small", "Small?", [("", ["gain"])], [line("UNet", -1.5)]),
    ]
    floats = [table_as_float(each, SYNTHETIC_NOTICE) for each in tables]
    assert r"\begin{table}" in floats[-1] and r"\begin{table*}" in floats[-2]
    chart = next(each for each in content if isinstance(each, Chart) and "cost" in each.name)
    chart.save(COLUMN, None, tmp_path / "cost")
    floats.append(figure_as_float(Picture("cost", chart.caption), "cost.pdf", is_wide=False))
    with Image.open(tmp_path / "cost.png") as image:
        assert (image.width, round(image.info["dpi"][0])) == (300 * COLUMN, 300)

    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage[textwidth=6.5in,textheight=9in]{geometry}"
        r"\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs,graphicx}\extrafloats{50}"
        # Eight points shrunk to seven, and no further.
        r"\renewcommand{\resizebox}[3]{\scalebox{0.875}{#3}}"
        f"\\begin{{document}}Text.\n{''.join(floats)}\\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert not re.findall(
        "Overfull.*|Float too large.*", (tmp_path / "paper.log").read_text("latin1")
    )
    labels = re.findall(r"newlabel\{tab:(.*?)\}\{\{(\d+)", (tmp_path / "paper.aux").read_text())
    assert dict(labels) == {each.name: str(number) for number, each in enumerate(tables, 1)}
    text = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], encoding="utf-8")
    cells = {str(cell) for each in tables for _, row in each.body for cell in row}
    assert set(re.findall(r"\d+\.\d\d", " ".join(cells))) <= set(re.findall(r"\d+\.\d\d", text))


def test_a_label_breaks_between_words_before_it_breaks_one():
    assert wrapped("TransUNet+GNCAF (recipe=paper)", 0.9, 3) == "TransUNet\n+GNCAF\n(recipe=paper)"
    assert wrapped("Attention-UNet", 0.7) == "Attention-\nUNet"
    assert wrapped("x" * 99, 0.25) == "xxxx\nxxx…"


def test_markdown_lists_its_headings_after_the_findings():
    blocks = [Heading("Findings"), "Text.", Heading("Table 2: A, b"), Heading("Figures", 3)]
    blocks += [Picture("a", "A."), Heading("Figures", 3)]
    text = as_markdown(Document("Title", None, blocks), has_contents=True)
    assert text.index("Text.") < text.index("Contents") < text.index("## Table 2")
    assert re.findall(r"\(#(.*)\)", text) == ["findings", "table-2-a-b", "figures", "figures-1"]
