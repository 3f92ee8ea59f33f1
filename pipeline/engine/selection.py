"""Choosing among a fit's evaluated checkpoints, and stopping once they no longer improve."""

import math
from collections.abc import Sequence

from torch import Tensor

from .logs import Log

SCORE, KEPT_STEP = "score", "kept_step"


class CheckpointSelection:
    """Holds each seed's chosen state. A seed that has stopped keeps its own, however long its pack goes on.

    The choice is worked out from the logs each time, so it survives a resume.
    """

    def __init__(self, state: dict[str, Tensor], seeds: int, keep_best: bool, patience: int | None) -> None:
        self._seeds, self._keep_best, self._patience = seeds, keep_best, patience or math.inf
        self._live = {name: each for name, each in state.items() if each.dim() and len(each) % seeds == 0}
        self._kept = {name: each.clone() for name, each in self._live.items()}

    def state(self) -> dict[str, Tensor]:
        return {f"kept/{name}": each for name, each in self._kept.items()}

    def observe(self, logs: Sequence[Log]) -> bool:
        """Take in the latest log's scores, and add the chosen steps to it. Tell whether all have stopped."""
        scored = [log for log in logs if SCORE in log.values]
        choices = [self._choice(scored, index) for index in range(self._seeds)]
        for index, (step, _) in enumerate(choices):
            if step == logs[-1].step:
                for name, live in self._live.items():
                    self._kept[name].chunk(self._seeds)[index].copy_(live.chunk(self._seeds)[index])
        logs[-1].values[KEPT_STEP] = [step for step, _ in choices]
        return all(stopped for _, stopped in choices)

    def restore(self, logs: Sequence[Log]) -> None:
        """Put every seed back to its chosen checkpoint, if any was scored."""
        if any(KEPT_STEP in log.values for log in logs):
            for name, live in self._live.items():
                live.copy_(self._kept[name])

    def _choice(self, scored: Sequence[Log], index: int) -> tuple[int, bool]:
        best, highest, stale = scored[0].step, -math.inf, 0
        for log in scored:
            if (score := log.values[SCORE][index]) > highest:  # never true of a NaN
                best, highest, stale = log.step, score, 0
            elif (stale := stale + 1) >= self._patience:
                break
        return best if self._keep_best else log.step, stale >= self._patience


def kept_steps(logs: Sequence[Log], index: int) -> dict[tuple[str, str], int]:
    """Return, by task and phase, the step of a seed's chosen checkpoint wherever there was a choice."""
    return {
        (log.task, log.phase): int(log.values[KEPT_STEP][index]) for log in logs if KEPT_STEP in log.values
    }
