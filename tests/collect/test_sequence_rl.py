from dataclasses import replace

import numpy as np
import pytest
import torch

from replaylake.collect.config import SequenceRlSettings
from replaylake.collect.network import ActionHead, NumpyNetwork, Playback
from replaylake.collect.sequence_rl import SequenceRl
from replaylake.core.spaces import Box
from replaylake.envs.factory import describe_env, env_maker

FLIP = "tests.collect.toys:Flip"
SMALL = {"warm_up_steps": 100, "hidden": [16], "batch_size": 32, "learning_rate": 0.01, "discount": 0.5}
HEAD = ActionHead(Box.of((1,), low=-1, high=1))


def untrained(length):
    schema = describe_env(FLIP)
    settings = SequenceRlSettings(**SMALL | {"length": length, "batch_size": 2})
    return SequenceRl(env_maker(schema.env, trusted=True), schema, settings)


def played(network, observations):
    playback = Playback(HEAD, np.random.default_rng(0))
    return [playback.act(network, np.array([[seen]])).item() for seen in observations]


def test_only_the_first_observation_of_a_sequence_is_read():
    network = untrained(3).history.networks[0]
    actions = played(network, [1, 0, 0, 1, 0, 0])
    assert played(network, [1, 9, -9, 1, 5, 5]) == actions
    changed = np.not_equal(played(network, [1, 0, 0, -1, 0, 0]), actions)
    assert changed.tolist() == [False] * 3 + [True] * 3


def test_a_network_without_a_cell_repeats_its_action():
    network = NumpyNetwork([(np.ones((1, 1)), np.zeros(1))], stochastic=False)
    assert played(replace(network, length=2), [1, 2, 3, 4]) == pytest.approx(np.tanh([1, 1, 3, 3]))


def test_acting_plays_the_sequence_that_training_judges():
    trainer, starts = untrained(4), np.float32([[1], [-0.5]])
    draws = torch.from_numpy(np.random.default_rng(0).standard_normal((1, 8, 1))).float()
    imagined, outputs = trainer._sac._decisions(torch.from_numpy(starts)[None], {"now": draws})
    judged = trainer._sac._sample(outputs, draws)
    acted = list(trainer.history.networks[0].actions(starts, HEAD, np.random.default_rng(0)))
    np.testing.assert_allclose(np.concatenate(acted), judged[0], atol=1e-5)
    torch.testing.assert_close(imagined[:, 2:], trainer._sac._following(imagined[:, :-2], judged[:, :-2]))


@pytest.mark.parametrize("discrete", [False, True])
def test_it_learns_a_sequence_that_no_repeated_action_could_play(run, discrete):
    settings = SMALL | {"steps": 600, "length": 4, "checkpoints": 2, "reference_episodes": 2}
    dataset = run(
        FLIP, env_args={"discrete": discrete}, episodes=10, behaviour="sequence-rl", settings=settings
    )
    assert dataset.summary().mean_return > 5  # of 8; repeating earns 0


def test_an_interrupted_training_carries_on_exactly(run, tmp_path):
    reports = []

    def interrupt_once(label, done, total):
        if done > 230 and not reports:
            reports.append(done)
            raise KeyboardInterrupt

    settings = SMALL | {"steps": 300, "length": 2, "checkpoints": 3, "reference_episodes": 2}
    fields = {"behaviour": "sequence-rl", "episodes": 2, "settings": settings}
    with pytest.raises(KeyboardInterrupt):
        run(FLIP, cache_dir=tmp_path / "a", on_progress=interrupt_once, **fields)
    run(FLIP, cache_dir=tmp_path / "a", **fields)
    run(FLIP, "unbroken", cache_dir=tmp_path / "b", **fields)
    resumed, unbroken = (next(tmp_path.glob(f"{each}/*/*/networks.safetensors")) for each in "ab")
    assert resumed.read_bytes() == unbroken.read_bytes()
