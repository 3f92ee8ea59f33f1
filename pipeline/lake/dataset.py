"""One version of a dataset, and the episodes and batches that it is read as."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ..core.arguments import checked
from ..core.episodes import EpisodeBatch, Tag, offsets_of
from ..core.schema import Schema
from ..core.spaces import describe, nest
from ..core.transitions import Transitions
from .query import views
from .query.checks import DataChecks
from .query.decoding import decode
from .query.provenance import MODEL_LABELLED, RELABELLED, SYNTHETIC, has_provenance
from .storage.blocks import INFO, REWARD, EpisodeBlock, by_path, on_last_steps
from .storage.members import label_columns, public_table, tags_of
from .versions.contents import Contents, write_snapshot

if TYPE_CHECKING:
    from .query.torch_dataset import TorchDataset


@dataclass(frozen=True, kw_only=True)
class DatasetSummary:
    """The counts and returns of one version."""

    name: str
    version: str
    episodes: int
    steps: int
    mean_return: float | None  # None without rewards, as are the next two
    min_return: float | None
    max_return: float | None
    mean_length: float
    terminated: int  # counts of episodes, as are the next two
    truncated: int
    without_final_observation: int
    tasks: list[str]
    behaviours: list[str]
    model_labelled: int = 0  # counts of episodes, as are the next two
    synthetic: int = 0
    relabelled: int = 0


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One episode of T steps. Observations and actions nest as their spaces do, with time as axis 0."""

    id: str
    observations: Any  # T + 1, or T where the source did not give the last one
    actions: Any  # None in a dataset without actions
    rewards: np.ndarray | None
    terminations: np.ndarray
    truncations: np.ndarray
    infos: dict[str, np.ndarray]  # T; masked arrays where steps lack one
    task: str | None
    behaviour: str | None
    seed: int | None
    tags: Mapping[str, Tag]

    def __len__(self) -> int:
        return len(self.terminations)


