"""Fitted Q evaluation, part one: a Q network for each resample of the logs, trained side by side.

Each learns the policy's values at several discounts at once, so its last hidden layer can express the value
of any number of steps to go. `backups` then solves for those values on that layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine.config import EngineConfig
from ..engine.data import Scalers, TrainingData
from ..engine.groups import Group, Target, cosine_decay
from ..engine.nets.networks import Network
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from ..engine.runtime import Runtime
from ..engine.trainer import Trainer
from ..engine.transition_sampler import scaled_rewards
from .logs import Logs

_HEADS = 4
_TARGET_RATE = 0.2


class Batch(NamedTuple):
    observations: Tensor
    actions: Tensor
    rewards: Tensor
    continues: Tensor
    next_observations: Tensor
    next_actions: Tensor  # the policy's


class Steps:
    """The logs on the device, with the policy's actions. Refit k draws from resample k."""

    def __init__(self, logs: Logs, policy_actions: np.ndarray, device: torch.device) -> None:
        data = logs.data
        self.logs, self.data = logs, TrainingData(data, Scalers.fit(data), device)
        tensor = self.data.tensor
        self.policy_actions = tensor(self.data.scalers.actions.encode(policy_actions))
        self.next_rows, self.continues = tensor(logs.next_rows), tensor(logs.continues.astype(np.float32))
        self._rewards = tensor(scaled_rewards(data, None))
        resampled = [np.repeat(np.arange(data.steps), np.repeat(n, data.lengths)) for n in logs.resamples]
        sizes = np.array([len(rows) for rows in resampled])[:, None]
        self._rows, self._sizes = tensor(np.concatenate(resampled)), tensor(sizes)
        self._starts = tensor(sizes.cumsum(0) - sizes)

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        return {"places": stream.integers(2**62, size=(updates, self.logs.config.batch_size))}

    def gather(self, draws: dict[str, Tensor]) -> Batch:
        rows = self._rows.take(self._starts + draws["places"] % self._sizes)
        following = self.next_rows.take(rows)
        return Batch(
            self.data.observations(rows),
            self.data.actions(rows),
            self._rewards.take(rows),
            self.continues.take(rows),
            self.data.observations(following),
            torch.embedding(self.policy_actions, following),
        )


class QNetwork(Network):
    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:  # type: ignore[override]
        return self.mlp.forward(self._inputs(observations, actions))

    def features(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.mlp.activations(self._inputs(observations, actions))[-1]

    def _inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.encoder.forward(observations), actions], dim=-1)


class FQE(Objective):
    def __init__(self, steps: Steps, pack: Pack) -> None:
        config, data = steps.logs.config, steps.data
        self.network = QNetwork(
            pack.streams("fqe"),
            data.layout,
            config.hidden,
            _HEADS,
            extra_inputs=data.scalers.actions.size,
        )
        self.q = Group(self.network, pack, config.learning_rate, schedule=cosine_decay(config.steps))
        self.target = Target(self.q, _TARGET_RATE)
        # A head cannot look further ahead than the target has had time to move.
        reach = min(
            steps.logs.horizons.max(), 1 / max(1 - config.discount, 1e-9), config.steps * _TARGET_RATE / 4
        )
        reaches = torch.tensor(
            np.geomspace(1, max(reach, 1), _HEADS), dtype=torch.float32, device=pack.device
        )
        self._discounts, self._scales = 1 - 1 / reaches, reaches.rsqrt()

    def phases(self) -> Sequence[Phase]:
        return [Phase("q", [self.q], self._loss, targets=[self.target])]

    def _loss(self, batch: Batch, noise: Noise) -> Tensor:
        later = self.target(batch.next_observations, batch.next_actions) * batch.continues[..., None]
        targets = batch.rewards[..., None] * self._scales + self._discounts * later
        return (self.q(batch.observations, batch.actions) - targets).square().mean((1, 2))


def fit_q(logs: Logs, policy_actions: np.ndarray) -> tuple[QNetwork, Steps]:
    config = logs.config
    engine = EngineConfig(device=config.device, precision="fp32", log_every=config.steps)
    runtime = Runtime.choose(engine, max(config.hidden))
    pack = Pack(tuple(range(config.refits)), runtime.device, task=config.seed)
    steps = Steps(logs, policy_actions, runtime.device)
    objective = FQE(steps, pack)
    Trainer(pack, runtime, engine).fit(objective, steps, config.steps, "fqe")
    return objective.network, steps
