"""Actions for episodes that have none, from a few that do (SS-ORL, Zheng et al. 2023)."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from ..core.episodes import EpisodeBatch
from ..core.errors import DataError
from ..core.schema import Schema
from ..core.spaces import Box
from ..core.transitions import Transitions
from ..engine.data import Scalers, TrainingData, learnable_actions
from ..engine.data.batches import Batch, TransitionSampler
from ..engine.data.scalers import LARGEST_FEATURE, BoxActions
from ..engine.data.weighting import RowDistribution
from ..engine.groups import Group, cosine_decay
from ..engine.layout import Layout
from ..engine.losses import gaussian_nll
from ..engine.nets.dynamics import mean_and_log_std
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from ..lake.versions.commits import merged_schema
from ..learners.training import prepare
from .base import StoredBatch, Transform, TransformSettings
from .best_weights import BestWeights

_MOST_HELD_OUT_STEPS = 2**13
_STEPS_PER_PASS = 2**12
_BLIND_SHARE = 1 / 16  # of each batch, which learns to guess without the next observation
_ROWS_FOR_SCALE = 2**15


class InverseDynamicsConfig(TransformSettings):
    labelled: str  # the dataset that has actions
    keep_labelled: bool = True  # its episodes are part of the result
    history: NonNegativeInt = 1  # the earlier observations that the model reads
    holdout: float = Field(0.1, gt=0, lt=1)  # the share of the labelled episodes that picks the checkpoint
    steps: PositiveInt = 2000  # the updates of the fit
    hidden: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)  # the width of each hidden layer
    members: PositiveInt = 3  # the models in the ensemble
    batch_size: PositiveInt = 128  # the samples in each update
    learning_rate: PositiveFloat = 3e-3  # the optimiser's step size


class InverseDynamics(Transform):
    Config = InverseDynamicsConfig
    dataset_settings = ("labelled",)

    def check(self) -> None:
        labelled = self.job.datasets["labelled"]
        if self.source.schema.action_space is not None:
            raise DataError(
                f"{self.source.name!r} has actions already. Transform the dataset that lacks them, "
                "and name the one that has them as labelled."
            )
        if labelled.schema.action_space is None:
            raise DataError(f"labelled must name a dataset with actions, and {labelled.name!r} has none.")
        learnable_actions(labelled.schema, labelled.name)
        self.require_same_observations(labelled)
        self.schema()

    def schema(self) -> Schema:
        labelled = self.job.datasets["labelled"]
        own = self.source.schema.model_copy(update={"action_space": labelled.schema.action_space})
        if not self.config.keep_labelled:
            return own
        try:
            return merged_schema({self.source.ref: own, labelled.ref: labelled.schema})
        except DataError as error:
            raise DataError(f"{error} With keep_labelled=false the two need not share one.") from None

    def fit(self) -> None:
        config, labelled = self.config, self.transitions(self.job.datasets["labelled"])
        labelled = labelled.whole_episodes(self.job.kind)
        training, held_out = self._split(labelled)
        self.data = data = prepare(labelled, Scalers.fit(labelled), self.trainer)
        self.inputs = InverseInputs(data, config.history)
        self.model = model = InverseModel(
            self.trainer.pack, data, self.inputs, hidden=config.hidden, members=config.members,
            steps=config.steps, learning_rate=config.learning_rate,
        )  # fmt: skip
        inputs, actions = self.inputs(data.tensor(held_out)), data.actions(data.tensor(held_out))
        probe = model.best.probe(config.steps, lambda: (model.predict(inputs)[0] - actions).square().mean())
        sampler = TransitionSampler(data, RowDistribution(training, None), config.batch_size)
        self.trainer.fit(model, sampler, config.steps, "inverse", probe)
        model.best.restore()
        self.report |= _quality(*model.predict(inputs), actions, data.scalers.actions.continuous)
        self.report["held_out_steps"] = len(held_out)

    def episodes(self) -> Iterator[EpisodeBatch]:
        self.report["steps_without_successor"] = self.source.summary().without_final_observation
        yield from map(self._with_actions, self.batches())
        if self.config.keep_labelled:
            yield from self.batches(self.job.datasets["labelled"])

    def _split(self, data: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """Whole episodes are held out, since neighbouring steps are alike; of a lone episode, its end."""
        rows, stream = np.flatnonzero(data.rows_with_successor()), self.stream("held out")
        if len(rows) < 2:
            raise DataError(
                f"{data.name!r} has {len(rows)} steps whose next observation is known. "
                f"{self.job.kind} needs at least one to learn from and one to hold out."
            )
        episodes = data.episode_of_row()[rows]
        lone = episodes[0] == episodes[-1]
        units, order = (rows, rows[::-1]) if lone else (episodes, stream.permutation(np.unique(episodes)))
        count = np.clip(round(self.config.holdout * len(order)), 1, len(order) - 1)
        held = np.isin(units, order[:count])
        return rows[~held], stream.permutation(rows[held])[:_MOST_HELD_OUT_STEPS]

    def _with_actions(self, batch: StoredBatch) -> StoredBatch:
        scalers, actions = self.data.scalers, self.data.scalers.actions
        data = TrainingData(Transitions.from_episodes(self.source.schema, batch), scalers, self.data.device)
        inputs = InverseInputs(data, self.config.history, self.inputs.change_scale)
        passes = torch.arange(data.transitions.steps, device=data.device).split(_STEPS_PER_PASS)
        beliefs = [self.model.predict(inputs(rows)) for rows in passes]
        mean, variance = (torch.cat(parts).cpu().numpy() for parts in zip(*beliefs, strict=True))
        if isinstance(actions, BoxActions):
            raw = variance * np.square((actions.high - actions.low) / 2)
            uncertainty = {"action_variance": raw.reshape(-1, *actions.space.shape).astype(np.float32)}
        else:
            uncertainty = {"action_probability": mean.max(1)}
        return self.labelled(batch, actions={"": actions.decode(mean)}, infos={**batch.infos, **uncertainty})


def _quality(mean: Tensor, variance: Tensor, actions: Tensor, continuous: bool) -> dict[str, float]:
    if not continuous:
        return {
            "held_out_accuracy": float((mean.argmax(1) == actions.argmax(1)).float().mean()),
            "held_out_commonest_share": float(actions.mean(0).max()),
        }
    errors = (mean - actions).square()
    return {
        "held_out_r2": float(1 - errors.mean() / actions.var(0, correction=0).mean()),
        "held_out_within_two_deviations": float((errors <= 4 * variance).float().mean()),
    }


class InverseInputs:
    """For each step: the observation, the change that followed if it is known, and the changes before."""

    def __init__(self, data: TrainingData, history: int, change_scale: Tensor | None = None) -> None:
        self._data, self._history, transitions = data, history, data.transitions
        self._next_rows = data.tensor(transitions.next_rows())
        self._steps = data.tensor(transitions.step_of_row())
        self._known = data.tensor(transitions.rows_with_successor())
        self.change_scale = self._usual_change() if change_scale is None else change_scale
        self.size = (2 + history) * data.layout.vector_size + 1

    def __call__(self, rows: Tensor, blind: Tensor | None = None) -> Tensor:
        """`[*rows.shape, size]`. Where `blind`, the next observation counts as unknown."""
        known = self._known.take(rows) if blind is None else self._known.take(rows) & ~blind
        steps = self._steps.take(rows)
        around = [self._next_rows.take(rows).where(known, rows)]
        around += [rows - steps.clamp(max=back) for back in range(self._history + 1)]
        observations = self._data.observations(torch.stack(around, -1))
        changes = (observations.diff(dim=-2) / self.change_scale).clamp_(-LARGEST_FEATURE, LARGEST_FEATURE)
        return torch.cat([observations[..., 1, :], changes.flatten(-2), ~known[..., None]], -1)

    def _usual_change(self) -> Tensor:
        """An action shows in the change, which is often tiny beside the spread of the observations."""
        rows = self._known.nonzero()[:, 0]
        rows = rows[:: 1 + len(rows) // _ROWS_FOR_SCALE]
        changes = self._data.observations(self._next_rows.take(rows)) - self._data.observations(rows)
        size = changes.square().mean(0).sqrt()
        return size.where(size > 0, 1.0)


class InverseModel(Objective):
    """Each member gives a Gaussian over a continuous action, or the logits of a discrete one."""

    def __init__(
        self,
        pack: Pack,
        data: TrainingData,
        inputs: InverseInputs,
        *,
        hidden: Sequence[int],
        members: int,
        steps: int,
        learning_rate: float,
    ) -> None:
        self._inputs, self._actions = inputs, data.scalers.actions
        outputs = self._actions.size * (2 if self._actions.continuous else 1)
        layout = Layout.of(Box(shape=(inputs.size,)))
        network = Ensemble(pack.streams("inverse"), layout, hidden, outputs, action_size=0, copies=members)
        self.models = Group(network, pack, learning_rate, schedule=cosine_decay(steps))
        self.best = BestWeights(self.models.weights)

    def phases(self) -> list[Phase]:
        return [Phase("inverse", [self.models], self.inverse_loss)]

    def inverse_loss(self, batch: Batch, noise: Noise) -> Tensor:
        count = batch.rows.shape[1]
        blind = torch.arange(count, device=batch.rows.device) < int(count * _BLIND_SHARE)
        outputs = self.models(self._inputs(batch.rows, blind))[0]
        if self._actions.continuous:
            return gaussian_nll(*mean_and_log_std(outputs), batch.actions).mean()[None]
        return self._actions.cloning_loss(outputs, batch.actions).mean()[None]

    @torch.no_grad()
    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the scaled action's mean and variance `[B, A]`, or a discrete one's probabilities."""
        outputs = self.models(inputs[None])[0]
        if not self._actions.continuous:
            probabilities = outputs.softmax(-1).mean(0)
            return probabilities, probabilities * (1 - probabilities)
        means, log_deviations = mean_and_log_std(outputs)
        return means.mean(0).clamp(-1, 1), (2 * log_deviations).exp().mean(0) + means.var(0, correction=0)

    def state(self) -> dict[str, Tensor]:
        return super().state() | self.best.state()
