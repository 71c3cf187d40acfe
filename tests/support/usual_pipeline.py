"""The usual way to store patches with OpenSlide: usual_pipeline.py JOBS.json [aligned]

Each job gives a slide, a file to write, and the corners and side of its squares in level-0 pixels.
`aligned` moves the corners onto the level's own pixels, where OpenSlide need not interpolate.
"""

import json
import sys
from pathlib import Path

import openslide
from PIL import Image

for path, out, corners, side in json.loads(Path(sys.argv[1]).read_text()):
    with openslide.OpenSlide(path) as slide, Path(out).open("wb") as file:
        # Without the allowance, it would pass over a level that is a hair too coarse.
        level = slide.get_best_level_for_downsample(1.02 * side / 256)
        factor = slide.level_downsamples[level]
        size = (round(side / factor),) * 2
        step = factor if "aligned" in sys.argv[2:] else 1
        for corner in corners:
            x, y = (round(round(edge / step) * step) for edge in corner)
            region = slide.read_region((x, y), level, size).convert("RGB")
            file.write(region.resize((256, 256), Image.Resampling.BILINEAR).tobytes())
