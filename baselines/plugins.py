"""Models from outside this package: a user's own file, or an installed package's entry point."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

from baselines.registry import Architecture, RegistryError, loading_plugin

ENTRY_POINTS = "gncaf_bench.models"
FILE_MODULE = "gncaf_plugin_"
OWN_PACKAGES = ("baselines", "benchmark", "gncaf")


def load_plugins(files: Iterable[Path] = ()) -> None:
    """Import, once, each installed plugin and each of `files`, which register their models."""
    _load_installed()
    for file in files:
        _load_file(file.resolve())


def source_digest(architecture: Architecture) -> str | None:
    """A hash of a plugin's code: its module, and those that it imports from its own folder.

    Built-in models have none, so that a release that only rewords one keeps finished runs.
    """
    return _digest(architecture.plugin) if architecture.plugin else None


def source_files(architecture: Architecture) -> list[Path]:
    """The file that `--plugin` named, then the rest of its code. Empty for an installed package."""
    if not (architecture.plugin and architecture.plugin.startswith(FILE_MODULE)):
        return []
    main = Path(inspect.getfile(sys.modules[architecture.plugin]))
    return [main, *sorted(_imported_from(main.parent, main) - {main})]


@cache
def _digest(origin: str) -> str:
    top = sys.modules[origin.partition(".")[0]]
    folder = Path(inspect.getfile(top)).parent
    if hasattr(top, "__path__"):
        files = set(folder.rglob("*.py"))
    else:
        files = _imported_from(folder, Path(inspect.getfile(top)))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _imported_from(folder: Path, start: Path) -> set[Path]:
    """`start`, and the modules and packages in `folder` that it names, directly or through them."""
    found, waiting = set(), [start]
    while waiting:
        if (file := waiting.pop()) not in found and file.is_file():
            found.add(file)
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    names = (
                        [node.module or ""]
                        if isinstance(node, ast.ImportFrom)
                        else [a.name for a in node.names]
                    )
                    for name in {each.partition(".")[0] for each in names} - {"", *OWN_PACKAGES}:
                        waiting += [folder / f"{name}.py", *(folder / name).rglob("*.py")]
    return found


@cache
def _load_installed() -> None:
    for entry_point in metadata.entry_points(group=ENTRY_POINTS):
        with _loading(entry_point.module, f"The plugin {entry_point.value}"):
            entry_point.load()


@cache
def _load_file(file: Path) -> None:
    name = f"{FILE_MODULE}{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if not (spec and spec.loader and file.is_file()):
        raise RegistryError(f"The plugin {file} is not a Python file.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # As for a script, modules beside it can be imported.
    with _loading(name, str(file)):
        spec.loader.exec_module(module)


@contextmanager
def _loading(module: str, place: str) -> Iterator[None]:
    token = loading_plugin.set(module)
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == place]
        raise RegistryError(
            f"{place}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        ) from error
    finally:
        loading_plugin.reset(token)
