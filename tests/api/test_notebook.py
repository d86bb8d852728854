"""The example notebook, and progress, in a real Jupyter kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import toolkit

EXAMPLE = Path(__file__).parents[2] / "examples/compare_optimizers.ipynb"
pytestmark = pytest.mark.slow


class Client(NotebookClient):
    """It also keeps what was shown in passing, and later replaced."""

    def process_message(self, message, *place):
        if message["msg_type"] == "update_display_data":
            vars(self).setdefault("updates", []).append(message["content"]["data"]["text/plain"])
        return super().process_message(message, *place)


def executed(notebook, here):
    """Over Unix sockets, so that nothing listens on a port."""
    client = Client(notebook, timeout=400, resources={"metadata": {"path": str(here)}})
    client.km = client.create_kernel_manager()
    client.km.transport, client.km.ip = "ipc", "kernel"
    client.execute(cleanup_kc=True)
    return client.updates, [each for cell in notebook.cells for each in cell.get("outputs", ())]


def test_the_example_runs_with_progress_and_readable_results(here):
    updates, outputs = executed(nbformat.read(EXAMPLE, 4), here)
    assert [each.text for each in outputs if each.get("name") == "stderr"] == []
    assert any(each.startswith("step ") for each in updates)
    assert any(" trials" in each for each in updates)
    assert updates[-1] == ""
    pages = "".join(each.get("data", {}).get("text/html", "") for each in outputs)
    [study] = (toolkit.load_study(each.parent) for each in here.glob("outputs/*/*/sweep.json"))
    assert all(x in pages for x in ("Finished after", "Learning curves", "behind by at most"))
    assert f"<strong>{study.verdict['statement'][:12]}" in pages
    assert "<progress" not in pages


def test_a_model_that_a_cell_defines_trains_in_a_run_and_in_workers(here):
    code = """
import toolkit
from toolkit import nn

class Mine(nn.Module):
    def __init__(self, in_features, out_features, width=4):
        self.layers = nn.MLP(in_features, out_features, [width])

    def __call__(self, x):
        return self.layers(x)

settings = {"model._target_": Mine, "trainer.steps": 5, "tracking.enabled": False}
rows = len(toolkit.run(settings).predictions())
print(rows, toolkit.grid(settings | {"model.width": [2, 3]}).status)
"""
    outputs = executed(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), here)[1]
    assert "".join(x.text for x in outputs if x.get("name") == "stdout") == "270 finished\n"
