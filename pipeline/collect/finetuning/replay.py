"""What online updates are drawn from, and how many there are."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.episodes import EpisodeBatch
from ...core.transitions import Transitions
from ...engine.config import EngineConfig
from ...engine.data import TrainingData
from ...engine.data.batches import reward_scaling
from ...engine.data.chunks import Chunks
from ...engine.data.windows import PairedSampler
from ...engine.objective import Sampler
from ...learners.base import Learner
from .config import OnlineSettings


class JoinedBatch:
    """Batches end to end. A field is joined when it is first read."""

    mean = Chunks.mean

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __getattr__(self, name: str) -> Tensor:
        setattr(self, name, joined := torch.cat([getattr(part, name) for part in self._parts], 1))
        return joined


class SymmetricSampler(PairedSampler):
    """Draws a fixed part of each batch from each of two samplers (RLPD, Ball et al. 2023)."""

    def gather(self, draws: dict[str, Tensor]) -> Any:
        both = super().gather(draws)
        return JoinedBatch(both.windows, both.steps)


def sampler_of(learner: Learner, data: TrainingData, engine: EngineConfig, **changes: Any) -> Sampler:
    """Return the sampler that the learner would build with these changes to its config."""
    changed = copy(learner)
    changed.config = learner.config.model_copy(update=changes)
    # Some learners measure their network's units as they build a sampler. Those of the policy must stay.
    units = [(buffer, buffer.clone()) for buffer in learner.actor.network.buffers()]
    sampler = changed.sampler(data, engine)
    for buffer, values in units:
        buffer.copy_(values)
    return sampler


def as_transitions(episodes: Sequence[EpisodeBatch], like: Transitions) -> Transitions:
    """Join played episodes, with only the observations that the logs have."""

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(each, field) for each in episodes])

    return Transitions(
        schema=like.schema,
        name="the new episodes",
        observations={
            path: np.concatenate(
                [each.observations[path] for each in episodes]
                + [each.final_observations[path] for each in episodes]
            )
            for path in like.observations
        },
        actions={"": np.concatenate([each.actions[""] for each in episodes if each.actions])},
        lengths=joined("lengths"),
        rewards=joined("rewards"),
        terminated=joined("terminated"),
        has_final_observation=joined("has_final_observation"),
    )


def in_units_of(logs: Transitions, config: Any, new: Transitions) -> Transitions:
    """Scale the new rewards as the learner scales those of the logs.

    Logs in which nothing terminates are centred. An end then pays the shift of all the steps it cuts off.
    """
    centre, factor = reward_scaling(logs, None if config.reward_scale == "auto" else config.reward_scale)
    shifts = np.where(new.terminal_rows(), centre / (1 - config.discount), centre)
    return replace(new, rewards=(new.logged_rewards() - shifts) * factor)


@dataclass
class ReplayRatio:
    """Adaptive RR (Ma et al. 2024): the ratio switches for good once the critics' active units settle."""

    settings: OnlineSettings
    earned: float = 0.0
    looked_at: float = 0.0  # the env step of the last look
    active: float = np.nan  # the share of active units at that look
    has_settled: float = False

    @property
    def value(self) -> float:
        return (self.has_settled and self.settings.settled_replay_ratio) or self.settings.replay_ratio

    def is_due(self, step: int) -> bool:
        """Tell whether it is time to look at the critics."""
        settings = self.settings
        is_waiting = settings.settled_replay_ratio is not None and not self.has_settled
        return is_waiting and step - self.looked_at >= settings.settling_steps

    def look(self, step: int, active: float) -> None:
        self.has_settled = abs(active - self.active) < self.settings.settling_tolerance
        self.looked_at, self.active = step, active
