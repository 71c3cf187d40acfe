"""What tests of models share."""

from baselines.registry import models, usual_forms

USUAL = [form for each in models() if not each.context for form in usual_forms(each.architecture)]
"""Each backbone, alone and with GNCAF. Other methods are tested on a few."""
EIGHT = [
    "unet",
    "attention-unet",
    "hooknet",
    "dtmformer",
    "selfreg-unet",
    "transunet",
    "swin-unet",
    "h2former",
]
