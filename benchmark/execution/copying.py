"""Letting one run's training serve as another's."""

import os
import shutil
from pathlib import Path

from benchmark.execution.site import JOB_FILE
from benchmark.scoring.results import FAILURE_FILE, RECORD_FILE, RunRecord

NOT_TRAINING = (RECORD_FILE, "*-test.*", "*-validation.*", JOB_FILE, FAILURE_FILE, ".*")


def copy_trained(source: Path, target: Path, record: RunRecord) -> None:
    """Link all but the scores into `target`, which is then a trained run with this record."""

    def left_out(folder: str, names: list[str]) -> set[str]:
        patterns = NOT_TRAINING if Path(folder) == source else ()
        return shutil.ignore_patterns(*patterns)(folder, names)

    shutil.copytree(source, target, ignore=left_out, copy_function=_share, dirs_exist_ok=True)
    record.save(target / RECORD_FILE)


def _share(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Not every file system has links.
        shutil.copyfile(source, target)
