"""The Autotuned Decision Transformer (Ma et al. 2024): learn the prompt, and clone actions by advantage.

The prompt is IQL's value of the state, or a subgoal chosen as in HIQL. Values join what no episode joined.
"""

from abc import abstractmethod
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from ...core.errors import DataError
from ...core.schema import Schema
from ...core.transitions import Transitions
from ...engine.config import EngineConfig
from ...engine.data import TrainingData
from ...engine.data.batches import TransitionSampler, scaled_rewards
from ...engine.data.goals import GoalMix, GoalSampler, GoalSpace
from ...engine.data.weighting import RowDistribution
from ...engine.data.windows import Paired, PairedSampler
from ...engine.groups import Group, cosine_decay
from ...engine.layout import Layout
from ...engine.losses import LARGEST_WEIGHT, advantage_weights
from ...engine.nets.dynamics import typical_change
from ...engine.nets.networks import SubgoalNetwork
from ...engine.objective import Noise, Phase, Sampler
from ..base import Fraction, Learner, LearnerNeeds, Problem
from ..goal_base import GoalValue, check_subgoals, subgoal_loss
from ..iql import IQL, IQLConfig
from ..sequence_base import SequenceLearner, SequenceModelConfig
from .actor import PromptedSettings
from .network import PromptedNetwork


class ADTConfig(SequenceModelConfig):
    prompt: Literal["value", "goal"] = "value"  # what the transformer is told to aim for
    context: PositiveInt = 5  # the steps that the model sees at once
    inverse_temperature: NonNegativeFloat = 3.0  # 0 clones everything; higher keeps only the best actions
    error_tempering: NonNegativeFloat = 0.0  # times a squared Bellman error, plus 1, divides an advantage
    largest_weight: float = Field(LARGEST_WEIGHT, gt=0, le=LARGEST_WEIGHT)  # 1 only plays down poor actions
    hidden: tuple[PositiveInt, ...] = Field((256, 256), min_length=1)  # of the values and the subgoals
    value_batch_size: PositiveInt = 256  # the samples in each update of the values
    value_learning_rate: PositiveFloat = 1e-3  # the values' step size
    discount: float = Field(0.99, gt=0, lt=1)  # what a reward one step later counts for
    expectile: float = Field(0.7, ge=0.5, lt=1)  # higher values favour better actions
    target_rate: Fraction = 0.02  # how fast target networks follow, per update
    subgoal_steps: PositiveInt = 8  # how many steps ahead a subgoal lies
    goal_coordinates: tuple[int | str, ...] | None = None  # by default `achieved_goal`, or else everything

    @model_validator(mode="after")
    def _check_prompt(self) -> Self:
        if self.goal_coordinates is not None and self.prompt != "goal":
            raise ValueError("goal_coordinates needs prompt=goal")
        return self


class ADT(SequenceLearner):
    Config = ADTConfig
    needs = LearnerNeeds(discrete_actions_allowed=True, seeds_can_share_a_pack=False)
    actor_kind = "prompted"

    def __init__(self, config: ADTConfig, problem: Problem, goals: GoalSpace | None = None) -> None:
        super().__init__(config, problem)
        self.settings = PromptedSettings(
            **config.model_dump(include={"prompt", "width", "layers", "attention_heads", "hidden"}),
            context=self.fixed("context", min(config.context, int(problem.data.lengths.max()))),
            goal_columns=goals.columns if goals else None,
        )
        stream, size = problem.pack.streams("actor")[0], problem.actions.size
        self.model = PromptedNetwork(stream, problem.layout, size, self.settings, goals, config.dropout)
        self.actor = self.group(self.model, problem.steps)  # before the prompter joins: it has its own

    @classmethod
    def build(cls, config: ADTConfig, problem: Problem) -> Learner:
        return (ValuePrompts if config.prompt == "value" else GoalPrompts)(config, problem)

    @classmethod
    def check_schema(cls, config: ADTConfig, schema: Schema, name: str) -> None:
        if config.prompt == "goal":
            check_subgoals(
                GoalSpace.named(Layout.of(schema.observation_space), config.goal_coordinates), "adt", name
            )
        elif schema.reward_dtype is None:
            raise DataError(f"{name!r} has no rewards, which adt needs unless prompt=goal.")

    @abstractmethod
    def guidance(self, batch: Paired) -> tuple[Tensor, Tensor, Tensor]:
        """Return the prompts and advantages of the windows' steps, and where those are known."""

    def actor_loss(self, batch: Paired, noise: Noise) -> Tensor:
        windows = batch.windows
        with torch.no_grad():
            prompts, advantages, known = self.guidance(batch)
        weights = advantage_weights(advantages.view(known.shape), self.config.inverse_temperature)
        weights = weights.clamp(max=self.config.largest_weight)
        outputs = self.actor(prompts.view(*known.shape[1:], -1), windows.observations[0], windows.actions[0])
        return windows.mean(weights * self.problem.actions.cloning_loss(outputs, windows.actions), known)


