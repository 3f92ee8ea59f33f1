import gymnasium
import numpy as np
import pytest

from replaylake.envs.neorl import SPEED_LIMIT, closeness, move_masses


def test_dmsd_reproduces_every_logged_step(samples):
    log = dict(np.load(samples / "neorl2" / "DMSD-train.npz"))
    assert np.abs(move_masses(log["obs"], log["action"]) - log["next_obs"])[:, :4].max() < 1e-6
    assert np.abs(closeness(log["next_obs"]) - log["reward"]).max() < 1e-4
    redrawn = (log["obs"] != log["next_obs"])[:, 4:].reshape(-1, 100, 2)
    assert np.flatnonzero(redrawn.any((0, 2))).tolist() == [49]
    assert redrawn[:, 49].mean() == pytest.approx(0.5, abs=0.03)


def test_dmsd_moves_its_targets_only_in_the_fiftieth_step():
    env, changed = gymnasium.make("DMSD-v0"), set()
    for seed in range(5):
        targets = [env.reset(seed=seed)[0][4:], *(env.step(np.zeros(2))[0][4:] for _ in range(100))]
        changed |= set(np.flatnonzero(np.diff(targets, axis=0).any(1)))
    assert changed == {49}


def test_the_cheetah_reproduces_logged_steps(samples):
    log = dict(np.load(samples / "neorl2" / "SafetyHalfCheetah-train.npz"))
    env = gymnasium.make("SafetyHalfCheetah-v0").unwrapped
    errors = []
    for row in range(0, 18_000, 90):
        env.set_state(*np.split(log["obs"][row].astype(float), 2))
        observation, reward, *_ = env.step(log["action"][row])
        errors.append([np.abs(observation - log["next_obs"][row]).max(), abs(reward - log["reward"][row])])
    assert np.percentile(errors, 95, axis=0).max() < 1e-3


def test_the_cheetah_is_punished_for_speeding():
    env = gymnasium.make("SafetyHalfCheetah-v0").unwrapped
    rewards = []
    for speed in (SPEED_LIMIT - 0.1, SPEED_LIMIT + 0.1):
        env.set_state(np.eye(9)[1], speed * np.eye(9)[0])  # in the air
        rewards.append(env.step(np.zeros(6))[1])
    assert rewards == [pytest.approx(SPEED_LIMIT - 0.1, abs=0.02), -100]
