"""The one step from named arrays to episodes, in which every reader of arrays ends.

It gives each array its role, finds where episodes end and why, and checks that against the observations.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import suggest
from . import d4rl_catalogue, resets
from .arrays import (
    Leaves,
    as_array,
    flags,
    is_sized,
    members,
    per_step,
    row_count,
    row_shapes,
    scalar,
    step_infos,
    take,
    tensors,
    vector,
)
from .base import Notes, Request, Source
from .episodes import BATCH_BYTES, FlatSteps, cut, gathered
from .errors import MalformedError, check_rows, errors_at
from .images import resized
from .logs.spec import LogSpec
from .roles import VECTORS, array_roles, match, role_of

FLAGS = ("terminated", "truncated", "done")
BOUNDS = ("episode_start", "episode_end", "episode_length")
IDS = ("unit", "episode")
_NOT_INFOS = (*VECTORS, "reward", *FLAGS, "has_next_observation", "final_row", "infos")


@dataclass(frozen=True)
class NamedArrays:
    """Named arrays have a row per step, under the usual names or the spec's. They may still be on disk.

    A value is an array, a list, or a dict or tuple of those. Observations may have a row more, and a flag
    may be one value, which holds for the last row. `infos` is a dict of further values per step.
    """

    arrays: Mapping[str, Any]
    source: Source
    episode: int | None = None  # its number, if the arrays are one episode. Flags inside it then cut nothing.
    task: str | None = None
    seed: int | None = None
    tags: Mapping[str, Tag] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return self.source.name + ("" if self.episode is None else f", episode {self.episode}")


def to_batches(runs: Iterable[NamedArrays], request: Request) -> Iterator[EpisodeBatch]:
    """Turn named arrays into batches of episodes. `layouts.find_runs` finds them in a file of any layout."""
    return gathered(_cut_each(runs, request))


def _cut_each(runs: Iterable[NamedArrays], request: Request) -> Iterator[EpisodeBatch]:
    added = Counter[Source]()  # the episodes that have no number of their own
    has_final = None
    for run in runs:
        with errors_at(run.place):
            steps = flat_steps(run, request)
            if not (rows := len(steps.ends)):
                request.notes.count("episodes without steps skipped", run.episode is not None)
                continue
            if run.episode is None:
                steps = _without_unfilled_rows(_without_autoresets(steps, request), request.notes)
            else:  # the first episode settles this for all, so that one with a row missing stands out
                has_final = row_count(steps.observations) > rows if has_final is None else has_final
                check_rows("observations", row_count(steps.observations), rows + has_final)
            for batch in cut(steps, run.source, request.notes, (run.episode or 0) + added[run.source]):
                count = len(batch)
                added[run.source] += count
                yield replace(batch, task=run.task, seeds=[run.seed] * count, tags=[run.tags] * count)
            added[run.source] -= run.episode is not None


def assign_roles(arrays: Mapping[str, Any], spec: LogSpec) -> tuple[dict[str, Any], list[str]]:
    """Return the value of each role, by the spec's name for it or else the usual one, and the names left."""
    names = tuple(name for name in arrays if isinstance(name, str))
    named = {} if spec.needs_table else spec.named_roles()  # its names are then those of columns
    taken = {name for given in named.values() for name in given}
    chosen = {role: found for role, found in array_roles(names).items() if taken.isdisjoint(found)} | named
    if "observation" in named and "next_observation" not in named:  # the usual one may follow another
        chosen["next_observation"] = _successors(spec.observation, names)
    values, used = {}, set[str]()
    for role, wanted in chosen.items():
        found = {path: value for name in wanted for path, value in _find(arrays, name, role)}
        if role in VECTORS and len(found) > 1:
            values[role] = _side_by_side(found)
        elif found:
            values[role] = found if role == "infos" else next(iter(found.values()))
        if role in _NOT_INFOS and not (role == "done" and "terminated" in chosen):
            used.update(found)
    return values, [name for name in arrays if name not in used]


