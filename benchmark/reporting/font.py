"""The font of figures."""

import atexit
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools.ttLib import TTFont  # type: ignore[import-untyped]
from matplotlib import font_manager, get_data_path

FAMILY = "DejaVu Sans Plain"


@cache
def plain_font() -> str:
    """Register Matplotlib's own font without its tables for complex scripts, and give its family.
    Embedding those tables in a PDF takes as long as drawing a chart."""
    folder = TemporaryDirectory(ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    file = str(Path(folder.name) / "plain.ttf")
    with TTFont(Path(get_data_path()) / "fonts/ttf/DejaVuSans.ttf") as font:
        for table in ("GPOS", "GSUB", "GDEF", "MATH"):
            del font[table]
        font.save(file)
    entry = font_manager.FontEntry(fname=file, name=FAMILY, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return FAMILY
