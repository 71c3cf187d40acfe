"""Files of arrays that are stored beside a result, each with a format number."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmark.errors import UserError, reading
from benchmark.storage import atomic_write

Arrays = Mapping[str, Any]


def save_arrays(path: Path, format: int, **arrays: Any) -> None:
    with atomic_write(path) as draft:
        np.savez_compressed(draft, format=format, **arrays)


@contextmanager
def open_arrays(path: Path, latest_format: int, what: str) -> Iterator[Arrays]:
    with reading(path, what), path.open("rb") as stream, np.load(stream) as file:
        if file["format"] > latest_format:
            raise UserError(
                f"{path} has format {file['format']}, from a later release. "
                "Upgrade gncaf-bench to read it."
            )
        yield file
