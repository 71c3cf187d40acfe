"""Mistakes that a user can fix, as opposed to faults of the program."""

import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError


class UserError(Exception):
    """Shown as one message, with no traceback. It names the file, the cause and the fix."""


def is_user_error(error: BaseException) -> bool:
    # The model packages' errors can only have been raised if those packages are loaded, and
    # loading them here would bring in torch.
    model_errors = {
        "gncaf.weights": "WeightsError",
        "baselines.registry": "RegistryError",
        "baselines.user_code": "ChangedCodeError",
    }
    loaded = [getattr(sys.modules[m], name) for m, name in model_errors.items() if m in sys.modules]
    return isinstance(error, (UserError, OSError, *loaded))


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Turn any error that a library raises for a broken file into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path} cannot be read as {kind}: {str(error).rstrip('.') or type(error).__name__}."
        ) from error


def read_toml(file: Path, kind: str, max_mib: int = 1) -> dict[str, Any]:
    with reading(file, kind):
        if file.stat().st_size > max_mib << 20:
            raise ValueError(f"it is over {max_mib} MiB")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))


def explain(error: ValidationError) -> str:
    """Pydantic's error messages on one line."""
    messages = []
    for found in error.errors()[:8]:
        place, cause = ".".join(map(str, found["loc"])), found["msg"].removeprefix("Value error, ")
        messages.append(f"{place}: {cause}" if place else cause)
    return "; ".join(messages)
