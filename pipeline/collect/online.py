"""The one online loop: play numbered episodes, and take the updates that their steps earn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError
from ..core.events import listening
from ..engine.logs import Log
from ..engine.objective import Objective, Sampler
from ..engine.trainer import BLOCK, Trainer
from ..envs.lockstep import episode_seeds


class OnlineLoop(ABC):
    """Episodes and updates draw from streams that their numbers key, so a resumed run is exact."""

    done = 0  # env steps

    def __init__(self, label: str, trainer: Trainer, objective: Objective) -> None:
        self._label, self._trainer, self._objective = label, trainer, objective

    @abstractmethod
    def _earned(self) -> float:
        """Return the number of updates that the steps so far allow."""

    @abstractmethod
    def _sampler(self) -> Sampler:
        """Return the sampler over the steps so far."""

    def _episodes(
        self, first: int, until: int, play: Callable[[int, int], EpisodeBatch]
    ) -> Iterator[EpisodeBatch]:
        """Play episodes by number and reset seed, from the `first`, until `done` has reached `until`."""
        number = first
        while self.done < until:
            yield play(number, *episode_seeds(self._trainer.pack.seeds[0], self._label, [number]))
            number += 1

    def _catch_up(self) -> Log | None:
        """Take the whole blocks of updates that are due, and return their last log."""
        trainer = self._trainer
        if (blocks := int(self._earned() - trainer.updates) // BLOCK) < 1:
            return None
        phase = f"{self._label} from {trainer.updates}"
        with listening(lambda log: None, Log):  # each short fit would show as a phase of its own
            log = trainer.fit(self._objective, self._sampler(), blocks * BLOCK, phase)[-1]
        trainer.logs.clear()
        groups = (group for phase in self._objective.phases() for group in phase.groups)
        if not all(group.weights.isfinite().all() for group in groups):
            raise self._diverged()
        return log

    def _diverged(self, sign: str = "its weights are not finite") -> ConfigError:
        return ConfigError(f"Training diverged by step {self.done:,}: {sign}. Try a lower learning_rate.")
