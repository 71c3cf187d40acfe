"""Unpacking a zip that holds a cohort, once, into the work directory."""

import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from benchmark.console import say
from benchmark.errors import UserError, reading
from benchmark.storage import atomic_write, key, lock

MAX_GIB, MAX_FILES = 16, 100_000
BY_HAND = "If you trust it, unpack it yourself and give the folder."

Members = dict[PurePosixPath, zipfile.ZipInfo]


def unpack(path: Path, parent: Path) -> Path:
    """The folder in `parent` that has the archive's files. Any that it lacks are written first."""
    with reading(path, "a zip archive"):
        archive = zipfile.ZipFile(path)
    with archive:
        members = _members(path, archive)
        folder = parent / key(sorted((str(n), m.file_size, m.CRC) for n, m in members.items()))
        with lock(folder):
            folder.mkdir(exist_ok=True)
            missing = {n: m for n, m in members.items() if not _is_complete(folder / n, m)}
            size = sum(m.file_size for m in missing.values())
            if size > shutil.disk_usage(folder).free:
                raise UserError(f"{path} needs {size / 1e9:.2g} GB in {parent}. Make room for it.")
            if missing:
                say(f"Unpacking {path} into {folder}.")
            for name, member in missing.items():
                with atomic_write(folder / name, locked=True) as draft, draft.open("wb") as file:
                    try:
                        with archive.open(member) as packed:
                            shutil.copyfileobj(packed, file)
                    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
                        raise UserError(
                            f"{path} is damaged at {name}. Download or copy it again."
                        ) from error
    return folder


def _is_complete(file: Path, member: zipfile.ZipInfo) -> bool:
    return file.is_file() and file.stat().st_size == member.file_size


def _members(path: Path, archive: zipfile.ZipFile) -> Members:
    """The files to unpack, by their paths. Hidden ones, such as macOS adds, are left out."""
    members: Members = {}
    seen: set[str] = set()
    for member in archive.infolist():
        name = PurePosixPath(member.filename.replace("\\", "/"))
        if fault := _fault(name, member):
            raise UserError(f"{path} is not unpacked, as {member.filename!r} {fault}. {BY_HAND}")
        if member.filename.endswith(("/", "\\")) or any(p.startswith(".") for p in name.parts):
            continue
        if str(name).casefold() in seen:
            raise UserError(f"{path} holds two files called {name}. Pack it again with one.")
        seen.add(str(name).casefold())
        members[name] = member
    if len(members) > MAX_FILES or sum(m.file_size for m in members.values()) > MAX_GIB << 30:
        raise UserError(f"{path} holds over {MAX_GIB} GiB or {MAX_FILES:,} files. {BY_HAND}")
    return members


def _fault(name: PurePosixPath, member: zipfile.ZipInfo) -> str | None:
    if ".." in name.parts or PureWindowsPath(name).anchor:
        return "lies outside its folder"
    if stat.S_ISLNK(member.external_attr >> 16):
        return "is a link"
    if member.flag_bits & 1:
        return "is encrypted"
    # `zipfile` unpacks the other methods without a bound, whatever size is stated.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is not packed in zip's usual way, deflate"
    return None
