"""What tests of models share."""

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
