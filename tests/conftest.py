import gc
import os
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

os.environ.update(
    DO_NOT_TRACK="true",
    DVC_NO_ANALYTICS="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    PREFECT_PROFILES_PATH=str(Path(__file__).with_name("absent.toml")),  # a real one may name a real server
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
)
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
)
# Hundreds of processes import the package, and each would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(50_000)  # torch, MLflow and Prefect load millions of lasting objects

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SAMPLES = Path(os.environ.get("REPLAYLAKE_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))


# These wait on servers and other processes. Begun first, they leave no core idle at the end.
SLOW_FILES = ("flows/", "tutorials/", "workflows/", "tracking/", "cli/", "test_")


def pytest_collection_modifyitems(items):
    def rank(item):
        name = item.nodeid.removeprefix("tests/")
        return next((at for at, start in enumerate(SLOW_FILES) if name.startswith(start)), len(SLOW_FILES))

    items.sort(key=rank)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _compile_short_fits():
    """A test's few hundred updates then run as a user's many thousands do, which is also quicker."""
    with patch("replaylake.engine.trainer._WORTH_COMPILING", 100):
        yield


@pytest.fixture(scope="session")
def samples():
    """The folder of public sample files, which is not part of the repository."""
    if not (SAMPLES / "MANIFEST.json").exists():
        pytest.skip("the public sample files are absent; set REPLAYLAKE_SAMPLES to their folder")
    return SAMPLES
