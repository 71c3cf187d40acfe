"""A cohort, and another program's predictions for it with known false and missed objects."""

from benchmark.datasets.card import find_card
from benchmark.datasets.loading import load_valid_cohorts
from benchmark.inference import external
from benchmark.workspace import Workspace
from support import files
from support.files import feature, geojson, square, write

SLIDES = 6
GREEN = (40, 160, 60)


def true_square(number):
    """Left, top and side, in pixels of 0.5 µm. It crosses patch borders."""
    return 400, 380, 200 + 20 * number


def false_square(number):
    return 1000, 100, 300 - 20 * number


def make_cohort(root):
    """Each slide has two tumours and a green decoy, but for the last, which has no tumour."""
    for number in range(SLIDES):
        tumours = [true_square(number), (100, 700, 120)] * (number < SLIDES - 1)
        drawn = [(each, files.PURPLE) for each in tumours] + [(false_square(number), GREEN)]
        boxes = [((x, y, x + side, y + side), colour) for (x, y, side), colour in drawn]
        files.write_slide(
            root / f"slides/s{number}.tif", files.canvas(1536, 1024, boxes=boxes), 0.5
        )
        write(root / f"annotations/s{number}.geojson", outlines(*tumours))
    write(root / "dataset.toml", files.CARD + f'negative = ["s{SLIDES - 1}"]')
    return root


def outlines(*squares):
    return geojson(*(feature("tumour", square(*each)) for each in squares))


def score(root, work, seed=0):
    """It finds the small tumour at an IoU of 5/7, misses the large one, and takes the decoy and a
    speck that is too small to count. Returns the result's folder, and the result."""
    workspace = Workspace.at(work)
    for number in range(SLIDES):
        found = [(120, 700, 120)] * (number < SLIDES - 1)
        write(
            work / f"theirs/s{number}.geojson", outlines(*found, false_square(number), (8, 8, 20))
        )
    cohort = load_valid_cohorts([find_card(str(root))], [], workspace, folds=3)[0]
    model = external.ExternalModel("theirs", seed, "demo", None)
    return external.score_predictions(cohort, "test", work / "theirs", model, workspace)
