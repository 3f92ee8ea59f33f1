import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from replaylake.core.errors import ConfigError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict
from replaylake.formats import exports
from replaylake.formats.writers import lerobot
from tests.formats.helpers import assert_equal_values, column
from tests.formats.readers.test_upstream import FILES

from .test_round_trips import LEAVES, random_batch

CAMERA = Box(shape=(3, 4, 6), dtype="uint8", low=0, high=255, channels="first")


@pytest.mark.parametrize("acted", [LEAVES[2], LEAVES[5], Dict(members={"arm": LEAVES[1], "grip": LEAVES[0]})])
def test_all_but_final_observations_and_infos_come_back(acted, lake, load, save, monkeypatch):
    monkeypatch.setattr(exports, "WINDOW_ROWS", 2)
    monkeypatch.setattr(lerobot, "FILE_MEGABYTES", 0)
    observed = Dict(members={"wrist": CAMERA} | {f"part {at}": leaf for at, leaf in enumerate(LEAVES)})
    schema = Schema(observation_space=observed, action_space=acted)
    made = lake.append("made", schema, [random_batch(schema, 1, "push"), random_batch(schema, 2)]).dataset
    again = load(save("made", "lerobot").path).dataset
    assert again.schema == schema
    for name in ("length", "terminated", "truncated", "task", "episode_return"):
        assert column(again, name) == column(made, name)
    for ours, theirs in zip(made.episodes(), again.episodes(), strict=True):
        assert_equal_values(ours.actions, theirs.actions)
        steps = len(ours.rewards)
        assert_equal_values(
            {name: rows[:steps] for name, rows in ours.observations.items()}, theirs.observations
        )


def test_the_metadata_agrees_with_what_lerobot_wrote_for_the_same_episodes(load, save):
    load(FILES / "lerobot")
    folders = FILES / "lerobot", save("data", "lerobot").path
    (theirs, ours), (their_stats, our_stats) = (
        [json.loads((folder / "meta" / name).read_text()) for folder in folders]
        for name in ("info.json", "stats.json")
    )
    for key in ("fps", "total_episodes", "total_frames", "total_tasks", "splits", "data_path"):
        assert ours[key] == theirs[key]
    for name in ("observation.state", "action", "timestamp"):
        assert ours["features"][name] == theirs["features"][name]
        for figure in ("min", "max", "mean", "std"):
            np.testing.assert_allclose(our_stats[name][figure], their_stats[name][figure], atol=1e-5)
    their_rows, our_rows = (pq.read_table(folder / "meta/episodes/chunk-000") for folder in folders)
    assert our_rows.to_pylist() == their_rows.select(our_rows.column_names).to_pylist()


def test_an_export_replaces_an_earlier_one_and_no_other_folder(load, save):
    load(FILES / "lerobot")
    save("data", "lerobot")
    (save("data", "lerobot").path / "README.md").write_text("Mine")
    with pytest.raises(ConfigError, match="holds other files"):
        save("data", "lerobot")
