"""A cohort's images, masks and split, for other programs."""

from pathlib import Path
from typing import Literal

from benchmark.api.cohorts import load_folds, require_whole_numbers
from benchmark.datasets.exporting.formats import Format, NnUnet, Png
from benchmark.datasets.exporting.writing import Export, write_export
from benchmark.errors import UserError


def export(
    data: Path | str,
    out: Path | str,
    format: Literal["nnunet", "png"] = "png",
    *,
    tile_size: int | None = None,
    dataset_id: int | None = None,
    workdir: Path | str = "work_dirs",
    split: Path | str | None = None,
    folds: int | None = None,
    cache: Path | str | None = None,
) -> Export:
    """Write a cohort's tissue as tiles at the card's resolution, with masks and the split.

    Args:
        data: What `--data` takes.
        out: The folder to write to. For nnU-Net, its `nnUNet_raw` folder or a dataset's own.
        format: "nnunet" for nnU-Net v2, or "png".
        tile_size: The longest side of a tile, in pixels: 1024 by default. It holds whole patches.
        dataset_id: nnU-Net's number for the dataset, 1 by default. Folds count up from it.
        workdir, split, folds, cache: As for `load_cohort`.

    Returns:
        The `folders` that were written, and the number of `tiles`.

    Example:
        >>> benchmark.export("/data/mine", "nnUNet_raw", "nnunet").folders
        [PosixPath('nnUNet_raw/Dataset001_mine')]
    """
    if format not in ("nnunet", "png"):
        raise UserError(f"There is no format {format!r}. Use nnunet or png.")
    if format == "png" and dataset_id is not None:
        raise UserError("--dataset-id is for --format nnunet. Leave it out.")
    require_whole_numbers(tile_size=tile_size, dataset_id=dataset_id)
    cohorts, folder = load_folds(data, workdir, split, folds, cache), Path(out).expanduser()
    layout: Format = (
        Png(cohorts, folder) if format == "png" else NnUnet(cohorts, folder, dataset_id)
    )
    return write_export(layout, tile_size)
