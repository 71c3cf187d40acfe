"""A plugin's code: the modules that it imports and the files that it opens, as they were hashed.

Each plugin has its own modules, so two may both have a `layers.py`. A module's source is read once
and travels with the plugin, so a job runs those bytes whatever has become of the file.
"""

import ast
import builtins
import hashlib
import os
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, ClassVar

_ROOT = Path(__file__).resolve().parents[1]
MODEL_PACKAGES = [_ROOT / "baselines", _ROOT / "gncaf"]
OWN_PACKAGES = [*MODEL_PACKAGES, _ROOT / "benchmark"]
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
LIBRARY_DIGEST = hashlib.sha256(
    b"\0".join(
        file.read_bytes() for each in MODEL_PACKAGES for file in sorted(each.rglob("[!.]*.py"))
    )
).hexdigest()[:20]
"""A hash of the source of `baselines` and `gncaf`, as this process imported it."""

running_plugin: ContextVar[Plugin | None] = ContextVar("running_plugin", default=None)


class ChangedCodeError(RuntimeError):
    """A file is no longer the one that a run's key was made from."""


@dataclass(eq=False)
class Plugin:
    """A `--plugin` file, an installed package, or a script or notebook that registers models."""

    module: str
    """What to import, to register its models. Empty for a script or notebook."""
    root: Path
    """The folder of the file or script, or the installed package."""
    file: Path | None = None
    sources: dict[Path, bytes] = field(default_factory=dict)
    opened: dict[Path, str] = field(default_factory=dict)
    """The SHA-256 of every other file that it has read."""
    is_sealed: bool = False
    """Set once it has been hashed. From then on its files are checked, and none is added."""

    _active: ClassVar[Plugin | None] = None

    def __post_init__(self) -> None:
        self._modules: dict[str, ModuleType] = {}
        self._module_names: set[str] = set()
        self._written: set[Path] = set()
        self._paths = [str(self.root)] if self.file or not self.module else []
        self._added_paths: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Plugin, tuple(getattr(self, each.name) for each in fields(self))

    @property
    def digest(self) -> str:
        """A hash of the content of all its files, whatever their paths."""
        sources = (hashlib.sha256(source).hexdigest() for source in self.sources.values())
        return hashlib.sha256(
            "".join(sorted([*sources, *self.opened.values()])).encode()
        ).hexdigest()

    def is_copy_of(self, other: Plugin) -> bool:
        """Whether both stand for one file or package, though perhaps as it was at other times."""
        return self is other or (bool(self.module) and self.module == other.module)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Put its modules in place of any other plugin's, and note what it imports and opens."""
        if (outer := running_plugin.get()) is self:
            yield
            return
        _listen_for_opened_files()
        self._activate()
        path, token = list(sys.path), running_plugin.set(self)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            running_plugin.reset(token)
            sys.meta_path.remove(self)
            added = [each for each in sys.path if each not in path]
            self._paths, self._added_paths = added + self._paths, added + self._added_paths
            if outer:
                outer._activate()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, _target: object = None
    ) -> ModuleSpec | None:
        """The import system's hook. Only an installed library wins over the plugin's folder."""
        if path is not None and name.partition(".")[0] not in self._module_names:
            return None
        others = (each for each in sys.meta_path if not isinstance(each, Plugin))
        spec = next(filter(None, (each.find_spec(name, path) for each in others)), None)
        if path is None and not (spec and self._is_installed(spec)):
            is_own = spec and spec.origin and not self._is_on_import_path(Path(spec.origin))
            beside = None if is_own else PathFinder.find_spec(name, self._paths)
            spec = beside if beside and beside.origin else spec
        if spec and not self._is_installed(spec):
            self._module_names.add(name)
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = self.loader(name, Path(spec.loader.path))
        return spec

    def loader(self, name: str, file: Path) -> SourceFileLoader:
        self._module_names.add(name)
        if (file := file.resolve()) not in self.sources:
            with _untracked():
                self.sources[file] = file.read_bytes()
        return _PinnedLoader(name, file, self)

    def add_unreached_modules(self) -> None:
        """Add the modules that its functions import, since a probe may not reach every branch."""
        waiting, tops = list(self.sources), [*map(Path, self._paths)] or [self.root.parent]
        while waiting:
            file = waiting.pop()
            for each in _named_modules(file, self.sources[file], tops):
                if each not in self.sources and each.is_file() and not self._is_library(each):
                    self.sources[each] = each.read_bytes()
                    waiting.append(each)

    def note_opened(self, file: Path, is_written: bool) -> None:
        if self.is_sealed and not self.opened:
            return
        if (file := file.resolve()) not in self.opened and (
            self.is_sealed
            or file.suffix == ".pyc"
            or file in self.sources
            or self._is_library(file)
        ):
            return
        if is_written:  # A log or a cache of its own is not an input.
            self._written.add(file)
            self.opened.pop(file, None)
        elif file not in self._written and file.is_file():
            found = _sha256(file)
            if self.opened.setdefault(file, found) != found:
                raise ChangedCodeError(
                    f"{file} has changed since the run was planned. Run the command again."
                )

    def _activate(self) -> None:
        if (other := Plugin._active) is self:
            return
        if other:
            other._modules = {
                n: sys.modules.pop(n) for n in other._module_names if n in sys.modules
            }
            sys.path[:] = [each for each in sys.path if each not in other._added_paths]
        Plugin._active = self
        sys.modules.update(self._modules)
        self._import_paths = {Path(each).resolve() for each in sys.path}
        self._added_paths = [each for each in self._paths if each not in sys.path]
        sys.path += self._added_paths

    def _is_on_import_path(self, module: Path) -> bool:
        """Whether it was found only because of the current folder or PYTHONPATH."""
        is_package = module.stem == "__init__"
        return module.resolve().parents[1 if is_package else 0] in self._import_paths

    def _is_installed(self, spec: ModuleSpec) -> bool:
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
        return all(self._is_library(Path(str(each)).resolve()) for each in places)

    def _is_library(self, file: Path) -> bool:
        # An installed plugin lies within a library folder, and is still the user's.
        own = self.root.parents if file.is_relative_to(self.root) else ()
        return any(file.is_relative_to(each) and each not in own for each in _library_folders())


