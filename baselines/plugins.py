"""Loading models from outside this package: a user's own file, or an installed package."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from baselines.registry import RegistryError, unregister
from baselines.user_code import ChangedCodeError, Plugin

ENTRY_POINTS = "gncaf_bench.models"

_FROM_FILES: list[Plugin] = []


def load_plugins(files: Iterable[Path] = ()) -> None:
    """Register the models of each installed plugin and of `files`, as those files are now.

    Files that an earlier call loaded, and this one does not name, lose their models.
    """
    _load_installed()
    while _FROM_FILES:
        unregister(_FROM_FILES.pop())
    for file in dict.fromkeys(Path(file).resolve() for file in files):
        if not (file.is_file() and file.suffix == ".py"):
            raise RegistryError(f"The plugin {file} is not a Python file.")
        name = f"gncaf_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
        _FROM_FILES.append(load(Plugin(name, file.parent, file)))


def load(plugin: Plugin) -> Plugin:
    """Import a plugin, which registers its models, in place of any earlier copy's."""
    unregister(plugin)
    place = str(plugin.file or f"The plugin {plugin.module}")
    try:
        with plugin.running():
            if plugin.file:
                loader = plugin.loader(plugin.module, plugin.file)
                spec = importlib.util.spec_from_loader(plugin.module, loader)
                assert spec
                sys.modules[plugin.module] = module = importlib.util.module_from_spec(spec)
                loader.exec_module(module)
            else:
                importlib.import_module(plugin.module)
        if not plugin.is_sealed:
            plugin.add_unreached_modules()
    except ChangedCodeError:
        raise
    except Exception as error:
        unregister(plugin)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == place]
        raise RegistryError(
            f"{place}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        ) from error
    return plugin


@cache
def _load_installed() -> None:
    for entry_point in metadata.entry_points(group=ENTRY_POINTS):
        spec = importlib.util.find_spec(entry_point.module.partition(".")[0])
        if not spec:
            raise RegistryError(
                f"The plugin {entry_point.value} cannot be found. Install it again."
            )
        folder = next(iter(spec.submodule_search_locations or ()), None)
        load(Plugin(entry_point.module, Path(folder or str(spec.origin)).resolve()))
