"""The base class of transforms: their inputs, their trainer, and the provenance tags on what they make."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import polars as pl

from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import DataError
from ..core.schema import Schema
from ..core.settings import Settings
from ..core.spaces import Box, Columns, describe, difference
from ..core.transitions import ISOLATED, Transitions
from ..engine.config import EngineConfig
from ..engine.layout import Layout
from ..lake import Dataset
from ..lake.dataset import contents_of, to_batches
from ..lake.query.provenance import DERIVED_FROM, FITTED_ON, MODEL_LABELLED, SYNTHETIC, has_provenance

if TYPE_CHECKING:
    from ..engine.trainer import Trainer


WEIGHTING_SETTINGS = frozenset({"weighting", "weighting_temperature"})
_ONLY_FOR_LEARNERS = WEIGHTING_SETTINGS | {"image_shift", "observation_keys"}
BATCH_STEPS = 2**15


@dataclass(frozen=True, kw_only=True)
class StoredBatch(EpisodeBatch):
    ids: Sequence[str]  # E

    def next_observations(self) -> Columns:
        """Return what followed each step, with zeros where an episode's final observation is unknown."""
        following = {path: np.roll(rows, -1, axis=0) for path, rows in self.observations.items()}
        for path, rows in following.items():
            rows[self.offsets[1:] - 1] = self.final_observations[path]
        return following


