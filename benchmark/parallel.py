"""The one way to run work in other processes and threads."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any, Literal, NamedTuple

import cloudpickle

from benchmark.console import ProgressCallback, meter
from benchmark.errors import UserError, is_user_error

StartMethod = Literal["spawn", "fork", "forkserver"]
Work = Callable[[Any, ProgressCallback], object]

WORTH_A_POOL_SECONDS = 3
REPORT_EVERY_SECONDS = 0.5
MOST_FORKS = 8
MOST_WAITING = 32

_no_forks = threading.Lock()
if sys.platform == "linux":
    os.register_at_fork(
        before=_no_forks.acquire,
        after_in_parent=_no_forks.release,
        after_in_child=_no_forks.release,
    )


class Progress(NamedTuple):
    done: float
    detail: str = ""


class Failure(NamedTuple):
    message: str
    trace: str = ""
    is_user_error: bool = True

    def error(self) -> Exception:
        return UserError(self.message) if self.is_user_error else RuntimeError(self.trace)


def cores() -> int:
    """The cores that this process may use, which under SLURM is fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_fork() -> bool:
    """A fork imports nothing anew, but would inherit any lock that another thread holds."""
    return sys.platform == "linux" and threading.active_count() == 1


def between_forks[Item, Value](work: Callable[[Item], Value], item: Item) -> Value:
    """For a thread that uses a library with locks, such as OpenSlide. Any fork waits for it."""
    with _no_forks:
        return work(item)


def behind[Item](work: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Do `work` on each item, in order, in a thread, while this one makes the next items."""
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for item in items:
            waiting.append(thread.submit(work, item))
            if len(waiting) > MOST_WAITING:
                waiting.popleft().result()
        for each in waiting:
            each.result()


def made_ahead[Item](items: Iterator[Item]) -> Generator[Item]:
    """Yield the items, each made in a thread while this one works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(list, islice(items, 1))
        while made := coming.result():
            coming = thread.submit(list, islice(items, 1))
            yield made[0]


def in_processes(
    workers: Sequence[Work], items: Sequence[Any], start: StartMethod, isolate: bool = False
) -> Generator[tuple[int, Any]]:
    """Give each item to the next free worker, each of which runs in a process of its own.

    Yields an item's index with each `Progress` that it reports, and then with its value or its
    `Failure`. With `isolate`, no process serves two items.
    """
    waiting, idle = deque(enumerate(items)), [_Worker(work, start) for work in workers]
    busy: dict[Any, tuple[int, _Worker]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                (index, item), worker = waiting.popleft(), idle.pop()
                busy[worker.send(item)] = index, worker
            for pipe in wait(list(busy)):
                index, worker = busy[pipe]
                if not isinstance(message := worker.receive(), Progress):
                    idle.append(busy.pop(pipe)[1])
                    if isolate:
                        worker.stop()
                yield index, message
    finally:
        for _, worker in busy.values():
            worker.stop(interrupt=True)
        for worker in idle:
            worker.stop()


def for_each[Item, Value](
    label: str, work: Callable[[Item], Value], items: Sequence[Item], fork: bool = False
) -> list[Value]:
    """Apply `work` to each item, over all cores if that repays starting the workers.

    With `fork`, workers share this process's memory and start at once, where that is safe.
    """
    fork = fork and sys.platform == "linux" and cores() > 1
    values: dict[int, Value] = {}
    started = time.monotonic()
    with meter() as progress:
        for item in () if fork else items:
            values[len(values)] = work(item)
            progress.show(label, len(values), len(items))
            spent, left = time.monotonic() - started, len(items) - len(values)
            is_slow = spent > 0.5 and spent * left / len(values) > WORTH_A_POOL_SECONDS
            if is_slow and min(cores(), left) > 1:
                break

    def work_in_worker(item: Item, report: ProgressCallback) -> Value:
        report(0)
        return work(item)

    first, workers = len(values), [work_in_worker] * (min(cores(), MOST_FORKS) if fork else cores())
    messages = in_processes(workers, items[first:], "fork" if fork or can_fork() else "spawn")
    opening = list(islice(messages, 1))  # The workers start before the meter's thread does.
    with closing(messages), meter() as progress:
        for index, value in chain(opening, messages):
            if isinstance(value, Failure):
                raise value.error()
            if not isinstance(value, Progress):
                values[first + index] = value
            progress.show(label, len(values), len(items))
    return [values[index] for index in range(len(items))]


class _Worker:
    """A process that starts with its first item."""

    def __init__(self, work: Work, start: StartMethod) -> None:
        self._work, self._start = work, start
        self._process: Any = None

    def send(self, item: object) -> Connection:
        if self._process is None:
            context: Any = multiprocessing.get_context(self._start)
            self._pipe, other_end = context.Pipe()
            if self._start == "fork":
                arguments: tuple[Any, ...] = self._work, self._pipe
            else:
                arguments = cloudpickle.dumps(self._work), None
            self._process = context.Process(
                target=_serve, args=(other_end, dict(os.environ), *arguments)
            )
            with _clean_start():
                self._process.start()
            other_end.close()
        with suppress(ConnectionError):  # `receive` says how it died.
            self._pipe.send_bytes(cloudpickle.dumps(item))
        return self._pipe

    def receive(self) -> object:
        try:
            return self._pipe.recv()
        except EOFError, ConnectionError:
            self._process.join()
            code = self._process.exitcode
            self.stop()
            hint = " Was memory short?" if code == -9 else ""
            return Failure(f"Its process ended with code {code}.{hint}")

    def stop(self, interrupt: bool = False) -> None:
        if self._process is not None:
            if interrupt:
                self._process.terminate()
            with suppress(ConnectionError):
                self._pipe.send_bytes(b"")
            self._pipe.close()
            self._process.join()
            self._process = None


@contextmanager
def _clean_start() -> Iterator[None]:
    """Let a new interpreter import what this one does, and not run the user's script again."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    sys.modules["__main__"] = ModuleType("__main__")
    os.environ.update(PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(sys.path))
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        set_environment(environment)


def set_environment(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


def _serve(
    pipe: Connection, environment: dict[str, str], work: Work | bytes, inherited: Connection | None
) -> None:
    if inherited:
        inherited.close()  # Or the pipe would stay open when the parent is killed.
        gc.freeze()  # Collections would otherwise copy the shared pages.
    for name in {"SIGINT", "SIGUSR2"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_IGN)  # Ctrl-C and requeueing: the parent's.
    set_environment(environment)
    os.dup2(2, 1)  # A model's prints must not spoil --json.
    run: Work = pickle.loads(work) if isinstance(work, bytes) else work
    reported = 0.0

    def report(done: float, detail: str = "") -> None:
        nonlocal reported
        if time.monotonic() - reported > REPORT_EVERY_SECONDS:
            reported = time.monotonic()
            pipe.send(Progress(done, detail))

    with suppress(EOFError, ConnectionError):  # The parent was killed.
        while item := pipe.recv_bytes():
            try:
                value = run(pickle.loads(item), report)
            except Exception as error:
                is_mistake = is_user_error(error)
                message = str(error) if is_mistake else f"{type(error).__name__}: {error}"
                value = Failure(message, traceback.format_exc(), is_mistake)
            pipe.send(value)


def side_by_side[Item](work: Callable[[Item], None], items: Sequence[Item]) -> None:
    """For brief work on what is in memory already."""
    for_each("Drawing figures", lambda index: work(items[index]), range(len(items)), fork=True)
