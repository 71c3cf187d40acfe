"""Runs that predict at once, and exports of patches that no model made."""

import json
import shutil
from contextlib import closing
from pathlib import Path

from benchmark.prediction.exports import Export, Files, SlideExport
from benchmark.prediction.method import Method
from support.files import write

STORED = Path(__file__).parents[1] / "stored/format1"
[STORED_RUN] = STORED.glob("runs/mine/tiny/*")


def purple_run(folder, **changes):
    """The stored run, whose model finds purple, under a name that no other test registers."""
    shutil.copytree(STORED_RUN, folder)
    plugin, record = folder / "plugin/tiny.py", folder / "run.json"
    write(plugin, plugin.read_text("utf-8").replace('"tiny"', '"purple"'))
    changes |= {"model": "purple", "plugin": None}
    write(record, json.dumps(json.loads(record.read_bytes()) | changes))
    return folder


def export(slide, patches, min_area, out, probabilities=False):
    """Write a slide's files, and return its row."""
    asked = Export(Method.of(STORED_RUN, "grid", False, ()), min_area, probabilities)
    with closing(SlideExport(asked, slide)) as files:
        for patch in patches:
            files.add(patch)
        return files.write(Files.of(out, slide.entry.id))
