"""Trained runs as a model that predicts arrays."""

from numbers import Real
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from benchmark.api.state import api_call
from benchmark.errors import UserError
from benchmark.prediction.arrays import Probabilities, predict_array
from benchmark.prediction.method import (
    DEFAULT_INFERENCE,
    LoadedMethod,
    Method,
    Paths,
    check_resolution,
)
from benchmark.scoring.names import Inference
from benchmark.slides.pyramid import Pixels
from benchmark.training.device import choose_devices


class TrainedModel:
    """A trained model, as `load_model` returns it.

    Attributes:
        name: The model's name, such as "unet+gncaf". An ensemble lists those of its members.
        classes: The classes' names, in the order of the probabilities.
        mpp: The µm/px that it was trained at.
        runs: The folder of each run in it.
        inference, flips: As they were given to `load_model`.
    """

    def __init__(self, model: LoadedMethod) -> None:
        self._model, method = model, model.method
        self.name = ", ".join(dict.fromkeys(record.model for record in method.records.values()))
        self.classes = tuple(method.first.cohort.classes)
        self.mpp = method.first.cohort.mpp
        self.runs = tuple(method.records)
        self.inference, self.flips = method.inference, method.flips

    def __repr__(self) -> str:
        return f"TrainedModel({self.name!r}, classes={self.classes}, mpp={self.mpp:g})"

    def predict(self, image: ArrayLike, mpp: float, *, skip_glass: bool = True) -> Probabilities:
        """Segment an image of any size, as the `predict` command segments a slide.

        Args:
            image: (height, width, 3) RGB bytes, as an array or a Pillow image.
            mpp: The image's µm/px. It is resampled to the model's.
            skip_glass: Whether patches without tissue are background, and not shown to the model.

        Returns:
            (classes, height, width) float32 probabilities.

        Example:
            >>> mask = model.predict(np.asarray(Image.open("region.png")), mpp=0.5).argmax(0)
        """
        if isinstance(mpp, bool) or not isinstance(mpp, Real):
            raise UserError(f"mpp is {mpp!r}. Give the image's µm/px as one number, like 0.5.")
        check_resolution("mpp", float(mpp))
        pixels = _rgb_bytes(image)
        with api_call():
            return predict_array(self._model, pixels, float(mpp), skip_glass)


def load_model(
    run: Paths,
    device: str | None = None,
    plugins: Paths = (),
    *,
    inference: Inference = DEFAULT_INFERENCE,
    flips: bool = False,
) -> TrainedModel:
    """Load a finished run's model, or those of several runs as an ensemble.

    Args:
        run: The run's folder, as in the `run` column of `load_results`; or several.
        device: "cpu", "mps", "cuda" or "cuda:N". By default a GPU, if there is one.
        plugins: The files that register the model, if it is not built in. The copy in the
            run's folder is never run unless it is named here.
        inference: "blend" overlaps windows; "grid" takes each patch by itself, as the paper
            does; "screen" blends only where foreground may be.
        flips: Whether to average over the four flips of each window.

    Example:
        >>> model = benchmark.load_model(benchmark.load_results("work_dirs").run.iloc[0])
    """
    with api_call():
        method = Method.of(run, inference, flips, plugins)
        [chosen, *_] = choose_devices(device and str(device), method.is_small)
        return TrainedModel(LoadedMethod(method, chosen))


def _rgb_bytes(image: ArrayLike) -> Pixels:
    if isinstance(image, Path | str):
        raise UserError(
            f"{image} is a path, not an image. benchmark.prediction.predict takes files."
        )
    if getattr(image, "mode", "RGB") in ("HSV", "LAB", "YCbCr"):
        raise UserError('The image is not RGB. Use image.convert("RGB").')
    pixels = np.asarray(image)
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise UserError(
            f"The image has the shape {pixels.shape}, not (height, width, 3). "
            "Put the channels last, and drop any alpha channel or batch axis."
        )
    if pixels.dtype != np.uint8:
        raise UserError(
            f"The image holds {pixels.dtype}, not uint8. Scale its values to 0-255 and convert it."
        )
    return pixels
