"""The layout of a work directory."""

import re
from dataclasses import dataclass
from pathlib import Path

from benchmark.errors import UserError
from benchmark.storage import key


@dataclass(frozen=True)
class Workspace:
    root: Path
    cache: Path
    """Slide indexes, patches and features: all that can be deleted and made again."""

    @classmethod
    def at(cls, root: str | Path, cache: str | Path | None = None) -> Workspace:
        root = Path(root).expanduser()
        return cls(root, Path(cache).expanduser() if cache else root / "cache")

    @classmethod
    def existing(cls, root: str | Path) -> Workspace:
        if not (workspace := cls.at(root)).root.is_dir():
            raise UserError(f"The work directory {root} does not exist.")
        return workspace

    def absolute(self) -> Workspace:
        return Workspace(self.root.absolute(), self.cache.absolute())

    @property
    def demo(self) -> Path:
        return self.root / "demo"

    def split(self, dataset: str) -> Path:
        return self.root / "splits" / f"{slug(dataset)}.csv"

    def check_page(self, dataset: str) -> Path:
        return self.root / "checks" / slug(dataset) / "index.html"

    def run(self, dataset: str, model: str, seed: int, run_key: str) -> Path:
        return self.runs(dataset, model) / f"seed{seed}-{run_key}"

    def runs(self, dataset: str, model: str) -> Path:
        return self.root / "runs" / slug(dataset) / slug(model)

    def scoring(self, dataset: str, model: str, seed: int, scoring_key: str) -> Path:
        """The folder of scores on another cohort, or of another program's predictions."""
        return self.root / "scores" / slug(dataset) / slug(model) / f"seed{seed}-{scoring_key}"

    def run_folders(self) -> list[Path]:
        """The folders of all runs and scorings."""
        kinds = self.root / "runs", self.root / "scores"
        return [folder for kind in kinds for folder in sorted(kind.glob("*/*/seed*/"))]

    def encoder(self, sha256: str) -> Path:
        return self.root / "encoders" / sha256

    def revisions(self, architecture_key: str) -> Path:
        return self.root / "revisions" / f"{architecture_key}.json"

    @property
    def slurm_logs(self) -> Path:
        return self.root / "slurm"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    def report(self, name: str) -> Path:
        return self.reports / slug(name)


def slug(name: str) -> str:
    """A safe file name, which differs for names that differ."""
    safe = re.sub(r"[^A-Za-z0-9+_-]+", "-", name).strip("-")[:80]
    return safe if safe == name else f"{safe}-{key(name)[:6]}"
