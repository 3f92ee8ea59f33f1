"""Fitted Q evaluation, with a Q network for each resample of the logs, trained side by side.

Each network learns the policy's values at several discounts at once, so its last hidden layer can express the
value of any number of steps to go. With those features fixed, a Bellman backup is a linear map,
Q[h] = reward + transition @ Q[h - 1]. So the whole horizon costs one pass over the logs, adds no optimiser
noise, and stays in the user's reward units.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...engine.config import EngineConfig
from ...engine.data import Scalers, TrainingData
from ...engine.data.batches import scaled_rewards
from ...engine.groups import Group, Target, cosine_decay
from ...engine.nets.networks import Network
from ...engine.objective import Noise, Objective, Phase
from ...engine.pack import Pack
from ...engine.runtime import Runtime
from ...engine.trainer import Trainer
from .episodes import CannotEstimate, LoggedEpisodes

_HEADS = 4
_TARGET_RATE = 0.2
_VALUES_PER_CHUNK = 2**22
_RIDGES = (5e-4, 5e-3, 5e-2, 0.5)  # as shares of the features' mean variance
_MOST_GROWTH = 1.5  # over the whole horizon; a true transition operator grows nothing


class FQEBatch(NamedTuple):
    observations: Tensor
    actions: Tensor
    rewards: Tensor
    continues: Tensor
    next_observations: Tensor
    next_actions: Tensor  # the policy's


class FQESampler:
    """The logs on the device, with the policy's actions. Refit k draws from resample k."""

    def __init__(self, logs: LoggedEpisodes, policy_actions: np.ndarray, device: torch.device) -> None:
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

    def gather(self, draws: dict[str, Tensor]) -> FQEBatch:
        rows = self._rows.take(self._starts + draws["places"] % self._sizes)
        following = self.next_rows.take(rows)
        return FQEBatch(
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
    def __init__(self, steps: FQESampler, pack: Pack) -> None:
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

    def _loss(self, batch: FQEBatch, noise: Noise) -> Tensor:
        later = self.target(batch.next_observations, batch.next_actions) * batch.continues[..., None]
        targets = batch.rewards[..., None] * self._scales + self._discounts * later
        return (self.q(batch.observations, batch.actions) - targets).square().mean((1, 2))


def fit_q(logs: LoggedEpisodes, policy_actions: np.ndarray) -> tuple[QNetwork, FQESampler]:
    config = logs.config
    engine = EngineConfig(device=config.device, precision="fp32", log_every=config.steps)
    runtime = Runtime.choose(engine, max(config.hidden))
    pack = Pack(tuple(range(config.refits)), runtime.device, task=config.seed)
    steps = FQESampler(logs, policy_actions, runtime.device)
    objective = FQE(steps, pack)
    Trainer(pack, runtime, engine).fit(objective, steps, config.steps, "fqe")
    return objective.network, steps


class QValues:
    """Each refit's Q, for every number of steps to go.

    With `incumbent` the backups follow the logged actions, not the policy's. That value is known, so it tests
    the features.
    """

    def __init__(self, network: QNetwork, steps: FQESampler, incumbent: bool = False) -> None:
        self._network, self._steps, self._logs, self._incumbent = network, steps, steps.logs, incumbent
        # The matrices are small, and the CPU's solvers are the ones that the estimates were checked with.
        horizon, moments = int(self._logs.horizons.max()), [moment.cpu() for moment in self._moments()]
        if not all(moment.isfinite().all() for moment in moments):
            raise CannotEstimate("Fitted Q evaluation diverged. Lower its learning_rate.")
        maps = [_backup(horizon, *refit) for refit in zip(*moments, strict=True)]
        reward, transition = (torch.stack(part) for part in zip(*maps, strict=True))
        weights = [torch.zeros_like(reward)]
        for _ in range(horizon):
            weights.append(torch.baddbmm(reward, transition, weights[-1]))
        self._weights = torch.stack(weights, 1)[..., 0].to(steps.data.device)

    def at(self, rows: np.ndarray, *, logged: bool) -> np.ndarray:
        """Return `[refits, rows]`: the value of the logged action or the policy's, up to the horizon."""
        logs, data = self._logs, self._logs.data
        to_go = (logs.horizons[data.episode_of_row()[rows]] - data.step_of_row()[rows]).clip(0)
        values = [
            (self._features(part, logged) * self._weights[:, left]).sum(-1)
            for part, left in zip(self._chunks(rows), self._chunks(to_go), strict=True)
        ]
        return torch.cat(values, 1).cpu().numpy()

    def _moments(self) -> list[Tensor]:
        """Each resample's sums for `_backup`. A step with no known outcome counts only in the first two."""
        logs, steps, tensor = self._logs, self._steps, self._steps.data.tensor
        counts, episodes = tensor(logs.resamples), tensor(logs.data.episode_of_row())
        rewards, has_outcome = tensor(logs.data.logged_rewards()).double(), tensor(logs.has_outcome)
        following = steps.next_rows
        if self._incumbent:  # no action was logged at a final observation
            is_final = following >= logs.data.steps
            has_outcome = has_outcome & ~(is_final & (steps.continues > 0))
            following = following.masked_fill(is_final, 0)
        totals: list[Tensor] = []
        for rows in self._chunks(np.arange(logs.data.steps)):
            features, known = self._features(rows, True), has_outcome[rows]
            weighted = (features * counts[:, episodes[rows], None]).mT
            later = self._features(following[rows], self._incumbent)
            later *= (logs.config.discount * (steps.continues[rows] * known).double())[:, None]
            gram = weighted @ features
            without_outcome = weighted[..., ~known] @ features[:, ~known]
            parts = [weighted @ rewards[rows, None], gram, gram - without_outcome, weighted @ later]
            totals = [total + part for total, part in zip(totals, parts, strict=True)] if totals else parts
        return totals

    def _features(self, rows: Tensor, logged: bool) -> Tensor:
        """`[refits, rows, K]`, the last of which is a constant."""
        steps, refits = self._steps, self._logs.config.refits
        actions = steps.data.actions(rows) if logged else steps.policy_actions[rows]
        inputs = (part.expand(refits, -1, -1) for part in (steps.data.observations(rows), actions))
        return torch.nn.functional.pad(self._network.features(*inputs).double(), (0, 1), value=1.0)

    def _chunks(self, rows: np.ndarray) -> Iterator[Tensor]:
        config, data = self._logs.config, self._steps.data
        width = max(*config.hidden, sum(column[0].size for column in data.transitions.observations.values()))
        yield from data.tensor(rows).split(max(1, _VALUES_PER_CHUNK // (config.refits * width)))


def _backup(
    horizon: int, paid: Tensor, gram: Tensor, outcome_gram: Tensor, later: Tensor
) -> tuple[Tensor, Tensor]:
    """One refit's reward weights and transition map, with the least ridge that keeps backups bounded."""
    count = gram[-1, -1]
    penalty = torch.eye(len(gram), dtype=gram.dtype)
    penalty *= (gram.diagonal() - gram[-1].square() / count).mean() + 1e-6 * gram.diagonal().mean()
    penalty[-1, -1] = 1e-9 * count  # the constant is free, so a shift of the rewards shifts the value alike
    for ridge in _RIDGES:
        transition = torch.linalg.solve(outcome_gram + ridge * penalty, later)
        if torch.linalg.eigvals(transition).abs().max() <= _MOST_GROWTH ** (1 / horizon):
            break
    else:  # shrink it, since a value that overflows could not even be clipped
        transition /= torch.linalg.eigvals(transition).abs().max()
    return torch.linalg.solve(gram + ridge * penalty, paid), transition
