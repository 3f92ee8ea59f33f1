"""What the one step from arrays to episodes decides, and the spec for arrays."""

import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.spaces import Box
from replaylake.formats.config import FilesConfig
from replaylake.stages.import_ import suggest_spec

from .helpers import column, d4rl_arrays, observations, write_pickle, write_spec

RISING = np.arange(6, dtype=np.float32)[:, None]


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "a.npz", **arrays)
        return tmp_path / "a.npz"

    return write


def test_a_refusal_prints_a_spec_and_the_draft_imports(npz, load, tmp_path):
    path = npz(sensors=RISING, valve=RISING / 2, done=np.arange(6) % 3 == 2)
    with pytest.raises(DataError, match=r'Start from {"observation": "sensors", .*"action": "valve"'):
        load(path)
    (tmp_path / "draft.yaml").write_text(suggest_spec(FilesConfig(paths=[path]), cache_dir=tmp_path))
    assert observations(load(path, spec=tmp_path / "draft.yaml").dataset) == [[0, 1, 2], [3, 4, 5]]


def test_a_spec_declares_whole_numbers_continuous_and_the_channel_order(npz, load, tmp_path):
    path = npz(obs=np.zeros((6, 3, 20, 20), np.uint8), action=np.arange(6) % 3)
    assert "channels: first" in " ".join(load(path).notes.remarks)
    spec = write_spec(tmp_path, channels="first", action={"low": 0, "high": 10})
    schema = load(path, spec=spec, into="declared").dataset.schema
    assert (schema.observation_space.channels, schema.action_space) == (
        "first",
        Box.of([1], "float64", 0, 10),
    )


def test_arrays_take_a_reward_in_sql_and_rows_that_are_whole_episodes(npz, load, tmp_path):
    path = npz(level=RISING[:, 0], pump=RISING[:, 0] / 4)
    names = {"observation": "level", "action": "pump"}
    paid = load(path, spec=write_spec(tmp_path, **names, reward={"sql": "lead(level) * 2"})).dataset
    assert next(paid.episodes()).rewards.tolist() == [2, 4, 6, 8, 10]
    single = load(path, spec=write_spec(tmp_path, **names, single_step=True), into="single").dataset
    assert column(single, "terminated") == [True] * 6


def test_a_reset_in_place_of_the_final_observation_is_not_taken_for_it(npz, load):
    seen = np.float32([0, 1, 2, 100, 101, 102, 200, 201, 202, 300])[:, None]
    dataset = load(npz(obs=seen[:-1], next_obs=seen[1:], action=seen[1:], done=np.arange(9) % 3 == 2)).dataset
    assert observations(dataset) == [[0, 1, 2], [100, 101, 102], [200, 201, 202]]


def test_json_may_stand_in_a_code_fence_and_quote_its_numbers(tmp_path, load):
    episode = '{"obs": [["1"], ["2"], ["3.5"]], "actions": [0.5, 0.5]}'
    (tmp_path / "a.json").write_text(f"```json\n// one run\n[{episode}]\n```\n")
    assert observations(load(tmp_path / "a.json").dataset) == [[1, 2, 3.5]]


def test_envs_that_all_end_at_once_are_not_taken_for_short_episodes(npz, load):
    seen = (np.arange(8)[:, None] % 4 + [0.0, 50, 100])[..., None]
    dataset = load(
        npz(obs=seen, action=seen + 1, reward=np.ones((8, 3)), truncated=seen[..., 0] % 50 == 3)
    ).dataset
    assert column(dataset, "length") == [4] * 6


def test_a_slash_in_a_name_makes_a_dict(npz, load):
    space = load(
        npz(**{"obs/arm": RISING, "obs/grip": RISING}, action=RISING)
    ).dataset.schema.observation_space
    assert list(space.members) == ["obs/arm", "obs/grip"]


NAN = np.full((1, 1), np.nan, np.float32)
STEPS = [(RISING[at], 0.5, 1.0, RISING[at + 1], at == 2) for at in range(3)]
PADDED = np.stack([RISING[1:], np.vstack([RISING[1:3], *[NAN] * 3])])


@pytest.mark.parametrize(
    ("content", "expected", "truncated"),
    [
        ([{"obs": RISING[:3], "action": np.vstack([NAN, RISING[:2]])}], [[0, 1, 2]], False),
        ([{"obs": RISING[:3], "action": np.vstack([RISING[:2], NAN])}], [[0, 1, 2]], False),
        ([(*step[:3], None if step[4] else step[3]) for step in STEPS] * 2, [[0, 1, 2]] * 2, False),
        ([(*step, {"TimeLimit.truncated": step[4]}) for step in STEPS], [[0, 1, 2, 3]], True),
        ([{"obs": (RISING[0], {}), "act": 0.5}, {"obs": RISING[1], "act": 0.5}], [[0, 1]], False),
        ({"obs": PADDED, "action": PADDED, "reward": PADDED[..., 0]}, [[1, 2, 3, 4, 5], [1, 2]], False),
        ({"ob": RISING, "ac": RISING, "t": [0, 0.1, 0.9, 0, 0.1, 0.2]}, [[0, 1, 2], [3, 4, 5]], False),
    ],
    ids=[
        "NaN first",
        "NaN last",
        "None ends",
        "old time limit",
        "reset's info",
        "NaN padding",
        "clock restarts",
    ],
)
def test_what_people_s_scripts_leave_in_a_pickle(content, expected, truncated, tmp_path, load):
    dataset = load(write_pickle(tmp_path / "a.pkl", content)).dataset
    assert (observations(dataset), column(dataset, "truncated")[0]) == (expected, truncated)


def test_next_observations_with_fewer_digits_cut_only_where_they_jump(npz, load):
    seen = np.random.default_rng(0).normal(size=(2, 21, 3)).cumsum(1)
    flat = {"obs": seen[:, :-1].reshape(40, 3), "next_obs": seen[:, 1:].reshape(40, 3).round(2)}
    assert column(load(npz(**flat, action=np.ones(40))).dataset, "length") == [20, 20]


def test_a_bare_matrix_has_numbered_columns(tmp_path, load):
    np.save(tmp_path / "a.npy", np.hstack([RISING, -RISING]))
    spec = write_spec(tmp_path, observation="column 2", action="column 1")
    assert observations(load(tmp_path / "a.npy", spec=spec).dataset) == [[0, -1, -2, -3, -4, -5]]


def test_an_array_that_was_not_used_is_named(npz, load):
    assert "were not used: goals" in " ".join(load(npz(**d4rl_arrays(goals=np.zeros(4)))).notes.remarks)


def test_an_import_warns_of_a_sentinel(npz, load):
    seen = np.random.default_rng(0).random((200, 2))
    assert "-9999" not in " ".join(load(npz(obs=seen, action=seen[::-1])).notes.remarks)
    seen[77, 1] = -9999
    assert "-9999" in " ".join(load(npz(obs=seen, action=seen[::-1, :1]), into="glitch").notes.remarks)


def test_a_format_that_needs_no_spec_says_so(tmp_path, npz):
    path = npz(observations=RISING, actions=RISING, terminals=RISING[:, 0] == 5, qpos=RISING)
    with pytest.raises(ConfigError, match="ogbench and needs no spec"):
        suggest_spec(FilesConfig(paths=[path]), cache_dir=tmp_path)
