"""`export`: a cohort's images, masks and split, for other programs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from benchmark.cli import options as flags


def export(
    data: flags.OneData,
    format: Annotated[Literal["nnunet", "png"], Option(help="For nnU-Net v2, or plain files.")],
    out: Annotated[Path, Option(help="The folder to write to; for nnU-Net, nnUNet_raw.")],
    tile_size: Annotated[
        int | None, Option(help="A tile's longest side, in pixels.", show_default="1024")
    ] = None,
    dataset_id: Annotated[
        int | None, Option(help="nnU-Net's number for the dataset.", show_default="1")
    ] = None,
    split: Annotated[str | None, Option(help="A split file, or a card's named split.")] = None,
    folds: flags.Folds = None,
    workdir: flags.Workdir = flags.WORKDIR,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Write images, masks and the split at the working resolution, for other programs."""
    from benchmark.api import exporting
    from benchmark.text import counted

    done = exporting.export(
        data,
        out,
        format,
        tile_size=tile_size,
        dataset_id=dataset_id,
        workdir=workdir,
        split=split,
        folds=folds,
        cache=cache,
    )
    if as_json:
        flags.print_json(done._asdict())
    else:
        print(f"Wrote {counted(done.tiles, 'tile')} to {', '.join(map(str, done.folders))}.")
