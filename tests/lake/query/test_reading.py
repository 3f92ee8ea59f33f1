from xml.etree.ElementTree import fromstring

import duckdb
import numpy as np
import polars as pl
import pytest

from replaylake.core.errors import ConfigError
from replaylake.lake import Lake
from tests.lake.counting import add, numbers_in


def test_transitions_never_cross_an_episode_boundary(lake, small_blocks):
    add(lake, range(1, 30, 2))
    data = add(lake, range(0, 30, 2)).transitions()
    observations = data.observations[""]
    np.testing.assert_array_equal(
        observations[data.next_rows()], observations[: data.steps] + np.array([0, 1])
    )
    assert observations[: data.steps, 0].tolist() == data.episode_of_row().tolist() == data.rewards.tolist()


def test_over_budget_the_same_arrays_are_mapped_from_a_cache(lake, root, tmp_path, small_blocks):
    dataset, cache = add(lake, range(30)), tmp_path / "cache"
    plain = dataset.transitions(10**6, cache)
    assert not cache.exists()
    dataset.transitions(100, cache)
    next(cache.rglob("0.bin")).write_bytes(b"cut short")
    dataset.transitions(100, cache)
    for shard in (root / "steps").iterdir():
        shard.unlink()
    mapped = dataset.transitions(100, cache)
    assert isinstance(mapped.observations[""], np.memmap)
    np.testing.assert_array_equal(mapped.observations[""], plain.observations[""])
    np.testing.assert_array_equal(mapped.actions[""], plain.actions[""])
    np.testing.assert_array_equal(mapped.rewards, plain.rewards)


def test_d4rl_arrays_invent_no_next_observation(lake):
    whole = add(lake, [0, 1], "whole").to_d4rl()
    assert whole["next_observations"].tolist() == [[0, 1], [1, 1], [1, 2]]
    assert (whole["terminals"].tolist(), whole["timeouts"].tolist()) == ([1, 0, 0], [0, 0, 1])
    cut = add(lake, [1, 2], has_final_observation=np.array([False, True]))
    assert len(next(cut.episodes()).observations) == 2
    assert cut.to_d4rl()["rewards"].tolist() == [1, 1, 2, 2, 2]
    assert "next_observations" not in cut.to_d4rl()
    pairs = cut.to_d4rl(next_observations=True)
    assert pairs["next_observations"].tolist() == [[1, 1], [2, 1], [2, 2], [2, 3]]
    assert pairs["timeouts"].tolist() == [1, 0, 0, 0]


def test_scan_filters_projects_and_limits(lake, small_blocks):
    steps = add(lake, range(30)).scan()
    assert steps.select(pl.len()).collect().item() == 73
    assert steps.filter("terminated").select("reward").collect()["reward"].to_list() == list(range(0, 30, 2))
    assert steps.head(3).collect()["observation"].to_list() == [[0, 0], [1, 0], [1, 1]]
    assert steps.head(40).filter(pl.col("step") == 3).collect()["reward"].to_list() == [3, 7, 11, 15]


def test_the_summary_and_batches_carry_the_labels(lake):
    add(lake, [0, 1], task="a", seeds=[5, None], tags=[{"length": "long"}, {}])
    dataset = add(lake, [2], task="b", behaviour="random")
    summary = dataset.summary()
    assert (summary.episodes, summary.steps, summary.terminated, summary.truncated) == (3, 6, 2, 1)
    assert (summary.mean_return, summary.tasks, summary.behaviours) == (8 / 3, ["a", "b"], ["random"])
    assert [(batch.task, batch.seeds) for batch in dataset.batches()] == [("a", [5, None]), ("b", [None])]
    assert dataset.table().select("length", "tag/length").rows() == [(1, "long"), (2, None), (3, None)]


def test_duckdb_sees_exactly_the_version(tmp_path):
    lake = Lake(tmp_path / "it's [a] lake=1")
    add(lake, range(12), "left")
    add(lake, range(8, 16), "right")  # shards of both hold 8 to 11
    add(lake, [16], "right", infos={'a"b': np.array([3])})
    chosen = lake.select(lake.merge(["left", "right"], into="all"), into="some", where="length <> 2")
    add(lake, [20], "some")
    for _ in range(2):
        rows = duckdb.sql(chosen.duckdb_query()).pl()
        assert rows.to_dicts() == chosen.scan().collect().to_dicts()
        assert rows["episode"].n_unique() == 13
        lake.compact("right")


def test_a_snapshot_is_a_read_only_lake_of_one_version(lake, tmp_path):
    add(lake, range(6))
    chosen = lake.select("data", into="even", where="terminated")
    path = lake.open("data").snapshot(tmp_path / "copy")
    chosen.snapshot(path)
    assert numbers_in(lake.open(str(path))) == numbers_in(Lake(path).open("even")) == [0, 2, 4]
    assert lake.open(path).ref == chosen.ref
    with pytest.raises(ConfigError, match="cannot be changed"):
        add(Lake(path), [1])
    with pytest.raises(ConfigError, match="not a snapshot"):
        chosen.snapshot(lake.location)


def test_a_snapshot_of_links_opens_as_dvc_may_check_it_out(lake, tmp_path):
    path = add(lake, range(3)).snapshot(tmp_path / "copy")
    for number, file in enumerate([file for file in path.rglob("*") if file.is_file()]):
        file.symlink_to(file.rename(tmp_path / f"cached-{number}"))
    assert numbers_in(lake.open(path)) == [0, 1, 2]


def test_a_notebook_shows_the_summary_and_the_first_episodes_as_text(lake):
    page = add(lake, range(12), task="<script>", tags=[{"<b>": "a&b"}] * 12)._repr_html_()
    summary, episodes = (
        [[cell.text for cell in row] for row in table.iter("tr")] for table in fromstring(f"<p>{page}</p>")
    )
    assert ["steps", "30"] in summary and ["tasks", "<script>"] in summary
    assert len(episodes) == 11
    assert (
        dict(zip(episodes[0], episodes[4], strict=True)).items()
        >= {"episode_return": "12", "<b>": "a&b"}.items()
    )
