"""What plugins add besides models: further values of a setting, such as a fusion or a loss.

A run whose setting has such a value uses that plugin, so the plugin's code is in the run's key,
travels with its job and is copied to its folder.
"""

import inspect
import pickle
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle

from baselines.user_code import Plugin, running_plugin
from gncaf.encoders import ENCODERS


class RegistryError(Exception):
    """A name is unknown, malformed or taken."""


@dataclass(frozen=True)
class Extension:
    setting: str
    name: str
    value: Any
    plugin: Plugin

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling registers it: from its plugin, or by value if a script defined it."""
        value = None if self.plugin.module else cloudpickle.dumps(self.value)
        return _restore, (self.setting, self.name, value, self.plugin)


_CHOICES: dict[str, dict[str, Any]] = defaultdict(dict, encoder=ENCODERS)
_EXTENSIONS: dict[tuple[str, str], Extension] = {}


def choices(setting: str) -> dict[str, Any]:
    """What each value of a setting stands for. Built-in values can be put straight into it."""
    return _CHOICES[setting]


def extend(setting: str, name: str, value: object, source: Callable[..., object]) -> None:
    """Give a setting one more value. `source` is the function or class that the user wrote."""
    check_name(name, setting)
    plugin, earlier = plugin_of(source), _EXTENSIONS.get((setting, name))
    is_run_again = earlier and plugin and not (earlier.plugin.module or plugin.module)
    if name in (known := choices(setting)) and not is_run_again:
        raise RegistryError(f"The {setting} name {name!r} is taken: {', '.join(known)}.")
    known[name] = value
    if plugin:
        _EXTENSIONS[setting, name] = Extension(setting, name, value, plugin)


def extensions(settings: Mapping[str, Any] | None = None) -> tuple[Extension, ...]:
    """Those that the values of `settings` name, or else all. The order never varies."""
    return tuple(
        _EXTENSIONS[setting, name]
        for setting, name in sorted(_EXTENSIONS)
        if settings is None or name in str(settings.get(setting)).split("+")
    )


def remove_extensions(plugin: Plugin) -> None:
    for each in extensions():
        if each.plugin.is_copy_of(plugin):
            del _EXTENSIONS[each.setting, each.name], _CHOICES[each.setting][each.name]


def in_own_plugin[Built](factory: Callable[..., Built]) -> Callable[..., Built]:
    """`factory`, run so that what it imports and opens counts for the plugin now being loaded."""
    plugin = running_plugin.get()

    def build(*arguments: Any, **keywords: Any) -> Built:
        with plugin.running() if plugin else nullcontext():
            return factory(*arguments, **keywords)

    return build


def check_name(name: str, kind: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise RegistryError(
            f"{name!r} cannot name a {kind}: use lower-case letters, digits, '.', '_' and '-'."
            + (" Any text can be its title=." if kind in ("model", "context") else "")
        )


def plugin_of(source: Callable[..., object]) -> Plugin | None:
    """The plugin being loaded, or one for the calling script. None while built-in code loads."""
    if plugin := running_plugin.get():
        return plugin
    if not hasattr(sys.modules["baselines"], "__all__"):
        return None
    script = getattr(sys.modules["__main__"], "__file__", "script")
    plugin = Plugin("", Path(script).resolve().parent)
    with suppress(OSError, TypeError):  # The probe batch tells apart what has no source.
        plugin.sources[Path("<factory>")] = inspect.getsource(source).encode()
    return plugin


def _restore(setting: str, name: str, value: bytes | None, plugin: Plugin) -> Extension:
    from baselines.plugins import load

    if value:
        with plugin.running():
            choices(setting)[name] = restored = pickle.loads(value)
        _EXTENSIONS[setting, name] = Extension(setting, name, restored, plugin)
    elif not ((known := _EXTENSIONS.get((setting, name))) and _serves_as(known.plugin, plugin)):
        load(plugin)
    return replace(_EXTENSIONS[setting, name], plugin=plugin)


def _serves_as(loaded: Plugin, wanted: Plugin) -> bool:
    """A run's copy of a plugin holds all the files of its encoder's copy, and stays in force."""
    is_part = wanted.is_sealed and wanted.sources.items() <= loaded.sources.items()
    return loaded is wanted or (loaded.is_sealed and is_part)
