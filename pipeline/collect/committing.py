"""Committing a collection in pieces, so that an interruption loses little."""

from collections.abc import Callable
from typing import Self

from pydantic import JsonValue

from ..core.episodes import EpisodeBatch
from ..core.schema import ReferenceScores, Schema
from ..lake import Lake
from ..lake.versions.commits import appended_schema
from .playing import CLIPPED_TAG

# By size and not by the clock, so that equal collections make equal files.
STEPS_PER_COMMIT, BYTES_PER_COMMIT = 50_000, 64 << 20


class Committer:
    """Leaving its `with` block commits the finished episodes, also after Ctrl-C or a fault in the env."""

    def __init__(
        self,
        lake: Lake,
        name: str,
        schema: Schema,
        details: dict[str, JsonValue],
        note: Callable[[str], None],
    ) -> None:
        self._lake, self._name, self._schema, self._details, self._note = lake, name, schema, details, note
        self._held: set[str] = set()
        self._waiting: list[EpisodeBatch] = []
        self._steps = self._bytes = self._clipped = 0
        if name in lake:
            head = lake.open(name)
            self._schema = appended_schema(name, head.schema, schema)  # refuses before any training
            self._held = set(head.table()["origin"])

    def use_references(self, measured: ReferenceScores) -> None:
        """A dataset keeps the references that it has, so that its scores stay comparable."""
        if measured.expert <= measured.random:
            self._note(
                f"The trained behaviour scores {measured.expert:.4g} and random play {measured.random:.4g}, "
                "so no reference scores are stored. Train it for longer."
            )
        elif self._schema.references is None:
            self._schema = self._schema.model_copy(update={"references": measured})

    def missing(self, origins: dict[int, str]) -> dict[int, str]:
        return {number: origin for number, origin in origins.items() if origin not in self._held}

    def add(self, episode: EpisodeBatch) -> None:
        self._waiting.append(episode)
        self._steps += int(episode.lengths.sum())
        self._bytes += sum(
            array.nbytes for array in (*episode.observations.values(), *episode.infos.values())
        )
        self._clipped += sum(int(tags.get(CLIPPED_TAG, 0)) for tags in episode.tags or ())
        if self._steps >= STEPS_PER_COMMIT or self._bytes >= BYTES_PER_COMMIT:
            self._commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._commit()
        if self._clipped:
            self._note(f"{self._clipped:,} actions were out of range. The env got them clipped, as stored.")

    def _commit(self) -> None:
        episodes, self._waiting, self._steps, self._bytes = self._waiting, [], 0, 0
        if episodes:
            self._lake.append(self._name, self._schema, episodes, operation="collect", details=self._details)
