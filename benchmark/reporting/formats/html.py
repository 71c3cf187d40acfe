"""A document as one page that needs no other file."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader

from benchmark.reporting.document import Document

TEMPLATES = Environment(
    loader=PackageLoader("benchmark.reporting"),
    autoescape=True,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["kind"] = lambda block: type(block).__name__


def as_html(document: Document, figures: Path) -> str:
    def embedded(name: str) -> str:
        content = base64.b64encode((figures / f"{name}.png").read_bytes()).decode()
        return f"data:image/png;base64,{content}"

    return TEMPLATES.get_template("report.html").render(document=document, embedded=embedded)
