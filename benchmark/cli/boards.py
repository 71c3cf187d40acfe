"""`leaderboard add`, `verify`, `build` and `split`."""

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
    citation: Annotated[
        str | None, Option(metavar="TEXT", help="The work to cite for its method.")
    ] = None,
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

    files = add_entries(root, runs, name, link, board, replace, citation)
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
    """Render README.md, index.html and a page for each entry, if every entry can be verified."""
    from benchmark.leaderboard.site import build_site

    pages = build_site(root, check)
    if as_json:
        flags.print_json({"files": pages})
    else:
        print(f"{pages[0]}, {pages[1]} and the pages that it links to are up to date.")


@app.command(cls=flags.StrictCommand)
def split(
    board: Annotated[Path, Argument(help="A board's folder.")],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    as_json: flags.Json = False,
) -> None:
    """Write a board's split or folds. A run with that file as --split can join the board."""
    from benchmark.leaderboard.boards import write_split

    write_split(board, out)
    if as_json:
        flags.print_json({"file": out})
    else:
        print(f"Wrote {out}.")
