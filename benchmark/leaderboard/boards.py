"""A folder of boards. Each holds one cohort file, and the entries that were scored on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from benchmark.console import say
from benchmark.datasets.folds import read_splits, write_splits
from benchmark.datasets.splits import Placement, Split
from benchmark.errors import UserError, explain
from benchmark.leaderboard.entries import Entry, faults, make_entry, migrated
from benchmark.scoring import format1
from benchmark.scoring.cohort_record import CohortRecord
from benchmark.scoring.folds import pool_all
from benchmark.scoring.results import COHORT_FILE, Result, RunRecord, result_file
from benchmark.text import counted, first_few, format_settings
from benchmark.workspace import slug

ENTRIES = "entries"


@dataclass(frozen=True)
class Board:
    folder: Path
    cohort: CohortRecord
    old_hashes: format1.Hashes | None = None
    """Given if its cohort file has format 1."""
    entries: dict[Path, Entry] = field(default_factory=dict)
    """The valid ones, with their scores by today's rule."""

    def faults(self, entry: Entry, file: Path) -> Iterator[str]:
        """Why an entry in `file` cannot be on this board."""
        wrong = list(faults(entry, self.cohort, self.old_hashes))
        yield from wrong
        # A cohort file of format 1 has no hash of all the bytes, so its entries must agree.
        contents = {COHORT_FILE: self.cohort.content}
        contents |= {path.name: each.content for path, each in self.entries.items() if path != file}
        others = [name for name, each in contents.items() if each not in (None, entry.content)]
        if entry.content and others and not wrong:
            yield f"One of its slides has other content than {others[0]} records."


def read_boards(root: Path, only: Sequence[Path] = ()) -> tuple[list[Board], list[str]]:
    """The boards with their valid entries, and every fault found, each naming its file."""
    files: dict[Path, list[Path]] = defaultdict(list)
    if not (only or root.is_dir()):
        raise UserError(f"{root} is not a folder. Give the folder of boards with --boards.")
    for file in [file for given in only or [root] for file in _entry_files(given)]:
        is_placed = file.absolute().parent.name == ENTRIES
        files[file.absolute().parents[1] if is_placed else _board_of(file, root)].append(file)
    boards, found = [], list[str]()
    for folder, own in files.items():
        try:
            board = _open_board(folder)
        except UserError as error:
            found.append(str(error))
            continue
        for file in own:
            found += _admit(board, file)
        boards.append(board)
    return boards, found


def _entry_files(path: Path) -> list[Path]:
    """A file, or the entries of a folder of boards, of one board or of its entries."""
    if not path.is_dir():
        return [path]
    patterns = (f"*/{ENTRIES}/[!.]*", f"{ENTRIES}/[!.]*") if path.name != ENTRIES else ("[!.]*",)
    return sorted(file for pattern in patterns for file in path.glob(pattern))


def add_entries(
    root: Path,
    runs: Sequence[Path],
    name: str | None,
    link: str | None,
    board: str | None,
    replace: bool,
    citation: str | None = None,
) -> list[Path]:
    """One entry for each model, recipe and cohort. Nothing is written unless all can be.

    Each of `runs` is a run's folder, its result file, or any folder that has runs below it.
    """
    groups: dict[str, list[Result]] = defaultdict(list)
    files = dict.fromkeys(file.resolve() for run in runs for file in _result_files(run))
    for result in pool_all(map(_test_result, files)):
        groups[result.kind].append(result)
    planned: dict[Path, Entry] = {}
    boards: dict[Path, Board] = {}
    unchanged: set[Path] = set()
    names = _default_names({kind: results[0] for kind, results in groups.items()})
    for kind, results in groups.items():
        try:
            entry = make_entry(results, name or names[kind], link, citation)
        except ValidationError as error:
            raise UserError(f"The entry is not valid: {explain(error)}.") from None
        cohort = results[0].cohort
        if cohort.fold:
            raise UserError(
                f"{entry.name} was scored on fold {cohort.fold} of {cohort.name} alone. "
                "A board takes only whole cross-validations."
            )
        folder = root / slug(board or _board_name(cohort))
        if folder not in boards:
            boards[folder] = _board_to_join(folder, cohort)
        joined = boards[folder]
        if cohort.digest == joined.cohort.digest:  # The same patients, perhaps by other names.
            entry.split_hash = joined.cohort.split_hash
        origin = f"-from-{results[0].run.cohort.name}" if entry.trained_on else ""
        stem = slug(entry.name + origin).lower() + ("-demo" if entry.notice else "")
        file = folder / ENTRIES / f"{stem}.json"
        if wrong := list(joined.faults(entry, file)):
            raise UserError(
                f"{entry.name} cannot join {folder}. {' '.join(wrong)} --board NAME starts another."
            )
        if file in planned:
            one, other = (each.seeds[0].key for each in (planned[file], entry))
            raise UserError(
                f"The runs {one} and {other} differ in more than their seed (in recipe, code or "
                f"slides), and both would be {file}. Add each with its own --name."
            )
        if file.exists() and not replace:
            stored = joined.entries.get(file)
            if not (stored and _is_within(stored, entry)):
                raise UserError(
                    f"{file} holds {_clash(stored, entry)}. "
                    "Choose another --name, or pass --replace."
                )
            entry.link, entry.citation = link or stored.link, citation or stored.citation
            if len({(len(each.seeds), each.link, each.citation) for each in (stored, entry)}) == 1:
                unchanged.add(file)
        planned[file] = joined.entries[file] = entry
    for folder, joined in boards.items():
        if not (folder / COHORT_FILE).exists():
            joined.cohort.save(folder / COHORT_FILE)
    for file in planned.keys() - unchanged:
        planned[file].save(file)
    return list(planned)


