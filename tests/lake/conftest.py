import pytest

from replaylake.lake import Lake


@pytest.fixture
def root(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def lake(root):
    return Lake(root)


@pytest.fixture
def small_blocks(monkeypatch):
    """A few steps to a row group and a few episodes to a shard, so that small data crosses every boundary."""
    for module in ("storage.blocks", "versions.ingest", "maintenance.compaction"):
        monkeypatch.setattr(f"replaylake.lake.{module}.BLOCK_BYTES", 1500)
    monkeypatch.setattr("replaylake.lake.storage.shards._ROW_GROUP_BYTES", 400)