class _PinnedLoader(SourceFileLoader):
    """Compiles the given source. Cached bytecode would miss an edit of the same size and second."""

    def __init__(self, name: str, file: Path, plugin: Plugin) -> None:
        super().__init__(name, str(file))
        self._plugin, self._source = plugin, plugin.sources[file]

    def exec_module(self, module: ModuleType) -> None:
        """An import within a function finds this plugin's modules, whichever is running then."""

        def own_import(*arguments: Any, **keywords: Any) -> ModuleType:
            with self._plugin.running():
                return builtins.__import__(*arguments, **keywords)

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        super().exec_module(module)

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)


def _named_modules(file: Path, source: bytes, tops: Sequence[Path]) -> Iterator[Path]:
    """Every file that one of the source's import statements could mean."""
    with suppress(SyntaxError):  # Importing it will say so.
        for node in ast.walk(ast.parse(source)):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for alias in node.names:
                for place in file.parents[level - 1 : level] if level else tops:
                    for part in filter(None, f"{package}.{alias.name}".split(".")):
                        yield (place / f"{part}.py").resolve()
                        yield ((place := place / part) / "__init__.py").resolve()


@cache
def _library_folders() -> list[Path]:
    """Where installed libraries, their caches and the system keep their files."""
    home = Path.home()
    caches = [home / ".cache", home / ".config", home / ".netrc"]
    caches += [
        Path(os.environ[n]) for n in ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME") if n in os.environ
    ]
    python = [str(Path(os.__file__).parent), *site.getsitepackages(), site.getusersitepackages()]
    return [
        *OWN_PACKAGES,
        *(Path(each).resolve() for each in (*python, *SYSTEM_FOLDERS)),
        *map(Path.resolve, caches),
    ]


@cache
def _listen_for_opened_files() -> None:
    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (plugin := running_plugin.get()):
            path, _, flags = arguments
            if not isinstance(path, int):
                with _untracked():
                    is_written = bool(flags & (os.O_WRONLY | os.O_RDWR))
                    plugin.note_opened(Path(os.fsdecode(path)), is_written)

    sys.addaudithook(listen)


@contextmanager
def _untracked() -> Iterator[None]:
    token = running_plugin.set(None)
    try:
        yield
    finally:
        running_plugin.reset(token)


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
