"""Downloading a cohort into a folder that `--data` takes."""

import re
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout
from rich.filesize import decimal

from benchmark.console import console, meter, say
from benchmark.datasets.card import CARD_FILE, Card, built_in_card, built_in_names, find_card
from benchmark.datasets.downloads.client import Client, DownloadError
from benchmark.datasets.downloads.folder_card import (
    has_edited_card,
    mark_unfinished,
    subset_prefix,
    write_card,
)
from benchmark.datasets.downloads.plan import DownloadPlan, make_plan
from benchmark.datasets.downloads.transfer import STATE_FOLDER, Transfer
from benchmark.datasets.naming import first_match
from benchmark.datasets.splits import SUBSETS
from benchmark.errors import UserError
from benchmark.storage import lock
from benchmark.text import counted, first_few

MAX_FAILURES = 6
"""After this many failed files in a row, the provider is taken to be down."""


@dataclass(frozen=True)
class Download:
    dataset: str
    """The name that results on the folder will carry."""
    folder: Path
    """What to give to `--data`."""
    files: list[Path]
    downloaded: int
    """How many of the files were not there before."""
    sources: list[dict[str, str]]
    """The title, licence, citation, page and note of each."""


def download_cohort(
    name: str,
    to: Path | str,
    slides: Sequence[str] = (),
    yes: bool = False,
    mirror: str | None = None,
) -> Download:
    """Download a public cohort, or finish an earlier download. Every file is verified.

    Args:
        name: A built-in dataset, or the path of a card that has `[[sources]]`.
        to: The data folder.
        slides: Ids, file names or patterns of the only slides to get. The folder then holds a
            subset, which has a name of its own.
        yes: Accept the size and the licences without being asked.
        mirror: An address to use in place of each provider's scheme and host.

    Example:
        >>> download_cohort("tls-starter", "/data/tls", yes=True).folder
        PosixPath('/data/tls')
    """
    card, root = _card_with_sources(name), Path(to).expanduser().absolute()
    if mirror is not None and not re.match(r"https?://[^/\s]", mirror):
        raise UserError(f"--mirror {mirror}: give an address that starts with https:// or http://.")
    _require_usable(root, card, bool(slides))
    client = Client(mirror)
    plan = make_plan(card, root, slides, client)
    say("\n".join(plan.describe()))
    pending = [each for each in plan.transfers if not each.is_done()]
    if pending:
        _require_disk_space(root, plan.bytes_left())
        if not yes:
            _ask(f"Download {decimal(plan.bytes_left())} to {root}, on these terms?")
    try:
        held = lock(root / STATE_FOLDER / "download", wait=False).acquire()
    except Timeout:
        raise UserError(f"Another download is writing to {root}. Let it finish.") from None
    with held:
        if plan.slides and (pending or not plan.is_available) and _may_mark(card, root):
            mark_unfinished(card, root)
        downloaded, failures = _transfer(pending, f"Downloading {card.name}", client)
        _require_complete(plan, failures, root)
        _update_card(plan, root, bool(slides))
    return Download(
        find_card(str(root)).name,
        root,
        [each.target for each in plan.transfers],
        downloaded,
        [
            planned.listing.source.model_dump(include={"title", "citation", "page", "note"})
            | {"licence": planned.listing.licence}
            for planned in plan.sources
        ],
    )


def _card_with_sources(name: str) -> Card:
    is_path = name.lower() not in built_in_names() and Path(name).expanduser().exists()
    card = find_card(name) if is_path else built_in_card(name)
    if not card.sources:
        public = [each for each in built_in_names() if built_in_card(each).sources]
        raise UserError(
            f"{card.name} cannot be downloaded: {card.file} has no [[sources]]. "
            f"Choose from: {', '.join(public)}."
        )
    return card


def _require_usable(root: Path, card: Card, is_subset: bool) -> None:
    if not (nearest := _nearest_existing(root)).is_dir():
        raise UserError(f"{nearest} is a file. Give --to a folder.")
    if not (root / CARD_FILE).exists():
        return
    present = find_card(str(root))
    if present.stands_for != card.stands_for and not present.name.startswith(subset_prefix(card)):
        raise UserError(f"{root} holds another cohort, {present.name}. Give --to another folder.")
    if is_subset and _has_users_card(card, root):
        raise UserError(
            f"--slides would replace {present.file}. Move it away, or give --to another folder."
        )


def _nearest_existing(root: Path) -> Path:
    return next(each for each in (root, *root.parents) if each.exists())


