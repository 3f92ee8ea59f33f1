"""Acting with a Decision Transformer, conditioned exactly as in training."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...core.errors import DataError
from ...engine.data import Scalers
from ...engine.data.scalers import Actions
from ...engine.nets.transformer import LAST, Cache
from ...policy.actors import (
    Actor,
    OwnGraph,
    Recurrence,
    checked_target,
    present_slot,
    slide_window,
    with_last_action,
)
from ...policy.predictions import Predictor, trailing_windows
from .network import TOKENS_PER_STEP, DecisionNetwork, TransformerSettings


class TransformerMemory(NamedTuple):
    task: int
    network: DecisionNetwork
    step: int
    returns_to_go: Tensor
    tokens: Tensor  # the earlier steps that are still in the context
    cache: Cache | None  # for all of those but the last action, until the context is full


class TransformerActor(Actor, OwnGraph, Predictor):
    """An actor for several tasks overrides the three methods that take a task."""

    reads_history = True
    network: Any

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings = TransformerSettings.model_validate(settings)
        self.network, self._actions = blank_network(self.settings, scalers), scalers.actions

    def network_of(self, task: int) -> DecisionNetwork:
        return self.network

    def settings_of(self, task: int) -> TransformerSettings:
        return self.settings

    def actions_of(self, task: int) -> Actions:
        return self._actions

    def initial_memory(self, batch: int, task: int, target: float | None) -> TransformerMemory:
        settings = self.settings_of(task)
        to_go = torch.full((batch,), checked_target(target, settings.target_return))
        return TransformerMemory(
            task, self.network_of(task), 0, to_go, torch.empty(batch, 0, settings.width), None
        )

    def step(
        self, features: Tensor, rewards: Tensor, memory: TransformerMemory
    ) -> tuple[Tensor, TransformerMemory]:
        settings, network = self.settings_of(memory.task), memory.network
        to_go = memory.returns_to_go - rewards if memory.step else memory.returns_to_go
        steps = torch.full((len(features),), memory.step)
        prompt = to_go.clamp(settings.lowest_to_go, settings.highest_to_go)
        tokens = torch.cat([memory.tokens, network.situation_tokens(prompt, features, steps)], dim=1)

        unseen = tokens[:, -TOKENS_PER_STEP:] if memory.cache else tokens
        hidden, cache = network.transformer(unseen, LAST, memory.cache)
        if settings.regions:
            region = network.region_token(network.regions.chosen(hidden[:, 0]), steps)
            (hidden, cache), tokens = network.transformer(region, LAST, cache), torch.cat([tokens, region], 1)
        actions = self.actions_of(memory.task).choose(network.read_out(hidden[:, 0]))

        tokens = torch.cat([tokens, network.action_token(actions, steps)], dim=1)
        if memory.step + 1 >= settings.context:  # dropping a step changes every key after the first layer
            tokens, cache = tokens[:, settings.tokens_per_step :], None
        return actions, TransformerMemory(memory.task, network, memory.step + 1, to_go, tokens, cache)

    def applied(self, memory: TransformerMemory, actions: Tensor) -> TransformerMemory:
        if not memory.tokens.shape[1]:
            return memory
        token = memory.network.action_token(actions, torch.full((len(actions),), memory.step - 1))
        last = torch.where(token.isnan(), memory.tokens[:, -1:], token)
        return memory._replace(tokens=torch.cat([memory.tokens[:, :-1], last], 1))

    def recurrence(self, memory: TransformerMemory) -> Recurrence | None:
        return _Window(self, memory)

    def next_steps(
        self, features: Tensor, actions: Tensor, rewards: Tensor | None, target: float | None
    ) -> tuple[Tensor, Tensor]:
        network = self.network
        if not (isinstance(network, DecisionNetwork) and network.shape.forecasts):
            return super().next_steps(features, actions, rewards, target)
        if rewards is None and len(features) > 1:
            raise DataError(
                "This policy reads the return to go, so it needs the episode's rewards to predict."
            )
        settings, steps, hidden = self.settings, torch.arange(len(features)), []
        collected = torch.zeros(1) if rewards is None else pad(rewards.cumsum(0), (1, 0))
        to_go = (checked_target(target, settings.target_return) - collected).float()
        tokens = network.tokens(
            to_go.clamp(settings.lowest_to_go, settings.highest_to_go), features, actions, steps
        )
        for rows, places in trailing_windows(steps, settings.context):
            hidden.append(network.every_hidden_state(tokens[rows])[torch.arange(len(rows)), places, -1])
        following, paid = network.forecast.outcomes(torch.cat(hidden), features)
        return following, to_go - paid


class _Window:
    """`TransformerActor.step` on a state of one size: the step, the return to go, and the context's tokens.

    The window fills from the left. The backbone is causal, so the slots that are still empty change nothing.
    """

    def __init__(self, actor: TransformerActor, start: TransformerMemory) -> None:
        self.network, self.target = start.network, float(start.returns_to_go[0])
        self.settings, self.actions = actor.settings_of(start.task), actor.actions_of(start.task)
        self.shape = self.settings.context, self.settings.tokens_per_step, self.settings.width
        self.state_size = 2 + math.prod(self.shape)

    def step(self, features: Tensor, reward: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        settings, network, context = self.settings, self.network, self.settings.context
        steps, window = state[:, 0].long(), state[:, 2:].reshape(-1, *self.shape)
        to_go = torch.where(steps == 0, self.target, state[:, 1] - reward)
        prompt = to_go.clamp(settings.lowest_to_go, settings.highest_to_go)
        tokens = [network.situation_tokens(prompt, features, steps)]
        now = present_slot(steps, context)[..., None, None]

        def hidden_after(*tokens: Tensor) -> Tensor:
            known = torch.cat(tokens, 1)
            unfinished = pad(known, (0, 0, 0, settings.tokens_per_step - known.shape[1]))
            flat = torch.where(now, unfinished[:, None], window).flatten(1, 2)[:, :-1]
            hidden = network.transformer(flat, slice(known.shape[1] - 1, None, settings.tokens_per_step))[0]
            return (hidden * now[..., 0]).sum(1)

        if settings.regions:
            tokens.append(network.region_token(network.regions.chosen(hidden_after(*tokens)), steps))
        actions = self.actions.choose(network.read_out(hidden_after(*tokens)))
        finished = torch.cat([*tokens, network.action_token(actions, steps)], 1)
        window = slide_window(torch.where(now, finished[:, None], window), steps)
        return actions, torch.cat([state[:, :1] + 1, to_go[:, None], window.flatten(1)], 1)

    def applied(self, state: Tensor, actions: Tensor) -> Tensor:
        token = self.network.action_token(actions, (state[:, 0].long() - 1).clamp(min=0))
        return with_last_action(state, 2, self.settings.context, token[:, 0])


def blank_network(settings: TransformerSettings, scalers: Scalers) -> DecisionNetwork:
    layout, stream = scalers.observations.layout, np.random.default_rng(0)
    return DecisionNetwork(stream, layout, scalers.actions.size, settings)
