"""Actions for episodes that have none, from a few that do (SS-ORL, Zheng et al. 2023)."""

from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from ..core.episodes import EpisodeBatch
from ..core.errors import DataError
from ..core.schema import Schema
from ..core.transitions import Transitions
from ..engine.actions import BoxActions
from ..engine.data import Scalers, TrainingData, learnable_actions
from ..engine.transition_sampler import TransitionSampler
from ..engine.weighting import RowDistribution
from ..lake.versions.commits import merged_schema
from ..learners.training import prepare
from .base import Transform, TransformSettings
from .inverse_model import InverseModel, Surroundings
from .stored import Stored

_MOST_HELD_OUT_STEPS = 2**13
_STEPS_PER_PASS = 2**12


class InverseDynamicsConfig(TransformSettings):
    labelled: str  # the dataset that has actions
    keep_labelled: bool = True  # its episodes are part of the result
    history: NonNegativeInt = 1  # the earlier observations that the model reads
    holdout: float = Field(0.1, gt=0, lt=1)  # the share of the labelled episodes that picks the checkpoint
    steps: PositiveInt = 2000
    hidden: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)
    members: PositiveInt = 3
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 3e-3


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
        self.inputs = Surroundings(data, config.history)
        self.model = model = InverseModel(
            self.trainer.pack, data, self.inputs, hidden=config.hidden, members=config.members,
            steps=config.steps, learning_rate=config.learning_rate,
        )  # fmt: skip
        inputs, actions = self.inputs(data.tensor(held_out)), data.actions(data.tensor(held_out))
        probe = model.best.probe(config.steps, lambda: (model.belief(inputs)[0] - actions).square().mean())
        sampler = TransitionSampler(data, RowDistribution(training, None), config.batch_size)
        self.trainer.fit(model, sampler, config.steps, "inverse", probe)
        model.best.restore()
        self.report |= _quality(*model.belief(inputs), actions, data.scalers.actions.continuous)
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

    def _with_actions(self, batch: Stored) -> Stored:
        scalers, actions = self.data.scalers, self.data.scalers.actions
        data = TrainingData(Transitions.from_episodes(self.source.schema, batch), scalers, self.data.device)
        inputs = Surroundings(data, self.config.history, self.inputs.change_scale)
        passes = torch.arange(data.transitions.steps, device=data.device).split(_STEPS_PER_PASS)
        beliefs = [self.model.belief(inputs(rows)) for rows in passes]
        mean, variance = (torch.cat(parts).cpu().numpy() for parts in zip(*beliefs, strict=True))
        if isinstance(actions, BoxActions):
            raw = variance * np.square((actions.high - actions.low) / 2)
            doubt = {"action_variance": raw.reshape(-1, *actions.space.shape).astype(np.float32)}
        else:
            doubt = {"action_probability": mean.max(1)}
        return self.labelled(batch, actions={"": actions.decode(mean)}, infos={**batch.infos, **doubt})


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
