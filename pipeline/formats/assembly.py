"""From the batches in each file to one `Reading`, fitted to the spaces and time limit that apply."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core.episodes import EpisodeBatch
from ..core.errors import ConfigError, DataError
from ..core.schema import EnvSpec, ReferenceScores, Schema
from ..core.spaces import Box, Discrete, Leaf, Space, describe, label, leaves
from ..lake import Dataset
from . import d4rl_catalogue, spaces
from .arrays import row_count, take
from .base import Notes, Reading, Request, Source
from .errors import errors_at
from .layouts import find_runs
from .named_arrays import to_batches

_SPACES = ("observation_space", "action_space")


def assemble(
    request: Request,
    parts: Sequence[Callable[[Request], Iterator[EpisodeBatch]]],
    declared: Schema | None = None,
) -> Reading:
    """Find the schema of the batches that `parts` yield. Each is called first for a sample, then for all."""
    quietly = replace(request, notes=Notes())
    found = _schema_of_data(request, (part(quietly) for part in parts))
    if action_space := _declared_actions(found.action_space, request):
        found = found.model_copy(update={"action_space": action_space})
    if declared is not None:
        schema = fitted(found, declared, request, "its metadata")
        schema = schema.model_copy(update={"env": declared.env, "references": declared.references})
    elif request.env is not None:
        schema = fitted(found, request.env, request, f"the env {request.env.env}")
    elif request.head is not None:
        schema = fitted(found, request.head.schema, request, f"the dataset {request.head.name!r}")
    else:
        batches = (batch for part in parts for batch in part(quietly))
        schema = found if action_space else _with_discrete_actions(found, batches)
        request.notes.say(
            f"The spaces come from the data, as nothing declares them: observations "
            f"{describe(schema.observation_space)}, actions {describe(schema.action_space)}. "
            "Name an env with --env to use its own, or declare the action in a spec."
        )
    if action_space and request.env is None:
        schema = schema.model_copy(update={"action_space": action_space})
    earlier = _EarlierReadings(request.sources)
    watched = (earlier.watch(batch) for part in parts for batch in part(request))
    return Reading(schema=schema, batches=watched, drop=earlier)


def assemble_files(
    request: Request,
    read: Callable[[Source, Request], Iterator[EpisodeBatch]],
    declare: Callable[[Source, Notes], Schema | None] | None = None,
) -> Reading:
    """Assemble files that are read one by one. Those that declare a schema must agree on it."""
    declared: dict[str, Schema] = {}
    for source in request.sources:
        with errors_at(source.name):
            if declare and (schema := declare(source, request.notes)) and schema not in declared.values():
                declared[source.name] = schema
    if len(declared) > 1:
        first, second, *_ = declared
        raise DataError(f"{first} and {second} declare different spaces or envs. Import them separately.")

    def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
        with errors_at(source.name):
            yield from read(source, request)

    parts = [partial(read_file, source) for source in request.sources]
    return assemble(request, parts, next(iter(declared.values()), None))


def read_arrays(arrays: Mapping[str, Any], request: Request) -> Reading:
    """Read arrays that are in memory, in any layout. The request's one source is a `MemorySource`."""
    (source,) = request.sources

    def batches(request: Request) -> Iterator[EpisodeBatch]:
        with errors_at(source.name):
            yield from to_batches(find_runs(arrays, source, request), request)

    return replace(conform(assemble(request, [batches]), request), drop=None)


def _schema_of_data(request: Request, streams: Iterator[Iterator[EpisodeBatch]]) -> Schema:
    samples = [sample for stream in streams if (sample := _sample(stream))]
    if not samples:
        raise DataError(f"{request.sources[0].name} holds no steps.")
    actions = [sample.actions for sample in samples if sample.actions is not None]
    rewards = [sample.rewards for sample in samples if sample.rewards is not None]
    is_single = all(column.dtype == np.float32 for column in rewards)
    with errors_at(request.sources[0].name):
        return Schema(
            observation_space=spaces.box_space(sample.observations for sample in samples),
            action_space=spaces.box_space(actions) if actions else None,
            reward_dtype=None if not rewards else "float32" if is_single else "float64",
        )


def _sample(stream: Iterator[EpisodeBatch]) -> EpisodeBatch | None:
    """The first batch's shapes and dtypes, without holding on to its rows."""
    if (batch := next(stream, None)) is None:
        return None
    no_rows = np.empty(0, int)
    return replace(
        batch,
        observations=take(batch.observations, no_rows),
        actions=batch.actions and take(batch.actions, no_rows),
        rewards=None if batch.rewards is None else batch.rewards[no_rows],
        final_observations={},
        infos={},
    )


def _declared_actions(found: Space | None, request: Request) -> Space | None:
    action = request.spec.action
    if action is None or not isinstance(found, Box):
        return None
    if action.is_continuous:
        return Box.of(found.shape or [1], np.promote_types(found.dtype, "float32"), *action.bounds)
    count = len(action.labels or ()) or action.choices
    return Discrete(n=count, labels=action.labels) if count else None


