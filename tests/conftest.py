import gc
import os
import sys
from pathlib import Path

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
# Hundreds of processes import the package, and each would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(50_000)  # torch, MLflow and Prefect load millions of lasting objects

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SAMPLES = Path(os.environ.get("REPLAYLAKE_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))


# These wait on servers and other processes. Begun first, they leave no core idle at the end.
SLOW_FILES = (
    "tutorials/",
    "flows/",
    "nightly/test_kills",
    "tracking/test_servers",
    "cli/",
)


def pytest_collection_modifyitems(items):
    def rank(item):
        name = item.nodeid.removeprefix("tests/")
        return next((at for at, start in enumerate(SLOW_FILES) if name.startswith(start)), len(SLOW_FILES))

    items.sort(key=rank)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def samples():
    """The folder of public sample files, which is not part of the repository."""
    if not (SAMPLES / "MANIFEST.json").exists():
        pytest.skip("the public sample files are absent; set REPLAYLAKE_SAMPLES to their folder")
    return SAMPLES
