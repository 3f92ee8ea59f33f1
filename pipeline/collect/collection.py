"""A collection from config to commits.

An episode's origin names its env, behaviour and number, and fixes its values. So whatever the dataset
already holds is skipped: that is how a collection resumes, repeats and grows. The user's code may change
under one name, so an episode that it played is skipped only while that code's digest holds. Otherwise it is
played again, and replaces the stored one if they differ.
"""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl
from pydantic import JsonValue

from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError, suggest
from ..core.events import note, progress
from ..core.parallel import parallel_map
from ..core.schema import EnvSpec, ReferenceScores, Schema
from ..envs.factory import describe_env, env_code, env_maker
from ..envs.lockstep import Lockstep, episode_seeds
from ..lake import Dataset, Lake
from ..lake.versions.commits import appended_schema
from .config import BEHAVIOURS, TRAINER_SETTINGS, CollectConfig
from .history import OnStep, load_buffer
from .identity import user_code
from .network import ActionHead
from .parts import (
    BufferedPart,
    Part,
    PlayedPart,
    check_policy,
    class_part,
    policy_part,
    random_part,
    trained_parts,
)
from .playing import CLIPPED_TAG, ActionNoise, EpisodeJob, run_job
from .trained import TrainedBehaviour, trained_behaviour

if TYPE_CHECKING:
    from ..policy import Policy


STEPS_PER_JOB, EPISODES_PER_JOB = 4000, 16  # at most
# By size and not by the clock, so that equal collections make equal files.
STEPS_PER_COMMIT, BYTES_PER_COMMIT = 50_000, 64 << 20


def check(config: CollectConfig) -> Schema:
    """Raise for what is wrong with a config, without training or collecting. Returns the env's schema."""
    schema = describe_env(config.env, config.env_args, config.time_limit)
    actions = schema.action_space
    if config.behaviour in TRAINER_SETTINGS:
        ActionHead(actions)
    elif config.names_class:
        class_part(config)
    if config.noise:
        ActionNoise(actions, config.noise)
    return schema


def code_of(config: CollectConfig) -> list[object]:
    """Return what stands for a collection's env and behaviour in a digest of code."""
    return [env_code(config.env), config.env_args, config.behaviour, config.settings]


def collect(
    lake: Lake,
    into: str,
    config: CollectConfig,
    *,
    workers: int = 1,
    cache_dir: Path,
    policy: "Policy | None" = None,
) -> Dataset:
    """Make the dataset `into` hold the config's episodes. `policy` is the one that the config names."""
    schema = check(config)
    assert schema.env is not None
    policy = _checked_policy(config, schema, policy)
    code = user_code(*code_of(config))
    played = cache_dir / "collected" / code if code else None
    committer = Committer(lake, into, schema, config.model_dump(mode="json"), played)
    if config.behaviour in TRAINER_SETTINGS:
        trained = train(config, schema, cache_dir, policy, partial(progress, f"Training {config.behaviour}"))
        committer.use_references(trained.record.references)
        parts = trained_parts(config, trained, policy)
    else:
        parts = [_given_part(config, policy)]
    total = sum(part.episodes for part in parts)
    if total < config.episodes:
        note(f"The training buffer up to the medium checkpoint has only {total:,} episodes.")
    wanted = [(part, _origins(part, schema.env, config.seed)) for part in parts]
    missing = [(part, committer.missing(origins)) for part, origins in wanted]
    if any(origins for _, origins in missing):
        with Lockstep(env_maker(schema.env, trusted=True), 1) as envs:
            envs.check_seeding(config.seed, schema.env, "its episodes cannot be collected again")
    first = total - sum(len(origins) for _, origins in missing) + 1
    with closing(_episodes(missing, schema.env, config.seed, workers)) as episodes, committer:
        for done, episode in enumerate(episodes, first):
            committer.add(episode)
            progress(f"Collecting {into}", done, total)
    return lake.open(into)


def train(
    config: CollectConfig,
    schema: Schema,
    cache_dir: Path,
    guide: "Policy | None" = None,
    on_step: OnStep = lambda done, total: None,
) -> TrainedBehaviour:
    assert schema.env is not None
    settings = TRAINER_SETTINGS[config.behaviour].model_validate(config.settings)
    make = env_maker(schema.env, trusted=True)
    return trained_behaviour(config.behaviour, settings, make, schema, cache_dir, on_step, guide)


def _checked_policy(config: CollectConfig, schema: Schema, policy: "Policy | None") -> "Policy | None":
    if (name := config.saved_policy) is None:
        return None
    if policy is None:
        known = suggest(name, BEHAVIOURS)
        raise ConfigError(f"{name!r} is not a behaviour, module:Class or saved policy. {known}")
    check_policy(config, policy, schema)
    return policy


