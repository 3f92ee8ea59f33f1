import numpy as np
import pytest

from replaylake import Lake
from replaylake.core.errors import ReplaylakeError
from replaylake.core.schema import EnvSpec, ReferenceScores
from replaylake.core.spaces import Box, Dict, as_space
from replaylake.envs import make_env
from replaylake.transforms.apply import apply_transform
from tests.transforms.lines import SCHEMA, store


@pytest.fixture
def lake(tmp_path):
    lake = Lake(tmp_path)
    store(
        lake, "raw", [[0, 1, 3], [10, 14, 19, 25]], seeds=[5, 6], tags=[{"gain": 2}, {"gain": 3}],
        terminated=np.array([True, False]), truncated=np.array([False, True]), behaviour="walker",
        has_final_observation=np.array([True, False]),
        infos={"heat": np.ma.masked_invalid([1, np.nan, 3, 4, 5])},
    )  # fmt: skip
    return lake


def relabelled(lake, source="raw", **settings):
    return list(apply_transform(lake, "relabel", source, "new", **settings).dataset.episodes())


@pytest.mark.parametrize(
    ("settings", "rewards"),
    [
        ({"reward": "-level + action"}, [0.5, -0.5, -9.5, -13.5, -18.5]),
        ({"reward": "COALESCE(next_observation_0 - level, -1)"}, [1, 2, 4, 5, -1]),
        ({"reward": "COALESCE(level - LAG(level), 0)"}, [0, 1, 0, 4, 5]),
        ({"reward": "CASE WHEN terminated THEN SUM(reward) ELSE step / length END"}, [0, 2, 0, 1 / 3, 2 / 3]),
        ({"reward": "gain * COALESCE(heat, 0)"}, [2, 0, 9, 12, 15]),
        ({"reward": "level > 5", "scale": 3, "shift": -1}, [-1, -1, 2, 2, 2]),
        ({"reward": 4}, [4] * 5),
        ({"return_range": 10}, [10] * 5),
    ],
)
def test_rewards_are_exact(lake, settings, rewards):
    assert np.concatenate([episode.rewards for episode in relabelled(lake, **settings)]).tolist() == rewards


def test_all_but_the_rewards_is_kept(lake):
    for old, new in zip(lake.open("raw").episodes(), relabelled(lake, shift=1), strict=True):
        for field in ("observations", "actions", "terminations", "truncations", "seed", "behaviour"):
            np.testing.assert_array_equal(getattr(new, field), getattr(old, field))
        assert new.infos["heat"].tolist() == old.infos["heat"].tolist()
        assert new.tags == {**old.tags, "relabelled": "rewards", "derived_from": old.id}


@pytest.mark.parametrize("env", [None, EnvSpec(id="Pendulum-v1")])
def test_reference_scores_stay_only_for_a_simulator(lake, env):
    references = ReferenceScores(random=0, expert=1)
    store(lake, "scored", [[0, 1]], SCHEMA.model_copy(update={"env": env, "references": references}))
    schema = apply_transform(lake, "relabel", "scored", "new", scale=2).dataset.schema
    assert (schema.env, schema.references) == (env, references if env else None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing would change"),
        ({"rewad": "1"}, "Did you mean 'reward'"),
        ({"shift": 1, "observation_keys": "level"}, "has no setting 'observation_keys'"),
        ({"shift": 1, "weighting": "return"}, "has no setting 'weighting'"),
        ({"reward": "levl"}, "unknown column 'levl'. Did you mean 'level'"),
        ({"reward": "1 / level"}, "step 0 of the episode [0-9a-f]{32} is inf"),
        ({"reward": "next_level"}, "step 2 of the episode .* is null; COALESCE"),
        ({"reward": "behaviour"}, "must be a number"),
        ({"reward": "(SELECT 1)"}, "no subquery"),
        ({"reward": "0", "return_range": 1}, "All returns of 'raw' are equal"),
        ({"goals": 1}, "needs goal_radius"),
        ({"shift": 1, "goal_radius": 1}, "goal_radius needs goals"),
        ({"goals": 1, "goal_radius": 1, "goal_coordinates": [3]}, "no index 3"),
        ({"goals": 1, "goal_radius": 1, "desired_coordinates": [0]}, "none of them among"),
        ({"goals": 1, "goal_radius": 1, "env_args": {"a": 1}}, "'raw' names none"),
    ],
)
def test_a_mistake_writes_nothing(lake, settings, message):
    with pytest.raises(ReplaylakeError, match=message):
        relabelled(lake, **settings)
    assert lake.names() == ["raw"]


