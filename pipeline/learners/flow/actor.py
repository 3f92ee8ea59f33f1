"""Acting with a flow, or with one for each task."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from ...engine.data import Scalers
from ...policy.chunks import ChunkActor, RecedingHorizon
from .network import SAMPLING, FlowNetwork, FlowSettings


class SeparateFlows(nn.Module):
    def __init__(self, networks: Sequence[Any]) -> None:
        super().__init__()
        self.members, self.networks = networks[0].members, nn.ModuleList(networks)


class FlowActor(ChunkActor):
    Network, Settings = FlowNetwork, FlowSettings
    adjustable = SAMPLING
    takes_every_task = True

    def __init__(self, settings: dict[str, Any], scalers: Sequence[Scalers]) -> None:
        super().__init__(settings, scalers[0])
        if self.settings.separate:
            self.network = SeparateFlows([self.network, *map(self.blank, scalers[1:])])

    def horizon_of(self, task: int) -> RecedingHorizon:
        if self.settings.separate:
            return RecedingHorizon(self.network.networks[task], 0)
        return super().horizon_of(task)
