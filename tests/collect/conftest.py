import pytest

from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.events import Note, Progress, listening
from replaylake.lake import Lake


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture
def notes():
    return []


@pytest.fixture(scope="module")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run(lake, cache_dir, notes):
    """Collect from a toy env, or from a registered one."""

    def run(env, into="data", *, workers=1, policy=None, on_progress=None, cache_dir=cache_dir, **fields):
        config = CollectConfig.parse(
            {"env": env if "-v" in env or ":" in env else f"tests.envs.toys:{env}"} | fields, "test"
        )
        with (
            listening(lambda note: notes.append(note.text), Note),
            listening(lambda at: on_progress and on_progress(at.activity, at.done, at.total), Progress),
        ):
            return collect(lake, into, config, workers=workers, cache_dir=cache_dir, policy=policy)

    return run
