"""A checked and split cohort, for your own training loop."""

from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import pandas as pd

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.loading import find_cards, load_valid_cohorts
from benchmark.datasets.splits import SPELLINGS
from benchmark.datasets.store import ExtractionJob, Selection, View
from benchmark.errors import UserError
from benchmark.labels.class_map import IGNORE
from benchmark.parallel import for_each
from benchmark.workspace import Workspace

if TYPE_CHECKING:
    from benchmark.api.patches import PatchDataset


class LoadedCohort:
    """A checked and split cohort, as `load_cohort` returns it.

    Attributes:
        name: The card's name.
        classes: The classes' names. A mask's value is a position among them.
        ignore_index: The mask value of pixels that losses and scores ignore: 255.
        mpp: The µm/px of the patches.
        patch_size: A patch's side in pixels.
    """

    ignore_index = IGNORE

    def __init__(self, cohort: Cohort) -> None:
        self._cohort, card = cohort, cohort.card
        self.name, self.classes = card.name, card.classes
        self.mpp, self.patch_size = card.mpp, card.patch_size

    def __repr__(self) -> str:
        return f"LoadedCohort({self.name!r}, classes={self.classes}, {len(self.slides)} slides)"

    @cached_property
    def slides(self) -> pd.DataFrame:
        """One row a slide: slide, patient, split, path, level-0 width, height, mpp, and patches."""
        return pd.DataFrame(
            {
                "slide": each.entry.id,
                "patient": each.entry.patient,
                "split": self._cohort.split.slides[each.entry.id].subset,
                "path": str(each.entry.path),
                "width": each.index.frame.width,
                "height": each.index.frame.height,
                "mpp": each.index.mpp,
                "patches": each.index.patches,
            }
            for each in self._cohort.slides
        )

    def dataset(
        self, subset: str, patches: Selection = "tissue", *, store: bool = False
    ) -> "PatchDataset":
        """The patches of one subset, as a torch Dataset.

        Args:
            subset: "train", "validation" or "test".
            patches: "tissue" for all; "annotated" for those that hold foreground; "pool" for
                those that runs train on, which adds up to 256 background patches a slide.
            store: Write them to the cache first, which makes shuffled reading much faster.

        Example:
            >>> loader = DataLoader(cohort.dataset("train", "pool", store=True), 16, shuffle=True)
        """
        from benchmark.api.patches import PatchDataset  # It brings in torch.

        if subset not in SPELLINGS:
            raise UserError(f'There is no subset {subset!r}. Use "train", "validation" or "test".')
        if patches not in get_args(Selection):
            raise UserError(f'patches is {patches!r}. Use "tissue", "annotated" or "pool".')
        slides = self._cohort.subset(SPELLINGS[subset])
        if store:
            jobs = [ExtractionJob(s, patches, [None, View(self.patch_size)]) for s in slides]
            for_each("Storing patches", ExtractionJob.fill, jobs)
        return PatchDataset(slides, patches)


def load_cohort(
    data: Path | str,
    *,
    workdir: Path | str = "work_dirs",
    split: Path | str | None = None,
    folds: int | None = None,
    fold: int | None = None,
    cache: Path | str | None = None,
) -> LoadedCohort:
    """Check a cohort, and split it as `run` does in the same work directory.

    Args:
        data: What `--data` takes: a folder with a dataset.toml, a card, or "NAME=FOLDER".
        workdir: Where the split is kept.
        split: A split file, or the name of one of the card's splits.
        folds: Cross-validate in this many folds.
        fold: Which of them to load, from 1.
        cache: Where patches are kept. By default, in the work directory.

    Example:
        >>> cohort = benchmark.load_cohort("/data/mine")
        >>> cohort.dataset("train")[0]["image"].shape
        torch.Size([3, 256, 256])
    """
    require_whole_numbers(fold=fold)
    cohorts = load_folds(data, workdir, split, folds, cache)
    if len(cohorts) == 1 and fold is not None:
        raise UserError(f"fold={fold} needs folds too, since {data} has one fixed split.")
    if len(cohorts) > 1 and fold not in range(1, len(cohorts) + 1):
        raise UserError(f"{data} has {len(cohorts)} folds. Give fold=1 to fold={len(cohorts)}.")
    return LoadedCohort(cohorts[(fold or 1) - 1])


def load_folds(
    data: Path | str,
    workdir: Path | str,
    split: Path | str | None,
    folds: int | None,
    cache: Path | str | None,
) -> list[Cohort]:
    """One cohort a fold, or the one with the fixed split."""
    require_whole_numbers(folds=folds)
    if folds is not None and folds < 2:
        raise UserError(f"folds is {folds}. Give 2 or more, or leave it out for a fixed split.")
    workspace = Workspace.at(workdir, cache).absolute()
    splits = [str(split)] if split else []
    return load_valid_cohorts(find_cards([str(data)], workspace), splits, workspace, folds=folds)


def require_whole_numbers(**arguments: object) -> None:
    """Refuse any argument that is given, and is not an integer."""
    for name, value in arguments.items():
        if isinstance(value, bool) or not isinstance(value, Integral | None):
            raise UserError(f"{name} is {value!r}. Give a whole number.")
