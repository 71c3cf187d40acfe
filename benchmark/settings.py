"""The two scales at which models run."""

from typing import Literal

ScaleName = Literal["paper", "demo"]
