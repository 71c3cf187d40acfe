from pathlib import Path

import nbformat
from nbclient import NotebookClient

TUTORIAL = Path(__file__).parents[2] / "examples/tutorial.ipynb"


def test_the_tutorial_runs_and_draws_its_prediction(tmp_path):
    notebook = nbformat.read(TUTORIAL, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "image/png" in cells[-1].outputs[-1].data
    assert any(tmp_path.glob("work_dirs/reports/*/*.html"))
