"""A document as one page that needs no other file."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader
from PIL import Image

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
        with Image.open(figures / f"{name}.png") as picture:  # As PNG, tissue is six times larger.
            picture.convert("RGB").save(content := io.BytesIO(), "webp", quality=88, method=0)
        return f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"

    return TEMPLATES.get_template("report.html").render(document=document, embedded=embedded)