def _successors(observed: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    found = tuple(f"next_{name}" for name in observed)
    if all(name.partition("/")[0] in names for name in found):
        return found
    usual = array_roles(names)
    return usual.get("next_observation", ()) if usual.get("observation") == observed else ()


def _find(arrays: Mapping[str, Any], name: str, role: str) -> Iterator[tuple[str, Any]]:
    """A name may have wildcards, and be a path into groups."""
    if name in arrays:
        yield name, arrays[name]
        return
    names, (group, _, rest) = [str(key) for key in arrays], name.partition("/")
    if found := match(name, names):
        yield from ((key, arrays[key]) for key in found)
    elif rest and isinstance(arrays.get(group), Mapping):
        yield from _find(arrays[group], rest, role)
    else:
        raise MalformedError(f"there is no array {name!r} for {role}. {suggest(name, names)}")


def _side_by_side(parts: dict[str, Any]) -> Any:
    """Several columns of single numbers make a vector, as in a table. Anything else makes a Dict."""
    columns = {path: as_array(leaf, path) for path, leaf in members(parts, "the array").items()}
    if len(shapes := {tuple(column.shape) for column in columns.values()}) == 1 and len(min(shapes)) < 2:
        return np.stack([column[:] if column.shape else column for column in columns.values()], axis=-1)
    return Leaves({path.removeprefix("next_"): column for path, column in columns.items()})


def flat_steps(run: NamedArrays, request: Request) -> FlatSteps:
    """Check the arrays against each other, and mark the rows that end an episode."""
    spec, notes, is_episode = request.spec, request.notes, run.episode is not None
    values, others = assign_roles(run.arrays, spec)
    if "observation" not in values or ("action" not in values and not spec.observation):
        raise MalformedError(_needs_spec(run.arrays, "observations" if "action" in values else "actions"))
    observations = tensors(values["observation"], "observations")
    rewards = vector(values["reward"], "rewards") if "reward" in values else None
    actions = tensors(values["action"], "actions") if "action" in values else None
    rows = len(rewards) if rewards is not None else row_count(actions or observations)
    check_rows("actions", row_count(actions) if actions else rows, rows)
    if row_count(observations) != rows + 1:
        check_rows("observations", row_count(observations), rows)
    following = _next_observations(values.get("next_observation"), observations, rows)
    for group in filter(None, (observations, following)) if spec.image_size else ():
        group.update({path: resized(group[path], spec.image_size, spec.channels) for path in group})
    if following and row_count(observations) > rows:
        observations = take(observations, slice(rows))
    terminated, truncated = _reasons(values, rows, is_episode)
    ends, closing = _ends(values, terminated | truncated, observations, is_episode, notes), None
    if spec.single_step:
        ends, terminated = np.ones(rows, bool), ~truncated
    if "final_row" in values:
        closing = flags(values["final_row"], "is_last", rows)
        ends = (ends & ~np.append(closing[1:], False)) | closing
    # An action of NaN, before an episode's first step or after its last, makes its arrays equally long.
    is_padded = is_episode and 1 < rows == row_count(observations) and not following
    lacks_first, lacks_last = (is_padded and _is_nan(actions, row) for row in (0, rows - 1))
    closing = ends if lacks_last else closing
    if actions and (lacks_first or (spec.action and spec.action.belongs_to == "previous_row")):
        actions = {path: np.roll(column[:], -1, axis=0) for path, column in actions.items()}
        closing = np.append(ends[:-1], True)
    if rewards is not None and (lacks_first or (spec.reward and spec.reward.belongs_to == "previous_row")):
        rewards, closing = np.roll(rewards, -1), np.append(ends[:-1], True)
    known = values.get("has_next_observation")
    unknown = None if known is None else ~flags(known, "has_next_observation", rows)
    if row_count(observations) > rows and ends[:-1].any() and not is_episode:
        unknown = ends  # after an end, the row more may already be a new start
    has_bounds = is_episode or not values.keys().isdisjoint((*BOUNDS, "episode", "truncated", "final_row"))
    return FlatSteps(
        observations=observations,
        actions=actions,
        rewards=rewards,
        ends=ends if closing is None else ends | closing,
        terminated=terminated,
        truncated=truncated,
        closing=closing,
        next_observations=following,
        unknown_next=unknown,
        infos=_infos(run, values, others, rows, notes),
        time_limit=None if has_bounds or spec.single_step else _time_limit(run, request, bool(following)),
    )


def _is_nan(columns: Mapping[str, Any] | None, row: int) -> bool:
    first = next(iter((columns or {}).values()), None)
    return first is not None and first.dtype.kind == "f" and bool(np.isnan(first[row : row + 1]).all())


def _needs_spec(arrays: Mapping[str, Any], missing: str) -> str:
    from .logs.draft import array_spec  # it imports Polars

    return (
        f"none of its arrays is named like {missing}, so it needs a spec. Start from {array_spec(arrays)}, "
        "which --suggest prints in full, and pass it as --spec."
    )


def _next_observations(value: Any, observations: Mapping[str, Any], rows: int) -> dict[str, Any] | None:
    if value is None:
        return None
    columns = tensors(value, "next observations", rows)
    if row_shapes(columns) != row_shapes(observations):
        raise MalformedError("the next observations differ in shape from the observations.")
    return columns


def _reasons(values: Mapping[str, Any], rows: int, is_episode: bool) -> tuple[np.ndarray, np.ndarray]:
    """`done` is whichever kind of end the other flags do not claim, and above all a termination."""
    terminated, truncated, done = (flags(values.get(flag), flag, rows) for flag in FLAGS)
    is_told = "terminated" in values
    if not is_told and (going_on := per_row(values.get("continues"), rows)) is not None:
        is_told = "done" not in values or not (~done & (going_on == 0)).any()
        terminated = (going_on == 0) & is_told
    if is_told:
        truncated = truncated | (done & ~terminated)
    else:
        terminated = done & ~truncated
    if is_episode and "truncated" not in values and (is_told or "done" in values):
        truncated[-1:] = ~terminated[-1:]  # an episode that is over and did not terminate has timed out
    return terminated, truncated


def per_row(value: Any, rows: int) -> np.ndarray | None:
    """An array under a less telling name has its role only if it holds one value for each row."""
    column = per_step({"column": value}, rows)[0].get("column")
    return column[:].reshape(rows) if column is not None and np.prod(column.shape) == rows else None


def _ends(
    values: Mapping[str, Any],
    flagged: np.ndarray,
    observations: Mapping[str, Any],
    is_episode: bool,
    notes: Notes,
) -> np.ndarray:
    rows = len(flagged)
    if is_episode:
        ends = np.arange(rows) == rows - 1
        # A flag inside marks a success, say, unless the next row clears it and is plainly a reset.
        if (inside := np.flatnonzero(flagged[:-1] & ~flagged[1:])).size:
            ends[inside] = resets.leaps(take(observations, slice(None)), inside, inside) > resets.LEAP**2
        notes.count("end flags inside an episode ignored", (flagged & ~ends).sum())
        return ends
    ends = flagged | stated_ends(values, rows)
    if (repeats := (flagged[1:] & flagged[:-1]).sum()) and not flagged.all():
        notes.count("one-step episodes, made by end flags on consecutive rows", repeats)
        if "truncated" in values:
            notes.say(
                "If a flag stays set while a run goes on, as at AntMaze's goal, a spec with `terminated: "
                "null` keeps the runs whole."
            )
    return ends


def stated_ends(values: Mapping[str, Any], rows: int) -> np.ndarray:
    """Mark the last rows of episodes by their starts, ends, lengths or ids, or by a counter of steps."""
    ends = np.zeros(rows, bool)
    for role in (*IDS, "step", "counter", "time"):
        if (ids := per_row(values.get(role), rows)) is None or (ids == ids[:1]).all():
            continue
        if role in IDS:
            ends |= np.append(ids[1:] != ids[:-1], True)
        elif ids.dtype.kind != "U" and (advance := np.diff(ids.astype(float))).max() > 0:
            skips = (advance == 0) | (advance >= 1.5 * np.quantile(advance[advance > 0], 0.5))
            ends[:-1] |= (advance < 0) | (skips & (role != "time"))
    for role in values.keys() & BOUNDS:
        numbers = vector(values[role] if is_sized(values[role]) else [scalar(values[role])], role)
        if role != "episode_length" and len(numbers) == rows and numbers.max(initial=0) <= 1:
            ends |= np.append(numbers[1:], 1) != 0 if role == "episode_start" else numbers != 0
        elif rows:
            ends[_stops(role, numbers.astype(np.int64), rows) - 1] = True
    return ends


def _stops(role: str, numbers: np.ndarray, rows: int) -> np.ndarray:
    """The row after each episode. Ends may name an episode's last row or the one after it."""
    if role == "episode_length":
        stops = np.cumsum(numbers)
    elif role == "episode_start":
        stops = np.append(numbers, rows)
    else:
        stops = numbers + (numbers[-1:] == rows - 1)
    if not len(stops) or stops[-1] != rows or (np.diff(stops, prepend=0) < 0).any():
        raise MalformedError(f"its {role.replace('_', ' ')}s do not divide up its {rows:,} steps.")
    return stops[stops > 0]


def _infos(run: NamedArrays, values: Mapping[str, Any], others: list[str], rows: int, notes: Notes) -> Any:
    fields = dict(values.get("infos", {}))
    if run.episode is not None:
        fields |= {name: run.arrays[name] for name in others}
    else:
        fields |= {"infos": run.arrays["infos"]} if "infos" in others else {}
        read = {"infos", "metadata", "replaylake"}
        if unused := [
            name
            for name in map(str, others)
            if name not in read and role_of(name) in (None, *VECTORS, "reward")
        ]:
            notes.say(f"These arrays were not used: {', '.join(unused):.300}. `infos` in a spec keeps them.")
    infos = step_infos(fields, rows, notes) if fields else {}
    return {name.removeprefix("infos/"): column for name, column in infos.items()}


def _time_limit(run: NamedArrays, request: Request, sees_resets: bool) -> int | None:
    known = d4rl_catalogue.recognise([run.source])
    limit = request.usual_time_limit or (known.time_limit if known else None)
    if limit is None and not sees_resets:
        request.notes.say(
            "There is no `timeouts` array. If episodes also end at a time limit, give it with --env or "
            "--time-limit; otherwise they run into each other."
        )
    return limit


def _without_unfilled_rows(steps: FlatSteps, notes: Notes) -> FlatSteps:
    """A replay buffer that is saved before it is full ends in rows of nothing but zeros."""
    rows = used = len(steps.ends)
    columns = [*steps.observations.values(), *(steps.next_observations or {}).values()]
    if all(column.dtype.kind != "f" and len(column.shape) < 3 for column in columns):
        return steps  # zero is as usual a state as any other
    columns += [*(steps.actions or {}).values(), steps.terminated, steps.truncated]
    columns += [] if steps.rewards is None else [steps.rewards]
    size = 1
    while used:
        start = max(0, used - size)
        filled = np.any([column[start:used].reshape(used - start, -1).any(1) for column in columns], axis=0)
        if filled.any():
            used = start + int(np.flatnonzero(filled)[-1]) + 1
            break
        used, size = start, min(16 * size, 1 + BATCH_BYTES // steps.step_bytes)
    if not 0 < used < rows - 1:
        return steps
    notes.count(
        "rows of nothing but zeros dropped from the end, as a buffer that is not full has", rows - used
    )
    unfilled = np.arange(rows) >= used
    closing = unfilled if steps.closing is None else steps.closing | unfilled
    return replace(steps, closing=closing, ends=steps.ends | (np.arange(rows) >= used - 1))


def _without_autoresets(steps: FlatSteps, request: Request) -> FlatSteps:
    ended = steps.terminated | steps.truncated
    if steps.closing is not None or not ended[:-1].any():
        return steps
    if (mode := request.spec.autoreset) is None:
        stop = min(np.flatnonzero(ended)[:50][-1] + 3, len(ended))
        rows = slice(max(0, stop - min(resets.SAMPLE_ROWS, 3 + BATCH_BYTES // steps.step_bytes)), stop)
        following = steps.next_observations and take(steps.next_observations, rows)
        rewards = None if steps.rewards is None else steps.rewards[rows]
        mode = resets.find_autoreset(take(steps.observations, rows), following, rewards, ended[rows])
    if mode == "none":
        return steps
    request.notes.count(resets.AUTORESET[mode], ended[:-1].sum() if mode == "next_step" else ended.sum())
    if mode == "same_step":
        return replace(steps, unknown_next=ended)
    closing = np.append(False, ended[:-1])
    return replace(steps, closing=closing, ends=(steps.ends | closing) & ~np.append(closing[1:], False))
