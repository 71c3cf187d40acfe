"""A document for pdfLaTeX. Its tables need only booktabs and graphicx, and can be copied out."""

import unicodedata
from dataclasses import replace

from benchmark.reporting.document import (
    Block,
    Bullets,
    Cell,
    Document,
    Heading,
    Line,
    Picture,
    Table,
)
from benchmark.workspace import slug

ROWS_PER_PAGE = 40
PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,booktabs,graphicx}
\usepackage[margin=2cm]{geometry}
\setcounter{secnumdepth}{0}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\sloppy
"""
SPECIAL = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After \\ or \item, these two would be read as an option.
    "*": "{*}",
    "`": r"\textasciigrave{}",
    "↑": r"$\uparrow$",
    "–": "--",
    "—": "---",
    "“": "``",
    "”": "''",
}


def as_latex(document: Document) -> str:
    notice = rf"\textbf{{{escape(document.notice)}}}" if document.notice else ""
    blocks = [_block(block, notice) for block in document.blocks]
    body = [r"\begin{document}", rf"\section{{{escape(document.title)}}}", notice, *blocks]
    return PREAMBLE + "\n\n".join(filter(None, body)) + "\n\n\\end{document}\n"


def escape(text: str) -> str:
    return "".join(map(_character, " ".join(text.split())))


def _character(character: str) -> str:
    if character in SPECIAL:
        return SPECIAL[character]
    # pdfLaTeX has no glyphs beyond Latin-1: an accent is dropped, and anything else is numbered.
    for each in (character, unicodedata.normalize("NFD", character)[0]):
        if each.isprintable() and ord(each) < 256:
            return SPECIAL.get(each, each)
    return f"{{[}}U+{ord(character):04X}]"


def _block(block: Block, notice: str) -> str:
    match block:
        case Heading(text, level):
            return rf"\{'sub' * (level - 1)}section{{{escape(text)}}}"
        case Bullets(items):
            return "\n".join(
                [r"\begin{itemize}", *(rf"\item {escape(i)}" for i in items), r"\end{itemize}"]
            )
        case Picture(name, caption):
            size = r"width=\linewidth,height=0.7\textheight,keepaspectratio"
            return _minipage(
                "", rf"\includegraphics[{size}]{{figures/{name}.pdf}}", escape(caption)
            )
        case Table(is_long=True):
            return escape(f"“{block.title}” is in tables/{slug(block.name)}.csv.")
        case Table():
            starts = range(0, max(len(block.body), 1), ROWS_PER_PAGE)
            return "\n\n".join(
                _minipage(
                    rf"\textbf{{{escape(block.title)}}}",
                    _tabular(
                        replace(
                            block,
                            body=block.body[start:][:ROWS_PER_PAGE],
                            footer=block.footer if start == starts[-1] else [],
                        )
                    ),
                    f"{notice} {escape(block.caption)}".strip(),
                )
                for start in starts
            )
    return escape(block)


def _minipage(title: str, content: str, caption: str) -> str:
    parts = filter(None, [title, content, rf"{{\footnotesize {caption}\par}}"])
    inside = "\n\\par\\smallskip\n".join(parts)
    return f"\\begin{{minipage}}{{\\linewidth}}\n{inside}\n\\end{{minipage}}\\medskip"


def _tabular(table: Table) -> str:
    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    def rows(lines: list[Line]) -> list[str]:
        return [r"\midrule", *(row([escape(a), *map(_cell, b)]) for a, b in lines)] if lines else []

    spans, rules, column = [""], "", 2
    for group, headings in table.groups:
        spans.append(rf"\multicolumn{{{len(headings)}}}{{c}}{{{escape(group)}}}")
        rules += rf"\cmidrule(lr){{{column}-{column + len(headings) - 1}}}" if group else ""
        column += len(headings)
    names = [table.corner, *(each for _, headings in table.groups for each in headings)]
    return "\n".join(
        [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{('l' if table.is_text else 'r') * len(table.headings)}}}",
            r"\toprule",
            *([row(spans), rules] if rules else []),
            row([escape(name) for name in names]),
            *rows(table.body),
            *rows(table.footer),
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )


def _cell(cell: Cell) -> str:
    text = rf"\textbf{{{cell}}}" if cell.best else escape(str(cell))
    return text + r"\rlap{$\uparrow$}" if cell.arrow else text
