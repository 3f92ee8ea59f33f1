import pickle
from dataclasses import replace

import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import EnvSpec, ReferenceScores, Schema
from replaylake.core.spaces import Box, Dict
from replaylake.lake import Lake
from tests.lake.counting import SCHEMA, add, counting, files_of, numbers_in


def all_ids(head):
    return head.table()["id"]


def test_version_order_and_snapshot_do_not_depend_on_batching(tmp_path, small_blocks):
    at_once = add(Lake(tmp_path / "one"), range(40))
    for group in np.array_split(np.random.default_rng(0).permutation(40), 9):
        shuffled = add(Lake(tmp_path / "many"), group)
    assert shuffled.version == at_once.version
    assert numbers_in(shuffled) == list(range(40))
    assert files_of(shuffled.snapshot(tmp_path / "a")) == files_of(at_once.snapshot(tmp_path / "b"))


@pytest.mark.parametrize(
    "change",
    [
        {"origins": ["elsewhere"]},
        {"rewards": np.array([1.0, 2.0])},
        {"final_observations": {"": np.zeros((1, 2), np.float32)}},
        {"terminated": np.array([True])},
        {"infos": {"x": np.ones(2)}},
        {"tags": [{"rig": "left"}]},
        {"task": "reach"},
    ],
)
def test_every_part_of_an_episode_counts_for_the_version(lake, change):
    assert add(lake, [1], "changed", **change).version != add(lake, [1]).version


def test_a_retry_adds_nothing_and_an_equal_episode_from_elsewhere_counts(lake, root):
    add(lake, range(3))
    before = files_of(root)
    again = lake.append("data", SCHEMA, [counting([2, 0, 2], source="renamed.csv")])
    assert (again.added, again.duplicates) == (0, 3)
    assert files_of(root) == before
    mixed = lake.append("data", SCHEMA, [counting([2, 3, 3]), counting([0], origins=["other/0"])])
    assert (mixed.added, mixed.duplicates) == (2, 2)
    assert numbers_in(mixed.dataset) == [0, 1, 2, 3, 0]


def test_single_episodes_can_be_read_by_id(lake):
    dataset = add(lake, range(5))
    (batch,) = dataset.batches(all_ids(dataset).gather([3, 1]))
    assert batch.rewards.tolist() == [1, 1, 3, 3, 3, 3]
    assert list(dataset.batches([])) == []


def test_a_known_key_leaves_the_batches_unread(lake):
    for number in range(3):
        lake.append("data", SCHEMA, [counting([number])], key=f"night/{number}")
    for key in ("night/0", "night/2"):
        assert lake.has_key("data", key)
        assert lake.append("data", SCHEMA, map(pytest.fail, ["read"]), key=key).added == 0
    assert not lake.has_key("data", "night/3")
    assert not lake.has_key("other", "night/0")


def test_old_versions_open_by_id_prefix_and_tag(lake):
    first = add(lake, [0])
    lake.tag("data", "v1")
    add(lake, [1])
    for ref in (first.ref, f"data@{first.version[:6]}", "data@v1"):
        assert numbers_in(lake.open(ref)) == [0]
    assert numbers_in(pickle.loads(pickle.dumps(first))) == [0]
    assert [commit.parents for commit in lake.log("data")] == [(), (first.ref,)]
    with pytest.raises(ConfigError, match="Did you mean 'v1'"):
        lake.open("data@v11")
    with pytest.raises(ConfigError, match="Did you mean 'data'"):
        lake.open("date")
    with pytest.raises(ConfigError, match="--move"):
        lake.tag("data", "v1")
    lake.tag("data", "v1", move=True)
    assert numbers_in(lake.open("data@v1")) == [0, 1]


def test_superseding_keeps_what_is_offered_again(lake):
    add(lake, [9])
    add(lake, [0, 1, 2])
    old = lambda head: head.table().filter(head.table()["origin"] != "counting/9")["id"]  # noqa: E731
    result = lake.append("data", SCHEMA, [counting([1, 2, 3], tags=[{}, {"fixed": True}, {}])], drop=old)
    assert (result.added, result.duplicates, result.dropped) == (1, 2, 1)
    assert numbers_in(result.dataset) == [1, 2, 3, 9]
    assert result.dataset.table()["fixed"].to_list() == [None, True, None, None]


def test_superseding_everything_may_change_the_schema(lake):
    add(lake, [0, 1])
    named = SCHEMA.model_copy(update={"observation_space": Box.of([2], names=("n", "step"))})
    with pytest.raises(DataError, match="differs in its bounds, names"):
        lake.append("data", named, [counting([0])], drop=lambda head: [])
    assert lake.append("data", named, [counting([0])], drop=all_ids).dataset.schema == named


def test_a_writer_that_loses_the_race_rebases(lake):
    def batches():
        yield counting([1, 2])
        add(lake, [0, 2])

    result = lake.append("data", SCHEMA, batches())
    assert (result.added, result.duplicates) == (1, 1)
    assert numbers_in(result.dataset) == [0, 1, 2]


