"""The notebook's cells, run in IPython as Jupyter runs them."""

import json

import pytest

from tests.stages.support import REPOSITORY, project, shell
from tests.tutorials.following import BIN, FULL_SIZE

__all__ = ["project"]

RUN = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell, shown = InteractiveShell.instance(), []
for cell in json.loads(sys.argv[1]):
    done = shell.run_cell(cell, store_history=False)
    done.raise_error()
    shown.append(shell.display_formatter.format(done.result)[0].get("text/html", ""))
names = shell.user_ns
found = {
    "shown": shown,
    "scores": names["result"].curves()["score"].drop_nulls().to_list(),
    "values": done.result.tolist(),
    "model": names["result"].model,
    "encoder": names["policy"].spec.encoder,
}
print(json.dumps(found))
"""


@pytest.mark.slow
def test_it_goes_from_arrays_to_a_curve_q_values_and_a_registered_model(project, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(project.root / "ipython"))
    notebook = json.loads((REPOSITORY / "docs/tutorials/notebook.ipynb").read_text())
    cells = json.dumps(["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"])
    if not FULL_SIZE:
        cells = cells.replace("=8000", "=80").replace("=1000", "=40").replace("range(100)", "range(4)")
    found = json.loads(shell(project.root, BIN / "python", "-c", RUN, cells).stdout.splitlines()[-1])
    assert "<table" in found["shown"][1] and 'alt="Training curves"' in found["shown"][3]
    assert len(found["scores"]) == (8 if FULL_SIZE else 2)
    assert (found["model"], found["encoder"]) == ("models:/swing@champion", "__main__:Encoder")
    assert len(found["values"]) == 5 and max(found["values"]) < 0  # Pendulum pays nothing but costs
    assert max(found["scores"]) > -700 or not FULL_SIZE  # random play gets about -1,200
