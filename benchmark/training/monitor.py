"""Showing how a training goes: beside its progress bar, in its log and in TensorBoard."""

from pathlib import Path

from benchmark.console import ProgressCallback
from benchmark.scoring.training_log import LOG_FILE, LogLine, latest, read_log
from benchmark.storage import atomic_write_text

EVENTS_FOLDER = "tensorboard"


class Monitor:
    """Logs a training. Lines after `step` are dropped, since a resumed run repeats those steps."""

    def __init__(self, folder: Path, step: int, steps: int, progress: ProgressCallback) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._file, self._steps, self._progress = folder / LOG_FILE, steps, progress
        kept = [line for line in read_log(folder) if line.step <= step]
        self._lines: list[LogLine] = []
        self._summary = ""
        # Written afresh from the log, so that the two always agree.
        for events in (folder / EVENTS_FOLDER).glob("events.out.tfevents.*"):
            events.unlink()
        self._events = SummaryWriter(str(folder / EVENTS_FOLDER), purge_step=0)
        atomic_write_text(self._file, ",".join(LogLine._fields) + "\n")
        for line in kept:
            self.log(line)

    def advance(self, step: int) -> None:
        self._progress(step / self._steps, self._summary)

    def log(self, line: LogLine) -> None:
        self._lines.append(line)
        self._summary = latest(self._lines)
        with self._file.open("a", encoding="utf-8", newline="") as file:
            file.write(",".join("" if each is None else f"{each:.9g}" for each in line) + "\n")
        for name, value in line._asdict().items():
            if name != "step" and value is not None:
                self._events.add_scalar(name, value, line.step)
        self._events.flush()

    def close(self) -> None:
        self._events.close()
