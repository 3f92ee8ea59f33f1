"""Acting with a Trajectory Transformer: plan by beam search, take the first action, and plan again.

Actions are tried at fixed, evenly spread quantiles of the model's distribution. So the search is
deterministic, and no episode depends on the others in its batch.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.quasirandom import SobolEngine

from ...core.settings import Settings
from ...engine.data import Scalers
from ...engine.nets.transformer import LAST, Cache
from ...policy.actors import Actor, OwnGraph, no_graph, refuse_target
from .network import TokenNetwork, TokenShape

_TOKENS_PER_PASS = 2**16  # bounds the cache, however large the batch


class BeamSearchSettings(Settings):
    beam_width: PositiveInt = 32  # the plans kept at each step of the search
    horizon: PositiveInt = 3  # the steps planned ahead
    expansions: PositiveInt = 2  # actions tried per beam and step
    cutoff: float = Field(0.6, ge=0, lt=1)  # the probability, least likely first, that is never tried
    discount: float = Field(0.99, ge=0, le=1)  # what a reward one step later counts for


class Beams(NamedTuple):
    """N sequences, episode by episode."""

    tokens: Tensor  # [N, T]
    hidden: Tensor  # [N, W]: at the last token
    cache: Cache

    def at(self, rows: Tensor) -> "Beams":
        return Beams(self.tokens[rows], self.hidden[rows], [(k[rows], v[rows]) for k, v in self.cache])


class BeamSearch:
    def __init__(self, network: TokenNetwork, settings: BeamSearchSettings) -> None:
        self.network, self.settings = network, settings
        self._embeddings, self._heads = network.tables()
        # One step at a time never shows the model what follows a step.
        self.horizon = settings.horizon if network.shape.context > 1 else 1
        self._tries = settings.beam_width * settings.expansions
        sobol = SobolEngine(self.horizon * len(network.action_columns))
        sobol.fast_forward(1)  # the first point is all zeros
        self._quantiles = sobol.draw(self._tries).T.unflatten(0, (self.horizon, -1))

    def __call__(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For tokens `[B, T]` that end with an observation: the best plan's first action's, and its worth."""
        at_once = max(1, _TOKENS_PER_PASS // (self._tries * len(self.network.places)))
        actions, score = zip(*map(self._search, tokens.split(at_once)), strict=True)
        return torch.cat(actions), torch.cat(score)

    def _search(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        network, discount, batch = self.network, self.settings.discount, len(tokens)
        beams, episodes = self.read(tokens), torch.arange(batch)[:, None]
        parents, earned = episodes.expand(-1, self._tries).flatten(), torch.zeros(batch * self._tries)
        for depth in range(self.horizon):
            beams = beams.at(parents)
            for column, quantiles in zip(network.action_columns, self._quantiles[depth], strict=True):
                beams = self.extend(
                    beams, self._try(self._probabilities(beams, column), quantiles.repeat(batch))
                )
            if not depth:
                firsts = beams.tokens[:, -len(network.action_columns) :]
            probabilities = self._probabilities(beams, network.reward_column)
            earned = earned + discount**depth * probabilities @ network.bins.centres[network.reward_column]
            beams = self.extend(beams, probabilities.argmax(1))
            value = (
                self._probabilities(beams, network.value_column) @ network.bins.centres[network.value_column]
            )
            score = earned + discount ** (depth + 1) * value
            ranked = (
                score.view(batch, -1).argsort(dim=1, descending=True, stable=True) + episodes * self._tries
            )
            if depth < self.horizon - 1:
                kept = ranked[:, : self.settings.beam_width].flatten()
                beams = self._with_next_observation(beams.at(kept))
                parents = torch.arange(len(kept)).repeat_interleave(self.settings.expansions)
                earned, firsts = earned[kept[parents]], firsts[kept[parents]]
        return firsts[ranked[:, 0]], score[ranked[:, 0]]

    def read(self, tokens: Tensor) -> Beams:
        hidden, cache = self.network.hidden_states(tokens, self._embeddings, wanted=LAST)
        return Beams(tokens, hidden[:, 0], cache)

    def extend(self, beams: Beams, token: Tensor) -> Beams:
        tokens, seen = torch.cat([beams.tokens, token[:, None]], 1), beams.tokens.shape[1]
        hidden, cache = self.network.hidden_states(tokens, self._embeddings, seen, cache=beams.cache)
        return Beams(tokens, hidden[:, 0], cache)

    def _with_next_observation(self, beams: Beams) -> Beams:
        if beams.tokens.shape[1] == len(self.network.places):  # dropping a step voids the cache
            beams = self.read(beams.tokens[:, self.network.per_step :])
        for column in range(self.network.action_columns.start):
            beams = self.extend(beams, self._probabilities(beams, column).argmax(1))
        return beams

    def _probabilities(self, beams: Beams, column: int) -> Tensor:
        return torch.addmm(self.network.biases[column], beams.hidden, self._heads[column]).softmax(1)

    def _try(self, probabilities: Tensor, quantiles: Tensor) -> Tensor:
        rising, order = probabilities.sort(dim=1, stable=True)
        likely = probabilities.scatter(1, order, rising * (rising.cumsum(1) > self.settings.cutoff)).cumsum(1)
        return (likely < quantiles[:, None] * likely[:, -1:]).sum(1)


class BeamSettings(TokenShape, BeamSearchSettings):
    pass


class BeamMemory(NamedTuple):
    search: BeamSearch
    tokens: Tensor  # [B, T]: the latest steps, the last still without its reward


class BeamActor(Actor, OwnGraph):
    reads_history = True
    adjustable = ("beam_width", "horizon", "expansions", "cutoff")
    network: TokenNetwork

    def __init__(self, settings: dict[str, Any], scalers: Scalers) -> None:
        self.settings, self._actions = BeamSettings.model_validate(settings), scalers.actions
        size = scalers.observations.layout.vector_size
        self.network = TokenNetwork(np.random.default_rng(0), size, scalers.actions, self.settings)

    def initial_memory(self, batch: int, task: int, target: float | None) -> BeamMemory:
        refuse_target(target)
        return BeamMemory(BeamSearch(self.network, self.settings), torch.empty(batch, 0, dtype=torch.long))

    def step(self, features: Tensor, rewards: Tensor, memory: BeamMemory) -> tuple[Tensor, BeamMemory]:
        network, columns, tokens = self.network, self.network.action_columns, memory.tokens
        if tokens.shape[1]:
            paid = network.bins(rewards[:, None], slice(network.reward_column, network.value_column))
            # The history takes what room the plan leaves in the window.
            room = max(0, self.settings.context - memory.search.horizon) * network.per_step
            tokens = torch.cat([tokens, paid], 1)[:, max(0, tokens.shape[1] + 1 - room) :]
        tokens = torch.cat([tokens, network.bins(features, slice(columns.start))], 1)
        chosen, score = memory.search(tokens)
        if self._actions.continuous:
            actions = network.bins.centres[list(columns), chosen]
        else:
            actions = torch.eye(self._actions.size)[chosen[:, 0].clamp(max=self._actions.size - 1)]
        actions = actions.where(score.isfinite()[:, None], torch.nan)  # a token would hide broken weights
        return actions, BeamMemory(memory.search, torch.cat([tokens, chosen], 1))

    def applied(self, memory: BeamMemory, actions: Tensor) -> BeamMemory:
        if not memory.tokens.shape[1]:
            return memory
        columns = self.network.action_columns
        numbers = actions if self._actions.continuous else actions.argmax(-1, keepdim=True)
        taken = self.network.bins(numbers, slice(columns.start, columns.stop))
        earlier, chosen = memory.tokens.tensor_split([-len(columns)], 1)
        last = torch.where(actions.isnan().any(1, keepdim=True), chosen, taken)
        return memory._replace(tokens=torch.cat([earlier, last], 1))

    def recurrence(self, memory: BeamMemory) -> None:
        raise no_graph("tt acts by a beam search")
