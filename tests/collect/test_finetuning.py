from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

from replaylake.collect.finetuning.config import FinetuneConfig
from replaylake.collect.finetuning.loop import Finetuning
from replaylake.collect.finetuning.replay import in_units_of
from replaylake.collect.playing import Player
from replaylake.core.errors import ConfigError
from replaylake.core.events import listening
from replaylake.core.schema import Schema
from replaylake.core.spaces import as_space
from replaylake.engine.logs import Log
from replaylake.envs import describe_env
from replaylake.envs.restoring import LoggedStarts
from replaylake.lake import Lake
from replaylake.learners.base import ValueLearner
from replaylake.learners.config import LEARNERS
from replaylake.learners.training import train_pack
from tests.learners.cases import SHORT_HORIZON
from tests.learners.support import Interrupted, one_batch, small, stop_at, weights
from tests.toys import Slider, transitions

WITH_CRITICS = [
    name
    for name in LEARNERS
    if issubclass(kind := small(name, 1).learner_class, ValueLearner) and kind.needs.rewards
] + ["qc", "ldcq"]


class SliderEnv(gymnasium.Env):
    """`Slider` as an env."""

    def __init__(self, discrete=False):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(3) if discrete else gymnasium.spaces.Box(0, 10, (1,))
        self.discrete = discrete

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1)
        return self.state, {}

    def step(self, action):
        self.state = (self.state + 0.3 * (action - 1 if self.discrete else action / 5 - 1)).clip(-1.5, 1.5)
        return self.state, -abs(self.state[0]), False, False, {}


LOGS = Slider().data(0.0, episodes=20)


def offline(learner="iql", steps=2, logs=LOGS, **settings):
    return train_pack(logs, small(learner, steps, **settings), [0]).policies[0]


def finetuning(start, steps, logs=LOGS, **settings):
    simulator = describe_env(f"{__name__}:SliderEnv", {"discrete": not start.action_space.shape}, 10)
    return Finetuning(start, logs, simulator, FinetuneConfig.following(start, steps, settings), 0, "run")


def finish(run, folder):
    return run.run(Lake(folder / "lake"), "new", folder / "checkpoint")


def test_it_learns_online_what_the_logs_never_showed(tmp_path):
    """The logs only ever push to the right, so no offline learner can know better."""
    positions, actions, rewards = Slider().play(lambda at, _, rng: rng.uniform(5, 10, at.shape), 5, seed=0)
    seen = np.concatenate([positions[:, :-1].reshape(-1, 1), positions[:, -1]])
    logs = transitions([10] * 5, seen, actions.reshape(-1, 1), rewards.ravel(), schema=Slider().schema)
    start = offline("td3bc", 200, logs, learning_rate=3e-3, **SHORT_HORIZON)
    (tuned,) = finish(finetuning(start, 600, logs, alpha=10, exploration_noise=0.5), tmp_path).policies
    assert Slider().score(start) < 0.5 and Slider().score(tuned) > 0.85


