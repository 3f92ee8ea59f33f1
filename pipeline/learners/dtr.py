"""DTR (Tu et al. 2025): a Decision Transformer that critics pull, by degrees, towards better actions."""

from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from ..core.errors import DataError
from ..core.transitions import Transitions
from ..engine.data import Scalers
from ..engine.data.batches import scaled_rewards
from ..engine.data.scalers import Actions
from ..engine.data.windows import Windows
from ..engine.groups import Group, Target
from ..engine.layout import Layout
from ..engine.nets.networks import Ensemble
from ..engine.objective import Noise, Phase
from ..policy.actors import (
    WindowedActor,
    WindowState,
    checked_target,
    present_slot,
    slide_window,
    with_last_action,
)
from .base import Fraction, LearnerNeeds, Problem
from .dt.actor import blank_network
from .dt.learner import DecisionTransformer, DTConfig
from .dt.network import TransformerSettings


class DTRConfig(DTConfig):
    context: int = Field(20, ge=2)  # a step's target comes from the later steps of its window
    critic_hidden: tuple[PositiveInt, ...] = Field((256, 256), min_length=1)  # the critics' layers
    critic_learning_rate: PositiveFloat = 1e-3  # the critics' step size
    discount: float = Field(0.99, ge=0, lt=1)  # what a reward one step later counts for
    target_rate: Fraction = 0.02  # how fast target networks follow, per update
    value_weight: NonNegativeFloat = 1.0  # by the last update; it rises from 0
    prompts: PositiveInt = 4  # returns that are asked for when acting, from the target down
    predict_rewards: bool = True  # act on its own guess of each reward, and ignore the one that is given


class ValuedSettings(TransformerSettings):
    critic_hidden: tuple[PositiveInt, ...]
    shortfalls: tuple[NonNegativeFloat, ...] = Field(min_length=1)  # how far below the target each prompt is
    predict_rewards: bool  # the return to go falls by the critics' guess, not by the reward that is given
    reward_mean: float  # these two are that guess's units
    reward_deviation: PositiveFloat


def twin_critics(stream: np.random.Generator, layout: Layout, actions: Actions, hidden: Any) -> Ensemble:
    """Build two critics that each give a value and a reward, for one action or every discrete one."""
    outputs, action_size = (2, actions.size) if actions.continuous else (2 * actions.size, 0)
    return Ensemble([stream], layout, hidden, outputs, action_size=action_size, copies=2)


def critic_outputs(
    critics: Any, space: Actions, observations: Tensor, actions: Tensor
) -> tuple[Tensor, Tensor]:
    """Return values and rewards `[2, ...]` for `[..., D]` and actions or probabilities `[..., A]`."""
    shape, observations, actions = actions.shape[:-1], observations.flatten(0, -2), actions.flatten(0, -2)
    if space.continuous:
        outputs = critics(observations[None], actions[None])[0]
    else:
        outputs = (critics(observations[None])[0].unflatten(-1, (2, -1)) * actions[:, None]).sum(-1)
    return outputs[..., 0].unflatten(1, shape), outputs[..., 1].unflatten(1, shape)


