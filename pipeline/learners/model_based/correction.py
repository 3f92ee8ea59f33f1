"""A bounded neural correction to a PID, trained by backpropagation through the model's rollouts.

The rollouts run the policy's own chain, so the network trains on the inputs and limits that it will act with.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...core.schema import Schema
from ...core.spaces import Box
from ...engine.data.scalers import LARGEST_FEATURE, BoxActions, ObservationScaler, Scalers
from ...engine.groups import Group, cosine_decay
from ...engine.layout import Layout
from ...engine.nets.networks import Network
from ...engine.pack import Pack
from ...policy.chain import Chain, network_schema
from ...policy.config import ChainConfig, LoggedRanges
from .trials import Outcome, Trials

# A rollout may stray, and must still give a gradient.
_NO_FALLBACK: dict[str, object] = {"inputs": {}, "familiar_margin": None}


class Correction:
    """The network, with the scalers that its policy will have."""

    def __init__(
        self, config: ChainConfig, schema: Schema, ranges: LoggedRanges, hidden: tuple[int, ...], pack: Pack,
        first: Trials,
    ) -> None:  # fmt: skip
        """The inputs are standardised as the PID alone meets them in the trials `first`."""
        limits = config.limits.model_copy(update=_NO_FALLBACK)
        self._chain = Chain(config.model_copy(update={"limits": limits}), schema, ranges, torch)
        spaces, seen = network_schema(config, schema, ranges), []

        def record(inputs: Tensor, _: Tensor) -> Tensor:
            seen.append(inputs)
            return inputs.new_zeros(1)

        self._run(first, record)
        inputs, layout = torch.cat(seen).numpy(), Layout.of(spaces.observation_space)
        std, largest = inputs.std(0), np.array(ranges.largest_output)
        observations = ObservationScaler(layout, inputs.mean(0), np.where(std > 1e-9, std, 1.0))
        assert isinstance(spaces.action_space, Box)
        self.scalers = Scalers(observations, BoxActions(spaces.action_space, -largest, largest))
        self._mean, self._std, self._largest = map(
            torch.from_numpy, (observations.mean, observations.deviation, largest)
        )
        self._pack, self.network = pack, Network(pack.streams("correction"), layout, hidden, len(largest))
        for weights in self.network.mlp.layers[-1]:  # it starts as the PID
            weights.data.zero_()

    def train(
        self,
        draw: Callable[[], Trials],
        updates: int,
        learning_rate: float,
        on_update: Callable[[int, float], None],
    ) -> None:
        """Climb the members' mean reward, less the penalties, on fresh trials each update."""
        group = Group(
            self.network, self._pack, learning_rate, max_gradient_norm=1.0, schedule=cosine_decay(updates)
        )
        group.track_gradient(True)
        for update in range(updates):
            trials = draw()
            outcome = self.run(trials)
            worth = (outcome.rewards - outcome.penalties)[:-1].sum(2).mean() / trials.steps
            (-worth / trials.shortfall).backward()
            group.gradient.nan_to_num_(0, 0, 0)
            group.step()
            on_update(update + 1, float(worth.detach()))
        group.track_gradient(False)

    def run(self, trials: Trials) -> Outcome:
        return self._run(trials, self._respond)

    def _respond(self, inputs: Tensor, _: Tensor) -> Tensor:
        features = ((inputs - self._mean) / self._std).clamp(-LARGEST_FEATURE, LARGEST_FEATURE)
        return self.network.forward(features.float()[None])[0].tanh() * self._largest

    def _run(self, trials: Trials, respond: Callable[[Tensor, Tensor], Tensor]) -> Outcome:
        state = self._chain.program.start(trials.scenarios.members * len(trials.scenarios.windows))

        def act(observations: Tensor, first: Tensor | None) -> Tensor:
            raw = observations.flatten(0, 2).double()
            applied = None if first is None else first.repeat(len(observations), 1).double()
            actions = self._chain.step(raw, applied, state, respond).action
            return actions.float().view(*observations.shape[:3], -1)

        return trials.rolled_out(act, 1)