class ValuePrompts(ADT):
    def __init__(self, config: ADTConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        shared = config.model_dump(include={"hidden", "discount", "expectile", "target_rate"})
        own = IQLConfig(
            **shared, batch_size=config.value_batch_size, learning_rate=config.value_learning_rate
        )
        self.iql = iql = IQL(own, problem)
        self.value, self.critic, self.critic_target = iql.value, iql.critic, iql.critic_target
        self.model.prompter = self.value.network

    def measure(self, data: TrainingData) -> None:
        typical = float(np.sqrt(np.square(scaled_rewards(data.transitions, None)).mean())) or 1.0
        self.model.prompt_units.fill_(
            typical * min(1 / (1 - self.config.discount), data.transitions.lengths.max())
        )

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        return PairedSampler(super().sampler(data, engine), self.iql.sampler(data, engine))

    def phases(self) -> list[Phase]:
        values = Phase("value", [self.value, self.critic], self.value_loss, targets=[self.critic_target])
        return [values, Phase("actor", [self.actor], self.actor_loss)]

    def value_loss(self, batch: Paired, noise: Noise) -> Tensor:
        return self.iql.value_loss(self.iql.advantages(batch.steps)) + self.iql.critic_loss(batch.steps)

    def guidance(self, batch: Paired) -> tuple[Tensor, Tensor, Tensor]:
        """Young values mislead where they fit worst, so a step's Bellman error tempers its advantage."""
        config, windows, steps = self.config, batch.windows, batch.windows.transitions
        observations, actions = windows.observations.flatten(1, 2), windows.actions.flatten(1, 2)
        values = self.value(observations).squeeze(-1)
        q = self.iql.q(self.critic_target, observations, actions).amin(1)
        following = self.value(steps.next_observations.flatten(1, 2)).view_as(steps.rewards)
        targets = steps.rewards + config.discount * steps.continues * following
        is_known = windows.has_next | (steps.continues == 0)
        errors = (q - targets.flatten(1)).square() * is_known.flatten(1)
        tempered = (q - values) / (1 + config.error_tempering * errors)
        return values, tempered, windows.real

    def value_bound(self, data: Transitions) -> float:
        return self.iql.value_bound(data)

    def diagnostics(self, batch: Paired) -> dict[str, Tensor]:
        return {"q": self.iql.value_of(batch.observations, batch.actions).mean(1)}


class GoalPrompts(ADT):
    def __init__(self, config: ADTConfig, problem: Problem) -> None:
        self.goals = goals = GoalSpace.named(problem.layout, config.goal_coordinates)
        super().__init__(config, problem, goals)
        pack, rate = problem.pack, config.value_learning_rate
        shared = config.model_dump(include={"discount", "expectile", "target_rate"})
        self.value = GoalValue(pack, goals, config.hidden, rate, **shared)
        self.model.prompter = self._high = SubgoalNetwork(pack.streams("subgoals"), goals, config.hidden)
        self.subgoals = Group(self._high, pack, rate, schedule=cosine_decay(problem.steps))

    def measure(self, data: TrainingData) -> None:
        self.model.prompt_units.copy_(self.goals.of(typical_change(data)) * self.config.subgoal_steps)

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        rows = RowDistribution.over(data, data.transitions.rows_with_successor(), engine)
        steps = TransitionSampler(data, rows, self.config.value_batch_size, engine.image_shift)
        with_goals = GoalSampler(steps, data, self.goals, self.value.mix, GoalMix(random=0.3))
        return PairedSampler(super().sampler(data, engine), with_goals)

    def phases(self) -> list[Phase]:
        values = Phase("value", [self.value, self.subgoals], self.value_loss, targets=[self.value.target])
        return [values, Phase("actor", [self.actor], self.actor_loss)]

    def value_loss(self, batch: Paired, noise: Noise) -> Tensor:
        config, (for_values, for_subgoals) = self.config, batch.goals
        return self.value.loss(batch.observations, for_values) + subgoal_loss(
            self._high,
            self.value,
            batch.observations,
            for_subgoals,
            config.subgoal_steps,
            config.inverse_temperature,
        )

    def guidance(self, batch: Paired) -> tuple[Tensor, Tensor, Tensor]:
        windows, source = batch.windows, batch.goals[0].source
        subgoals = source.goals_at(source.ahead(windows.rows.flatten(1), self.config.subgoal_steps))
        before, after = (
            windows.observations.flatten(1, 2),
            windows.transitions.next_observations.flatten(1, 2),
        )
        return subgoals, self.value.gain(before, after, subgoals), windows.has_next
