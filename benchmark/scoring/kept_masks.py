"""A slide's masks, set aside so that any region can be pictured once all of it is predicted."""

import zlib
from tempfile import SpooledTemporaryFile

import numpy as np

from benchmark.scoring.examples import Example
from benchmark.scoring.predictor import Patch
from benchmark.slides.pyramid import Box

IN_MEMORY = 32 << 20


class KeptMasks:
    """Compressed, and on disk beyond `IN_MEMORY` bytes, which only ragged masks reach."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._patches: list[tuple[Box, int, int, int]] = []

    def add(self, patch: Patch) -> None:
        masks = np.array([patch.truth, patch.prediction], np.uint8)
        start = self._file.seek(0, 2)
        length = self._file.write(zlib.compress(masks.data, 1))
        self._patches.append((patch.box, len(patch.truth), start, length))

    def paste_into(self, example: Example) -> None:
        left, top, right, bottom = example.box
        for box, side, start, length in self._patches:
            if box.left < right and left < box.right and box.top < bottom and top < box.bottom:
                self._file.seek(start)
                masks = np.frombuffer(zlib.decompress(self._file.read(length)), np.uint8)
                example.paste(box, *masks.reshape(2, side, side))

    def close(self) -> None:
        self._file.close()
