import shutil
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from support import state

TUTORIAL = Path(__file__).parents[2] / "examples/tutorial.ipynb"
BEFORE = "import state, torch; torch.set_num_threads(3); before = state.state()"


def test_the_tutorial_runs_and_training_keeps_the_notebooks_state(tmp_path):
    notebook = nbformat.read(TUTORIAL, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    [training] = [cell for cell in cells if "benchmark.run(" in cell.source]
    training.source = f"{BEFORE}\n{training.source}\nstate.assert_unchanged(before)"
    shutil.copy(state.__file__, tmp_path)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "image/png" in cells[-1].outputs[-1].data
    assert any(tmp_path.glob("work_dirs/reports/*/*.html"))
