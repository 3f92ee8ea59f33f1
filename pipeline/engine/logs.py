"""What training reports as it goes. Importing this does not import torch."""

from dataclasses import dataclass

from ..core.events import Event


@dataclass(frozen=True)
class Log(Event):
    """A fit after `step` of its `steps`. Each value has one entry per seed."""

    task: str  # the dataset's name
    phase: str  # what is being fitted, such as "learner", "dynamics" or "keeper"
    step: int
    steps: int
    seeds: list[int]
    values: dict[str, list[float]]
