"""Scores during training, success as a study's metric, and the search."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import replaylake
from replaylake import ReplaylakeError
from replaylake.core.events import listening
from replaylake.engine.logs import Log
from replaylake.evaluation.results import Training
from replaylake.learners.training import train_pack
from tests.learners.support import Interrupted, small, stop_at, weights
from tests.stages.support import cli, project, write_params
from tests.toys import Slider

__all__ = ["cli", "project"]

DATA = Slider().data(episodes=20)
SMALL = {"hidden": [16], "batch_size": 32, "learning_rate": 0.01}


def scripted(*by_seed):
    """Hands each seed the scores of its list, one for every 10 updates."""
    calls = [iter(scores) for scores in by_seed]
    return lambda policy, task: {"score": next(calls[policy.spec.seed])}


def after(steps, seed, learner="td3bc"):
    return weights(train_pack(DATA, small(learner, steps), [0, 1]).policies[seed])


@pytest.mark.parametrize("learner", ["td3bc", "dt"])
def test_scoring_leaves_the_weights_as_they_would_be(learner):
    def score(policy, task):
        return {"score": Slider().score(policy, task) + float(torch.rand(()))}

    scored = train_pack(DATA, small(learner, 20, eval_every=7, batch_size=8), [0], validate=score)
    plain = train_pack(DATA, small(learner, 20, batch_size=8), [0])
    assert [log.step for log in scored.logs] == [7, 14, 20]
    assert torch.equal(weights(scored.policies[0]), weights(plain.policies[0]))


def test_each_seed_keeps_its_own_best_checkpoint():
    config = small("td3bc", 40, eval_every=10, keep="best")
    trained = train_pack(DATA, config, [0, 1], validate=scripted([1, 5, 2, np.nan], [1, 2, 3, 2]))
    assert [policy.spec.steps for policy in trained.policies] == [20, 30]
    for seed, policy in enumerate(trained.policies):
        assert torch.equal(weights(policy), after(policy.spec.steps, seed))


@pytest.mark.parametrize(("keep", "kept"), [("best", [10, 30]), ("last", [30, 50])])
def test_a_seed_stops_by_its_own_patience_and_the_fit_when_all_have(keep, kept):
    config = small("td3bc", 1000, eval_every=10, keep=keep, patience=2, compile=False)
    trained = train_pack(DATA, config, [0, 1], validate=scripted([3, 1, 1, 9, 9], [1, 2, 3, 3, 0]))
    assert trained.logs[-1].step == 50
    assert [policy.spec.steps for policy in trained.policies] == kept
    assert torch.equal(weights(trained.policies[0]), after(kept[0], 0))


def test_the_best_checkpoint_survives_a_resume(tmp_path):
    config = small("td3bc", 90, eval_every=10, keep="best", checkpoint_seconds=0)
    with pytest.raises(Interrupted), listening(stop_at(70), Log):
        train_pack(DATA, config, [0, 1], checkpoints=tmp_path, validate=scripted(*[[0, 9, *[1] * 5]] * 2))
    resumed = train_pack(DATA, config, [0, 1], checkpoints=tmp_path, validate=scripted(*[[1] * 3] * 2))
    assert torch.equal(weights(resumed.policies[1]), after(20, 1))


class Door(gymnasium.Env):
    """A firm push, with the sensor's sign times `side`, opens it for a step. The reward is blind to that."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, side=1):
        self.side = side

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.sign = 0, self.np_random.choice([-1, 1], 1).astype("f4")
        return self.sign, {}

    def step(self, action):
        self.steps += 1
        success = bool(self.steps == 2 and action[0] * self.sign[0] * self.side > 0.6)
        return self.sign, -3.0, False, self.steps == 4, {"success": success}


class Push:
    def __init__(self, env):
        self.side = env.unwrapped.side

    def reset(self, rng):
        self.rng = rng

    def act(self, observation, reward):
        return (self.side * observation * self.rng.uniform(0.8, 0.9)).astype("f4")


def door(side, seed=0):
    return {
        "env": f"{__name__}:Door", "env_args": {"side": side}, "time_limit": 4,
        "behaviour": f"{__name__}:Push", "episodes": 10, "seed": seed,
    }  # fmt: skip


def study(**evaluation):
    return {
        "collect": {"left": door(-1), "right": door(1)},
        "training": {"tasks": ["left", "right"], "learner": "bc", "steps": 60, "settings": SMALL},
        "methods": {"apart": {"strategy": "separate"}},
        "evaluation": {"episodes": 3} | evaluation,
        "registry": {"model": "door"},
    }


def metrics_of(cli, params):
    write_params(Path(), params)
    for kind in ("collect", "train", "evaluate"):
        cli("stage", kind, "--workers", 1)
    return json.loads(Path("outputs/scores/apart/metrics.json").read_text())


