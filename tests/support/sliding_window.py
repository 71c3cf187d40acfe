"""The usual way to segment a slide, with OpenSlide and MONAI: sliding_window.py JOB.json

The job gives the slide, the mask to write, a trained run whose UNet is used without its context,
and the cells of the tissue patches with their side in level-0 pixels. The tissue is read once, in
blocks, and only windows that touch it are segmented.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import openslide
import tifffile
import torch
from monai.inferers import sliding_window_inference
from PIL import Image
from safetensors.torch import load_file

from baselines.backbones.unet import UNet
from baselines.scale import Scale

BLOCK, PREFIX = 16, "network.backbone."
job = json.loads(Path(sys.argv[1]).read_text())
record = json.loads(Path(job["run"], "run.json").read_text())
size, step, cells = record["settings"]["size"], job["step"], np.array(job["cells"])
classes, half = len(record["cohort"]["classes"]), size // 2
device = "cuda" if torch.cuda.is_available() else "cpu"
network = UNet(classes, Scale(size, record["settings"]["thinning"]))
weights = load_file(Path(job["run"], "model.safetensors"))
network.load_state_dict({k.removeprefix(PREFIX): v for k, v in weights.items() if PREFIX in k})
network.to(device).eval()
slide = openslide.OpenSlide(job["slide"])
level = slide.get_best_level_for_downsample(1.02 * step / size)
tissue = np.zeros(cells.max(0)[::-1] + 1, bool)
tissue[cells[:, 1], cells[:, 0]] = True


def read(blocks):
    """A block, with half a window around it."""
    [(x, y)] = blocks
    own = tissue[y : y + BLOCK, x : x + BLOCK]
    shape = np.array(own.shape[::-1]) + 1
    corner, extent = (round((edge - 0.5) * step) for edge in (x, y)), shape * step
    extent = (extent / slide.level_downsamples[level]).round().astype(int)
    region = slide.read_region(tuple(corner), level, tuple(extent)).convert("RGB")
    return x, y, torch.tensor(np.array(region.resize(shape * size, Image.Resampling.BILINEAR)))


def segment(windows, places, covered):
    wanted = [bool(covered[place[-2], place[-1]].any()) for place in places]
    logits = windows.new_zeros(len(windows), classes, size, size)
    if any(wanted):
        logits[wanted] = network(windows[wanted])
    return logits


mask = np.zeros(np.multiply(tissue.shape, size), np.uint8)
readers = min(len(os.sched_getaffinity(0)) - 1, 8)
blocks = (np.unique(cells // BLOCK, axis=0) * BLOCK).tolist()
for x, y, pixels in torch.utils.data.DataLoader(blocks, num_workers=readers, collate_fn=read):
    own = tissue[y : y + BLOCK, x : x + BLOCK].repeat(size, 0).repeat(size, 1)
    image = pixels.to(device).movedim(2, 0)[None].contiguous() / 127.5 - 1
    with torch.no_grad():
        logits = sliding_window_inference(
            image, size, 16, segment, 0.5, "gaussian", with_coord=True, covered=np.pad(own, half)
        )
    found = logits[0, :, half:-half, half:-half].max(0).indices.byte().cpu().numpy()
    mask[y * size :, x * size :][: len(own), : own.shape[1]] = found * own
tifffile.imwrite(job["mask"], mask, tile=(512, 512), compression="zlib")
