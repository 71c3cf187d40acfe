"""A SLURM site: the file that describes it, and its queue."""

import getpass
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from benchmark.errors import UserError, explain, read_toml

JOB_FILE = "slurm-job.txt"
"""In a run's folder: the id of the job that was last submitted for it."""
Word = Annotated[str, Field(pattern=r"^[^\s]+$")]
CONFLICTS = {
    "mem": ("memory", {"mem_per_cpu", "mem_per_gpu"}),
    "gres": ("gpu_type", {"gpus", "gpus_per_node", "gpus_per_task"}),
    "cpus_per_task": ("cpus", {"cpus_per_gpu"}),
}
"""For an option of sbatch: the key that sets it, and the options that SLURM refuses beside it."""


class Site(BaseModel):
    """docs/clusters.md explains each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    format: Literal[1] = 1
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    time: int = Field(24 * 60, ge=5)
    """Minutes."""
    memory: Word = "64G"
    cpus: int = Field(8, ge=1)
    gpus: Literal[0, 1] = 1
    gpu_type: Word | None = None
    at_a_time: int = Field(64, ge=1)
    setup: list[str] = []
    sbatch: dict[Word, Word | bool] = {}

    @field_validator("time", mode="before")
    @classmethod
    def _in_minutes(cls, time: object) -> object:
        """Parse a time as sbatch does: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
        if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(time).strip())):
            raise ValueError('write minutes, "HH:MM:SS" or "D-HH:MM:SS"')
        fields = [int(each) for each in found[2].split(":")]
        fields = [0, *fields] if not found[1] and len(fields) < 3 else fields
        hours, minutes, seconds = [*fields, 0, 0][:3]
        return (int(found[1] or 0) * 24 + hours) * 60 + minutes + (seconds > 0)

    @field_validator("sbatch")
    @classmethod
    def _as_submitit_names(cls, options: dict[str, str | bool]) -> dict[str, str | bool]:
        return {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}

    @model_validator(mode="after")
    def _has_no_conflict(self) -> Self:
        for key, others in CONFLICTS.values():
            if key in self.model_fields_set and (given := others & self._options.keys()):
                option = min(given).replace("_", "-")
                raise ValueError(f"{key} clashes with {option} in [sbatch]; keep one")
        return self

    @property
    def _options(self) -> dict[str, str | bool]:
        return {name: value for name, value in self.sbatch.items() if value is not False}

    def parameters(self) -> dict[str, Any]:
        """For submitit's `SlurmExecutor`. An option that is false in `sbatch` is left out."""
        own = self.model_dump(include={"partition", "account", "qos", "constraint"}) | {
            "mem": self.memory,
            "cpus_per_task": self.cpus,
            "gres": ":".join(filter(None, ["gpu", self.gpu_type, "1"])) if self.gpus else None,
            "requeue": True,
            "kill_on_invalid_dep": "yes",
        }
        own |= {
            name: None for name, (_, others) in CONFLICTS.items() if others & self._options.keys()
        }
        options = {name: value for name, value in (own | self.sbatch).items() if value}
        cpus = options.get("cpus_per_task")
        return {
            "job_name": "gncaf-bench",
            "time": self.time,
            "setup": self.setup,
            "array_parallelism": self.at_a_time,
            "stderr_to_stdout": True,
            # Since SLURM 22.05, srun does not inherit it from sbatch.
            "srun_args": [f"--cpus-per-task={cpus}"] if cpus else [],
            "additional_parameters": options,
        }


def read_site(file: Path) -> Site:
    keys = read_toml(file, "a SLURM site file")
    try:
        return Site.model_validate(keys)
    except ValidationError as error:
        raise UserError(f"{file} is not a valid site file: {explain(error)}.") from None


def queued_jobs() -> set[str] | None:
    """The user's waiting and running jobs, or None if SLURM does not answer."""
    if not shutil.which("squeue"):
        return None
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())


def queued_jobs_of(run_folders: Iterable[Path]) -> set[str]:
    """The queue to look these runs up in. SLURM is asked only if one of them was submitted."""
    return (any(map(job_of, run_folders)) and queued_jobs()) or set()


def job_of(run_folder: Path) -> str | None:
    file = run_folder / JOB_FILE
    return file.read_text(encoding="utf-8") if file.exists() else None