def _with_discrete_actions(schema: Schema, batches: Iterator[EpisodeBatch]) -> Schema:
    if schema.action_space is None or not spaces.integer_paths(schema.action_space):
        return schema
    actions = (reshape_batch(batch, schema).actions or {} for batch in batches)
    return schema.model_copy(update={"action_space": spaces.with_choices(schema.action_space, actions)})


class _EarlierReadings:
    """What the same sources gave before, with another time limit perhaps. This reading replaces it."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._files = [source for source in sources if not source.is_folder]
        self._from_folders: set[str] = set()

    def watch(self, batch: EpisodeBatch) -> EpisodeBatch:
        if not self._files:
            self._from_folders.update(batch.origins)
        return batch

    def __call__(self, head: Dataset) -> list[str]:
        table = head.table()
        origins = table["origin"]
        same_file = origins.str.replace(r"[^:]*$", "").is_in([source.origin("") for source in self._files])
        return table.filter(same_file | origins.is_in(list(self._from_folders)))["id"].to_list()


def conform(
    reading: Reading, request: Request, normalised_actions: bool = False, channels: str | None = None
) -> Reading:
    """Apply what holds for every format: the env's spaces, its time limit, and the checks of the data."""
    schema = _with_provenance(reading.schema, request)
    # A file that names its own env has its own time limit, and the dataset's is not held against it.
    limit = request.time_limit if schema.env else request.usual_time_limit
    if request.env is not None:
        schema = fitted(schema, request.env, request, f"the env {request.env.env}")
    schema = _with_channels(schema, request, channels)
    if request.head is not None:
        schema = _like_head(schema, request.head.schema)
    batches: Iterable[EpisodeBatch] = (reshape_batch(batch, schema) for batch in reading.batches)
    if limit is not None:
        batches = (_with_time_outs(batch, limit, request.notes) for batch in batches)
    elif schema.env is None:
        batches = _noting_equal_lengths(batches, request.notes)
    if normalised_actions:
        bounds = _finite_bounds(schema.action_space)
        batches = (_in_env_units(batch, bounds) for batch in batches)
    return replace(reading, schema=schema, batches=_noting_action_range(batches, schema, request.notes))


def fitted(found: Schema, given: Schema, request: Request, giver: str) -> Schema:
    """Return `found` with the spaces of `given`, widened so that no value changes."""
    widened = {}
    for field in _SPACES:
        space, ours = getattr(given, field), getattr(found, field)
        if space is None or ours is None:
            continue
        if not spaces.fits(space, ours):
            raise DataError(
                f"{request.sources[0].name}: its {field.removesuffix('_space')}s are {describe(ours)}, "
                f"but {giver} has {describe(space)}."
            )
        widened[field] = spaces.widened(space, ours)
    return found.model_copy(update=widened)


def reshape_batch(batch: EpisodeBatch, schema: Schema) -> EpisodeBatch:
    observations, actions = schema.observation_space, schema.action_space
    with errors_at(f"{batch.source} does not match the other files"):
        return replace(
            batch,
            observations=spaces.reshaped(observations, batch.observations),
            final_observations=spaces.reshaped(observations, batch.final_observations),
            actions=spaces.reshaped(actions, batch.actions) if actions and batch.actions else batch.actions,
        )


def _with_provenance(schema: Schema, request: Request) -> Schema:
    """The env and reference scores: what the user named, what the file says, or what D4RL published."""
    env, references = schema.env, schema.references
    if request.env is not None and request.env.env not in (None, env):
        named = request.env.env
        env, references = named, request.env.references or _references_in(named, schema, request)
    if known := d4rl_catalogue.recognise(request.sources):
        env = env or known.env
    published = known or (env and d4rl_catalogue.task_of(env))
    if references is None and published and (env is None or env.time_limit == published.time_limit):
        references = published.references
        request.notes.say(f"The reference scores are D4RL's for {published.name}.")
    return schema.model_copy(update={"env": env, "references": references})


def _references_in(named: EnvSpec, schema: Schema, request: Request) -> ReferenceScores | None:
    """The file's reference scores, unless the env that the user named is set up differently from its own."""
    own, references = schema.env, schema.references
    if references is None:
        return None
    has_other_arguments = own is not None and own.kwargs | named.kwargs != own.kwargs
    if has_other_arguments or references.time_limit not in (None, named.time_limit):
        request.notes.say(
            f"The file's reference scores are left out: they are for {own or 'its env'} with a time limit of "
            f"{references.time_limit}, not for {named} with {named.time_limit}."
        )
        return None
    if own is not None:
        request.notes.say(f"The file's reference scores, which are for {own}, are kept for {named}.")
    return references