class Dataset:
    """One version of a dataset. Later commits never change it, and all its readers keep one order."""

    def __init__(self, contents: Contents) -> None:
        self.name, self._contents = contents.name, contents

    def __repr__(self) -> str:
        return f"<Dataset {self.ref}: {len(self):,} episodes, {self.steps:,} steps>"

    def _repr_html_(self) -> str:
        """Return what Jupyter shows: the summary, and the first episodes."""
        schema = self.schema
        facts = asdict(self.summary()) | {"env": schema.env}
        facts |= {
            "observations": describe(schema.observation_space),
            "actions": describe(schema.action_space),
        }
        return views.html(facts, self.table())

    def __len__(self) -> int:
        return self._contents.version.episodes

    @property
    def steps(self) -> int:
        """The number of steps in all episodes. `len` gives the number of episodes."""
        return self._contents.version.steps

    @property
    def version(self) -> str:
        """The version's id, which is a hash of its contents."""
        return self._contents.version.id

    @property
    def ref(self) -> str:
        """The text "name@version", with which `Lake.open` gives this version again."""
        return self._contents.ref

    @property
    def schema(self) -> Schema:
        """The dataset's spaces, env and reference scores."""
        return self._contents.schema

    def table(self) -> pl.DataFrame:
        """Return a row per episode, with its tags and the last value of each scalar info. Reads no steps."""
        return public_table(self._contents.ordered)

    def summary(self) -> DatasetSummary:
        """Return the counts and returns that `dataset show` prints."""
        members = self._contents.members
        table = public_table(members)
        returns = members["episode_return"].drop_nulls().sort().to_numpy()  # sorted, for one exact mean
        return DatasetSummary(
            name=self.name,
            version=self.version,
            episodes=len(self),
            steps=self.steps,
            mean_return=float(returns.mean()) if returns.size else None,
            min_return=float(returns[0]) if returns.size else None,
            max_return=float(returns[-1]) if returns.size else None,
            mean_length=self.steps / len(self),
            terminated=int(members["terminated"].sum()),
            truncated=int(members["truncated"].sum()),
            without_final_observation=len(self) - int(members["has_final_observation"].sum()),
            tasks=sorted(members["task"].drop_nulls().unique()),
            behaviours=sorted(members["behaviour"].drop_nulls().unique()),
            model_labelled=int(has_provenance(table, MODEL_LABELLED).sum()),
            synthetic=int(has_provenance(table, SYNTHETIC).sum()),
            relabelled=int(has_provenance(table, RELABELLED).sum()),
        )

    def check(self) -> list[str]:
        """Return a warning for each sentinel, outlier, stuck sensor, near-duplicate label and leak found."""
        contents, checks = self._contents, DataChecks(self.schema)
        for name in ("task", "behaviour"):
            checks.add_labels(name, contents.members[name].unique())
        for kind in ("tag", "info"):
            for key, typed in label_columns(contents.members, kind).items():
                checks.add_labels(
                    f"the {kind} {key}", (value for column in typed for value in column.unique())
                )
        wanted = {name: contents.layout[name] for name in checks.leaves}
        for _, block in contents.blocks(steps=wanted, finals=False):
            checks.add_steps(block.lengths, block.steps)
        return checks.warnings()

    @checked
    def batches(self, ids: Iterable[str] | None = None) -> Iterator[EpisodeBatch]:
        """Yield all episodes, or those with `ids`, in bounded memory. Each batch has all the infos."""
        wanted = self._contents.ordered
        if ids is not None:
            wanted = wanted.filter(pl.col("id").is_in(pl.Series(list(ids), dtype=pl.String).implode()))
        for members, block in self._contents.blocks(wanted):
            yield from (batch for _, batch in to_batches(self.schema, members, block))

    def episodes(self) -> Iterator[Episode]:
        """Yield the episodes one at a time, in bounded memory."""
        for members, block in self._contents.blocks():
            for ids, batch in to_batches(self.schema, members, block):
                yield from _to_episodes(self.schema, ids, batch)

    def scan(self) -> pl.LazyFrame:
        """Return a lazy frame with a row per step and flat tensors. It decodes only the columns used."""
        return views.scan(self._contents)

    @checked
    def transitions(
        self,
        data_budget: float | None = None,
        cache_dir: str | Path | None = None,
        observation_keys: Sequence[str] | None = None,
    ) -> Transitions:
        """Return flat arrays. Over `data_budget` bytes they are mapped from files kept in `cache_dir`."""
        return decode(self._with_keys(observation_keys), data_budget, _path(cache_dir))

    @checked
    def torch(
        self,
        window: int | None = None,
        *,
        pad: bool = False,
        data_budget: float = 2**30,
        cache_dir: str | Path | None = None,
        observation_keys: Sequence[str] | None = None,
    ) -> "TorchDataset":
        """Return a dataset for PyTorch's DataLoader: transitions, or windows of that many consecutive steps.

        A window stays within its episode. One that is too short is padded with zeros, which `mask` marks as
        False; with `pad`, a window starts at every step. What exceeds `data_budget` bytes is read from files,
        which `cache_dir` keeps for the next time.
        """
        from .query.torch_dataset import TorchDataset  # reading a lake needs no torch

        return TorchDataset(self._with_keys(observation_keys), window, pad, data_budget, _path(cache_dir))

    @checked
    def to_d4rl(self, *, next_observations: bool | None = None) -> dict[str, Any]:
        """Return D4RL's observations, actions, rewards, terminals, timeouts and next_observations.

        By default every step is there, and `next_observations` only if all of them are known. With
        `next_observations=True`, as in D4RL's `qlearning_dataset`, a last step whose successor is unknown is
        left out, unless it terminated: then zeros follow it. `timeouts` marks each end that is not terminal.
        """
        data = self.transitions()
        if next_observations is None:
            next_observations = bool(data.has_final_observation.all())
        return views.d4rl_arrays(data, next_observations)

    def duckdb_query(self) -> str:
        """Return SQL for the rows of `scan`. It names files, so it holds until `gc` follows a `compact`."""
        return views.duckdb_query(self._contents)

    @checked
    def snapshot(self, path: str | Path) -> Path:
        """Copy this version into a folder of its own, which `Lake.open` takes in place of a name."""
        write_snapshot(self._contents, Path(path).expanduser().resolve())
        return Path(path)

    def _with_keys(self, keys: Sequence[str] | None) -> Contents:
        return replace(self._contents, observation_keys=tuple(keys)) if keys else self._contents


