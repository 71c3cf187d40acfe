"""Downloading one file to a hidden `.part` file, which is renamed once it is verified."""

import hashlib
import re
from itertools import count
from pathlib import Path

from benchmark.console import say
from benchmark.datasets.downloads.client import (
    Client,
    DownloadError,
    TemporaryError,
    from_any,
    is_web_page,
)
from benchmark.datasets.downloads.providers import RemoteFile
from benchmark.storage import atomic_write_text, key

STATE_FOLDER = ".download"
FORMAT = 1
CHUNK_BYTES = 1 << 16


class Transfer:
    """The download of `file` to `target`, in the data folder `root`."""

    def __init__(self, file: RemoteFile, target: Path, root: Path, client: Client) -> None:
        self.file, self.target = file, target
        self.size = file.size
        self._client = client
        self._partial = target.with_name(f".{target.name}.part")
        self._receipt = root / STATE_FOLDER / key(file.path)

    def is_done(self) -> bool:
        """Whether the file was verified, and has not been touched since. It is not read."""
        present = self.target.is_file() and self._receipt.is_file()
        return present and self._receipt.read_bytes() == self._stamp().encode()

    def is_here(self) -> bool:
        """Whether the target is this very file. It is read, unless it was verified before."""
        return self.is_done() or (self.target.is_file() and self._is_intact(self.target))

    def received(self) -> int:
        """How many bytes are here, verified or not."""
        for path in (self._partial, self.target):
            try:
                return path.stat().st_size
            except FileNotFoundError:
                continue
        return 0

    def measure(self) -> None:
        if self.size is None:
            self.size = self.received() if self.is_done() else self._client.size(self.file.urls)

    def run(self) -> bool:
        """Leave the verified file at its target, and return whether it had to be downloaded."""
        if self.target.exists() and not self._is_intact(self.target):
            names = (self.target.with_name(f"{self.target.name}.bad{n or ''}") for n in count())
            aside = self.target.rename(next(name for name in names if not name.exists()))
            say(f"{self.target} has the wrong checksum, and was moved to {aside.name}.", "yellow")
        if is_needed := not self.target.exists():
            self.target.parent.mkdir(parents=True, exist_ok=True)
            from_any(self.file.urls, self._download)
            self._partial.replace(self.target)
        self._partial.unlink(missing_ok=True)
        atomic_write_text(self._receipt, self._stamp())
        return is_needed

    def _download(self, url: str) -> None:
        for _ in range(2):  # An old partial file, or the transfer itself, may be corrupt.
            self._client.retry(url, lambda: self._continue(url), self.received)
            if self._is_intact(self._partial):
                return
            self._partial.unlink()
        raise DownloadError("what it sends has the wrong checksum, and was not kept")

    def _continue(self, url: str) -> None:
        start, size = self.received(), self.file.size
        if start and size is not None and start >= size:
            return
        with self._client.open(url, start) as reply:
            if reply.status_code == 416:  # The partial file is complete.
                return
            if start and is_web_page(reply) and not self.file.name.endswith((".htm", ".html")):
                raise TemporaryError("it sent a web page in place of the rest of the file")
            is_rest = reply.status_code == 206
            # The GDC leaves out the unit.
            stated = re.match(r"(?:bytes[ =])?(\d+)-", reply.headers.get("Content-Range", ""))
            if is_rest and not (stated and int(stated[1]) == start):
                self._partial.unlink(missing_ok=True)
                raise TemporaryError("it sent another part of the file than was asked for")
            with self._partial.open("ab" if is_rest else "wb") as partial:
                for chunk in reply.iter_content(CHUNK_BYTES):
                    self._client.require_running()
                    partial.write(chunk)
                    if size is not None and partial.tell() > size:
                        return
        if size is not None and self.received() < size:
            raise TemporaryError("it sent too little")

    def _is_intact(self, path: Path) -> bool:
        if self.file.size not in (None, path.stat().st_size):
            return False
        expected = self.file.model_dump(include={"md5", "sha256"}, exclude_none=True)
        found = {name: hashlib.new(name, usedforsecurity=False) for name in expected}
        with path.open("rb") as content:
            while chunk := content.read(CHUNK_BYTES):
                self._client.require_running()
                for each in found.values():
                    each.update(chunk)
        return {name: each.hexdigest() for name, each in found.items()} == expected

    def _stamp(self) -> str:
        stat = self.target.stat()
        times = stat.st_mtime_ns, stat.st_ctime_ns
        return key(FORMAT, self.file.md5, self.file.sha256, stat.st_size, times)
