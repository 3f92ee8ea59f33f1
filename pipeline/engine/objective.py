"""What `fit` trains: parameter groups, and ordered phases that each minimise a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from .groups import Group, Target

Noise = Mapping[str, Tensor]


class Sampler(Protocol):
    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        """Draw one seed's random choices for the next `updates`, which is each array's leading axis."""

    def gather(self, draws: dict[str, Tensor]) -> Any:
        """Gather the batch for one update's choices, stacked along the seed axis."""


@dataclass(frozen=True)
class Phase:
    """Every `every` updates: minimise `loss`, one value per seed, over `groups`; then move `targets`."""

    name: str
    groups: Sequence[Group]
    loss: Callable[[Any, Noise], Tensor]
    every: int = 1
    targets: Sequence[Target] = ()
    before_step: Callable[[Noise], None] | None = None
    after_step: Callable[[], None] | None = None


class Objective(ABC):
    """Subclasses keep their groups and targets as attributes, which is all that a checkpoint needs.

    A loss keeps its shapes, draws no random numbers and reads no tensor's value on the host.
    """

    @abstractmethod
    def phases(self) -> Sequence[Phase]: ...

    def noise(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the standard normal arrays that one seed needs for one update, by name."""
        return {}

    def diagnostics(self, batch: Any) -> dict[str, Tensor]:
        """Return figures to log, with one value per seed. It is called only when logging."""
        return {}

    def reset_targets(self) -> None:
        """After weights were set from outside, make each target equal to its source."""
        for part in vars(self).values():
            if isinstance(part, Target):
                part.catch_up()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": tensor
            for name, part in vars(self).items()
            if isinstance(part, Group | Target)
            for key, tensor in part.state().items()
        }