def _with_channels(schema: Schema, request: Request, usual: str | None) -> Schema:
    """Channel order is declared, by the spec, the dataset or the format, and never guessed."""
    if request.head is not None:
        known = leaves(request.head.schema.observation_space).values()
        usual = next(filter(None, (getattr(leaf, "channels", None) for leaf in known)), None)

    def declared(leaf: Leaf, path: str) -> Leaf:
        if not (isinstance(leaf, Box) and leaf.dtype == "uint8" and len(leaf.shape) == 3):
            return leaf
        if (
            not (channels := request.spec.channels or leaf.channels or usual)
            and leaf.shape[0] < leaf.shape[2] > 16
        ):
            request.notes.say(
                f"If {label('observation', path)}, shaped {leaf.shape}, is an image with its channels first, "
                "import it with a spec that says `channels: first`."
            )
        return leaf.model_copy(update={"channels": channels})

    return schema.model_copy(update={"observation_space": spaces.mapped(schema.observation_space, declared)})


def _like_head(schema: Schema, head: Schema) -> Schema:
    """Take the head's dtypes where only they differ. The lake refuses any value that this would change."""
    update: dict[str, object] = {
        "env": schema.env or head.env,
        "references": head.references or schema.references,
        "reward_dtype": schema.reward_dtype and (head.reward_dtype or schema.reward_dtype),
    }
    for field in _SPACES:
        ours, theirs = getattr(schema, field), getattr(head, field)
        comparable = ours and theirs and spaces.fits(theirs, ours)
        if comparable and spaces.widened(theirs, ours) == spaces.widened(ours, theirs):
            update[field] = theirs
    return schema.model_copy(update=update)


def _with_time_outs(batch: EpisodeBatch, limit: int, notes: Notes) -> EpisodeBatch:
    """Gymnasium sets both flags when an episode fails on its last step, so those stay as they are."""
    timed_out = (batch.lengths == limit) & ~batch.truncated
    at_limit = f"at the time limit of {limit} steps"
    notes.count(f"terminal flags {at_limit} corrected to time-outs", (timed_out & batch.terminated).sum())
    notes.count(f"unmarked ends {at_limit} marked as time-outs", (timed_out & ~batch.terminated).sum())
    notes.count(f"episodes longer than the time limit of {limit} steps", (batch.lengths > limit).sum())
    return replace(batch, terminated=batch.terminated & ~timed_out, truncated=batch.truncated | timed_out)


def _noting_equal_lengths(batches: Iterable[EpisodeBatch], notes: Notes) -> Iterator[EpisodeBatch]:
    longest, terminal_lengths = 0, [np.empty(0, int)]
    for batch in batches:
        longest = max(longest, batch.lengths.max(initial=0))
        terminal_lengths.append(batch.lengths[batch.terminated & ~batch.truncated])
        yield batch
    if longest > 1 and (count := (np.concatenate(terminal_lengths) == longest).sum()) > 1:
        notes.say(
            f"{count:,} episodes are flagged terminal at exactly {longest} steps, and none is longer. "
            f"If that is a time limit, import with --env or --time-limit {longest}."
        )


def _finite_bounds(space: Space | None) -> Box:
    if not (isinstance(space, Box) and np.isfinite(space.bounds()).all()):
        raise ConfigError(
            f"Normalised actions need bounds to be mapped to, but the action space is {describe(space)}. "
            "Name an env with --env."
        )
    return space


def _in_env_units(batch: EpisodeBatch, space: Box) -> EpisodeBatch:
    low, high = space.bounds()
    scaled = (batch.actions or {})[""] * ((high - low) / 2) + (high + low) / 2
    return replace(batch, actions={"": scaled.astype(space.dtype)})


def _noting_action_range(
    batches: Iterable[EpisodeBatch], schema: Schema, notes: Notes
) -> Iterator[EpisodeBatch]:
    members = leaves(schema.action_space) if schema.action_space else {}
    bounds = {path: leaf.bounds() for path, leaf in members.items() if isinstance(leaf, Box)}
    largest = 0.0
    for batch in batches:
        if batch.actions and bounds and len(batch):
            outside = np.zeros(row_count(batch.actions), bool)
            for path, (low, high) in bounds.items():
                rows = batch.actions[path]
                outside |= ((rows < low) | (rows > high)).any(tuple(range(1, rows.ndim)))
                largest = max(largest, float(rows.max(initial=0)), -float(rows.min(initial=0)))
            notes.count("steps with an action outside the action space, kept unchanged", outside.sum())
        yield batch
    widest = max((np.abs(pair).max(initial=0) for pair in bounds.values()), default=0)
    if 0.9 < largest <= 1 < widest < np.inf:
        notes.say(
            f"The actions fill [-1, 1] but the action space is {describe(schema.action_space)}. "
            "If they were stored normalised, import with --normalised-actions."
        )
