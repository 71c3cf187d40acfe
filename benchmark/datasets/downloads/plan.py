"""What a download would do: the files that are wanted, where they go, and on which terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal
from wcmatch import glob

from benchmark.datasets.card import CARD_FILE, Card
from benchmark.datasets.discovery.files import GLOB_FLAGS
from benchmark.datasets.downloads.client import Client
from benchmark.datasets.downloads.providers import RemoteFile, SourceFiles, list_files
from benchmark.datasets.downloads.transfer import Transfer
from benchmark.datasets.naming import Selection, folded, slide_id
from benchmark.datasets.splits import read_split
from benchmark.errors import UserError
from benchmark.text import counted, first_few


@dataclass(frozen=True)
class SourcePlan:
    """The files to download from one source."""

    listing: SourceFiles
    transfers: list[Transfer]
    unavailable: dict[str, str]
    unverified: list[str]
    """The paths of files that are here, and that the provider no longer lists."""


@dataclass(frozen=True)
class DownloadPlan:
    card: Card
    sources: list[SourcePlan]
    slides: list[str]
    """The ids of the cohort's slides that the folder will hold."""
    total: int
    """How many slides the whole cohort has."""
    unlisted: list[str]
    """The slides of the card's split that no source lists, and that are not here."""

    @property
    def transfers(self) -> list[Transfer]:
        return [each for planned in self.sources for each in planned.transfers]

    @property
    def is_available(self) -> bool:
        return not (self.unlisted or any(planned.unavailable for planned in self.sources))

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
                yield f"  Not available: {first_few(planned.unavailable)}"
            if planned.unverified:
                yield f"  Not listed, and so kept unverified: {first_few(planned.unverified)}"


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
            f"--slides: {card.name} has no slide called {first_few(chosen.unmatched.values())}. "
            f"It has {first_few((ids[path] for path in cohort), 3)}."
        )

    # Another client may have left slides in other folders, and they are too large to get twice.
    here = glob.glob(card.slides, root_dir=root, flags=GLOB_FLAGS | glob.NODIR)
    elsewhere = {Path(path).name: root / path for path in here}
    targets = {path: root / path for path in paths}
    targets |= {p: elsewhere.get(Path(p).name, root / p) for p in ids if not (root / p).exists()}

    # Slides that are already here belong to any subset, so they too are verified and labelled.
    wanted |= {folded(ids[path]) for path in cohort if targets[path].exists()}
    unwanted = set(map(folded, ids.values())) - wanted
    targets = {p: to for p, to in targets.items() if folded(slide_id(p, card)) not in unwanted}
    sources = [_source_plan(listing, targets, root, client) for listing in listings]

    known = {ids[path] for path in cohort} | set(
        read_split(card.split).slides if card.split else ()
    )
    total = len({folded(slide_id(name, card)) for name in known if not exclude.holds(name)})
    found = {folded(slide_id(name, card)) for name in (*ids, *here)}
    unlisted = sorted(
        name
        for name in known
        if include.holds(name) and not exclude.holds(name)
        if ids and not slides and folded(slide_id(name, card)) not in found
    )
    kept = sorted({ids[path] for path in cohort if path in targets})
    plan = DownloadPlan(card, sources, kept, total, unlisted)
    with client.connections() as pool:
        list(pool.map(Transfer.measure, plan.transfers))
    return plan


def _source_plan(
    listing: SourceFiles, targets: dict[str, Path], root: Path, client: Client
) -> SourcePlan:
    """`targets` has the paths that are wanted. A file that was put there by hand is taken."""

    def transfers(files: list[RemoteFile]) -> list[Transfer]:
        return [Transfer(f, targets[f.path], root, client) for f in files if f.path in targets]

    plan = SourcePlan(listing, transfers(listing.files), {}, [])
    for path in filter(targets.__contains__, listing.unavailable):
        cause = listing.unavailable[path]
        if not targets[path].exists():
            plan.unavailable[path] = cause
        elif path not in listing.namesakes:
            plan.unverified.append(path)
        elif match := next(filter(Transfer.is_here, transfers(listing.namesakes[path])), None):
            plan.transfers.append(match)
        else:
            plan.unavailable[path] = f"{cause}; {targets[path]} is none of them"
    return plan