def test_a_hindsight_goal_is_a_later_state_and_ends_the_episode(lake):
    episodes = relabelled(lake, goals=30, goal_radius=0.1, random_goals=0)
    told = {(tuple(e.observations[:, 0]), *set(e.observations[:, 1]), tuple(e.rewards)) for e in episodes}
    # 25, the second episode's final observation, is unknown to the dataset.
    assert told == {
        ((0, 1), 1, (1,)),
        ((0, 1, 3), 3, (0, 1)),
        ((10, 14), 14, (1,)),
        ((10, 14, 19), 19, (0, 1)),
    }
    assert all(e.terminations[-1] and not e.truncations[-1] for e in episodes)
    assert {e.tags["model_labelled"] for e in episodes} == {"observations rewards"}
    assert lake.open("new").schema.observation_space.names == ("level", "goal_level")


def test_a_goal_that_is_never_reached_leaves_the_end_as_it_was(lake):
    episodes = relabelled(lake, goals=30, goal_radius=0.1, random_goals=1, shift=-1)
    (missed,) = (e for e in episodes if e.observations[0].tolist() == [10, 0])
    assert (missed.rewards.tolist(), missed.truncations[-1], len(missed.observations)) == ([-1] * 3, True, 3)


def test_a_desired_goal_is_replaced(lake):
    space = Dict(members={"achieved_goal": Box(shape=(1,)), "desired_goal": Box(shape=(1,))})
    columns = {"achieved_goal": np.float32([[1]]), "desired_goal": np.float32([[9]])}
    finals = columns | {"achieved_goal": np.float32([[2]])}
    schema = SCHEMA.model_copy(update={"observation_space": space, "env": EnvSpec(id="Reach-v0")})
    store(lake, "arm", [[0, 0]], schema, observations=columns, final_observations=finals)
    (episode,) = relabelled(lake, "arm", goals=1, goal_radius=0, random_goals=0)
    assert episode.observations["desired_goal"].tolist() == [[2], [2]]
    assert lake.open("new").schema == schema


def test_hindsight_episodes_are_what_the_maze_would_have_given(lake):
    env, stream = make_env(spec := EnvSpec(id="Maze-v0", time_limit=40)), np.random.default_rng(0)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with (
        lake.recorder("maze", **spaces, env=spec) as recorder,
        recorder.episode(env.reset(seed=3)[0]) as episode,
    ):
        for step, action in enumerate(stream.uniform(-1, 1, (40, 2)).astype(np.float32)):
            episode.step(action, 0.0, env.step(action)[0], terminated=False, truncated=step == 39)
    settings = {"goals": 8, "goal_radius": 0.5}
    assert apply_transform(lake, "relabel", "maze", "blind", **settings).dataset.schema.env is None

    episodes = relabelled(lake, "maze", **settings, env_args={"goal_observed": True})
    schema = lake.open("new").schema
    env = make_env(schema.env)
    assert as_space(env.observation_space) == schema.observation_space and max(map(len, episodes)) > 1
    for episode in episodes:
        env.reset(seed=3, options={"goal": episode.observations[0, 2:]})
        observations, rewards, ends, *_ = zip(*map(env.step, episode.actions), strict=True)
        np.testing.assert_array_equal(observations, episode.observations[1:])
        assert (list(rewards), list(ends)) == (episode.rewards.tolist(), episode.terminations.tolist())