def _path(folder: str | Path | None) -> Path | None:
    return None if folder is None else Path(folder).expanduser().absolute()


@dataclass(frozen=True)
class Appended:
    """The result of an append: the new head, and counts of episodes."""

    dataset: Dataset
    added: int
    duplicates: int  # offered, but there already, if perhaps with other labels
    dropped: int


def contents_of(dataset: Dataset) -> Contents:
    """Return a dataset's stored form, which is no part of the public interface."""
    return dataset._contents


def to_batches(
    schema: Schema, members: pl.DataFrame, block: EpisodeBlock
) -> Iterator[tuple[list[str], EpisodeBatch]]:
    """Yield the ids and a batch for each run of episodes that share task, behaviour and source."""
    runs = members.select(pl.struct("task", "behaviour", "source").rle_id()).to_series().to_numpy()
    offsets = offsets_of(np.bincount(runs)).tolist()
    for run in map(slice, offsets, offsets[1:]):
        yield members["id"][run].to_list(), _batch(schema, members[run], block.part(run))


def _batch(schema: Schema, members: pl.DataFrame, block: EpisodeBlock) -> EpisodeBatch:
    infos = {name: rows for name, rows in block.steps.items() if name.startswith(INFO)}
    return EpisodeBatch(
        lengths=block.lengths,
        observations=by_path("observation", schema.observation_space, block.steps),
        actions=by_path("action", schema.action_space, block.steps) if schema.action_space else None,
        rewards=block.steps.get(REWARD),
        terminated=members["terminated"].to_numpy(),
        truncated=members["truncated"].to_numpy(),
        final_observations=by_path("observation", schema.observation_space, block.finals),
        has_final_observation=members["has_final_observation"].to_numpy(),
        origins=members["origin"].to_list(),
        infos={name.removeprefix(INFO): _plain_if_whole(rows) for name, rows in infos.items()},
        seeds=members["seed"].to_list(),
        tags=tags_of(members),
        task=members["task"][0],
        behaviour=members["behaviour"][0],
        source=members["source"][0],
    )


def _plain_if_whole(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(str) if rows.dtype == object else rows
    return rows if np.ma.is_masked(rows) else np.ma.getdata(rows)


def _to_episodes(schema: Schema, ids: list[str], batch: EpisodeBatch) -> Iterator[Episode]:
    offsets = batch.offsets.tolist()
    terminations = on_last_steps(batch.terminated, batch.offsets)
    truncations = on_last_steps(batch.truncated, batch.offsets)
    for index, rows in enumerate(map(slice, offsets, offsets[1:])):
        final = slice(index, index + int(batch.has_final_observation[index]))
        observations = {
            path: np.concatenate([values[rows], batch.final_observations[path][final]])
            for path, values in batch.observations.items()
        }
        actions = {path: values[rows] for path, values in (batch.actions or {}).items()}
        yield Episode(
            id=ids[index],
            observations=nest(schema.observation_space, observations),
            actions=nest(schema.action_space, actions) if schema.action_space else None,
            rewards=None if batch.rewards is None else batch.rewards[rows],
            terminations=terminations[rows],
            truncations=truncations[rows],
            infos={name: _plain_if_whole(values[rows]) for name, values in batch.infos.items()},
            task=batch.task,
            behaviour=batch.behaviour,
            seed=batch.seeds[index] if batch.seeds else None,
            tags=batch.tags[index] if batch.tags else {},
        )