class DTR(DecisionTransformer):
    Config = DTRConfig
    needs = LearnerNeeds(rewards=True, discrete_actions_allowed=True, seeds_can_share_a_pack=False)
    actor_kind = "valued-transformer"
    settings: ValuedSettings

    def __init__(self, config: DTRConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        data, pack = problem.data, problem.pack
        if data.lengths.max() == 1 and not data.terminated.any():
            raise DataError(f"dtr needs episodes that terminate or have two steps; {data.name!r} has none.")
        returns, rewards = data.returns(), data.logged_rewards()
        units = {"reward_mean": rewards.mean(), "reward_deviation": rewards.std() or 1.0}
        if problem.start and problem.start.kind == self.actor_kind:  # the old weights fix them
            units = {key: problem.start.settings[key] for key in units}
        self.settings = ValuedSettings(
            **self.settings.model_dump(), **units, critic_hidden=config.critic_hidden,
            shortfalls=np.linspace(0, returns.max() - returns.mean(), config.prompts).clip(0).tolist(),
            predict_rewards=config.predict_rewards,
        )  # fmt: skip
        critics = twin_critics(
            pack.streams("critic")[0], problem.layout, problem.actions, config.critic_hidden
        )
        self.critic = Group(critics, pack, config.critic_learning_rate)
        self.critic_target = Target(self.critic, config.target_rate)
        self.model.critics = critics  # saved with the transformer, but outside its group
        steps = torch.arange(self.settings.context, device=pack.device)
        self._discounts = (config.discount ** (steps[:, None] - steps).clamp(min=0)).tril()

    def phases(self) -> list[Phase]:
        # The actor's term reads the critics' targets, so one backward pass serves both groups.
        return [Phase("total", [self.actor, self.critic], self.total_loss, targets=[self.critic_target])]

    def total_loss(self, batch: Windows, noise: Noise) -> Tensor:
        outputs = self.actor(*batch.inputs())[None]
        values = self.values_of(batch, outputs)
        cloning = batch.mean(self.problem.actions.cloning_loss(outputs, batch.actions))
        gain = batch.mean(values) / batch.mean(values.detach().abs()).clamp(min=1e-8)
        progress = self.actor.state()["count"] / self.problem.steps
        return cloning - self.config.value_weight * progress * gain + self.critic_loss(batch, values.detach())

    def values_of(self, batch: Windows, outputs: Tensor) -> Tensor:
        """Return the lower target's value `[1, B, K]` of what the transformer would do."""
        space = self.problem.actions
        actions = space.choose(outputs) if space.continuous else outputs.softmax(-1)
        return critic_outputs(self.critic_target, space, batch.observations, actions)[0].amin(0)

    def critic_loss(self, batch: Windows, own_values: Tensor) -> Tensor:
        values, guesses = critic_outputs(self.critic, self.problem.actions, batch.observations, batch.actions)
        targets, known = self.value_targets(batch, own_values)
        rewards = (batch.rewards - self.settings.reward_mean) / self.settings.reward_deviation
        return batch.mean((values - targets).square().sum(0), known) + batch.mean(
            (guesses - rewards).square().sum(0)
        )

    def value_targets(self, batch: Windows, own_values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logged rewards to a window's end plus the policy's value, and which steps have one."""
        is_last = batch.real & ~functional.pad(batch.real[..., 1:], (0, 1))
        goes_on = is_last & (batch.transitions.continues > 0)
        paid = torch.where(goes_on, own_values, batch.transitions.rewards) * batch.real
        return (paid[..., None] * self._discounts).sum(-2), batch.real & ~goes_on

    def value_bound(self, data: Transitions) -> float:
        return float(np.abs(scaled_rewards(data, None)).max()) / (1 - self.config.discount)

    def diagnostics(self, batch: Windows) -> dict[str, Tensor]:
        outputs = self.actor(*batch.inputs())[None]
        values = self.values_of(batch, outputs)
        return {
            "cloning_error": batch.mean(self.problem.actions.cloning_loss(outputs, batch.actions)),
            "critic_loss": self.critic_loss(batch, values),
            "q": batch.mean(values),
        }


class ValuedActor(WindowedActor):
    """The state is the step, the return earned, and for each step of the context that return, what was seen
    and what was done. Attention is causal, so empty slots change nothing.
    """

    adjustable = ("predict_rewards",)
    network: Any

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings, self._actions = ValuedSettings.model_validate(settings), scalers.actions
        layout, stream = scalers.observations.layout, np.random.default_rng(0)
        self.network = blank_network(self.settings, scalers)
        self.network.critics = twin_critics(stream, layout, self._actions, self.settings.critic_hidden)
        self._widths = [1, layout.feature_size, self._actions.size]
        self.state_size = 2 + self.settings.context * sum(self._widths)

    def initial_memory(self, batch: int, task: int, target: float | None) -> WindowState:
        target = checked_target(target, self.settings.target_return)
        return WindowState(torch.zeros(batch, self.state_size), target)

    def advance(self, features: Tensor, rewards: Tensor, memory: WindowState) -> tuple[Tensor, Tensor]:
        assert memory.target is not None
        settings, state, context = self.settings, memory.state, self.settings.context
        steps, earned = state[:, 0].long(), state[:, 1:2]
        if not settings.predict_rewards:
            earned = earned + (rewards * (steps > 0))[:, None]
        now, window = present_slot(steps, context)[..., None], state[:, 2:].unflatten(1, (context, -1))
        blank = torch.zeros_like(window[:, 0, -self._actions.size :])
        window = torch.where(now, torch.cat([earned, features, blank], 1)[:, None], window)
        numbers = (steps - steps.clamp(max=context - 1))[:, None] + torch.arange(context)

        actions, guess = self._best(features, self._proposals(memory.target, window, numbers, now))

        window = slide_window(
            torch.where(now, torch.cat([earned, features, actions], 1)[:, None], window), steps
        )
        if settings.predict_rewards:
            earned = earned + settings.reward_mean + settings.reward_deviation * guess[:, None]
        return actions, torch.cat([state[:, :1] + 1, earned, window.flatten(1)], 1)

    def with_action(self, state: Tensor, actions: Tensor) -> Tensor:
        return with_last_action(state, 2, self.settings.context, actions)

    def _proposals(self, target: float, window: Tensor, steps: Tensor, now: Tensor) -> Tensor:
        """`[B, P, A]`: the transformer's action under each prompt."""
        settings, count = self.settings, len(self.settings.shortfalls)
        earned, seen, done = window[:, None].expand(-1, count, -1, -1).split(self._widths, -1)
        to_go = target - torch.tensor(settings.shortfalls)[:, None] - earned[..., 0]
        inputs = to_go.clamp(settings.lowest_to_go, settings.highest_to_go), seen, done
        steps = steps[:, None].expand(-1, count, -1)
        outputs = self.network(*(part.flatten(0, 1) for part in (*inputs, steps)))
        return self._actions.choose((outputs.unflatten(0, (-1, count)) * now[:, None]).sum(2))

    def _best(self, features: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        """The proposal whose lower value is highest, and its reward."""
        seen = features[:, None].expand(-1, proposals.shape[1], -1)
        values, rewards = critic_outputs(self.network.critics, self._actions, seen, proposals)
        best = torch.arange(proposals.shape[1]) == values.amin(0).argmax(1, keepdim=True)
        return (proposals * best[..., None]).sum(1), (rewards.mean(0) * best).sum(1)
