"""Runs that predict at once, and exports of patches that no model made."""

import csv
import json
import shutil
from contextlib import closing
from pathlib import Path

from safetensors.numpy import load_file, save_file

from benchmark.prediction.exports import Export, Files, SlideExport
from benchmark.prediction.method import Method
from support.files import write

STORED = Path(__file__).parents[1] / "stored/format1"
[STORED_RUN] = STORED.glob("runs/mine/tiny/*")


def purple_run(folder, seed=0, bias=0):
    """The stored run, whose model finds purple, under a name that no other test registers.

    With a `seed` it is another run, whose logit of tumour is higher by `bias`.
    """
    shutil.copytree(STORED_RUN, folder)
    plugin, record = folder / "plugin/tiny.py", folder / "run.json"
    write(plugin, plugin.read_text("utf-8").replace('"tiny"', '"purple"'))
    changes = {"model": "purple", "plugin": None}
    if seed:
        changes |= {"seed": seed, "key": str(seed)}
        weights = load_file(folder / "model.safetensors")
        weights["network.2.bias"][1] += bias
        save_file(weights, folder / "model.safetensors")
    write(record, json.dumps(json.loads(record.read_bytes()) | changes))
    return folder


def table(path, key="slide"):
    return {row[key]: row for row in csv.DictReader(path.read_text("utf-8").splitlines())}


def export(slide, patches, min_area, out, probabilities=False):
    """Write a slide's files, and return its row."""
    asked = Export(Method.of(STORED_RUN, "grid", False, ()), min_area, probabilities)
    with closing(SlideExport(asked, slide)) as files:
        for patch in patches:
            files.add(patch)
        return files.write(Files.of(out, slide.entry.id))
