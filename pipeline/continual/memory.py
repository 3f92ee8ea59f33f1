"""The replay memory: observations of earlier tasks, each with the action to keep taking there."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ..engine.data import TrainingData
from ..engine.data.scalers import Actions
from ..engine.nets.networks import Network

NO_SOURCE = -1  # the episode and step of a row that no dataset holds


@dataclass(frozen=True)
class ReplayMemory:
    """One seed's M rows, grouped by task and best first. Observations are in their task's scaled units."""

    observations: Tensor  # [M, D]
    actions: Tensor  # [M, A]
    tasks: Tensor  # [M]
    episodes: Tensor  # [M]: the source episode's position in its dataset version
    steps: Tensor  # [M]: the source step; an episode's length means its final observation
    logged_actions: Tensor | None = None  # [M, A], for strategies that ask for them

    @classmethod
    def of_rows(cls, data: TrainingData, task: int, rows: np.ndarray, actions: Tensor) -> Self:
        transitions = data.transitions
        episodes = np.append(transitions.episode_of_row(), np.arange(len(transitions.lengths)))[rows]
        steps = np.append(transitions.step_of_row(), transitions.lengths)[rows]
        sources = (np.full_like(rows, task), episodes, steps)
        return cls(
            data.observations(data.tensor(rows)), actions, *(data.tensor(each).int() for each in sources)
        )

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, rows: Tensor) -> "ReplayMemory":
        return ReplayMemory(**{name: values[rows] for name, values in self.tensors().items()})

    def __add__(self, later: "ReplayMemory") -> "ReplayMemory":
        """Where tasks differ in spaces, the narrower rows are filled up with zeros."""
        theirs = later.tensors()
        return ReplayMemory(
            **{name: _joined(values, theirs[name]) for name, values in self.tensors().items()}
        )

    def tensors(self) -> dict[str, Tensor]:
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: values for name, values in named.items() if values is not None}


def pad_to_width(rows: Tensor, width: int) -> Tensor:
    return functional.pad(rows, (0, width - rows.shape[-1]))


def _joined(first: Tensor, second: Tensor) -> Tensor:
    if first.dim() == 1:
        return torch.cat([first, second])
    return torch.cat([pad_to_width(rows, max(first.shape[1], second.shape[1])) for rows in (first, second)])


class ReplayBatch(NamedTuple):
    """`[S, B]` rows of the seeds' memories."""

    observations: Tensor
    actions: Tensor
    tasks: Tensor
    rows: Tensor


class ReplaySampler:
    """All seeds' memories as one table to draw from. Their sizes may differ."""

    def __init__(self, memories: Sequence[ReplayMemory]) -> None:
        columns = {name: [memory.tensors()[name] for memory in memories] for name in memories[0].tensors()}
        self.table = ReplayMemory(
            **{name: pad_sequence(by_seed, True).flatten(0, 1) for name, by_seed in columns.items()}
        )
        device, longest = self.table.tasks.device, max(map(len, memories))
        self._firsts = longest * torch.arange(len(memories), device=device)[:, None]
        self._counts = torch.tensor([[len(memory)] for memory in memories], device=device)
        self.spans = {
            task: self._span(memories, task)
            for task in torch.cat([m.tasks for m in memories]).unique().tolist()
        }

    def draw(self, noise: Tensor, task: int | None = None) -> ReplayBatch:
        """Draw one row uniformly for each normal number `[S, B]`, from all tasks or from one."""
        firsts, counts = (self._firsts, self._counts) if task is None else self.spans[task]
        offsets = torch.minimum((torch.special.ndtr(noise) * counts).long(), counts - 1).clamp_(min=0)
        return self.at(firsts + offsets)

    def at(self, rows: Tensor) -> ReplayBatch:
        table = self.table
        observations, actions = (
            torch.embedding(table.observations, rows),
            torch.embedding(table.actions, rows),
        )
        return ReplayBatch(observations, actions, table.tasks.take(rows).long(), rows)

    def everything(self) -> ReplayBatch:
        """Return all rows, padding included."""
        return self.at(torch.arange(len(self.table), device=self._firsts.device).view(len(self._firsts), -1))

    def _span(self, memories: Sequence[ReplayMemory], task: int) -> tuple[Tensor, Tensor]:
        belongs = [(memory.tasks == task).long() for memory in memories]
        firsts, counts = (
            torch.stack([find(each) for each in belongs])[:, None] for find in (torch.argmax, torch.sum)
        )
        return self._firsts + firsts, counts


def own_head_outputs(outputs: Tensor, tasks: Tensor, size: int) -> Tensor:
    """Pick each row's own task's outputs `[S, B, size]` from those of all heads, `[S, B, T * size]`."""
    return outputs.gather(2, tasks[..., None] * size + torch.arange(size, device=tasks.device))


def recalled_outputs(network: Network, rows: ReplayBatch) -> Tensor:
    return own_head_outputs(Network.forward(network, rows.observations), rows.tasks, rows.actions.shape[-1])


def replay_errors(network: Network, rows: ReplayBatch, actions: Actions) -> Tensor:
    """Return how far each row's head is from the stored action, `[S, B]`."""
    return actions.cloning_loss(recalled_outputs(network, rows), rows.actions)


def fair_shares(sizes: Sequence[int], budget: int) -> list[int]:
    """Divide a budget equally, except that what a small task cannot use goes to the others."""
    shares = [0] * len(sizes)
    for position, task in enumerate(np.argsort(sizes, kind="stable")):
        shares[task] = min(sizes[task], budget // (len(sizes) - position))
        budget -= shares[task]
    return shares


def episodes_that_fit(lengths: np.ndarray, budget: int) -> np.ndarray:
    """Go through episodes from the best, and keep each one that fits in what is left of the budget."""
    kept = np.zeros(len(lengths), bool)
    for position, length in enumerate(lengths.tolist()):
        if length <= budget:
            kept[position], budget = True, budget - length
    return kept


def shrink_to_budget(memory: ReplayMemory, budget: int, whole_episodes: bool) -> ReplayMemory:
    """Cut each task to its share of a total budget, dropping its worst rows or episodes."""
    sizes = memory.tasks.unique_consecutive(return_counts=True)[1].tolist()
    kept = []
    for episodes, share in zip(memory.episodes.split(sizes), fair_shares(sizes, budget), strict=True):
        lengths = np.ones(len(episodes), int)
        if whole_episodes:
            lengths = episodes.unique_consecutive(return_counts=True)[1].cpu().numpy()
        kept.append(np.repeat(episodes_that_fit(lengths, share), lengths))
    return memory[torch.from_numpy(np.concatenate(kept)).to(memory.tasks.device)]
