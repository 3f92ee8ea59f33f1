"""Acting with a transformer that a learned value or subgoal prompts, so that it needs no target return."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from ...engine.data import Scalers
from ...engine.data.goals import GoalSpace
from ...engine.nets.networks import Network, SubgoalNetwork
from ...policy.actors import (
    WindowedActor,
    WindowState,
    present_slot,
    refuse_target,
    slide_window,
    with_last_action,
)
from .network import PromptedNetwork, PromptedShape


class PromptedSettings(PromptedShape):
    prompt: Literal["value", "goal"]
    hidden: tuple[PositiveInt, ...]  # of the prompter
    goal_columns: tuple[int, ...] | None = None  # of the features; None for all


class PromptedActor(WindowedActor):
    """The state is the step, and the context's tokens."""

    network: PromptedNetwork

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings = shape = PromptedSettings.model_validate(settings)
        layout, stream, self._actions = scalers.observations.layout, np.random.default_rng(0), scalers.actions
        self.goals = GoalSpace(layout, shape.goal_columns) if shape.prompt == "goal" else None
        self.network = PromptedNetwork(stream, layout, scalers.actions.size, shape, self.goals)
        if self.goals:
            self.network.prompter = SubgoalNetwork([stream], self.goals, shape.hidden)
        else:
            self.network.prompter = Network([stream], layout, shape.hidden, 1)
        self.state_size = 1 + shape.context * 2 * shape.width

    def initial_memory(self, batch: int, task: int, target: float | None) -> WindowState:
        refuse_target(target)
        return WindowState(torch.zeros(batch, self.state_size))

    def with_action(self, state: Tensor, actions: Tensor) -> Tensor:
        return with_last_action(state, 1, self.settings.context, self.network.action_embedding(actions))

    def advance(self, features: Tensor, rewards: Tensor, memory: WindowState) -> tuple[Tensor, Tensor]:
        network, state, context = self.network, memory.state, self.settings.context
        steps, window = state[:, 0].long(), state[:, 1:].reshape(-1, context, 2, self.settings.width)
        aims = [] if memory.goals is None else [memory.goals[None]]
        situation = network.situation(network.prompter(features[None], *aims)[0], features)
        now = present_slot(steps, context)[..., None, None]
        outputs = network.outputs(torch.where(now, situation[:, None, None], window))
        actions = self._actions.choose((outputs * now[..., 0]).sum(1))
        finished = torch.stack([situation, network.action_embedding(actions)], 1)
        window = slide_window(torch.where(now, finished[:, None], window), steps)
        return actions, torch.cat([state[:, :1] + 1, window.flatten(1)], 1)
