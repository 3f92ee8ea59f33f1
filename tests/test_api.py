"""The Python API, with objects in place of names."""

import inspect
from contextlib import suppress

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.wrappers import TimeLimit

import replaylake
from replaylake import ReplaylakeError
from replaylake.core.spaces import Discrete
from replaylake.learners.bc import BC
from tests.stages.support import cli, project, runs_of

__all__ = ["cli", "project"]

SMALL = {"hidden": [4], "batch_size": 4, "log_every": 2}


class Mine(BC):
    pass


def short_pendulum():
    return TimeLimit(PendulumEnv(), 5)


def arrays(seed=0):
    draws = np.random.default_rng(seed)
    return {
        "observations": np.cumsum(draws.uniform(-0.05, 0.05, (20, 3)), 0).astype("f4"),
        "actions": draws.uniform(-2, 2, (20, 1)).astype("f4"),
        "rewards": draws.normal(size=20),
        "terminations": np.arange(20) == 3,
        "truncations": np.isin(np.arange(20), (8, 13, 18)),
    }


@pytest.fixture
def dataset(project):
    return project.lake.from_arrays(
        "d", **arrays(), env=gymnasium.make("Pendulum-v1", max_episode_steps=5, g=6)
    )


def test_arrays_come_back_as_they_were_given(dataset):
    found, given = dataset.to_d4rl(), arrays()
    assert dataset.table()["length"].to_list() == [4, 5, 5, 5, 1]
    for name in ("observations", "actions", "rewards"):
        np.testing.assert_array_equal(found[name], given[name])
    np.testing.assert_array_equal(found["terminals"], given["terminations"])
    env = dataset.schema.env
    assert (env.id, env.kwargs, env.time_limit) == ("Pendulum-v1", {"g": 6}, 5)


def test_arrays_are_appended_once_or_replace_the_rest(project, dataset):
    lake = project.lake
    tensors = {name: torch.tensor(value) for name, value in arrays().items()}
    tensors["actions"].requires_grad_()
    assert lake.from_arrays("d", **tensors).version == dataset.version
    assert lake.from_arrays("d", **arrays(1)).steps == 40
    assert lake.from_arrays("d", **arrays(), replace=True).version == dataset.version


def test_stacked_episodes_dicts_stated_spaces_and_no_actions(project):
    states = np.arange(24.0).reshape(2, 4, 3)
    stacked = project.lake.from_arrays(
        "stacked",
        observations={"arm": states},
        actions=np.ones((2, 4), int),
        rewards=np.ones((2, 4)),
        action_space=gymnasium.spaces.Discrete(7),
    )
    assert stacked.schema.action_space == Discrete(n=7)
    np.testing.assert_array_equal([episode.observations["arm"][:4] for episode in stacked.episodes()], states)
    watched = project.lake.from_arrays("watched", observations=states[0], terminations=[0, 1, 0, 1])
    assert (len(watched), watched.schema.action_space) == (2, None)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"rewards": np.zeros(7)}, "7"),
        ({"observations": np.full((20, 3), np.nan)}, "observation"),
        ({"env": "CartPole-v1"}, "CartPole"),
        ({"env": lambda: None}, "top level"),
        ({"actions": "left"}, "actions"),
    ],
)
def test_wrong_arrays_are_refused_and_nothing_is_stored(project, wrong, message):
    with pytest.raises(ReplaylakeError, match=message):
        project.lake.from_arrays("d", **arrays() | wrong)
    assert project.lake.names() == []


def test_a_class_trains_on_a_dataset_and_its_run_can_be_compared(project, dataset):
    project.lake.from_arrays("d", **arrays(1))  # the object still means its own version
    result = replaylake.train(dataset, learner=Mine, steps=4.0, seeds=np.arange(2), settings=SMALL, workers=1)

    policy, curves = replaylake.load_policy(result.policies[0]), result.curves()
    assert policy.spec.trained_on == (dataset.ref,)
    assert result.table()["policy"].to_list() == list(map(str, result.policies))
    assert "<table" in (html := result._repr_html_()) and "image/svg" in html
    [run] = runs_of(project)
    assert run.info.run_name == "train d (Mine)"
    assert float(run.data.params["settings.learning_rate"]) == BC.Config().learning_rate
    phase, name = curves["phase"][0], curves.columns[-1]
    history = project.tracking().client.get_metric_history(run.info.run_id, f"{phase}/{name}")
    means = dict(curves.group_by("step").agg(name).iter_rows())
    assert {m.step: m.value for m in history} == pytest.approx({at: np.mean(v) for at, v in means.items()})

    own = replaylake.evaluate(result.policies[0], episodes=2)
    by_factory = replaylake.evaluate(policy, short_pendulum, episodes=2)
    by_object = replaylake.evaluate(policy, gymnasium.make("Pendulum-v1", max_episode_steps=5), episodes=2)
    assert by_object.mean_return == by_factory.mean_return != own.mean_return  # its data had g=6
    assert own.table()["mean_return"].to_list() == [own.mean_return]
    with pytest.raises(ReplaylakeError, match="Pass its class"):
        replaylake.evaluate(policy, short_pendulum())


def test_a_comparison_from_a_dict(project, dataset):
    training = {"tasks": [dataset], "steps": 2, "seeds": range(2), "settings": SMALL}
    grid = {"learner": ["bc", Mine], "score_episodes": 1}
    result = replaylake.compare({"training": training, "compare": {"grid": grid}}, workers=1)
    assert len(result.table()) == 2 and result.table("seeds")["seed"].to_list() == [0, 1, 0, 1]
    assert "Mine" in result._repr_html_()


def test_imports_and_exports_are_runs(project, cli):
    np.savez("d.npz", **arrays())
    with pytest.warns(UserWarning, match="spaces come from the data"):
        imported = replaylake.import_files(project.root / "d.npz", into="d")
    cli("import", "d.npz", "--into", "d")
    cli("export", "d", "--format", "csv", "--out", "d.csv")
    runs = [(run.info.run_name, run.data.metrics.get("episodes_added")) for run in runs_of(project)]
    assert runs == [("import d", len(imported)), ("import d", 0), ("export d", None)]


@pytest.mark.parametrize("wrong", [object(), b"x", [None], {1: object()}, float("nan")])
def test_no_wrong_argument_gives_a_raw_exception(project, dataset, wrong):
    calls = {
        replaylake.train: {"dataset": "absent", "steps": 1},
        replaylake.continual_train: {"datasets": ["absent"], "steps": 1},
        replaylake.transform: {"kind": "relabel", "dataset": "absent", "into": "e"},
        replaylake.evaluate: {"policy": "absent"},
        replaylake.compare: {},
        replaylake.load_policy: {"source": "absent"},
        replaylake.pretrain: {"datasets": ["absent"], "steps": 1},
        replaylake.RecordEpisodes: {"env": gymnasium.make("Pendulum-v1"), "lake": project.lake, "into": "e"},
        project.lake.from_arrays: {"name": "e", **arrays()},
    }
    for function, right in calls.items():
        for name in inspect.signature(function).parameters:
            with suppress(ReplaylakeError):
                function(**right | {name: wrong})
    with pytest.raises(ReplaylakeError, match="train: seeds must be a list"):
        replaylake.train(dataset, steps=1, seeds=wrong)
