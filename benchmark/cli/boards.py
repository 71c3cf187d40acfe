"""`leaderboard add`, `verify` and `build`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from benchmark.cli import options as flags

app = Typer(
    help="Enter results on a board, verify entries, and render the boards.", no_args_is_help=True
)
BOARDS = Path("leaderboards")
Boards = Annotated[Path, Option("--boards", help="The folder that holds the boards.")]


@app.command(cls=flags.StrictCommand)
def add(
    runs: Annotated[
        list[Path],
        Argument(help="Runs, or folders of runs. A model's seeds and folds share an entry."),
    ],
    name: Annotated[
        str | None, Option(help="The entry's name.", show_default="the model's")
    ] = None,
    link: Annotated[str | None, Option(metavar="URL", help="Its paper or code.")] = None,
    board: Annotated[
        str | None, Option(help="The board to join.", show_default="the cohort's")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace an entry of the same name.")
    ] = False,
    root: Boards = BOARDS,
    as_json: flags.Json = False,
) -> None:
    """Write an entry for each model. Then render the boards with `build`."""
    from benchmark.leaderboard.boards import add_entries

    files = add_entries(root, runs, name, link, board, replace)
    if as_json:
        flags.print_json({"entries": files})
    else:
        print("\n".join(f"Wrote {file}." for file in files))


@app.command(cls=flags.StrictCommand)
def verify(
    entries: Annotated[
        list[Path] | None, Argument(help="Entry files or boards.", show_default="all")
    ] = None,
    root: Boards = BOARDS,
    as_json: flags.Json = False,
) -> None:
    """Recompute every score, and check each entry against its cohort file. Exits 1 on a fault."""
    from benchmark.leaderboard.boards import read_boards

    boards, faults = read_boards(root, entries or ())
    verified = [file for board in boards for file in board.entries]
    if as_json:
        flags.print_json({"verified": verified, "problems": faults})
    else:
        for fault in faults:
            print(f"Refused: {fault}")
        print(f"Entries verified: {len(verified)}.")
    if faults:
        raise Exit(1)


@app.command(cls=flags.StrictCommand)
def build(
    check: Annotated[
        bool, Option("--check", help="Write nothing; exit 1 if a page is out of date.")
    ] = False,
    root: Boards = BOARDS,
    as_json: flags.Json = False,
) -> None:
    """Render the boards as README.md and index.html, if every entry can be verified."""
    from benchmark.errors import UserError
    from benchmark.leaderboard.boards import read_boards
    from benchmark.leaderboard.pages import TITLE, render
    from benchmark.storage import atomic_write_text

    boards, faults = read_boards(root)
    if faults:
        raise UserError("\n".join(["Nothing was rendered, since entries were refused:", *faults]))
    pages = render(boards, root)
    present = {file: file.read_text("utf-8") for file in pages if file.exists()}
    if others := [file for file, text in present.items() if TITLE not in text]:
        raise UserError(f"{others[0]} is not a rendered board, and is kept. Give another --boards.")
    stale = [file for file in pages if present.get(file) != pages[file]]
    if check and stale:
        raise UserError(f"{' and '.join(map(str, stale))}: out of date. Run `leaderboard build`.")
    for file in stale:
        atomic_write_text(file, pages[file])
    if as_json:
        flags.print_json({"files": list(pages)})
    else:
        print(f"{' and '.join(map(str, pages))} are up to date.")
