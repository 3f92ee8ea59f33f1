from dataclasses import replace

import numpy as np
import pytest

from replaylake.core.errors import DataError
from replaylake.core.events import listening
from replaylake.core.spaces import Box, Discrete
from replaylake.engine.logs import Log
from replaylake.transforms.apply import apply_transform, commit, prepare
from replaylake.transforms.config import TransformConfig
from tests.learners.support import Interrupted, stop_at
from tests.transforms.walks import PICTURES, PLANE, episodes, marked, pictures, store, walks

SMALL = {"hidden": [32], "members": 2, "batch_size": 64, "learning_rate": 0.02, "labelled": "few"}


def fill(lake, steps, **settings):
    return apply_transform(lake, "inverse-dynamics", "blind", "filled", **SMALL | {"steps": steps} | settings)


def test_actions_are_recovered_and_a_guess_without_a_next_observation_says_so(lake):
    truth = walks(20, 10, seed=1, has_final_observation=np.arange(20) < 10, infos={"hour": np.arange(200)})
    few = store(lake, "few", walks(60, 10))
    store(lake, "blind", truth, without=["actions"])
    result = fill(lake, 400)
    own = [each for each in result.dataset.episodes() if each.tags.get("model_labelled") == "actions"]
    errors = np.concatenate([each.actions for each in own]) - truth.actions[""]
    variance = np.concatenate([each.infos["action_variance"] for each in own])
    guessed = np.isin(np.arange(200), np.arange(109, 200, 10))
    assert np.square(errors[~guessed]).mean() < 0.03 and variance[~guessed].mean() < 0.1
    assert 1.5 < variance[guessed].mean() < 6  # uniform on [-3, 3] has a variance of 3
    assert np.concatenate([each.infos["hour"] for each in own]).tolist() == list(range(200))
    assert result.report["held_out_r2"] > 0.99 and result.report["held_out_steps"] == 60
    assert result.report["steps_without_successor"] == 10
    assert set(few.table()["id"]) < set(result.dataset.table()["id"]) and len(result.dataset) == 80


def test_discrete_actions_are_recovered_and_the_result_merges_with_the_labelled(lake):
    schema = PLANE.model_copy(
        update={"observation_space": Box(shape=()), "action_space": Discrete(n=3, start=-1)}
    )

    def moves(count, length, seed):
        actions = np.random.default_rng(seed).integers(-1, 2, (count, length))
        return episodes(schema, np.pad(actions, [(0, 0), (1, 0)]).cumsum(1), actions, 0 * actions)

    store(lake, "few", moves(1, 200, 0), schema)  # of a lone episode, the end is held out
    store(lake, "blind", truth := moves(5, 20, 1), schema, without=["actions"])
    result = fill(lake, 100, keep_labelled=False)
    assert (marked(result.dataset, "model_labelled").actions[""] == truth.actions[""]).all()
    assert result.report["held_out_accuracy"] == 1 and result.report["held_out_steps"] == 20
    assert next(result.dataset.episodes()).infos["action_probability"].mean() > 0.8
    assert len(lake.merge(["few", "filled"], into="both")) == 6


def test_the_best_checkpoint_is_kept_across_an_interruption(lake, tmp_path):
    """The labelled actions are noise, so training on only memorises them."""
    noise = walks(6, 4, seed=2).actions
    store(lake, "few", replace(walks(6, 4), actions=noise))
    store(lake, "blind", walks(2, 4, seed=1), without=["actions"])
    settings = SMALL | {"steps": 120, "holdout": 0.5, "checkpoint_seconds": 0}

    def run(on_log):
        transform = prepare(
            lake, TransformConfig(kind="inverse-dynamics", settings=settings), "blind", "filled"
        )
        transform.job = transform.job.running(tmp_path / "checkpoints", tmp_path / "cache")
        with listening(on_log, Log):
            return commit(lake, transform, "filled"), transform

    with pytest.raises(Interrupted):
        run(stop_at(72, "inverse"))
    logs = []
    _, transform = run(logs.append)
    errors = [log.values["held_out_error"][0] for log in logs]
    assert np.argmin(errors) < 9 and errors[-1] > 1.1 * min(errors)
    rows = transform.data.tensor(transform._split(transform.data.transitions)[1])
    kept = (transform.model.predict(transform.inputs(rows))[0] - transform.data.actions(rows)).square().mean()
    assert float(kept) == pytest.approx(min(errors), rel=1e-4)


@pytest.mark.parametrize(
    ("blind", "few", "message"),
    [
        ({"without": []}, {}, "'blind' has actions already"),
        ({}, {"without": ["actions"]}, "'few' has none"),
        ({}, {"without": ["rewards"]}, "has rewards, but few.*keep_labelled=false"),
        ({}, {"batch": pictures(), "schema": PICTURES}, "observations of 'blind' and 'few' differ"),
        ({"batch": pictures(), "schema": PICTURES}, {}, "without images"),
        ({}, {"batch": walks(3, 1, has_final_observation=np.zeros(3, bool))}, "0 steps whose next"),
    ],
)
def test_unusable_inputs_are_refused_and_nothing_is_written(lake, blind, few, message):
    store(lake, "blind", **{"batch": walks(3, 3), "without": ["actions"]} | blind)
    store(lake, "few", **{"batch": walks(3, 3)} | few)
    with pytest.raises(DataError, match=message):
        fill(lake, 10**9)
    assert "filled" not in lake
