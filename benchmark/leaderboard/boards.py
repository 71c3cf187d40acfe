"""A folder of boards. Each holds one cohort file, and the entries that were scored on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from benchmark.datasets.splits import Placement, Split
from benchmark.errors import UserError, explain
from benchmark.leaderboard.entries import Entry, faults, make_entry
from benchmark.scoring.results import COHORT_FILE, CohortRecord, Result, result_file
from benchmark.workspace import slug

ENTRIES = "entries"


@dataclass(frozen=True)
class Board:
    folder: Path
    cohort: CohortRecord
    entries: dict[Path, Entry]


def read_boards(root: Path, only: Sequence[Path] = ()) -> tuple[list[Board], list[str]]:
    """The boards with their sound entries, and every fault found, each naming its file."""
    files: dict[Path, list[Path]] = defaultdict(list)
    if not (only or root.is_dir()):
        raise UserError(f"{root} is not a folder. Give the folder of boards with --boards.")
    for file in only or sorted(root.glob(f"*/{ENTRIES}/[!.]*")):
        is_placed = file.absolute().parent.name == ENTRIES
        files[file.absolute().parents[1] if is_placed else _board_of(file, root)].append(file)
    boards, found = [], list[str]()
    for folder, own in files.items():
        try:
            board = Board(folder, _read_cohort(folder), {})
        except UserError as error:
            found.append(str(error))
            continue
        for file in own:
            found += _admit(board, file)
        boards.append(board)
    return boards, found


def add_entries(
    root: Path,
    runs: Sequence[Path],
    name: str | None,
    link: str | None,
    board: str | None,
    replace: bool,
) -> list[Path]:
    """One entry for each model, recipe and cohort. Nothing is written unless all can be."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in map(_test_result, dict.fromkeys(run.resolve() for run in runs)):
        groups[result.kind].append(result)
    planned: dict[Path, Entry] = {}
    cohorts: dict[Path, CohortRecord] = {}
    for results in groups.values():
        try:
            entry = make_entry(results, name, link)
        except ValidationError as error:
            raise UserError(f"The entry is not valid: {explain(error)}.") from None
        cohort = results[0].cohort
        folder = root / slug(board or cohort.name)
        cohorts.setdefault(
            folder, _read_cohort(folder) if (folder / COHORT_FILE).exists() else cohort
        )
        if wrong := list(faults(entry, cohorts[folder])):
            raise UserError(
                f"{entry.name} cannot join {folder}. {' '.join(wrong)} --board NAME starts another."
            )
        origin = f"-from-{results[0].run.cohort.name}" if entry.trained_on else ""
        stem = slug(entry.name + origin).lower() + "-demo" * bool(entry.notice)
        file = folder / ENTRIES / f"{stem}.json"
        if file in planned:
            one, other = (each.seeds[0].key for each in (planned[file], entry))
            raise UserError(
                f"The runs {one} and {other} differ in more than their seed, and both would be "
                f"{file}. Add each with its own --name."
            )
        if file.exists() and not replace and Entry.load(file) != entry:
            raise UserError(
                f"{file} holds another entry. Choose another --name, or pass --replace."
            )
        planned[file] = entry
    for folder, cohort in cohorts.items():
        if not (folder / COHORT_FILE).exists():
            cohort.save(folder / COHORT_FILE)
    for file, entry in planned.items():
        entry.save(file)
    return list(planned)


def _admit(board: Board, file: Path) -> Iterator[str]:
    try:
        entry = Entry.load(file)
    except UserError as error:
        yield str(error)
        return
    wrong = [f"{file} ({entry.name}): {fault}" for fault in faults(entry, board.cohort)]
    yield from wrong
    if not wrong:
        board.entries[file] = entry


def _board_of(file: Path, root: Path) -> Path:
    """For an entry that lies anywhere: the board with its cohort file, or else with its slides."""
    entry = Entry.load(file)
    cohorts = {
        each.parent: _read_cohort(each.parent) for each in sorted(root.glob(f"*/{COHORT_FILE}"))
    }
    exact = [folder for folder, cohort in cohorts.items() if cohort.digest == entry.cohort]
    alike = [
        folder for folder, cohort in cohorts.items() if cohort.slides.keys() & entry.seeds[0].counts
    ]
    if not exact + alike:
        raise UserError(f"No board in {root} has the cohort of {file}.")
    return (exact + alike)[0]


def _read_cohort(folder: Path) -> CohortRecord:
    if not (file := folder / COHORT_FILE).is_file():
        raise UserError(f"{file} is missing. `check` writes it.")
    cohort = CohortRecord.load(file)
    split = Split(
        {name: Placement(each.patient, each.part) for name, each in cohort.slides.items()}
    )
    if split.hash != cohort.split_hash:
        raise UserError(f"{file} has been edited: its slides do not give its split's hash.")
    return cohort


def _test_result(folder: Path) -> Result:
    file = folder if folder.is_file() else result_file(folder, "test")
    if not file.is_file() or (result := Result.load(file)).part != "test":
        raise UserError(f"{folder} holds no test result. Give the folder of a finished run.")
    return result
