"""`download`: a public cohort, ready for `--data`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from benchmark.cli import options as flags


def download(
    name: Annotated[str, Argument(help="A built-in dataset, or a card that has [[sources]].")],
    to: Annotated[Path, Option(metavar="DIR", help="The data folder.")],
    slides: Annotated[
        str | None, Option(metavar="A,B", help="Only these slides, as a cohort of their own.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Accept the size and the licences.")] = False,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Use this in place of the providers' addresses.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Download and verify a public cohort. Run it again to resume."""
    from benchmark.datasets.downloads.download import download_cohort
    from benchmark.text import counted

    if slides is not None and not flags.names(slides):
        raise BadParameter("it names no slide.", param_hint="--slides")
    done = download_cohort(name, to, flags.names(slides), yes, mirror)
    if as_json:
        flags.print_json(asdict(done))
    else:
        print(f"{done.dataset}: {counted(len(done.files), 'file')}, {done.downloaded:,} new.")
        print(f"Next: python -m benchmark check --data {shlex.quote(str(done.folder))}")
