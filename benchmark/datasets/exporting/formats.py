"""Where each format keeps its tiles, and the files that describe them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from benchmark.datasets.cohort import Cohort
from benchmark.datasets.exporting.tiles import Tile
from benchmark.datasets.indexing.measuring import SYNTHETIC_MARK
from benchmark.datasets.splits import SUBSETS
from benchmark.errors import UserError
from benchmark.labels.class_map import IGNORE
from benchmark.text import csv_text

FORMAT = 1
MAX_DATASET_ID = 999
Tiles = Mapping[str, Sequence[Tile]]
"""By slide."""


class Format(Protocol):
    cohorts: Sequence[Cohort]
    """One for each fold."""
    root: Path
    entries: list[str]
    """What it makes in `root`, in the order in which they are moved into place."""
    folders: list[Path]
    ignore_value: int

    def obstacles(self) -> list[Path]:
        """Existing paths that conflict with the export, besides those in `entries`."""

    def places(self, tile: Tile) -> list[tuple[str, str]]:
        """Each place of the tile's image and mask, under `root`."""

    def descriptions(self, tiles: Tiles, has_ignored: bool) -> Iterator[tuple[str, str]]:
        """The place and text of each other file."""


class Png(Format):
    def __init__(self, cohorts: Sequence[Cohort], out: Path) -> None:
        self.cohorts, self.root, self.folders, self.ignore_value = cohorts, out, [out], IGNORE
        self.entries = ["images", "masks", "tiles.csv", "dataset.json"]

    def obstacles(self) -> list[Path]:
        return []

    def places(self, tile: Tile) -> list[tuple[str, str]]:
        return [(f"images/{tile.name}.png", f"masks/{tile.name}.png")]

    def descriptions(self, tiles: Tiles, has_ignored: bool) -> Iterator[tuple[str, str]]:
        yield "tiles.csv", _table(self.cohorts, tiles)
        yield "dataset.json", _json(_about(self.cohorts[0]) | {"ignore": self.ignore_value})


class NnUnet(Format):
    """One dataset a fold, so that not even nnU-Net's planning sees a fold's test slides."""

    def __init__(self, cohorts: Sequence[Cohort], out: Path, dataset_id: int | None) -> None:
        self.cohorts, self.root, card = cohorts, out, cohorts[0].card
        self.ignore_value = len(card.classes)  # nnU-Net requires this one.
        name = re.sub(r"[^A-Za-z0-9-]+", "_", card.name)
        first = 1 if dataset_id is None else dataset_id
        if own := re.fullmatch(r"Dataset(\d{3})_(.+)", out.name):
            self.root, first, name = out.parent, int(own[1]), own[2]
        if dataset_id not in (None, first):
            raise UserError(f"{out} has another number than --dataset-id. Give only one of them.")
        if first not in range(1, last := MAX_DATASET_ID + 2 - len(cohorts)):
            raise UserError(f"The dataset's number is {first}. Give one from 1 to {last - 1}.")
        self.entries = [
            f"Dataset{first + fold:03}_{name}{f'_fold{fold + 1}' if len(cohorts) > 1 else ''}"
            for fold in range(len(cohorts))
        ]
        self.folders = [self.root / entry for entry in self.entries]

    def obstacles(self) -> list[Path]:
        """nnU-Net finds a dataset by its number alone."""
        numbers = (entry.partition("_")[0] for entry in self.entries)
        return [found for number in numbers for found in self.root.glob(f"{number}*")]

    def places(self, tile: Tile) -> list[tuple[str, str]]:
        ends = (
            "Ts" if cohort.split.slides[tile.slide].subset == "test" else "Tr"
            for cohort in self.cohorts
        )
        return [
            (f"{entry}/images{end}/{tile.name}_0000.png", f"{entry}/labels{end}/{tile.name}.png")
            for entry, end in zip(self.entries, ends, strict=True)
        ]

    def descriptions(self, tiles: Tiles, has_ignored: bool) -> Iterator[tuple[str, str]]:
        # Two names have a meaning of their own to nnU-Net.
        names = ["background"] + [
            f"{name} (class)" if name in ("background", "ignore") else name
            for name in self.cohorts[0].card.classes[1:]
        ]
        if has_ignored:
            names.append("ignore")
        for entry, cohort in zip(self.entries, self.cohorts, strict=True):
            train, validation, _ = (
                [tile.name for slide in cohort.subset(subset) for tile in tiles[slide.entry.id]]
                for subset in SUBSETS
            )
            dataset = {
                "channel_names": {"0": "R", "1": "G", "2": "B"},
                "labels": {name: value for value, name in enumerate(names)},
                "numTraining": len(train) + len(validation),
                "file_ending": ".png",
            }
            yield f"{entry}/splits_final.json", _json([{"train": train, "val": validation}])
            yield f"{entry}/tiles.csv", _table([cohort], tiles)
            yield f"{entry}/dataset.json", _json(dataset | _about(cohort))


def _about(cohort: Cohort) -> dict[str, Any]:
    about = cohort.card.model_dump(include={"name", "classes", "mpp", "patch_size"})
    notice = {"description": SYNTHETIC_MARK} if cohort.synthetic else {}
    return {"export_format": FORMAT} | about | notice


def _table(cohorts: Sequence[Cohort], tiles: Tiles) -> str:
    """One row a tile, with a column of subsets for each fold."""
    splits = [cohort.split.anonymous().slides for cohort in cohorts]
    folds = [f"fold{n + 1}" for n in range(len(splits))] if len(splits) > 1 else ["split"]
    rows = [
        [
            *(tile.name, slide, splits[0][slide].patient),
            *(split[slide].subset for split in splits),
            *(tile.x, tile.y, tile.width, tile.height),
        ]
        for slide, own in tiles.items()
        for tile in own
    ]
    return csv_text([["tile", "slide", "patient", *folds, "x", "y", "width", "height"], *rows])


def _json(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"
