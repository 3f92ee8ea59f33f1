"""Logs whose true values are known, and policies that are set by hand."""

import numpy as np
import torch

from replaylake.core.episodes import EpisodeBatch
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Discrete
from replaylake.core.transitions import Transitions
from replaylake.engine.data import Scalers
from replaylake.evaluation.config import EstimateConfig
from replaylake.evaluation.ope.episodes import LoggedEpisodes
from replaylake.evaluation.ope.estimator import estimate_value
from replaylake.policy import Policy
from replaylake.policy.actors import build_actor
from replaylake.policy.folder import ActorSpec, PolicySpec, TaskSpec
from tests.toys import transitions

CHEAP = {"refits": 4, "steps": 30, "hidden": [32], "batch_size": 32}
CHEAP_FLAGS = [part for key, value in CHEAP.items() for part in ("--set", f"{key}={value}")]
ARMS = Schema(
    observation_space=Box.of((1,), names=("load",)),
    action_space=Discrete(n=3, labels=("bad", "good", "purge")),
)


def estimated(policy, data, probabilities=None, **settings):
    return estimate_value(policy, 0, LoggedEpisodes(data, EstimateConfig(**CHEAP | settings), probabilities))


def constant_policy(data, *outputs, tasks=None, **spec):
    """For each task its network gives one of `outputs`, whatever it sees."""
    scalers, size = Scalers.fit(data), len(outputs[0])
    network = ActorSpec(kind="mlp", settings={"hidden": [2], "outputs": size, "heads": len(outputs)})
    weights = {
        name: 0 * tensor for name, tensor in build_actor(network, [scalers]).network.state_dict().items()
    }
    weights["mlp.biases.1"] += torch.tensor(outputs).flatten()
    known = tuple(TaskSpec(name=name, dataset=data.schema) for name in tasks or [data.name])
    fields = {"learner": "bc", "seed": 0, "steps": 1} | spec
    return Policy(PolicySpec(tasks=known, network=network, **fields), weights, [scalers] * len(known))


def always(data, *choices, **spec):
    return constant_policy(data, *np.eye(data.schema.action_space.n)[list(choices)].tolist(), **spec)


def arm_batch(episodes=100, seed=0, pays=(0.0, 1.0), noise=0.0, load=0.0):
    """One-step episodes that take `bad` or `good` at random, and never `purge`."""
    stream = np.random.default_rng(seed)
    actions, loads = (
        stream.integers(2, size=episodes),
        stream.normal(load, 1, (episodes, 1)).astype(np.float32),
    )
    return EpisodeBatch(
        lengths=np.ones(episodes, np.int64),
        observations={"": loads},
        actions={"": actions},
        rewards=np.take(pays, actions) + noise * stream.normal(size=episodes),
        terminated=np.ones(episodes, bool),
        truncated=np.zeros(episodes, bool),
        final_observations={"": 0 * loads},
        has_final_observation=np.zeros(episodes, bool),
        origins=[f"{seed}/{number}" for number in range(episodes)],
    )


def arms(**options):
    return Transitions.from_episodes(ARMS, arm_batch(**options), "arms")


class Chain:
    """Five states. A move slips one time in ten and pays 1 more than the state it left; state 4 ends it."""

    schema = Schema(observation_space=Discrete(n=5), action_space=Discrete(n=2))
    limit, slip, right = 12, 0.1, 0.7

    def value(self, right, discount=1.0, horizon=limit):
        """Exactly, for a policy that moves right with the probability `right`."""
        chance, values, states = right * (1 - self.slip) + (1 - right) * self.slip, np.zeros(5), np.arange(4)
        for _ in range(horizon):
            later = chance * values[states + 1] + (1 - chance) * values[(states - 1).clip(0)]
            values[:4] = 1 + states + discount * later
        return values[0]

    def logs(self, episodes, seed=0):
        """The data, and the probability of each logged action."""
        stream = np.random.default_rng(seed)
        actions = (stream.random((episodes, self.limit)) < self.right).astype(np.int64)
        moves = np.where(stream.random(actions.shape) < self.slip, 1 - 2 * actions, 2 * actions - 1)
        states = np.zeros((episodes, self.limit + 1), np.int64)
        for step in range(self.limit):
            states[:, step + 1] = np.where(
                states[:, step] == 4, 4, (states[:, step] + moves[:, step]).clip(0)
            )
        live = states[:, :-1] < 4
        seen = {"": np.concatenate([states[:, :-1][live], states[:, -1]])}
        rewards, ended = states[:, :-1][live] + 1, states[:, -1] == 4
        data = transitions(live.sum(1), seen, actions[live], rewards, schema=self.schema, terminated=ended)
        return data, np.where(actions[live], self.right, 1 - self.right)
