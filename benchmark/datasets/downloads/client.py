"""An HTTP client with two connections, which backs off after a failure."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from benchmark.console import say

CONNECTIONS = 2
TIMEOUT_SECONDS = 60
PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0)
"""In seconds, after each failure in a row."""
MAX_PAUSE_SECONDS = 900
TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
# Ranges and checksums are of the stored bytes, so those must not be compressed on the way.
HEADERS = {"User-Agent": "gncaf-bench", "Accept-Encoding": "identity"}


class DownloadError(Exception):
    """A request failed, or its response was wrong."""


class TemporaryError(DownloadError):
    """A failure that may pass. `wait` is how many seconds the provider asked for."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class StoppedError(Exception):
    """Ends a thread whose work is no longer wanted."""


class Client:
    def __init__(self, mirror: str | None = None) -> None:
        self.mirror = mirror.rstrip("/") if mirror else None
        self._stopped = threading.Event()

    def address(self, url: str) -> str:
        """`url`, with the mirror, if there is one, in place of its scheme and host."""
        if not self.mirror or url.startswith(f"{self.mirror}/"):
            return url
        return self.mirror + urlsplit(url)._replace(scheme="", netloc="").geturl()

    def addresses(self, urls: Sequence[str]) -> list[str]:
        """Where to look for one file. A mirror may also hold it at its top."""
        on_top = [f"{self.mirror}/{urls[0].rpartition('/')[2]}"] if self.mirror else []
        return list(dict.fromkeys([*map(self.address, urls), *on_top]))

    @contextmanager
    def open(self, url: str, start: int = 0, method: str = "GET") -> Iterator[requests.Response]:
        """One try at the bytes from `start` on. A provider may send all, or none (status 416)."""
        headers = HEADERS | ({"Range": f"bytes={start}-"} if start else {})
        try:
            with requests.request(
                method, url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as reply:
                answer = f"it answered {reply.status_code} {reply.reason}"
                if reply.status_code in TEMPORARY_STATUSES:
                    raise TemporaryError(answer, _asked_wait(reply))
                if not reply.ok and not (start and reply.status_code == 416):
                    raise DownloadError(answer)
                yield reply
        except requests.exceptions.ChunkedEncodingError as error:
            raise TemporaryError("the connection was cut") from error
        except requests.exceptions.SSLError as error:
            raise TemporaryError(f"the secure connection failed ({error})") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise TemporaryError("it could not be reached, or stopped answering") from error
        except requests.RequestException as error:
            raise DownloadError(str(error)) from error

    def retry[Value](
        self, url: str, attempt: Callable[[], Value], progress: Callable[[], int] = lambda: 0
    ) -> Value:
        """Repeat `attempt` until the pauses run out. They restart if `progress` has grown."""
        pauses, furthest = iter(PAUSES), progress()
        while True:
            self.require_running()
            try:
                return attempt()
            except TemporaryError as error:
                if progress() > furthest:
                    pauses, furthest = iter(PAUSES), progress()
                if error.wait > MAX_PAUSE_SECONDS:
                    minutes = error.wait / 60
                    raise DownloadError(f"{error}, and to wait {minutes:.0f} minutes") from error
                if (pause := next(pauses, None)) is None:
                    raise
                pause = max(pause, error.wait)
                say(f"{url.partition('?')[0]}: {error}. Trying again in {pause:.0f} s.", "yellow")
                self.pause(pause)

    def read(self, url: str) -> bytes:
        def attempt() -> bytes:
            with self.open(url) as reply:
                return reply.content

        return self.retry(url, attempt)

    def size(self, urls: Sequence[str]) -> int | None:
        """A file's size, by the first address that states it."""
        for url in urls:
            self.require_running()
            with suppress(DownloadError, KeyError, ValueError), self.open(url, 0, "HEAD") as reply:
                if not is_web_page(reply):
                    return int(reply.headers["Content-Length"])
        return None

    def pause(self, seconds: float) -> None:
        self._stopped.wait(seconds)

    def require_running(self) -> None:
        if self._stopped.is_set():
            raise StoppedError

    @contextmanager
    def connections(self) -> Iterator[ThreadPoolExecutor]:
        """Threads for requests, which all stop on an error or Ctrl-C."""
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            try:
                yield pool
            except BaseException:
                self._stopped.set()
                pool.shutdown(cancel_futures=True)
                raise


def from_any[Value](urls: Sequence[str], get: Callable[[str], Value]) -> Value:
    """The result of `get` for the first address that works."""
    causes = []
    for url in urls:
        try:
            return get(url)
        except DownloadError as error:
            causes.append(f"{url.partition('?')[0]}: {error}")
    raise DownloadError("; ".join(causes))


def is_web_page(reply: requests.Response) -> bool:
    """Whether it is a page, such as one that says that a file has moved or the site is down."""
    return "html" in reply.headers.get("Content-Type", "")


def _asked_wait(reply: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0