def _given_part(config: CollectConfig, policy: "Policy | None") -> Part:
    if policy:
        return policy_part(config, policy)
    return class_part(config) if config.names_class else random_part(config)


def _origins(part: Part, env: EnvSpec, seed: int) -> dict[int, str]:
    """By episode number. Those of a smaller collection are among those of a larger one."""
    stem = f"{env} limit={env.time_limit} {part.label}@{part.identity}"
    if isinstance(part, BufferedPart):
        chosen = np.random.default_rng(seed).permutation(part.available)[: part.episodes]
        return {number: f"{stem} #{number}" for number in sorted(chosen.tolist())}
    return {number: f"{stem} noise={part.noise} seed={seed} #{number}" for number in range(part.episodes)}


def _episodes(
    missing: list[tuple[Part, dict[int, str]]], env: EnvSpec, seed: int, workers: int
) -> Generator[EpisodeBatch, None, None]:
    jobs: list[EpisodeJob] = []
    for part, origins in missing:
        if isinstance(part, BufferedPart):
            yield from load_buffer(part.buffer, origins, part.label)
        else:
            jobs += _jobs(part, origins, env, seed)
    unstored: set[str] = set()
    for episodes, keys in parallel_map(run_job, jobs, workers):
        unstored |= keys
        yield from episodes
    if unstored:
        note(f"The infos {sorted(unstored)} were left out where they are not numbers or text of one shape.")


def _jobs(part: PlayedPart, origins: dict[int, str], env: EnvSpec, seed: int) -> list[EpisodeJob]:
    """Cut by episode number, not by worker, in case the env or the behaviour remembers earlier episodes."""
    size = min(max(STEPS_PER_JOB // (env.time_limit or 1000), 1), EPISODES_PER_JOB)
    groups: dict[int, dict[str, int]] = {}
    for number, reset_seed in zip(origins, episode_seeds(seed, "collect", origins), strict=True):
        groups.setdefault(number // size, {})[origins[number]] = reset_seed
    make = env_maker(env, trusted=True)
    return [EpisodeJob(make, part.make_behaviour, part.label, part.noise, seeds) for seeds in groups.values()]


class Committer:
    """Leaving its `with` block commits the finished episodes, also after Ctrl-C or a fault in the env.

    The file `played` lists the ids of the episodes that the user's code gave in its present form.
    """

    def __init__(
        self,
        lake: Lake,
        name: str,
        schema: Schema,
        details: dict[str, JsonValue],
        played: Path | None,
        operation: str = "collect",
    ) -> None:
        self._lake, self._name, self._schema, self._details = lake, name, schema, details
        self._held: set[str] = set()
        self._waiting: list[EpisodeBatch] = []
        self._steps = self._bytes = self._clipped = self._replaced = 0
        self._played, self._operation = played, operation
        if name in lake:
            head = lake.open(name)
            self._schema = appended_schema(name, head.schema, schema)  # refuses before any training
            held = head.table()
            if played:
                held = held.filter(pl.col("id").is_in(played.read_text().split() if played.exists() else []))
            self._held = set(held["origin"])

    def use_references(self, measured: ReferenceScores) -> None:
        """Store the reference scores, unless the dataset has some: its scores must stay comparable."""
        if measured.expert <= measured.random:
            note(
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
            self.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.commit()
        if self._clipped:
            note(f"{self._clipped:,} actions were out of range. The env got them clipped, as stored.")
        if self._replaced:
            note(
                f"{self._replaced:,} episodes came out differently, as after an edit of the env or the "
                "behaviour, and replaced the stored ones. Earlier versions of the dataset keep those."
            )

    def commit(self) -> None:
        """Commit the episodes that are waiting."""
        episodes, self._waiting, self._steps, self._bytes = self._waiting, [], 0, 0
        if not episodes:
            return
        origins = [origin for episode in episodes for origin in episode.origins]

        def ids_in(dataset: Dataset) -> pl.Series:
            return dataset.table().filter(pl.col("origin").is_in(origins))["id"]

        append = partial(self._lake.append, operation=self._operation, details=self._details)
        appended = append(self._name, self._schema, episodes, drop=ids_in if self._played else None)
        if self._played:
            self._replaced += appended.dropped
            self._played.parent.mkdir(parents=True, exist_ok=True)
            with self._played.open("a") as file:
                file.writelines(f"{id_}\n" for id_ in ids_in(appended.dataset))
