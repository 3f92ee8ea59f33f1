"""Choosing actions by trying many sequences of them in a model: MPPI (Williams et al. 2017).

The random numbers depend on the step's number alone and serve every episode alike, so acting is
deterministic and no episode depends on the others in its batch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from ..core.settings import Settings
from ..engine.data.scalers import Actions
from .actors import Actor, OwnGraph, no_graph

# From starts `[B, D]` and scaled actions `[H, B, N, A]` to what each sequence is worth, `[B, N]`.
PlanScorer = Callable[[Tensor, Tensor], Tensor]
_COLD_ROUNDS = 4  # times as many for an episode's first plan, which has no earlier one to start from
_ROWS_PER_PASS = 2048  # keeps a model's activations in the cache, however large the batch
_NOISE_STDS = (0.2, 1.0)  # samples range from small corrections to new ideas


class PlannerSettings(Settings):
    horizon: PositiveInt = 20  # steps in a plan
    samples: int = Field(64, ge=2)  # sequences of actions that are tried in each round
    rounds: PositiveInt = 1  # of sampling and averaging, per plan
    hold: PositiveInt = 5  # steps for which a sample keeps to one change of the plan
    replan_every: PositiveInt = 1  # steps taken from each plan
    temperature: PositiveFloat = 0.05  # in deviations of the samples' worth; lower follows the best more

    @model_validator(mode="after")
    def _check_plan(self) -> Self:
        if self.replan_every > self.horizon:
            raise ValueError("replan_every must not exceed horizon")
        return self

    def for_planner(self) -> dict[str, Any]:
        """Return the planner's fields alone, out of settings that inherit them."""
        return self.model_dump(include=set(PlannerSettings.model_fields))


class Plan(NamedTuple):
    step: int
    actions: Tensor  # [H, B, A]; for discrete actions, each one's weight


class ActorThatPlans(Actor, OwnGraph):
    reads_history = True  # each plan starts from the last
    adjustable = tuple(PlannerSettings.model_fields)

    def recurrence(self, memory: Any) -> NoReturn:
        raise no_graph("it plans each action by trying many in a model")


class Planner:
    def __init__(self, settings: PlannerSettings, actions: Actions) -> None:
        self.settings, self._actions = settings, actions

    def blank(self, batch: int) -> Plan:
        return Plan(0, torch.zeros(self.settings.horizon, batch, self._actions.size))

    def step(self, score: PlanScorer, starts: Tensor, plan: Plan) -> tuple[Tensor, Plan]:
        """Return scaled actions `[B, A]`, and the rest of the plan for the next step to start from."""
        settings, actions = self.settings, plan.actions
        if plan.step % settings.replan_every == 0:
            stream, size = np.random.default_rng(plan.step), max(1, _ROWS_PER_PASS // settings.samples)
            for _ in range(settings.rounds * (1 if plan.step else _COLD_ROUNDS)):
                changes = self._changes(stream)
                parts = zip(starts.split(size), actions.split(size, 1), strict=True)
                actions = torch.cat([self._improved(score, *part, changes) for part in parts], 1)
        first = actions[0]
        if not self._actions.continuous:  # adding zero keeps a model's NaN for the policy to report
            first = self._actions.choose(first) + 0 * first
        return first, Plan(plan.step + 1, torch.cat([actions[1:], actions[-1:]]))

    def _changes(self, stream: np.random.Generator) -> Tensor:
        """`[H, 1, N, A]`. The first sample is the plan itself."""
        horizon, samples, hold = self.settings.horizon, self.settings.samples, self.settings.hold
        knots = stream.standard_normal((horizon // hold + 2, samples, self._actions.size), np.float32)
        held = (np.arange(horizon)[:, None] + stream.integers(hold, size=samples)) // hold
        stds = np.append(0, np.linspace(*_NOISE_STDS, samples - 1)).astype(np.float32)
        return torch.from_numpy(knots[held, np.arange(samples)] * stds[:, None])[:, None]

    def _improved(self, score: PlanScorer, starts: Tensor, actions: Tensor, changes: Tensor) -> Tensor:
        tried = actions[:, :, None] + changes
        tried = tried.clamp(-1, 1) if self._actions.continuous else self._actions.choose(tried)
        scores = score(starts, tried)
        gaps = scores - scores.amax(1, keepdim=True)
        weights = (gaps / (self.settings.temperature * gaps.std(1, keepdim=True) + 1e-12)).softmax(1)
        return (tried * weights[..., None]).sum(2)
