"""The file that `doctor` writes. docs/gpu.md explains its fields."""

from pydantic import BaseModel, Field

from benchmark.scoring.stored import Stored


class Check(BaseModel):
    name: str
    passed: bool
    detail: str = ""


class Speed(BaseModel):
    patches_per_second: float
    peak_bytes: int | None
    """What PyTorch reserved on a GPU, or the whole process on a CPU. None where it is unknown."""


class ModelReport(BaseModel):
    model: str
    checks: list[Check]
    hardware: dict[str, str] = {}
    batch_size: int | None = None
    start_seconds: float | None = None
    """The time taken to compile and capture the step."""
    plain: Speed | None = None
    fast: Speed | None = None
    trace: str = ""
    """Python's traceback, if the model raised an error."""


class Report(Stored):
    format: int = 1
    scale: str
    device: str | None = None
    versions: dict[str, str]
    gpus: list[dict[str, str | int]]
    install: list[Check]
    models: list[ModelReport] = Field(default_factory=list)
    finished: bool = False

    @property
    def failures(self) -> int:
        checks = [*self.install, *(check for each in self.models for check in each.checks)]
        return sum(not check.passed for check in checks)