@pytest.mark.parametrize(
    ("learner", "discrete"), [(name, False) for name in WITH_CRITICS] + [("iql", True), ("cql", True)]
)
def test_it_carries_on_from_the_stored_actor_and_critics(learner, discrete, tmp_path):
    logs = Slider(discrete=discrete).data(episodes=20)
    start = offline(learner, 20, logs, learning_rate=0.01)
    rates = [key for key in start.spec.settings if "learning_rate" in key]
    (tuned,) = finish(finetuning(start, 60, logs, **dict.fromkeys(rates, 1e-9)), tmp_path).policies
    assert tuned.spec.steps == 80
    torch.testing.assert_close(tuned.critics, start.critics, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(tuned.actor.network.state_dict(), start.actor.network.state_dict())


@pytest.mark.parametrize(("share", "logged"), [(0.5, 32), (0.25, 16), (0, 0)])
def test_a_fixed_share_of_each_batch_is_logged_and_all_rewards_are_in_one_unit(share, logged, tmp_path):
    far = replace(LOGS, observations={"": LOGS.observations[""] + 5})
    start = offline(logs=far)
    finish(run := finetuning(start, 20, far, logged_share=share), tmp_path)
    batch, scaler = one_batch(run._sampler()), start.scalers[0].observations
    after = batch.next_observations[0, :, 0].numpy() * scaler.deviation + scaler.mean
    assert (after > 3).tolist() == [True] * logged + [False] * (64 - logged)
    unclipped = batch.next_observations[0, :, 0].abs().numpy() < 10
    raw = -np.abs(np.where(after > 3, after - 5, after))
    expected = (raw - LOGS.rewards.mean()) / LOGS.rewards.std()
    assert unclipped.sum() > 40
    np.testing.assert_allclose(batch.rewards[0][unclipped], expected[unclipped], atol=1e-3)


def test_an_end_that_the_logs_never_had_keeps_its_worth():
    logs = transitions([2], np.zeros((3, 1)), np.zeros((2, 1)), [1, 3])
    ending = transitions([2], np.zeros((3, 1)), np.zeros((2, 1)), [4, 6], terminated=True)
    first, last = in_units_of(logs, small("iql", 1, discount=0.5).learner_config, ending).rewards
    assert first + 0.5 * last + 2 / (1 - 0.5) == 4 + 0.5 * 6  # a value in reward units


@pytest.mark.parametrize("checkpoint_seconds", [0, 1000])
def test_a_resumed_run_equals_an_unbroken_one_and_plays_nothing_twice(
    checkpoint_seconds, tmp_path, monkeypatch
):
    start = offline()
    settings = {"log_every": 60, "checkpoint_seconds": checkpoint_seconds, "settled_replay_ratio": 2}
    settings |= {"settling_steps": 60, "settling_tolerance": 1}
    unbroken = finish(finetuning(start, 140, **settings), tmp_path / "unbroken")
    played, play = [], Player.play
    monkeypatch.setattr(Player, "play", lambda *given: played.append(given[-1]) or play(*given))
    with listening(stop_at(120, "finetune"), Log), pytest.raises(Interrupted):
        finish(finetuning(start, 140, **settings), tmp_path)
    assert (tmp_path / "checkpoint").exists() == (not checkpoint_seconds)
    resumed = finish(finetuning(start, 140, **settings), tmp_path)
    assert resumed.policies[0].fingerprint == unbroken.policies[0].fingerprint  # with the dataset's version
    assert resumed.logs == unbroken.logs
    assert len(played) == len(set(played)) == 14


def test_the_replay_ratio_rises_only_once_the_active_units_have_settled(tmp_path):
    settings = {"settled_replay_ratio": 3, "settling_steps": 60, "settling_tolerance": 1e-4, "log_every": 60}
    for rate, ratios, updates in ((0.01, [1, 1, 1], 120), (1e-9, [1, 3, 3], 240)):
        trained = finish(finetuning(offline(), 120, learning_rate=rate, **settings), tmp_path / str(rate))
        assert [log.values["replay_ratio"][0] for log in trained.logs] == ratios
        assert trained.policies[0].spec.steps == 2 + updates


def test_a_share_of_episodes_starts_from_logged_states(tmp_path):
    finish(finetuning(offline(), 200, logged_starts=0.5, replay_ratio=0.01), tmp_path)
    episodes = list(Lake(tmp_path / "lake").open("new").episodes())
    restored = [each for each in episodes if "logged_start" in each.tags]
    assert 4 < len(restored) < 16
    for each in restored:
        position = LOGS.observations[""][each.tags["logged_start"]]
        np.testing.assert_allclose(each.observations[0], position)
        moved = (position + 0.3 * (each.actions[0] / 5 - 1)).clip(-1.5, 1.5)
        np.testing.assert_allclose(each.observations[1], moved, atol=1e-6)


def random_play(env):
    env.action_space.seed(0)
    seen, actions, ended = [env.reset(seed=5)[0]], [], False
    while not ended and len(actions) < 30:
        actions.append(env.action_space.sample())
        observation, _, ended, *_ = env.step(actions[-1])
        seen.append(observation)
    schema = Schema(
        observation_space=as_space(env.observation_space), action_space=as_space(env.action_space)
    )
    return transitions([len(actions)], {"": np.array(seen)}, actions, None, schema=schema)


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "HalfCheetah-v5"])
def test_gymnasiums_envs_are_put_in_the_logged_state(name):
    logs = random_play(gymnasium.make(name))
    env = LoggedStarts(gymnasium.make(name), logs, share=1)
    env.reset(seed=1)
    reached = env.step(logs.actions[""][env.row])[0]
    np.testing.assert_allclose(reached, logs.observations[""][env.row + 1], atol=1e-3)


def test_an_env_that_ignores_the_restored_state_is_refused():
    logs, env = random_play(gymnasium.make("Pendulum-v1")), gymnasium.make("Pendulum-v1")
    env.unwrapped.restore = lambda observation: None
    with pytest.raises(ConfigError, match=r"unlike the logged ones.*logged_starts=0"):
        LoggedStarts(env, logs, share=1)


def test_exploration_keeps_to_the_policys_limits(tmp_path):
    start = offline(history=1).with_limits({"actions": {"action": [4, 6]}})
    (tuned,) = finish(finetuning(start, 60, exploration_noise=1), tmp_path).policies
    actions = Lake(tmp_path / "lake").open("new").transitions().actions[""]
    assert (actions.min(), actions.max()) == (4, 6)
    assert tuned.spec.chain == start.spec.chain


def test_a_diverging_run_stops_playing_and_keeps_its_episodes(tmp_path):
    with pytest.raises(ConfigError, match="diverged by step 60"):
        finish(finetuning(offline("td3bc"), 600, learning_rate=1e6), tmp_path)
    assert Lake(tmp_path / "lake").open("new").steps == 60


def test_fql_learns_from_chunks_of_both_halves(tmp_path):
    start = offline("fql", chunk=3)
    (tuned,) = finish(run := finetuning(start, 60), tmp_path).policies
    assert one_batch(run._sampler()).actions.shape == (1, start.spec.settings["batch_size"], 3)
    assert not torch.equal(weights(tuned), weights(start))