def write_split(folder: Path, out: Path) -> None:
    """Write a board's split, or its folds, as a file for `--split`. It names no patient."""
    cohort = _open_board(folder).cohort
    splits = [
        Split(
            {
                name: Placement("", slide.subset_in(fold) if fold else slide.subset)
                for name, slide in cohort.slides.items()
            }
        )
        for fold in (range(1, cohort.folds + 1) if cohort.folds else [0])
    ]
    if not out.exists():
        write_splits(splits, out)
    elif read_splits(out) != splits:
        raise UserError(f"{out} holds another split, and is kept. Give another --out.")


def _board_name(cohort: CohortRecord) -> str:
    return f"{cohort.name}-{cohort.folds}-folds" if cohort.folds else cohort.name


def _default_names(results: dict[str, Result]) -> dict[str, str]:
    """For each kind, the model's title and the settings that set it apart on its board."""
    by_title: dict[object, dict[str, RunRecord]] = defaultdict(dict)
    for kind, result in results.items():
        run = result.run
        place = _board_name(result.cohort), run.cohort.name, bool(result.notice)
        by_title[run.title, place][kind] = run
    names = {}
    for runs in by_title.values():
        for kind, run in runs.items():
            own = run.changes_among(runs.values())
            if run.cohort.fold:
                own["fold"] = run.cohort.fold
            names[kind] = f"{run.title} ({format_settings(own)})" if own else run.title
    return names


def _board_to_join(folder: Path, cohort: CohortRecord) -> Board:
    """The board with its valid entries, or a new one for `cohort`."""
    if not (folder / COHORT_FILE).exists():
        return Board(folder, cohort)
    board = _open_board(folder)
    for file in sorted(folder.glob(f"{ENTRIES}/[!.]*")):
        _admit(board, file)
    return board


def _is_within(stored: Entry, new: Entry) -> bool:
    """Whether `new` has all that `stored` has, so that nothing is lost by writing it.

    What earlier releases did not record is not compared, and nor are the keys of format 1.
    """
    absent = {"plugins", "encoder_cost", "training_cohort"} - stored.model_fields_set
    absent |= {
        name for name in ("link", "citation") if not all(getattr(e, name) for e in (stored, new))
    }
    # Scores and a search's choices follow from the seeds.
    ignored = {*absent, "seeds", "scores", "search"}
    seeds = [each.model_dump(exclude={"key"}) for each in new.seeds]
    return stored.model_dump(exclude=ignored) == new.model_dump(exclude=ignored) and all(
        each.model_dump(exclude={"key"}) in seeds for each in stored.seeds
    )


def _clash(stored: Entry | None, new: Entry) -> str:
    """What writing `new` would lose."""
    if not (stored and stored.shares_runs(new)):
        return "another entry"
    if lost := sorted({each.seed for each in stored.seeds} - {each.seed for each in new.seeds}):
        return f"seed {first_few(map(str, lost))} too, whose runs were not given"
    if any(seed not in new.seeds for seed in stored.seeds):
        return "runs of the same keys with other counts, hours or machines"
    return "these runs with another link, citation or cost"


def _admit(board: Board, file: Path) -> list[str]:
    """Put the entry on the board, unless it has faults, which are returned."""
    if file.parent.name == ENTRIES and file.suffix != ".json":
        return [f"{file} is among the entries, and its name does not end in .json. Move it."]
    try:
        entry = Entry.load(file)
    except UserError as error:
        return [str(error)]
    if not (wrong := list(board.faults(entry, file))):
        board.entries[file] = migrated(entry, board.cohort)
    return [f"{file} ({entry.name}): {fault}" for fault in wrong]


def _board_of(file: Path, root: Path) -> Path:
    """For an entry that lies anywhere: the board with its cohort file, or else with its slides."""
    entry = Entry.load(file)
    boards = [_open_board(each.parent) for each in sorted(root.glob(f"*/{COHORT_FILE}"))]
    exact = [b.folder for b in boards if entry.cohort in (b.cohort.digest, *(b.old_hashes or ()))]
    alike = [b.folder for b in boards if b.cohort.slides.keys() & entry.seeds[0].counts]
    if not exact + alike:
        raise UserError(f"No board in {root} has the cohort of {file}.")
    return (exact + alike)[0]


def _open_board(folder: Path) -> Board:
    if not (file := folder / COHORT_FILE).is_file():
        raise UserError(f"{file} is missing. `check` writes it.")
    cohort = CohortRecord.load(file)
    split = Split(
        {name: Placement(each.patient, each.subset) for name, each in cohort.slides.items()}
    )
    if cohort.fold:
        raise UserError(f"{file} describes only fold {cohort.fold}. `check --folds` writes all.")
    if (cohort.pooled().split_hash if cohort.folds else split.hash) != cohort.split_hash:
        raise UserError(f"{file} has been edited: its slides do not give its split's hash.")
    return Board(folder, cohort, format1.hashes(file))


def _result_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = sorted(path.rglob(result_file(path, "test").name))
    if not files:
        raise UserError(f"{path} holds no test result. Give the folder of a finished run.")
    runs = {folder for folder in path.rglob("seed*-*") if folder.is_dir()}
    if unfinished := sorted(runs - {file.parent for file in files}):
        say(
            f"Note: left out, for lack of a test result: {counted(len(unfinished), 'run')} "
            f"({first_few(map(str, unfinished))}).",
            "yellow",
        )
    return files


def _test_result(file: Path) -> Result:
    if (result := Result.load(file)).subset != "test":
        raise UserError(f"{file} holds no test result. Give the folder of a finished run.")
    return result
