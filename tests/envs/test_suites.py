"""Other people's benchmarks. Each test needs its suite's extra."""

import json
from dataclasses import replace
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest

from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.errors import ConfigError
from replaylake.core.schema import EnvSpec
from replaylake.envs import make_env, suites
from replaylake.lake import Lake
from tests.stages.support import SMALL, cli, project, write_params

__all__ = ["cli", "project"]


def require(env):
    if not find_spec((suite := suites.suite_of(env)).package):
        pytest.skip(f"needs the extra {suite.extra}")


def collected(folder, env, workers=1, **fields):
    require(env)
    config = CollectConfig(env=env, **{"behaviour": "scripted", "episodes": 1} | fields)
    return collect(Lake(folder), "data", config, cache_dir=folder, workers=workers)


@pytest.mark.parametrize(
    "name",
    [
        "Meta-World/push-v3",
        "pointmaze-medium-v0",
        "cube-single-v0",
        "AdroitHandDoor-v1",
        "FetchPush-v4",
        "gym_pusht/PushT-v0",
    ],
)
def test_an_episode_depends_on_its_seed_alone(name):
    require(name)

    def episode(env, seed):
        seen, info = env.reset(seed=seed)
        later = [env.step(np.full(env.action_space.shape, 0.5, np.float32))[0] for _ in range(3)]
        rows = [gymnasium.spaces.flatten(env.observation_space, each) for each in (seen, *later)]
        return np.concatenate([*rows, info.get("goal", [])])

    untouched = np.random.get_state()[1].copy()
    with make_env(EnvSpec(id=name)) as env:  # as read from a stored file, with no trust
        first, other, again = (episode(env, seed) for seed in (1, 2, 1))
    np.testing.assert_allclose(first, again, atol=1e-6)
    assert not np.allclose(first, other)
    assert (np.random.get_state()[1] == untouched).all()


def test_a_missing_suite_names_its_extra(monkeypatch):
    monkeypatch.setattr(suites, "SUITES", [replace(suites.SUITES[0], package="not_installed")])
    with pytest.raises(ConfigError, match=r"pip install 'replaylake\[metaworld\]'"):
        make_env(EnvSpec(id="Meta-World/push-v3"))


def test_a_users_env_keeps_an_id_that_looks_like_a_suites(monkeypatch):
    own = replace(gymnasium.spec("Pendulum-v1"), id="FetchCoffee-v0")
    monkeypatch.setitem(gymnasium.registry, own.id, own)
    assert make_env(EnvSpec(id=own.id)).action_space.shape == (1,)


def test_scripted_needs_a_suite_that_has_experts(tmp_path):
    with pytest.raises(ConfigError, match="Meta-World and OGBench"):
        collect(
            Lake(tmp_path),
            "data",
            CollectConfig(env="Pendulum-v1", behaviour="scripted", episodes=1),
            cache_dir=tmp_path,
        )


def test_a_meta_world_expert_sees_the_goal_and_succeeds(tmp_path):
    [episode] = collected(tmp_path, "Meta-World/push-v3", time_limit=120).episodes()
    goals = episode.observations[:, -3:]
    assert goals[0].any() and np.allclose(goals, goals[0])
    assert episode.infos["success"][-1] and not episode.infos["success"][0]
    with pytest.raises(ConfigError, match="Did you mean 'Meta-World/hammer-v3'"):
        make_env(EnvSpec(id="Meta-World/hamer-v3"))


def test_the_maze_oracle_follows_both_recipes(tmp_path):
    walked = collected(tmp_path / "navigate", "pointmaze-medium-v0", noise=0.5)
    [episode] = walked.episodes()
    assert len(episode.rewards) == 1000 and 2 <= episode.rewards.sum() < 50  # a new goal at each arrival
    assert walked.schema.env == EnvSpec(id="pointmaze-medium-v0", time_limit=1000)
    [short] = collected(tmp_path / "stitch", "pointmaze-medium-v0", settings={"recipe": "stitch"}).episodes()
    assert len(short.rewards) == 200 and short.rewards[-1] == 1 and short.rewards[0] == 0


def test_the_plan_oracle_moves_the_cube_to_its_target(tmp_path):
    [episode] = collected(tmp_path, "cube-single-v0", time_limit=100).episodes()
    assert len(episode.rewards) == 100 and episode.rewards[0] == 0 and episode.rewards.any()


def test_fetch_runs_in_a_worker_process(tmp_path):
    data = collected(tmp_path, "FetchReach-v4", workers=2, behaviour="random", episodes=17, time_limit=2)
    assert data.steps == 34


def test_a_meta_world_study_reports_success(project, cli):
    tasks = ["reach", "window-close", "faucet-close"]
    require("Meta-World/reach-v3")
    entry = {"behaviour": "scripted", "episodes": 1, "time_limit": 10}
    training = {"learner": "bc", "steps": 5, "score_episodes": 1, "settings": {"hidden": [8]}}
    params = {
        "collect": {task: entry | {"env": f"Meta-World/{task}-v3"} for task in tasks},
        "training": training | {"tasks": tasks},
        "methods": {"separate": {"strategy": "separate"}},
        "evaluation": {"metric": "success", "episodes": 1},
        "registry": {"model": "arm"},
    }
    write_params(project.root, params)
    for stage in (*(("collect", task) for task in tasks), ("train", "separate"), ("evaluate", "separate")):
        cli("stage", *stage)
    metrics = json.loads((project.root / "outputs/scores/separate/metrics.json").read_text())
    assert metrics["final_score"] == 0  # ten steps reach nothing, though every step is paid


@pytest.mark.parametrize("named", [[], ["--env", "gymnasium_robotics:AdroitHandDoor-v1"]])
def test_door_human_gets_its_normalised_score(project, cli, samples, named):
    require("AdroitHandDoor-v1")
    cli("import", samples / "agilerl/minari/D4RL/door/human-v2", "--into", "door", *named)
    [policy] = cli("train", "door", "--learner", "bc", "--steps", 2, *SMALL)["policies"]
    for again in ([], ["--env", "gymnasium_robotics:AdroitHandDoor-v1"])[bool(named) :]:
        [task] = cli("evaluate", policy, "--episodes", 1, *again)["tasks"]
        assert task["score"] == pytest.approx((task["mean_return"] + 45.807) / 2986.385, abs=1e-5)
