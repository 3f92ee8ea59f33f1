"""A Masked Trajectory Model. Its mask makes it a policy, a forward model or an inverse model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.errors import ConfigError
from ...engine.data import Scalers
from ...policy.actors import (
    WindowedActor,
    WindowState,
    checked_target,
    present_slot,
    slide_window,
    with_last_action,
)
from ...policy.predictions import Predictor, trailing_windows
from .network import MaskedNetwork, MaskedShape


class MaskedSettings(MaskedShape):
    target_return: float


class MaskedActor(WindowedActor, Predictor):
    """The state is the step, the return to go, and each step's return token, features and action."""

    network: MaskedNetwork

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings, self._actions = MaskedSettings.model_validate(settings), scalers.actions
        self._sizes = [1, scalers.observations.layout.vector_size, scalers.actions.size]
        self.network = MaskedNetwork(np.random.default_rng(0), self._sizes[1], self._sizes[2], self.settings)
        self.state_size = 2 + self.settings.context * sum(self._sizes)

    def initial_memory(self, batch: int, task: int, target: float | None) -> WindowState:
        return WindowState(
            torch.zeros(batch, self.state_size), checked_target(target, self.settings.target_return)
        )

    def advance(self, features: Tensor, rewards: Tensor, memory: WindowState) -> tuple[Tensor, Tensor]:
        assert memory.target is not None
        state, context = memory.state, self.settings.context
        steps, window = state[:, 0].long(), state[:, 2:].reshape(-1, context, sum(self._sizes))
        to_go = torch.where(steps == 0, memory.target, state[:, 1] - rewards)
        known = torch.cat([self.network.return_tokens(to_go, steps)[:, None], features], 1)
        now = present_slot(steps, context)[..., None]
        situations = torch.where(now, known[:, None], window[..., : known.shape[1]])
        earlier, place = window[..., known.shape[1] :], steps.clamp(max=context - 1)
        shown = self._up_to(place, place, place - 1)
        rebuilt = self.network(situations[..., 0], situations[..., 1:], earlier, shown)
        actions = self._actions.choose((rebuilt.actions * now).sum(1))
        window = slide_window(torch.cat([situations, torch.where(now, actions[:, None], earlier)], -1), steps)
        return actions, torch.cat([state[:, :1] + 1, to_go[:, None], window.flatten(1)], 1)

    def with_action(self, state: Tensor, actions: Tensor) -> Tensor:
        return with_last_action(state, 2, self.settings.context, actions)

    def next_steps(
        self, features: Tensor, actions: Tensor, rewards: Tensor | None, target: float | None
    ) -> tuple[Tensor, Tensor]:
        if target is not None:
            raise ConfigError(
                "An mtm policy predicts with its returns hidden, so it takes no target for that."
            )
        ends, changes, returns = torch.arange(1, len(features) + 1), [], []
        for rows, places in trailing_windows(ends, self.settings.context):
            rows, each = rows.clamp(max=len(features) - 1), torch.arange(len(rows))
            shown = self._up_to(torch.full_like(places, -1), places - 1, places - 1)
            rebuilt = self.network(torch.zeros(rows.shape), features[rows], actions[rows], shown)
            changes.append(rebuilt.changes[each, places - 1])
            returns.append(rebuilt.returns[each, places])
        following = features + torch.cat(changes) * self.network.change_units
        return following, self.network.returns_to_go(torch.cat(returns), ends)

    def actions_between(self, features: Tensor) -> Tensor:
        outputs = []
        for rows, places in trailing_windows(torch.arange(1, len(features)), self.settings.context):
            none, blank = torch.full_like(places, -1), torch.zeros(*rows.shape, self._actions.size)
            rebuilt = self.network(blank[..., 0], features[rows], blank, self._up_to(none, places, none))
            outputs.append(rebuilt.actions[torch.arange(len(rows)), places - 1])
        return self._actions.choose(torch.cat(outputs))

    def _up_to(self, returns: Tensor, observations: Tensor, actions: Tensor) -> Tensor:
        """The mask `[B, K, 3]` that shows each kind of token up to these places."""
        lasts = torch.stack([returns, observations, actions], 1)
        return torch.arange(self.settings.context)[:, None] <= lasts[:, None]
