"""The card that `download` leaves in the data folder. It gives a subset a name of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from benchmark.datasets.card import BUILT_IN, CARD_FILE, MAX_CARD_MIB, Card
from benchmark.datasets.naming import folded
from benchmark.errors import read_toml
from benchmark.storage import atomic_write_text, digest, key


def has_edited_card(root: Path) -> bool:
    """Whether the folder has a card that a person wrote or edited."""
    if not (root / CARD_FILE).exists():
        return False
    heading, _, body = (root / CARD_FILE).read_bytes().partition(b"\n")
    return heading != _heading(body).encode()


def subset_prefix(card: Card) -> str:
    """How the name of any subset of the cohort begins."""
    return f"{card.name[:60]}-subset-"


def write_card(card: Card, root: Path, subset: Sequence[str], total: int) -> None:
    """Write the card for the slides in `subset` or, if it is empty, for all `total` of them."""
    keys: dict[str, Any] = {}
    if subset:
        keys = {
            "name": subset_prefix(card) + key(sorted(map(folded, subset)))[:6],
            "title": f"{card.title} ({len(subset)} of {total} slides)",
            "is_subset": True,
            "include": sorted(subset),
            "split": False,
            "splits": {},
            "published": {},
        }
    _write(card, root, keys)


def mark_unfinished(card: Card, root: Path) -> None:
    """Keep whatever has arrived from passing for the cohort, however the download ends."""
    name, title = f"{subset_prefix(card)}unfinished", f"{card.title} (unfinished download)"
    _write(card, root, {"name": name, "title": title, "is_subset": True})


def _write(card: Card, root: Path, changes: dict[str, Any]) -> None:
    keys = {"extends": card.name} if card.file.is_relative_to(BUILT_IN) else _own_keys(card)
    body = tomli_w.dumps(keys | changes)
    atomic_write_text(root / CARD_FILE, f"{_heading(body.encode())}\n{body}")


def _own_keys(card: Card) -> dict[str, Any]:
    """The keys of a user's card, with its paths made absolute."""
    keys = read_toml(card.file, "a dataset card", MAX_CARD_MIB)
    keys.pop("root", None)
    keys |= {n: str(getattr(card, n).resolve()) for n in ("manifest", "split") if keys.get(n)}
    if "splits" in keys:
        keys["splits"] = {name: str(path.resolve()) for name, path in card.splits.items()}
    return keys


def _heading(body: bytes) -> str:
    return f"# Written by `download`, which updates it until you edit it. {digest(body)}"