def test_a_study_measures_success_at_any_step_or_the_last_or_by_the_users_references(project, cli):
    found = metrics_of(cli, study(metric="success"))
    assert (found["final_score"], found["held_out_score"], found["retention"]) == (1, 1, 1)
    cli("stage", "report")
    assert "Scores are success rates" in Path("outputs/report/index.html").read_text()

    write_params(Path(), study(metric="final-success"))
    assert "dvc repro --force train" in cli("stage", "evaluate", fails=True)
    assert metrics_of(cli, study(metric="final-success"))["final_score"] == 0
    references = {key: {"random": -20, "expert": -4} for key in ["left", "right"]}
    assert metrics_of(cli, study(references=references))["final_score"] == 0.5


def test_success_is_refused_where_the_env_never_reports_it(project, cli):
    params = study(metric="success")
    params["collect"] = {
        key: {"env": "Pendulum-v1", "time_limit": 3, "episodes": 2} for key in ["left", "right"]
    }
    write_params(Path(), params)
    cli("stage", "collect", "--workers", 1)
    assert "sets neither `success`" in cli("stage", "train", fails=True)


@pytest.fixture
def doors(project, cli):
    write_params(Path(), study() | {"collect": {"left": door(-1), "right": door(1), "more": door(1, 7)}})
    cli("stage", "collect", "--workers", 1)


def test_a_callback_gets_each_score_also_of_a_reused_seed(doors):
    options = {"learner": "bc", "steps": 60, "settings": SMALL, "eval_every": 25, "workers": 1}
    for _ in range(2):
        seen = []
        result = replaylake.train("right", env=Door, validation="more", callback=seen.append, **options)
        assert [(each["seed"], each["step"], each["score"]) for each in seen] == [
            (0, step, -12) for step in (25, 50, 60)
        ]
    assert result.scores == [[[-12]]]
    assert result.curves()["action_error"].to_list() == [each["action_error"] for each in seen]


def test_held_out_actions_choose_the_checkpoint_of_each_task(doors, cli):
    flags = ["--learner", "bc", "--steps", 30, "--eval-every", 10, "--keep", "best", "--workers", 1]

    def errors(trained):
        curves = Training.load(Path(trained["folder"])).seeds[0].curves
        for curve in curves:
            assert curve.values["kept_step"][-1] == curve.steps[np.argmin(curve.values["action_error"])]
        return [min(curve.values["action_error"]) for curve in curves]

    (alike,) = errors(cli("train", "right", "--validation", "more", *flags))
    held_out = ["--validation", "more", "--validation", "left"]  # the opposite of each task
    opposite = errors(cli("continual", "left", "right", "--strategy", "separate", *held_out, *flags))
    assert alike < 0.1 and len(opposite) == 2 and min(opposite) > 1
    assert "also in" in cli("train", "right", "--validation", "right", *flags, fails=True)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ({"eval_every": 5}, "--env"),
        ({"keep": "best"}, "need eval_every"),
        ({"callback": print}, "needs eval_every"),
        ({"validation": "more"}, "needs eval_every"),
        ({"env": "Pendulum-v1"}, "cannot be scored in"),
    ],
)
def test_mistakes_name_their_remedy(doors, arguments, remedy):
    with pytest.raises(ReplaylakeError, match=remedy):
        replaylake.train("right", learner="bc", steps=10, **arguments)


def test_a_search_tunes_on_its_own_seeds_and_is_retraced_from_the_cache(project):
    pytest.importorskip("optuna")
    config = {key: study(metric="success")[key] for key in ("collect", "evaluation")}
    config["training"] = {"tasks": ["right"], "learner": "bc", "steps": 40, "settings": SMALL, "seeds": [0]}
    search = {"trials": 4, "seeds": [5], "settings": {"learning_rate": [1e-9, 0.02]}}
    result = replaylake.compare(config | {"compare": {"search": search}}, workers=1)
    scores = {trial["settings"]["learning_rate"]: trial["score"] for trial in result.trials}
    assert scores == {1e-9: 0, 0.02: 1}
    (entry,) = result.comparison.entries
    assert (entry.axes["settings.learning_rate"], entry.score.by_seed) == (0.02, {0: 1})
    again = replaylake.compare(config | {"compare": {"search": search}}, workers=1)
    assert (again.trained, again.trials) == (0, result.trials)
    with pytest.raises(ReplaylakeError, match="must differ from the reported seeds"):
        replaylake.compare(config | {"compare": {"search": search | {"seeds": [0]}}})


def test_a_comparison_draws_a_plain_learners_curve(project):
    config = {"collect": {"right": door(1)}, "compare": {"curve_points": 2}}
    config["training"] = {"tasks": ["right"], "learner": "bc", "steps": 10, "settings": SMALL}
    (entry,) = replaylake.compare(config, workers=1).comparison.entries
    (curve,) = entry.results[0].training.seeds[0].curves
    assert (curve.steps, curve.values["score"]) == ([5, 10], [-12, -12])
