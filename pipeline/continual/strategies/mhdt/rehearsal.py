"""A memory of windows of steps, and their rehearsal at a cost that does not grow with the tasks.

Earlier tasks' heads are frozen. So their windows become tokens once, and their output layers form one table,
whatever their spaces.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, pad

from ....engine.config import EngineConfig
from ....engine.data import Scalers, TrainingData
from ....engine.data.weighting import RowDistribution
from ....engine.data.windows import Windows, returns_to_go
from ....learners.dt.network import DecisionNetwork
from ...memory import ReplayMemory, episodes_that_fit
from ...state import ContinualState

_EXTRAS = ("returns_to_go", "window_lengths")
_IMPOSSIBLE = -1e4  # the logit of a discrete action that a task does not have


@dataclass(frozen=True)
class WindowMemory:
    """One task's N windows, one after another. A model reads their logged actions, and answers `actions`."""

    rows: ReplayMemory  # M
    returns_to_go: Tensor  # [M]
    lengths: Tensor  # [N]

    @classmethod
    def of_windows(cls, data: TrainingData, task: int, starts: np.ndarray, lengths: np.ndarray) -> Self:
        """Build a memory of these windows, labelled with the logged actions."""
        rows = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        logged = data.actions(data.tensor(rows))
        return cls(
            replace(ReplayMemory.of_rows(data, task, rows, logged), logged_actions=logged),
            data.tensor(returns_to_go(data.transitions)[rows]).float(),
            data.tensor(lengths).int(),
        )

    @classmethod
    def of_state(cls, state: ContinualState, task: int, scalers: Scalers) -> Self:
        rows, layout = state.memories[0][state.memories[0].tasks == task], scalers.observations.layout
        assert rows.logged_actions is not None
        own_widths = replace(
            rows,
            observations=rows.observations[:, : layout.feature_size],
            actions=rows.actions[:, : scalers.actions.size],
            logged_actions=rows.logged_actions[:, : scalers.actions.size],
        )
        return cls(own_widths, *(state.extras[f"{name}.{task}"][0] for name in _EXTRAS))

    def added_to(self, state: ContinualState, task: int) -> ContinualState:
        """Add these windows to a memory, in place of any earlier ones of that task."""
        others = [memory[memory.tasks != task] for memory in state.memories]
        own = zip(_EXTRAS, (self.returns_to_go, self.lengths), strict=True)
        return replace(
            state,
            memories=[others[0] + self.rows if others else self.rows],
            extras=state.extras | {f"{name}.{task}": values[None] for name, values in own},
        )

    def positions(self, length: int) -> tuple[Tensor, Tensor]:
        """Return each window's rows `[N, length]`, padded with its last, and which of them are real."""
        ends, offsets = self.lengths.cumsum(0)[:, None], torch.arange(length, device=self.lengths.device)
        wanted = ends - self.lengths[:, None] + offsets
        return torch.minimum(wanted, ends - 1), wanted < ends

    def padded(self, length: int) -> Windows:
        at, real = (each[None] for each in self.positions(length))
        rows = self.rows[at]
        assert rows.logged_actions is not None
        return Windows(
            rows.observations, rows.logged_actions, self.returns_to_go[at], rows.steps.long(), real
        )


