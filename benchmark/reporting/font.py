"""The font of figures."""

import atexit
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from fontTools.ttLib import TTFont  # type: ignore[import-untyped]
from matplotlib import font_manager, get_data_path

FAMILY = "DejaVu Sans Plain"


@cache
def plain_font() -> str:
    """Register Matplotlib's own font without its tables for complex scripts, and give its family.
    Embedding those tables in a PDF takes as long as drawing a chart."""
    # A TemporaryDirectory would delete itself in each forked worker, which drops its exit handlers.
    atexit.register(shutil.rmtree, folder := mkdtemp(), ignore_errors=True)
    file = str(Path(folder) / "plain.ttf")
    with TTFont(Path(get_data_path()) / "fonts/ttf/DejaVuSans.ttf") as font:
        for table in ("GPOS", "GSUB", "GDEF", "MATH"):
            del font[table]
        font.save(file)
    entry = font_manager.FontEntry(fname=file, name=FAMILY, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return FAMILY
