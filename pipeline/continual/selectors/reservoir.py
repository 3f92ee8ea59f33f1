"""WMAR's two stores: half the budget for the newest rows, half for a uniform sample of all ever seen.

It ignores where one task ends, so its budget is always a total.
"""

from typing import Literal

import numpy as np

from ..memory import ReplayMemory
from ..settings import BudgetConfig
from .base import SeedContext, Selector


class ReservoirConfig(BudgetConfig):
    replay_scope: Literal["total"] = "total"
    replay_unit: Literal["rows"] = "rows"


def hashed_uniform(*identity: np.ndarray | int) -> np.ndarray:
    """Hash a row's identity to a number in [0, 1) by SplitMix64, so the sample needs no stored keys."""
    state = np.zeros(1, np.uint64)
    for part in identity:
        state = state + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) / 2**53


class Reservoir(Selector):
    Config = ReservoirConfig

    def priority(self, seed: SeedContext, budget: int) -> np.ndarray:
        transitions = self.data.transitions
        keys = hashed_uniform(
            self.context.pack.seeds[seed.index],
            self.context.index,
            transitions.episode_of_row(),
            transitions.step_of_row(),
        )
        newest = np.arange(transitions.steps) >= transitions.steps - budget // 2
        return np.where(newest, 1 + np.arange(transitions.steps), keys)

    def retain(self, memory: ReplayMemory, seed: SeedContext, budget: int) -> ReplayMemory:
        tasks, episodes, steps = (
            values.cpu().numpy() for values in (memory.tasks, memory.episodes, memory.steps)
        )
        task_order = np.cumsum(np.diff(tasks, prepend=tasks[0]) != 0)
        priority = hashed_uniform(self.context.pack.seeds[seed.index], tasks, episodes, steps)
        priority[np.lexsort((steps, episodes, task_order))[::-1][: budget // 2]] = 1
        return memory[self.data.tensor(np.sort(np.argsort(-priority, kind="stable")[:budget]))]