def _has_users_card(card: Card, root: Path) -> bool:
    return has_edited_card(root) or card.file.resolve() == (root / CARD_FILE).resolve()


def _may_mark(card: Card, root: Path) -> bool:
    """A finished subset keeps its card, and so stays usable while more slides arrive."""
    is_subset = (root / CARD_FILE).exists() and find_card(str(root)).is_subset
    return not (is_subset or _has_users_card(card, root))


def _require_disk_space(root: Path, needed: int) -> None:
    free = shutil.disk_usage(_nearest_existing(root)).free
    if needed > free:
        raise UserError(
            f"The download needs {decimal(needed)}, and the disk of {root} has {decimal(free)} "
            "free. Make room, give --to another folder, or take fewer slides with --slides."
        )


def _ask(question: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise UserError("There is no terminal to ask at. Pass --yes to accept the terms above.")
    if console.input(f"{question} [y/N] ", markup=False).strip().lower() not in ("y", "yes"):
        raise UserError("Nothing was downloaded.")


def _transfer(pending: list[Transfer], label: str, client: Client) -> tuple[int, dict[str, str]]:
    """How many files were downloaded, and for the path of each that failed, why."""
    failures: dict[str, str] = {}
    active: set[Transfer] = set()
    ended: list[tuple[Transfer, bool]] = []

    def run(transfer: Transfer) -> bool:
        if sum(not worked for _, worked in ended[-MAX_FAILURES:]) == MAX_FAILURES:
            return False
        active.add(transfer)
        try:
            return transfer.run()
        except DownloadError as error:
            failures[transfer.file.path] = str(error)
            return False
        except OSError as error:
            raise UserError(
                f"{transfer.target} cannot be written: {error.strerror}. Fix that, and run the "
                "command again. It will resume."
            ) from error
        finally:
            active.remove(transfer)
            ended.append((transfer, transfer.file.path not in failures))

    downloaded, total = 0, sum(each.size or 0 for each in pending)
    received = {each: each.received() for each in pending}
    with meter() as progress, client.connections() as pool:
        waiting = {pool.submit(run, each): each for each in pending}
        while waiting:
            received |= {each: each.received() for each in active.copy()}
            done = sum(received.values())
            detail = f"{decimal(done)}, {len(ended)} of {counted(len(pending), 'file')}"
            progress.show(label, done, max(total, done, 1), detail)
            for finished in wait(waiting, timeout=0.5).done:
                downloaded += finished.result()
                transfer = waiting.pop(finished)
                received[transfer] = transfer.received()
    return downloaded, failures


def _require_complete(plan: DownloadPlan, failures: dict[str, str], root: Path) -> None:
    lines = []
    for planned in plan.sources:
        missing = [each.file.path for each in planned.transfers if not each.is_done()]
        if not (missing or planned.unavailable):
            continue
        source = planned.listing.source
        causes = {
            path: failures[path] for path in missing if path in failures
        } | planned.unavailable
        number = counted(len(missing) + len(planned.unavailable), "file")
        lines.append(f"{source.title}: {number} could not be downloaded.")
        lines += [f"  {path}: {cause}." for path, cause in list(causes.items())[:MAX_FAILURES]]
        lines.append(
            f"  By hand, get them from {source.page} and put them at those paths in {root}."
        )
    if plan.unlisted:
        pages = ", ".join(planned.listing.source.page for planned in plan.sources)
        lines.append(
            f"No source lists {len(plan.unlisted)} of the {plan.total} slides: "
            f"{first_few(plan.unlisted)}. Get them by hand from {pages}, or take the others with "
            '--slides "*".'
        )
    if lines:
        raise UserError(
            "\n".join([*lines, "Run the command again to resume. Good files are kept."])
        )


def _update_card(plan: DownloadPlan, root: Path, some_only: bool) -> None:
    """Write the folder's card, unless the user has one."""
    card, file = plan.card, root / CARD_FILE
    if _has_users_card(card, root):
        say(f"{file} is left as it is, and decides which slides are used.", "yellow")
        return
    subset = plan.slides if some_only and len(plan.slides) < plan.total else []
    write_card(card, root, subset, plan.total)
    if subset:
        say(f"The folder holds {len(subset)} of {plan.total} slides, and is a cohort of its own.")
        if len({first_match(card.patient, slide) or slide for slide in subset}) < len(SUBSETS):
            say("A run needs 3 patients with foreground. Add slides with --slides.", "yellow")
