import os
from pathlib import Path

import pytest

FROZEN = Path(__file__).parents[1] / "frozen" / "release-1"


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    for name in [
        name for name in os.environ if name.startswith(("REPLAYLAKE_", "MLFLOW_TRACKING", "MLFLOW_REG"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
