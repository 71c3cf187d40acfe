"""What a download would do: the files that are wanted, where they go, and on which terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal
from wcmatch import glob

from benchmark.datasets.card import CARD_FILE, Card
from benchmark.datasets.discovery.files import GLOB_FLAGS
from benchmark.datasets.downloads.client import Client
from benchmark.datasets.downloads.providers import SourceFiles, list_files
from benchmark.datasets.downloads.transfer import Transfer
from benchmark.datasets.naming import Selection, folded, slide_id
from benchmark.datasets.splits import read_split
from benchmark.errors import UserError
from benchmark.text import counted, some


@dataclass(frozen=True)
class SourcePlan:
    """The files to download from one source."""

    listing: SourceFiles
    transfers: list[Transfer]
    unavailable: dict[str, str]


@dataclass(frozen=True)
class DownloadPlan:
    card: Card
    sources: list[SourcePlan]
    slides: dict[str, Path]
    """Where each of the cohort's slides is or would be, wanted or not, by its id."""
    total: int
    """How many slides the whole cohort has."""

    @property
    def transfers(self) -> list[Transfer]:
        return [each for planned in self.sources for each in planned.transfers]

    def bytes_left(self) -> int:
        return sum(max((each.size or 0) - each.received(), 0) for each in self.transfers)

    def describe(self) -> Iterator[str]:
        for planned in self.sources:
            source, sizes = planned.listing.source, [each.size for each in planned.transfers]
            size = decimal(sum(filter(None, sizes)))
            if None in sizes:
                size = f"over {size}" if any(sizes) else "of a size that is not stated"
            yield f"{source.title}: {counted(len(sizes), 'file')}, {size}"
            yield f"  Licence: {planned.listing.licence}"
            yield f"  Cite: {source.citation}"
            if source.note:
                yield f"  Note: {source.note}"
            if planned.unavailable:
                yield f"  Not available: {some(planned.unavailable)}"


def make_plan(card: Card, root: Path, slides: Sequence[str], client: Client) -> DownloadPlan:
    """Ask the providers. If `slides` names any, the other slides and their labels are left out."""
    listings = [list_files(source, client) for source in card.sources]
    paths = [p for each in listings for p in (*(f.path for f in each.files), *each.unavailable)]
    if len({folded(path) for path in (*paths, CARD_FILE)}) <= len(paths):
        raise UserError(f"The sources of {card.file} would write one file twice. Rename one.")
    ids = {p: slide_id(p, card) for p in glob.globfilter(paths, card.slides, flags=GLOB_FLAGS)}
    include, exclude = Selection(card.include or ["*"], card), Selection(card.exclude, card)
    cohort = [p for p in ids if include.holds(Path(p).name) and not exclude.holds(Path(p).name)]
    chosen = Selection(slides or ["*"], card)
    wanted = {folded(ids[path]) for path in cohort if chosen.holds(Path(path).name)}
    if slides and not ids:
        raise UserError(f"The slides of {card.name} do not come one by one. Leave out --slides.")
    if slides and chosen.unmatched:
        raise UserError(
            f"--slides: {card.name} has no slide called {some(chosen.unmatched.values())}. "
            f"It has {some((ids[path] for path in cohort), 3)}."
        )
    unwanted = set(map(folded, ids.values())) - wanted

    # Another client may have left slides in other folders, and they are too large to get twice.
    here = glob.glob(card.slides, root_dir=root, flags=GLOB_FLAGS | glob.NODIR)
    elsewhere = {Path(path).name: root / path for path in here}
    targets = {path: root / path for path in paths}
    targets |= {p: elsewhere.get(Path(p).name, root / p) for p in ids if not (root / p).exists()}

    def is_wanted(path: str) -> bool:
        return folded(slide_id(path, card)) not in unwanted

    sources = [
        SourcePlan(
            listing,
            [
                Transfer(f, targets[f.path], root, client)
                for f in listing.files
                if is_wanted(f.path)
            ],
            {
                path: cause
                for path, cause in listing.unavailable.items()
                if is_wanted(path) and not targets[path].exists()
            },
        )
        for listing in listings
    ]
    known = {ids[path] for path in cohort} | set(
        read_split(card.split).slides if card.split else ()
    )
    total = len({folded(slide_id(name, card)) for name in known if not exclude.holds(name)})
    plan = DownloadPlan(card, sources, {ids[path]: targets[path] for path in cohort}, total)
    with client.connections() as pool:
        list(pool.map(Transfer.measure, plan.transfers))
    return plan
