import math

import numpy as np
import pytest
import torch

from replaylake.collect.config import SacSettings
from replaylake.collect.network import LOG_STD_RANGE, vector_layout
from replaylake.collect.sac import OnlineSac
from replaylake.collect.sac_objective import Sac, SacBatch
from replaylake.core.errors import DataError
from replaylake.core.spaces import Box
from replaylake.engine import losses
from replaylake.engine.pack import Pack
from replaylake.envs.factory import describe_env, env_maker

SMALL = {"warm_up_steps": 100, "hidden": [32], "batch_size": 64, "learning_rate": 0.01, "discount": 0.5}
SAC = {"behaviour": "sac", "settings": SMALL | {"steps": 700, "checkpoints": 10}}


def constant_sac(size, discrete, actor_outputs, critic_outputs):
    """Networks that give their last biases, whatever their input. The temperature is 0.2."""
    settings = SacSettings(hidden=(4,), discount=0.9)
    sac = Sac(settings, Pack((0,), torch.device("cpu")), vector_layout(Box.of((1,))), size, discrete)
    for group, outputs in ((sac.actor, actor_outputs), (sac.critic, critic_outputs)):
        group.weights.zero_()
        group.network.mlp.layers[-1][1].copy_(torch.tensor(outputs)[:, None])
    sac.critic_target.catch_up()
    return sac


def two_steps(actions):
    """Each pays 1. The first terminates."""
    observations = torch.zeros(1, 2, 1)
    return SacBatch(
        observations, torch.tensor([actions]), torch.ones(1, 2), observations, torch.tensor([[0.0, 1]])
    )


def test_continuous_losses():
    sac = constant_sac(1, False, [[0.0, 0.0]], [[10.0], [12.0]])
    batch, noise = two_steps([[0.0], [0.0]]), dict.fromkeys(["now", "next"], torch.zeros(1, 2, 1))
    entropy = math.log(2 * math.pi) / 2
    targets = np.array([1, 1 + 0.9 * (10 + 0.2 * entropy)])
    assert sac.critic_loss(batch, noise).item() == pytest.approx(
        ((10 - targets) ** 2 + (12 - targets) ** 2).mean()
    )
    expected = -10 - 0.2 * entropy + math.log(0.2) * (entropy + 1)
    assert sac.actor_loss(batch, noise).item() == pytest.approx(expected)


def test_discrete_losses():
    sac = constant_sac(2, True, [[0.0, 0.0]], [[2.0, 8.0], [4.0, 6.0]])
    batch, entropy = two_steps([[1.0, 0.0], [0.0, 1.0]]), math.log(2)
    target = 1 + 0.9 * (4 + 0.2 * entropy)
    expected = ((2 - 1) ** 2 + (4 - 1) ** 2 + (8 - target) ** 2 + (6 - target) ** 2) / 2
    assert sac.critic_loss(batch, {}).item() == pytest.approx(expected)
    assert sac.actor_loss(batch, {}).item() == pytest.approx(
        -4 - 0.2 * entropy + math.log(0.2) * 0.7 * entropy
    )


@pytest.mark.parametrize(("time_limit", "continues"), [(None, [1, 1, 0]), (2, [1, 1])])
def test_only_a_termination_ends_the_value(time_limit, continues):
    schema = describe_env("tests.envs.toys:Counter", time_limit=time_limit)
    trainer = OnlineSac(env_maker(schema.env, trusted=True), schema, SacSettings())
    trainer.advance(4, lambda done, total: None)
    before, _, _, after, found = trainer.state()["rows"].T
    assert (found.tolist(), (after - before).tolist()) == (continues * 2, [1] * len(found))


def test_acting_and_training_bound_the_spread_alike():
    assert LOG_STD_RANGE == losses.LOG_STD_RANGE


@pytest.mark.parametrize(("env", "least"), [("Aim", -1.5), ("Echo", 4.2)])
def test_learns(run, env, least):
    dataset = run(env, episodes=20, **SAC)
    assert dataset.table()["episode_return"].mean() > least
    assert dataset.schema.references.expert > least


def test_medium_replay_is_the_buffer_up_to_the_medium_checkpoint(run, notes):
    whole = run("Echo", "whole", quality="medium-replay", episodes=1000, **SAC)
    assert notes == [f"The training buffer up to the medium checkpoint has only {len(whole)} episodes."]
    assert len(whole) in range(28, 140, 14)  # a checkpoint every 70 steps, past the warm-up
    for episode in whole.episodes():
        assert episode.rewards.tolist() == (episode.actions == episode.observations["symbol"][:-1]).tolist()
        assert episode.infos["note"].tolist() == [None] * 4 + ["the end"]
    some, more = (run("Echo", f"n{n}", quality="medium-replay", episodes=n, **SAC) for n in (5, 10))
    assert set(some.table()["id"]) < set(more.table()["id"]) < set(whole.table()["id"])


def test_an_interrupted_training_carries_on_exactly(run, tmp_path):
    reports = []

    def interrupt_once(label, done, total):
        reports.append(done)
        if len(reports) == 45:
            raise KeyboardInterrupt

    settings = SMALL | {"steps": 300, "checkpoints": 3}
    fields = {
        "behaviour": "sac",
        "quality": "medium-replay",
        "medium_level": 1,
        "episodes": 60,
        "settings": settings,
    }
    with pytest.raises(KeyboardInterrupt):
        run("Aim", cache_dir=tmp_path, on_progress=interrupt_once, **fields)
    resumed = run("Aim", cache_dir=tmp_path, on_progress=interrupt_once, **fields)
    assert reports[45] == 205
    assert resumed.version == run("Aim", "unbroken", **fields).version


@pytest.mark.parametrize("behaviour", ["sac", "search"])
def test_a_nan_reward_stops_the_training(run, behaviour):
    with pytest.raises(DataError, match="NaN"):
        run("Counter", env_args={"broken_step": 2}, episodes=1, behaviour=behaviour)
