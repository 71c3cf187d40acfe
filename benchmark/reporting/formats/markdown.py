"""A document as GitHub's Markdown."""

import re
from collections import Counter

from benchmark.reporting.document import Block, Bullets, Cell, Document, Heading, Picture, Table
from benchmark.workspace import slug


def as_markdown(document: Document, has_contents: bool = False) -> str:
    notice = f"**{escape(document.notice)}**" if document.notice else ""
    blocks = [_block(block, notice) for block in document.blocks]
    if has_contents:
        blocks.insert(document.after_the_opening, _contents(document))
    paragraphs = [f"# {escape(document.title)}", notice and f"> {notice}", *blocks]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def escape(text: str) -> str:
    inline = re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", inline)


def _contents(document: Document) -> str:
    """The headings, linked by the anchors that GitHub gives them."""
    headings = [block for block in document.blocks if isinstance(block, Heading)]
    lines, used = ["**Contents**\n"], Counter[str]()
    for text, level in (Heading(document.title, 1), *headings):
        name = re.sub(r"[^\w -]", "", " ".join(text.lower().split())).replace(" ", "-")
        if level > 1:
            anchor = f"{name}-{used[name]}" if used[name] else name
            lines.append(f"{'  ' * (level - 2)}- [{escape(text)}](#{anchor})")
        used[name] += 1
    return "\n".join(lines)


def _block(block: Block, notice: str) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Bullets(items):
            return "\n".join(f"- {escape(item)}" for item in items)
        case Picture(name, caption):
            return (
                f"![{escape(caption.partition('. ')[0])}](figures/{name}.png)\n\n{escape(caption)}"
            )
        case Table(is_long=True):
            return f"**{escape(block.title)}** is in `tables/{slug(block.name)}.csv`."
        case Table():
            rows = [
                [escape(each) for each in (block.corner, *block.headings)],
                ["---", *["---" if block.is_text else "---:"] * len(block.headings)],
                *(
                    [escape(label), *map(_cell, cells)]
                    for label, cells in block.body + block.footer
                ),
            ]
            grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            caption = f"{notice} {escape(block.caption)}".strip()
            return f"**{escape(block.title)}**\n\n{grid}\n\n{caption}"
    return escape(block)


def _cell(cell: Cell) -> str:
    text = f"**{cell}**" if cell.best else escape(str(cell))
    return f"{text}↑" if cell.arrow else text
