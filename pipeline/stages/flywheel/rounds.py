"""A record per round, saved after each step, from which an interrupted round carries on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...core.errors import DataError
from ...core.files import publishing
from ...core.settings import Settings
from ...project import Project
from ..gate import Decision

Outcome = Literal["promoted", "awaiting-approval", "rejected", "not-enough-evidence"]


class Outing(Settings):
    """What a round collects. It is fixed as the round begins, so that a second attempt adds nothing."""

    version: int  # of the model
    episodes: int
    noise: float
    seed: int


class Round(Settings):
    format: Literal[1] = 1
    number: int
    source: str  # the version of the starting data that it takes in
    outing: Outing | None  # None where there is no policy yet
    data: str | None = None  # the dataset version after collecting
    episodes: int | None = None  # in it
    collected_return: float | None = None  # the mean of the new episodes
    trained: str | None = None  # a folder, from the project's
    decision: Decision | None = None
    version: int | None = None  # the challenger's
    champion: int | None = None  # the version that it was judged against; at the end, the one that reigns
    outcome: Outcome | None = None

    def row(self) -> dict[str, Any]:
        found = self.decision.tasks[0] if self.decision and self.decision.tasks else None
        return {
            "round": self.number,
            "data": self.data,
            "episodes": self.episodes,
            "collected_return": self.collected_return,
            "challenger_return": found.challenger.estimate if found and found.challenger else None,
            "return_to_beat": found.bar.estimate if found and found.bar else None,
            "outcome": self.outcome,
            "version": self.version,
            "champion": self.champion,
            "reasons": self.decision.reasons if self.decision else [],
        }


@dataclass(frozen=True)
class Rounds:
    project: Project
    model: str

    def read(self) -> list[Round]:
        """Oldest first."""
        rounds: list[Round] = []
        while (path := self._path(len(rounds) + 1)).exists():
            try:
                rounds.append(Round.model_validate_json(path.read_bytes()))
            except ValueError:
                raise DataError(f"{path} is damaged. Delete it to run that round again.") from None
        return rounds

    def save(self, record: Round) -> Round:
        with publishing(self._path(record.number)) as draft:
            draft.write_text(record.model_dump_json(indent=2), "utf-8")
        return record

    def _path(self, number: int) -> Path:
        return self.project.state / "flywheel" / self.model / f"{number:06}.json"
