import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from support import blank_figures

from benchmark.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
REPORTING_COMMANDS = "run", "report", "evaluate", "score"


@pytest.fixture(scope="module", autouse=True)
def figures_only_where_they_are_tested(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name not in ("reporting", "speed"):
            patch.setattr("benchmark.reporting.report.side_by_side", blank_figures.save_blanks)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("GNCAF_TEST_DATA", "")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("GNCAF_TEST_DATA does not name the folder of real slides and labels")
    return Path(folder)


@pytest.fixture
def workspace(tmp_path):
    return Workspace.at(tmp_path / "work")


@pytest.fixture
def root(tmp_path):
    """A cohort's folder."""
    (folder := tmp_path / "cohort").mkdir()
    return folder


@pytest.fixture(scope="session")
def cli():
    """Runs a command as a user does, and checks its exit status and that no traceback shows."""

    def run(*arguments, status=0, figures=False, **options):
        is_spared = not figures and arguments[:1] in [(name,) for name in REPORTING_COMMANDS]
        program = ["-P", blank_figures.__file__] if is_spared else ["-m", "benchmark"]
        command = [sys.executable, *program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
        return done

    return run