def choose_windows(
    data: TrainingData, context: int, budget: int, engine: EngineConfig, stream: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Cut episodes every `context` steps, and return the starts and lengths of random pieces that fit.

    Pieces are drawn without repeats, with the probabilities that training gives their episodes.
    """
    transitions, steps = data.transitions, data.transitions.step_of_row()
    pieces = RowDistribution.over(data, steps % context == 0, engine)
    probabilities = 1.0 if pieces.cumulative is None else np.diff(pieces.cumulative, prepend=0) + 1e-30
    starts = pieces.rows[np.argsort(stream.exponential(size=len(pieces.rows)) / probabilities)]
    lengths = np.minimum(context, transitions.lengths[transitions.episode_of_row()[starts]] - steps[starts])
    kept = episodes_that_fit(lengths, budget)
    return starts[kept], lengths[kept]


class EarlierTask(NamedTuple):
    head: DecisionNetwork
    memory: WindowMemory
    continuous: bool


class Rehearsal:
    def __init__(self, tasks: Sequence[EarlierTask], student: DecisionNetwork, device: torch.device) -> None:
        self.length = max(student.shape.context, *(int(task.memory.lengths.max()) for task in tasks))
        widest = max(task.head.head.out_features for task in tasks)
        tokens, actions, real, weights, biases = [], [], [], [], []
        for head, memory, continuous in tasks:
            windows, spare = memory.padded(self.length), widest - head.head.out_features
            tokens.append(head.tokens(*windows.inputs()))
            actions.append(pad(memory.rows.actions[memory.positions(self.length)[0]], (0, spare)))
            real.append(windows.real[0])
            weights.append(pad(head.head.weight.mT, (0, spare)))
            biases.append(pad(head.head.bias[None], (0, spare), value=0.0 if continuous else _IMPOSSIBLE))
        self.tokens, self._actions, self._real = torch.cat(tokens), torch.cat(actions), torch.cat(real)
        self._weights, self._biases = torch.stack(weights), torch.stack(biases)
        self._counts = torch.tensor([len(task.memory.lengths) for task in tasks], device=device)
        self._firsts = self._counts.cumsum(0) - self._counts
        self._sizes = torch.tensor([task.head.head.out_features for task in tasks], device=device)
        self._continuous = torch.tensor([task.continuous for task in tasks], device=device)

        self._student, own = student, _signature(student)
        alike = [same_sizes(task.head, student) for task in tasks]
        self._comparable = torch.tensor(alike, device=device)
        self._signatures = torch.stack(
            [_signature(task.head) if like else own for task, like in zip(tasks, alike, strict=True)]
        )

    def similarities(self) -> Tensor:
        """Return the cosine between each earlier head and the student's, or -1 if their sizes differ."""
        return cosine_similarity(self._signatures, _signature(self._student)[None]).where(
            self._comparable, -1
        )

    def draw(self, noise: Tensor, focused: int, least_similar: int) -> tuple[Tensor, Tensor]:
        """Draw tasks and windows from normal numbers `[2, B]`. The first `focused` are of unlike tasks."""
        for_task, for_window = torch.special.ndtr(noise).clamp(max=1 - 1e-6)
        tasks = (for_task * len(self._counts)).long()
        if focused and least_similar < len(self._counts):
            unlike = self.similarities().topk(least_similar, largest=False).indices
            tasks[:focused] = unlike.take((for_task[:focused] * least_similar).long())
        return tasks, self._firsts.take(tasks) + (for_window * self._counts.take(tasks)).long()

    def error(self, hidden: Tensor, tasks: Tensor, windows: Tensor) -> Tensor:
        """Return the mean cloning loss, from the backbone's outputs `[B, length, W]` for those windows."""
        with torch.autocast(hidden.device.type, enabled=False):
            outputs = torch.baddbmm(self._biases[tasks], hidden.float(), self._weights[tasks])
        actions, real = self._actions[windows], self._real[windows]
        squared = (outputs.tanh() - actions).square().sum(-1) / self._sizes[tasks, None]
        errors = squared.where(self._continuous[tasks, None], -(outputs.log_softmax(-1) * actions).sum(-1))
        return (errors * real).sum() / real.sum()


def same_sizes(one: DecisionNetwork, other: DecisionNetwork) -> bool:
    return (one.encoder.size, one.head.out_features) == (other.encoder.size, other.head.out_features)


def _signature(head: DecisionNetwork) -> Tensor:
    layers = (head.return_embedding, head.observation_embedding, head.action_embedding, head.head)
    return torch.cat([layer.weight.detach().flatten() for layer in layers])
