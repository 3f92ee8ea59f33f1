"""The user's own module as an encoder, and their own losses in a plug-in learner."""

import numpy as np
import pytest
import torch
from torch import nn

import replaylake
from replaylake.continual.config import ContinualConfig
from replaylake.core.errors import ConfigError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete
from replaylake.engine.objective import Phase
from replaylake.learners.bc import BC
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack
from replaylake.policy.onnx import onnx_bytes
from tests.learners.cases import BUILT_IN
from tests.learners.support import small, weights
from tests.onnx_sessions import needs_onnx, session_of
from tests.stages.support import project
from tests.toys import Slider, transitions
from tests.tracking.support import ask, served

__all__ = ["project"]
WITHOUT_AN_ENCODER = {"mtm", "tt"}


class Wide(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.fixed = nn.Linear(space.shape[0], 8).requires_grad_(False)
        self.layers = nn.Sequential(nn.BatchNorm1d(8), nn.LazyLinear(6), nn.Dropout(), nn.Tanh())

    def forward(self, observations):
        return self.layers(self.fixed(observations))


class RedChannel(nn.Module):
    def __init__(self, space):
        super().__init__()
        assert (space["camera"].shape, space.spaces["gear"].shape) == ((3, 2, 2), (4,))

    def forward(self, observations):
        return torch.cat([observations["camera"][:, 0].flatten(1), observations["gear"]], 1)


class Forgetful(Wide):
    def __init__(self, space):
        super().__init__(space)
        self.spare = nn.Linear(1, 1)


class Flat(Wide):
    def forward(self, observations):
        return super().forward(observations).sum(1)


class Smooth(BC):
    """Adds a penalty on the slope of its outputs, which takes a second derivative."""

    def phases(self):
        return [Phase("total", [self.actor], self.penalised)]

    def penalised(self, batch, noise):
        observations = batch.observations.clone().requires_grad_()
        outputs = self.actor(observations)
        (slopes,) = torch.autograd.grad(outputs.sum(), observations, create_graph=True)
        return self.problem.actions.cloning_loss(outputs, batch.actions).mean(1) + 100 * slopes.square().mean(
            (1, 2)
        )


class Copy(BC):
    pass


class WithALooseModule(BC):
    def __init__(self, config, problem):
        super().__init__(config, problem)
        self.head = nn.Linear(1, 1)


def trained(learner, steps, seeds=(0,), data=None, encoder=Wide, **settings):
    config = small(learner, steps, encoder=encoder, **settings)
    return train_pack(data or Slider().data(episodes=20), config, seeds).policies


@pytest.mark.parametrize("learner", sorted(BUILT_IN))
def test_every_learner_trains_the_encoder_or_refuses_it(learner, tmp_path):
    if learner in WITHOUT_AN_ENCODER:
        with pytest.raises(ConfigError, match="takes no encoder"):
            trained(learner, 2)
        return
    (early,), (late,) = trained(learner, 2), trained(learner, 6)
    before, after = (each.actor.network.state_dict() for each in (early, late))
    moved = {
        name.rpartition("own/")[2] for name in after if "own/" in name and not after[name].equal(before[name])
    }
    assert moved == {f"layers/{layer}/{part}" for layer in (0, 1) for part in ("weight", "bias")}
    loaded = replaylake.load_policy(late.save(tmp_path / "policy"), trust=[__name__])
    for each in (late, loaded):
        each.reset(**BUILT_IN[learner].reset)
    assert late.act([0.3]) == loaded.act([0.3])


def test_it_learns_and_a_seed_is_the_same_alone_as_in_a_pack():
    data, own = Slider().data(0.1), BUILT_IN["iql"].to_learn | {"learning_rate": 3e-3}
    (policy,) = trained("iql", 300, data=data, **own)
    assert Slider().score(policy) > 0.8
    assert policy.value([[0.0]]) > policy.value([[1.4]])
    alone, packed = trained("td3bc", 4, [1])[0], trained("td3bc", 4, [0, 1])[1]
    torch.testing.assert_close(weights(alone), weights(packed), atol=1e-5, rtol=0)


def test_it_gets_each_leaf_in_its_own_shape():
    space = Dict(
        members={"camera": Box.of((3, 2, 2), "uint8", 0, 255, channels="first"), "gear": Discrete(n=4)}
    )
    columns = {"camera": np.arange(9 * 12, dtype="uint8").reshape(9, 3, 2, 2), "gear": np.arange(9) % 4}
    schema = Schema(observation_space=space, action_space=Box.of([1], low=-1, high=1))
    data = transitions([8], columns, np.zeros((8, 1), "float32"), [0] * 8, schema=schema)
    (policy,) = trained("bc", 1, data=data, encoder=RedChannel)
    features = torch.from_numpy(policy.scalers[0].observations.features(columns, 9))
    expected = np.hstack([columns["camera"][:, 0].reshape(9, 4) / 255, np.eye(4)[columns["gear"]]])
    np.testing.assert_allclose(policy.actor.network.encoder(features[None])[0], expected, atol=1e-6)


@needs_onnx
def test_it_is_registered_served_and_exported_but_loaded_only_on_trust(project, monkeypatch):
    data = Slider().data(episodes=5)
    arrays = {
        "observations": data.observations[""][:50],
        "actions": data.actions[""],
        "rewards": data.rewards,
    }
    dataset = project.lake.from_arrays("slider", **arrays, terminations=data.step_of_row() == 9)
    result = replaylake.train(
        dataset, learner="bc", steps=3, settings={"encoder": Wide}, register="m", workers=1
    )
    for source in (result.policies[0], "models:/m@champion"):
        with pytest.raises(ConfigError, match=rf"trust=\['{__name__}'\]"):
            replaylake.load_policy(source)
    policy, rows = replaylake.load_policy("models:/m@champion", trust=[__name__]), arrays["observations"][:3]
    expected = [policy.act(row) for row in rows]
    monkeypatch.setenv("REPLAYLAKE_TRUST", __name__)
    np.testing.assert_allclose(ask(served(policy), inputs=rows.tolist()), expected, atol=1e-5)
    np.testing.assert_allclose(
        session_of(onnx_bytes(policy, 0)).run(None, {"observation": rows})[0], expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (Forgetful, "'spare.weight'.*would get no update"),
        (Flat, r"must return \[batch, features\], and gave \[3\]"),
        (RedChannel, "That failed with"),
        (Slider, "subclass of torch.nn.Module"),
        ("resnet", "module:Class"),
    ],
)
def test_an_encoder_that_cannot_train_is_refused_beforehand(encoder, message):
    with pytest.raises(ConfigError, match=message):
        small("bc", 1, encoder=encoder).check(Slider().schema)


def test_continual_learning_refuses_an_encoder():
    with pytest.raises(ConfigError, match="takes no encoder"):
        ContinualConfig(strategy="finetune", steps=1, settings={"encoder": Wide}).check(Slider().schema)


def test_a_plug_in_gets_second_derivatives_and_no_module_goes_untrained_in_silence():
    def policy_of(learner):
        config = TrainConfig(learner=learner, steps=100, settings={"hidden": [16, 16], "learning_rate": 0.01})
        return train_pack(Slider().data(0.95), config, [0]).policies[0]

    plain, copy, smooth = map(policy_of, ["bc", f"{__name__}:Copy", f"{__name__}:Smooth"])
    torch.testing.assert_close(weights(copy), weights(plain), atol=1e-3, rtol=0)
    spans = [np.ptp(each.act_batch([[-0.5], [0.5]])) for each in (smooth, plain)]
    assert spans[0] < 1 < 5 < spans[1]
    with pytest.raises(ConfigError, match=r"self\.head would get no update"):
        policy_of(f"{__name__}:WithALooseModule")