def test_an_append_may_supply_an_env_and_widen_rewards_but_not_contradict(lake):
    lake.append("data", SCHEMA.model_copy(update={"reward_dtype": "float32"}), [counting([0, 1])])
    known = {"env": EnvSpec(id="A-v0"), "references": ReferenceScores(random=0, expert=1)}
    result = lake.append("data", SCHEMA.model_copy(update=known), [counting([1, 2])])
    assert result.added == 1
    assert add(lake, [3]).schema == SCHEMA.model_copy(update=known)
    assert lake.open("data").transitions().rewards.tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]
    with pytest.raises(DataError, match=r"A-v0.*B-v0"):
        lake.append("data", SCHEMA.model_copy(update={"env": EnvSpec(id="B-v0")}), [counting([4])])


def with_value(rows, row, value):
    rows = rows.astype(type(value))
    rows[row] = value
    return rows


GOOD = counting([1, 2], source="plant.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": with_value(GOOD.rewards, 3, np.nan)}, "plant.csv, episode 1, step 1: reward is nan"),
        (
            {"observations": {"": with_value(GOOD.observations[""], (0, 1), np.inf)}},
            r"step 0: observation\[1\]",
        ),
        ({"observations": {"": with_value(GOOD.observations[""], 2, 0.1)}}, "exactly as float32"),
        ({"observations": {"": np.zeros((5, 3))}}, r"shape \(5, 3\), expected \(5, 2\)"),
        ({"final_observations": {"": np.full((2, 2), np.nan)}}, "episode 0: the final observation"),
        ({"actions": {"": np.array([0, 0, 0, 0, 4])}}, "episode 1, step 2: action is 4, which is outside"),
        ({"actions": {"": np.full(5, 0.5)}}, "exactly as int64"),
        ({"actions": {"": np.full(5, 2**64 - 1, np.uint64)}}, "exactly as int64"),
        ({"actions": None}, "expected action, found none"),
        ({"rewards": None}, "rewards are missing"),
        ({"lengths": np.array([5, 0])}, "episode 1: it has 0 steps"),
        ({"origins": ["one"]}, "origins has 1 entries for 2"),
        ({"seeds": [1, -1]}, "episode 1: the seed -1"),
        ({"tags": [{"x": [1]}, {}]}, "the tag 'x'"),
        ({"tags": [dict.fromkeys(map(str, range(300)), 1), {}]}, "limit of 256"),
        ({"infos": {"x": np.array([{}] * 5)}}, "neither numbers nor text"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(lake, root, small_blocks, change, message):
    add(lake, [0])
    before = files_of(root)
    with pytest.raises(DataError, match=message):
        lake.append("data", SCHEMA, [counting(range(10, 40)), replace(GOOD, **change)])
    assert files_of(root) == before


def test_an_interrupt_changes_nothing(lake, root, small_blocks):
    def batches():
        yield counting(range(1, 60))
        raise KeyboardInterrupt

    add(lake, [0])
    before = files_of(root)
    with pytest.raises(KeyboardInterrupt):
        lake.append("data", SCHEMA, batches())
    assert files_of(root) == before


def test_no_episodes_make_no_dataset(lake):
    with pytest.raises(DataError, match="no episodes"):
        lake.append("data", SCHEMA, [])
    assert lake.names() == []


def test_limits_refuse_before_any_data_is_read(lake):
    deep = Box.of([1])
    for _ in range(17):
        deep = Dict(members={"in": deep})
    wide = Dict(members={str(number): Box(shape=()) for number in range(4097)})
    for space, limit in ((deep, "16 levels"), (Box(shape=(10**5, 10**5)), "256 MiB"), (wide, "4,096")):
        with pytest.raises(DataError, match=f"limit of {limit}"):
            lake.append(
                "data", Schema(observation_space=space, action_space=None), map(pytest.fail, ["read"])
            )


@pytest.mark.parametrize(
    "name", ["../out", "..", "a/b", "a\\b", "", ".x", "a.", "nul", "a@b", "a\n", "x" * 101]
)
def test_names_cannot_leave_the_lake(lake, tmp_path, name):
    add(lake, [0])
    before = files_of(tmp_path)
    for attempt in (
        lambda: add(lake, [0], name),
        lambda: lake.select("data", into=name),
        lambda: lake.tag("data", name),
        lambda: lake.open(name),
        lambda: lake.open(f"data@{name}"),
    ):
        with pytest.raises(ConfigError):
            attempt()
    assert files_of(tmp_path) == before


def test_a_version_of_many_commits_lies_in_few_files(lake):
    for number in range(64):
        add(lake, [number])
    counts = [len(commit.version.member_files) for commit in lake.log("data")]
    assert (max(counts), counts[-1]) == (9, 1)
    assert numbers_in(lake.open("data")) == list(range(64))
