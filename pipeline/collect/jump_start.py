"""Jump-Start RL (Uchendu et al. 2023): a guide plays the first steps of each episode, and SAC the rest.

The learner starts where the guide leaves off, so it meets rewards that it would not find from the start.
"""

import math
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from ..core.episodes import EpisodeBatch
from ..core.schema import Schema
from ..envs.factory import EnvMaker
from .behaviours import Behaviour, GoalBehaviour, PolicyBehaviour
from .config import JumpStartSettings
from .sac import OnlineSac, Play

if TYPE_CHECKING:
    from ..policy import Policy

GUIDED_INFO = "by_guide"


class JumpStart(OnlineSac):
    """SAC learns from every step, whoever took it. Its checkpoints hold the learner alone."""

    def __init__(self, make: EnvMaker, schema: Schema, settings: JumpStartSettings, guide: "Policy") -> None:
        super().__init__(make, schema, settings)
        self._guide, self._told, self._handover = guide, settings, GuideSchedule(settings)

    def _episode(self, env: gymnasium.Env, learner: Behaviour, play: Play) -> EpisodeBatch:
        for earlier in self.history.buffer[self._handover.episodes :]:  # all of them, after an interruption
            assert earlier.rewards is not None
            self._handover.hear(float(earlier.rewards.sum()), len(earlier.rewards))
        relay = GuidedBehaviour(PolicyBehaviour(env, self._guide, self._told), learner, self._handover)
        episode = play(relay)
        guided = np.arange(episode.lengths[0]) < relay.guide_steps
        return replace(episode, infos={**episode.infos, GUIDED_INFO: guided})


class GuideSchedule:
    """Stage 0 is the guide alone, and sets the return to keep up. In the last, the learner is alone.

    It knows only the episodes that it has heard of, so telling a new one the same restores it.
    """

    def __init__(self, settings: JumpStartSettings) -> None:
        self.stage = self.episodes = 0
        self._settings, self._steps, self._longest = settings, 0, 0
        self._returns: list[float] = []  # of this stage
        self._best = -math.inf

    def guide_steps(self, rng: np.random.Generator) -> float:
        """Return how many steps of the next episode the guide plays."""
        settings = self._settings
        if self.stage == 0:
            return math.inf
        stage = int(rng.integers(1, settings.stages + 1)) if settings.schedule == "random" else self.stage
        return (settings.guide_steps or self._longest) * (settings.stages - stage) // settings.stages

    def hear(self, episode_return: float, length: int) -> None:
        settings = self._settings
        self.episodes, self._steps = self.episodes + 1, self._steps + length
        if self.stage == 0:
            self._longest = max(self._longest, length)
        self._returns.append(episode_return)
        stage = min(max(self.stage + self._keeps_up(), self._overdue()), settings.stages)
        if stage > self.stage:
            self.stage, self._returns = stage, []

    def _keeps_up(self) -> bool:
        """Whether guide and learner together do about as well as they ever have."""
        settings = self._settings
        if len(self._returns) < settings.window:
            return False
        mean = fmean(self._returns[-settings.window :])
        self._best = max(self._best, mean)
        is_learning = self._steps > settings.warm_up_steps
        good_enough = mean >= self._best - settings.tolerance * abs(self._best)
        return self.stage == 0 or (is_learning and good_enough)

    def _overdue(self) -> int:
        """The stage that the time spent calls for, so that a hard one cannot take the whole budget."""
        settings = self._settings
        allowed = settings.handover_share * (settings.steps - settings.warm_up_steps)
        return int(settings.stages * (self._steps - settings.warm_up_steps) / allowed)


class GuidedBehaviour(GoalBehaviour):
    def __init__(self, guide: PolicyBehaviour, learner: Behaviour, handover: GuideSchedule) -> None:
        self._guide, self._learner, self._handover = guide, learner, handover
        self.reset_options = guide.reset_options

    def reset(self, rng: np.random.Generator) -> None:
        self.guide_steps, self._step = self._handover.guide_steps(rng), 0
        self._guide.reset(rng)
        self._learner.reset(rng)

    def aim(self, info: dict[str, Any]) -> None:
        self._guide.aim(info)

    def act(self, observation: Any, reward: float) -> Any:
        self._step += 1
        return (self._guide if self._step <= self.guide_steps else self._learner).act(observation, reward)