def stored_batches(dataset: Dataset) -> Iterator[StoredBatch]:
    """Yield whole episodes in the order of `table()` and `transitions()`, about `BATCH_STEPS` at a time."""
    for members, block in contents_of(dataset).blocks(ahead=False):
        starts = np.flatnonzero(np.diff(block.offsets[:-1] // BATCH_STEPS, prepend=-1)).tolist()
        for run in map(slice, starts, [*starts[1:], len(members)]):
            for ids, batch in to_batches(dataset.schema, members[run], block.part(run)):
                yield StoredBatch(
                    ids=ids, **{field.name: getattr(batch, field.name) for field in fields(batch)}
                )


@dataclass(frozen=True)
class Needs:
    """A source that does not meet these is refused before any work."""

    actions: bool = False
    continuous_actions: bool = False
    rewards: bool = False
    images_allowed: bool = False
    torch: bool = True


class TransformSettings(Settings):
    @property
    def widest_layer(self) -> int:
        """Decides what `precision` and `threads` mean by auto."""
        return max(getattr(self, "hidden", None) or [0])


@dataclass(frozen=True, kw_only=True)
class TransformJob:
    """One run's pinned inputs. `datasets` and `files` are keyed by the settings that named them."""

    kind: str
    source: Dataset
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    files: Mapping[str, Path] = field(default_factory=dict)
    seed: int = 0
    engine: EngineConfig = field(default_factory=EngineConfig)
    key: str = ""  # a hash of all that decides the result
    checkpoints: Path | None = None
    cache_dir: Path | None = None

    @property
    def inputs(self) -> list[Dataset]:
        return list({dataset.ref: dataset for dataset in (self.source, *self.datasets.values())}.values())

    def running(self, checkpoints: Path, cache_dir: Path) -> "TransformJob":
        return replace(self, checkpoints=checkpoints, cache_dir=cache_dir)


class Transform(ABC):
    """A subclass names its `Config`, may `check` and `fit`, and yields the new dataset's `episodes`."""

    Config: ClassVar[type[TransformSettings]] = TransformSettings
    needs: ClassVar[Needs] = Needs()
    dataset_settings: ClassVar[tuple[str, ...]] = ()  # the fields of Config that hold a ref
    file_settings: ClassVar[tuple[str, ...]] = ()  # and those that hold a path
    engine_settings: ClassVar[frozenset[str]] = frozenset(EngineConfig.model_fields) - _ONLY_FOR_LEARNERS

    def __init__(self, config: Any, job: TransformJob) -> None:
        self.config, self.job, self.source = config, job, job.source
        self.report: dict[str, float] = {}  # read after the last episode
        self._invented = 0

    def check(self) -> None:  # noqa: B027
        """Raise ConfigError or DataError for inputs that cannot work."""

    def fit(self) -> None:  # noqa: B027
        """Learn what `episodes` needs, through `self.trainer`."""

    def schema(self) -> Schema:
        """Return the new dataset's schema. This is called after `fit`."""
        return self.source.schema

    @abstractmethod
    def episodes(self) -> Iterator[EpisodeBatch]:
        """Yield batches from `labelled` or `synthetic`, or from `batches` as they are."""

    @cached_property
    def trainer(self) -> "Trainer":
        """For a pack of one seed."""
        from ..engine.pack import Pack
        from ..engine.runtime import Runtime
        from ..engine.trainer import Trainer

        job, runtime = self.job, Runtime.choose(self.job.engine, self.config.widest_layer)
        pack = Pack((job.seed,), runtime.device)
        return Trainer(pack, runtime, job.engine, job.checkpoints, self.source.name)

    def stream(self, purpose: str, block: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.job.seed, block, *purpose.encode()])

    def transitions(self, dataset: Dataset | None = None) -> Transitions:
        """Read flat arrays, by default the source's. Episode e has the id `dataset.table()["id"][e]`."""
        from ..engine.runtime import budget_on_device

        return (dataset or self.source).transitions(budget_on_device(self.job.engine), self.job.cache_dir)

    def batches(self, dataset: Dataset | None = None) -> Iterator[StoredBatch]:
        return stored_batches(dataset or self.source)

    def check_needs(self) -> None:
        schema, needs, start = self.source.schema, self.needs, f"{self.job.kind} needs"
        if (needs.actions or needs.continuous_actions) and schema.action_space is None:
            raise DataError(
                f"{start} actions, and {self.source.name!r} has none. inverse-dynamics adds them."
            )
        if needs.continuous_actions and not isinstance(schema.action_space, Box):
            found = describe(schema.action_space)
            raise DataError(f"{start} continuous actions, and those of {self.source.name!r} are {found}.")
        if needs.rewards and schema.reward_dtype is None:
            raise DataError(f"{start} rewards, and {self.source.name!r} has none. relabel or otr adds them.")
        if not needs.images_allowed and Layout.of(schema.observation_space).images:
            raise DataError(f"{start} observations without images, and {self.source.name!r} has some.")

    def require_same_observations(self, other: Dataset) -> None:
        if how := difference(self.source.schema.observation_space, other.schema.observation_space):
            raise DataError(f"The observations of {self.source.name!r} and {other.name!r} differ: {how}.")

    def schema_with_rewards(self) -> Schema:
        """Return the schema for new rewards. Only a simulator's reference scores still hold."""
        old = self.source.schema
        references = old.references if old.env else None
        return old.model_copy(update={"reward_dtype": "float64", "references": references})

    def labelled(self, batch: StoredBatch, **changes: Any) -> StoredBatch:
        """Return `batch` with fields that a model made, such as `rewards=`, and tag it so."""
        made = " ".join(changes.keys() & {"observations", "actions", "rewards"}) or "infos"
        return tagged(replace(batch, **changes), {MODEL_LABELLED: made, FITTED_ON: self._inputs})

    def synthetic(
        self,
        *,
        lengths: np.ndarray,
        observations: Columns,
        actions: Columns | None,
        rewards: np.ndarray | None,
        terminated: np.ndarray,
        final_observations: Columns,
        **fields: Any,
    ) -> EpisodeBatch:
        """Make generated episodes. `fields` are any others of EpisodeBatch, such as `tags` or `infos`."""
        first, count = self._invented, len(lengths)
        self._invented += count
        provenance = {SYNTHETIC: self.job.kind, FITTED_ON: self._inputs}
        defaults: dict[str, Any] = {
            "truncated": ~np.asarray(terminated, bool),
            "has_final_observation": np.ones(count, bool),
            "origins": [f"{self.job.kind} {self.job.key[:12]} #{first + number}" for number in range(count)],
            "behaviour": self.job.kind,
        }
        fields["tags"] = [{**own, **provenance} for own in fields.get("tags") or [{}] * count]
        return EpisodeBatch(
            lengths=lengths, observations=observations, actions=actions, rewards=rewards,
            terminated=terminated, final_observations=final_observations, **defaults | fields,
        )  # fmt: skip

    @cached_property
    def _inputs(self) -> str:
        return " ".join(dataset.ref for dataset in self.job.inputs)


def refuse_isolated(episodes: pl.DataFrame, name: str, lack: str, remedy: str) -> None:
    """Raise if there are isolated generated steps, which a method would take for whole episodes."""
    if (has_provenance(episodes, ISOLATED) & (episodes["length"] == 1)).any():
        raise DataError(f"{name!r} holds isolated steps, which have no {lack}. {remedy}")


def tagged(batch: StoredBatch, provenance: Mapping[str, str]) -> StoredBatch:
    """Add words to the provenance tags. The origin stays, and with it the episode's side of a split."""
    tags: list[dict[str, Tag]] = []
    for episode, own in zip(batch.ids, batch.tags or [{}] * len(batch), strict=True):
        joined = {
            tag: " ".join(sorted({*text.split(), *str(own.get(tag) or "").split()}))
            for tag, text in provenance.items()
        }
        tags.append({DERIVED_FROM: episode, **own, **joined})
    return replace(batch, tags=tags)
