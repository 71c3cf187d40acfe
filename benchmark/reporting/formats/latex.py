"""A document for pdfLaTeX, and its tables and figures as floats for a two-column manuscript.

The floats need only booktabs and graphicx.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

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
from benchmark.reporting.formats.fitting import CHARACTER, Panel, fitted, floats, is_narrow
from benchmark.workspace import slug

PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern,booktabs,graphicx}
\usepackage[margin=1.9cm]{geometry}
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
    "→": r"$\rightarrow$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "\N{MINUS SIGN}": "$-$",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "…": r"\dots{}",
    "–": "--",
    "—": "---",
    "“": "``",
    "”": "''",
}


def as_latex(document: Document) -> str:
    notice = _bold(document.notice)
    blocks = [_block(block, notice) for block in document.blocks]
    blocks.insert(document.after_the_opening, r"{\setlength{\parskip}{0pt}\tableofcontents}")
    body = [r"\begin{document}", rf"\section*{{{escape(document.title)}}}", notice, *blocks]
    return PREAMBLE + "\n\n".join(filter(None, body)) + "\n\n\\end{document}\n"


def table_as_float(table: Table, notice: str | None) -> str:
    """In one column if it fits. A long table goes on in further floats, with the same number."""
    panels, texts = fitted(table), []
    kind = "table" if is_narrow(panels) else "table*"
    title = escape(table.title if table.title.endswith("?") else f"{table.title}.")
    for number, own in enumerate(_floats(table, panels, notice or "")):
        if number:
            caption = rf"\addtocounter{{table}}{{-1}}\caption[]{{{title} Continued.}}"
        else:
            caption = rf"\caption{{{title}}}\label{{tab:{slug(table.name)}}}"
        notes = f"{_bold(notice)} {escape(table.caption)}".strip()
        below = rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize\sloppy {notes}}}"
        texts.append(_float(kind, caption, r"\smallskip", _tabulars(own), below))
    return "\n".join(texts)


def figure_as_float(picture: Picture, file: str, is_wide: bool) -> str:
    """`file` is the PDF's path from the manuscript. The figure itself holds any notice."""
    size = r"width=\linewidth,height=0.85\textheight,keepaspectratio"
    caption = rf"\caption{{{escape(picture.caption)}}}\label{{fig:{picture.name}}}"
    return _float(
        "figure*" if is_wide else "figure", rf"\includegraphics[{size}]{{{file}}}", caption
    )


def escape(text: str) -> str:
    return "".join(map(_character, " ".join(text.split())))


@cache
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
            return rf"\{'sub' * (level - 2)}section{{{escape(text)}}}"
        case Bullets(items):
            return "\n".join(
                [r"\begin{itemize}", *(rf"\item {escape(i)}" for i in items), r"\end{itemize}"]
            )
        case Picture(name, caption):
            size = r"width=\linewidth,height=0.85\textheight,keepaspectratio"
            return _minipage(
                "", rf"\includegraphics[{size}]{{figures/{name}.pdf}}", escape(caption)
            )
        case Table(is_long=True):
            return escape(f"“{block.title}” is in tables/{slug(block.name)}.csv.")
        case Table():
            caption = f"{notice} {escape(block.caption)}".strip()
            return "\n\n".join(
                _minipage(_bold(block.title), _tabulars(own), caption)
                for own in _floats(block, fitted(block), notice)
            )
    return escape(block)


def _minipage(title: str, content: str, caption: str) -> str:
    parts = filter(None, [title, content, rf"{{\footnotesize {caption}\par}}"])
    inside = "\n\\par\\smallskip\n".join(parts)
    return f"\\begin{{minipage}}{{\\linewidth}}\n{inside}\n\\end{{minipage}}\\medskip"


def _bold(text: str | None) -> str:
    return rf"\textbf{{{escape(text)}}}" if text else ""


def _float(kind: str, *content: str) -> str:
    return "\n".join([rf"\begin{{{kind}}}[tp]", r"\centering", *content, rf"\end{{{kind}}}", ""])


def _floats(table: Table, panels: Sequence[Panel], notice: str) -> list[list[Panel]]:
    return floats(panels, len(notice) + len(table.caption) + 2 * len(table.title))


def _tabulars(panels: Sequence[Panel]) -> str:
    inside = "\n\\par\\medskip\n".join(map(_tabular, panels))
    return f"{{\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}%\n{inside}\\par}}"


def _tabular(panel: Panel) -> str:
    table = panel.table
    sides = "l" + ("l" if table.is_text else "r") * len(table.headings)

    def row(cells: Sequence[Cell], anchor: str = "t") -> str:
        columns = zip(cells, panel.widths, sides, strict=True)
        return " & ".join(_cell(*each, anchor) for each in columns) + r" \\"

    def rows(lines: list[Line]) -> list[str]:
        return [r"\midrule", *(row([Cell(a), *b]) for a, b in lines)] if lines else []

    spans, rules, column = [""], "", 2
    for group, headings in table.groups:
        spans.append(rf"\multicolumn{{{len(headings)}}}{{c}}{{{escape(group)}}}")
        rules += rf"\cmidrule(lr){{{column}-{column + len(headings) - 1}}}" if group else ""
        column += len(headings)
    names = [table.corner, *(each for _, headings in table.groups for each in headings)]
    has_arrow = any(cells[-1].arrow for _, cells in table.body)
    return "\n".join(
        [
            # Widths are estimates, so the table still shrinks if a template's type is wider.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}{sides}{'' if has_arrow else '@{}'}}}",
            r"\toprule",
            *([" & ".join(spans) + r" \\", rules] if rules else []),
            row([Cell(name) for name in names], "b"),
            *rows(table.body),
            *rows(table.footer),
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )


def _cell(cell: Cell, width: int, side: str, anchor: str) -> str:
    text = re.sub(r"(?<![^ (])-(?=\d)", "$-$", escape(str(cell)))
    if len(str(cell)) > width:
        breakable = re.sub(r"(?<=\w)(\+|\\_|\.)(?=\w)", r"\\allowbreak{}\1", text)
        ragged = r"\raggedright\hangindent=0.6em" if side == "l" else r"\raggedleft"
        size = f"{width * CHARACTER / 8 + 0.6 * (side == 'l'):.1f}em"
        return rf"\parbox[{anchor}]{{{size}}}{{{ragged}\strut {breakable}\strut}}"
    text = rf"\textbf{{{text}}}" if cell.best else text
    return text + r"\rlap{$\uparrow$}" if cell.arrow else text
