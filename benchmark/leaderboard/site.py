"""Writing the pages beside the boards, without touching any file that is not one of them."""

import re
from contextlib import suppress
from pathlib import Path

from benchmark.errors import UserError
from benchmark.leaderboard.boards import read_boards
from benchmark.leaderboard.pages import TITLE, render
from benchmark.leaderboard.rankings import COMPARISONS, PAGES
from benchmark.storage import atomic_write_text
from benchmark.text import first_few

OWN_TITLE = re.compile(
    rf'\A(#|/\*) {TITLE}\s|<title>{TITLE}</title>|"generator" content="{TITLE}"'.encode()
)


def build_site(root: Path, check: bool = False) -> list[Path]:
    """Bring the pages up to date, delete those of entries that are gone, and list the rest.

    With `check` nothing is changed, and a page that would be is an error.
    """
    boards, faults = read_boards(root)
    if faults:
        raise UserError("\n".join(["Nothing was rendered, since entries were refused:", *faults]))
    pages = render(boards, root)
    earlier = [*root.glob(f"*/{PAGES}/*.html"), *root.glob(f"*/{COMPARISONS}-*.html")]
    present = {file: file.read_bytes() for file in (*pages, *earlier) if file.exists()}
    own = {file for file, content in present.items() if OWN_TITLE.search(content)}
    if others := sorted(pages.keys() & present.keys() - own):
        raise UserError(
            f"{others[0]} is not a rendered board, and is kept. Move it, or give another --boards."
        )
    # Git may have changed the ends of lines.
    stale = [
        file
        for file, text in pages.items()
        if present.get(file, b"").replace(b"\r\n", b"\n") != text.encode().replace(b"\r\n", b"\n")
    ]
    gone = sorted(own - pages.keys())
    if check and (stale or gone):
        raise UserError(
            f"{first_few(map(str, stale + gone), 3)}: out of date. Run `leaderboard build`."
        )
    for file in stale:
        atomic_write_text(file, pages[file])
    for file in gone:
        file.unlink()
    for folder in sorted({file.parent for file in gone}, reverse=True):
        with suppress(OSError):  # It is not empty.
            folder.rmdir()
    return list(pages)
