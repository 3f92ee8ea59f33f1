"""Finding the runs of steps in a file, however it nests them.

The layouts are flat arrays, a dict or group for each episode, a dict or tuple for each step, a list of
episodes under each name, stacked episodes (episode, step, ...), and several envs (step, env, ...).
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count, pairwise
from typing import Any

import numpy as np

from .arrays import Leaves, as_array, flags, is_sized, members, optional, row_bytes, row_count, take, tensors
from .base import Request, Source
from .errors import ExpansionLimit, MalformedError, check_depth, errors_at
from .logs.spec import LogSpec
from .named_arrays import BOUNDS, FLAGS, IDS, NamedArrays, assign_roles, per_row, stated_ends
from .roles import array_roles, natural, role_of

Run = tuple[Mapping[Any, Any], bool]  # arrays, and whether they are one episode
_VISIT_BYTES = 256  # what a visit to a member counts for, since a pickle can list one member many times


def find_runs(content: Any, source: Source, request: Request) -> Iterator[NamedArrays]:
    """Yield the named arrays in nested dicts and lists, each an episode or a flat run of several."""
    limit = ExpansionLimit(source.size)
    numbers, found = count(), False
    for group in groups(content, request.spec, limit):
        for arrays, is_episode in _runs(_with_time_outs(_with_next(group[0])), group[1], request):
            found, number = True, next(numbers) if is_episode else None
            if group[1] and isinstance(arrays, dict):
                with errors_at(f"{source.name}, episode {number}"):
                    limit.spend(sum(getattr(value, "nbytes", 0) for value in arrays.values()))
            yield NamedArrays(arrays, source, number)
    if not found:
        yield NamedArrays(named(content), source)  # which is refused with a spec to start from


def named(content: Any) -> Mapping[Any, Any]:
    """Return the arrays that a draft of a spec describes: the file's, or those of its first episode."""
    if isinstance(content, list | tuple | Iterator):
        first: Any = next(iter(content), {})
        return named(_by_position(content if isinstance(content, tuple) and not _is_nested(first) else first))
    if not isinstance(content, Mapping):
        raise MalformedError("it must hold named arrays, or a list of episodes or of steps.")
    if content and all(str(name)[-1:].isdigit() for name in content):
        first = content[next(iter(content))]
        return first if isinstance(first, Mapping) else content
    return content


def groups(
    content: Any, spec: LogSpec, limit: ExpansionLimit, listed: bool = False, depth: int = 0
) -> Iterator[Run]:
    """Search for the dicts that name observations or actions. One in a list, or numbered, is an episode."""
    check_depth("the file", depth)
    limit.spend(_VISIT_BYTES)
    if isinstance(content, np.ndarray) and content.dtype == object:
        content = content.tolist()
    if isinstance(content, tuple) and content and not _is_nested(content[0]):
        content = _by_position(content)
    if isinstance(content, Mapping):
        if _names_steps(content, spec):
            yield content, listed
            return
        beside = _over(content, content["meta"]) if isinstance(content.get("meta"), Mapping) else content
        bounds = {name: beside[name] for name in beside if role_of(str(name)) in BOUNDS}
        for name in sorted(content, key=lambda name: natural(str(name))):
            for arrays, is_episode in groups(content[name], spec, limit, str(name)[-1:].isdigit(), depth + 1):
                yield (arrays if is_episode else _over(bounds, arrays)), is_episode
    elif isinstance(content, Iterator):
        yield from ((record, True) for record in content)
    elif isinstance(content, list | tuple) and content and _is_nested(content[0]):
        records = [_by_position(each) for each in content]
        if _names_steps(records[0], spec) and are_steps(records, spec):
            yield _transposed(records), listed
        elif _names_steps(records[0], spec):
            yield from ((_checked(record, index), True) for index, record in enumerate(records))
        else:
            yield from chain.from_iterable(groups(each, spec, limit, True, depth + 1) for each in content)


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


def _over(*layers: Any) -> Mapping[Any, Any]:
    """Join mappings without reading their arrays."""
    return ChainMap(*layers)


def _names_steps(content: Any, spec: LogSpec) -> bool:
    if not isinstance(content, Mapping):
        return False
    if not spec.observation:
        return not array_roles(tuple(map(str, content))).keys().isdisjoint(("observation", "action"))
    with suppress(MalformedError):
        return bool(assign_roles(content, spec))
    return False


def _checked(record: Any, index: int) -> Mapping[Any, Any]:
    if not isinstance(record, Mapping):
        raise MalformedError(f"its entry {index} must be a dict of arrays, as the first is.")
    return record


def _transposed(records: Sequence[Any]) -> dict[Any, Any]:
    """A flag that only the steps which end an episode have is unset on the others."""
    names = dict.fromkeys(name for index, record in enumerate(records) for name in _checked(record, index))
    columns = {}
    for name in names:
        if role_of(str(name)) in FLAGS:
            columns[name] = [record.get(name, False) for record in records]
        elif missing := [index for index, record in enumerate(records) if name not in record]:
            if role_of(str(name)) in ("observation", "action", "reward"):
                raise MalformedError(f"step {missing[0]} has no {name!r}.")
        else:
            columns[name] = [record[name] for record in records]
    roles = {
        role: found[0] for role, found in array_roles(tuple(map(str, columns))).items() if len(found) == 1
    }
    if (seen := roles.get("observation")) in columns:  # Gymnasium's `reset` returns an info too
        columns[seen] = [each[0] if _is_reset(each) else each for each in columns[seen]]
    if (later := roles.get("next_observation")) in columns and any(each is None for each in columns[later]):
        columns["has_next_observation"] = known = [each is not None for each in columns[later]]
        columns[later] = [
            pair[is_known] for *pair, is_known in zip(columns[seen], columns[later], known, strict=True)
        ]
        if roles.keys().isdisjoint(FLAGS):
            columns["done"] = [not is_known for is_known in known]
    return columns


def _is_reset(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict) and is_sized(value[0])


def _by_position(record: Any) -> Any:
    """A tuple starts with observation and action. The next observation is what has the first one's shape."""
    is_step = (
        isinstance(record, list) and len(record) > 2 and is_sized(record[0]) and not is_sized(record[-1])
    )
    if not (is_step or isinstance(record, tuple)):
        return record
    with suppress(MalformedError):
        alike = [value is None or _shape(value) == _shape(record[0]) for value in record[2:4]]
        if len(record) <= 6 and alike in ([False], [False, True], [True, False]):
            middle = ["next_obs", "reward"] if alike[0] else ["reward", "next_obs"]
            has_both = len(record) == 6 and not isinstance(record[5], Mapping)
            ends = ["terminated", "truncated"] if has_both else ["done", "info"]
            return dict(zip(["obs", "action", *middle, *ends], record, strict=False))
    return {f"column {at}": value for at, value in enumerate(record, 1)}


def _with_next(arrays: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """TorchRL keeps all that follows an action, the reward and the flags too, in a group called `next`."""
    if not isinstance(later := arrays.get("next"), Mapping):
        return arrays
    outcomes = ("reward", *FLAGS)
    return {name: arrays[name] for name in arrays if name != "next"} | {
        name if role_of(str(name)) in outcomes else f"next_{name}": later[name] for name in later
    }


def _with_time_outs(arrays: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Before Gymnasium, only a step's info told a time-out from an end."""
    infos = optional(arrays, "info", "infos") if isinstance(arrays, dict) else None
    if not isinstance(infos, list) or "truncated" in array_roles(tuple(map(str, arrays))):
        return arrays
    timed_out = [isinstance(info, dict) and bool(info.get("TimeLimit.truncated")) for info in infos]
    return {**arrays, "truncated": timed_out} if any(timed_out) else arrays


def are_steps(records: Sequence[Mapping[Any, Any]], spec: LogSpec) -> bool:
    """Say whether each record is one step, and not an episode with an array under each name."""
    sample = [assign_roles(each, spec)[0] for each in records[:20] if _names_steps(each, spec)]
    if any(_is_reset(values.get("observation")) for values in sample):
        return True
    seen, acted = ([_shape(values.get(role)) for values in sample] for role in ("observation", "action"))
    marks = [_shape(values[role]) for values in sample for role in ("reward", *FLAGS) if role in values]
    if any(shape[:1] > (1,) for shape in marks):
        return _are_vector_steps(sample)
    if not all(one and other and 0 <= one[0] - other[0] <= 1 for one, other in zip(seen, acted, strict=True)):
        return True
    if "reward" in sample[0] and not is_sized(sample[0]["reward"]):
        return len(acted[0]) == 1 or acted[0][0] == 1
    if max(acted)[0] == 1 and any(
        not np.any(values[flag]) for values in sample for flag in values.keys() & FLAGS
    ):
        return len(sample) > 1 and all(values.keys() & {"done", "terminated"} for values in sample)
    return len(seen[0]) == len(acted[0]) == 1 and len(set(acted)) == 1 and not any(marks)


def _are_vector_steps(sample: list[dict[str, Any]]) -> bool:
    """The steps of a vector env look like episodes, but each leads to the next record's observations."""
    pairs = [(one.get("next_observation"), other["observation"]) for one, other in pairwise(sample)]
    if not pairs or any(_shape(one) != _shape(other) or len(_shape(one)) < 2 for one, other in pairs):
        return False
    firsts = [(_first_leaf(one), _first_leaf(other)) for one, other in pairs]
    across = np.mean([(one == other).mean() for one, other in firsts])
    return bool(across > max(0.5, (firsts[0][0][:-1] == _first_leaf(sample[0]["observation"])[1:]).mean()))


def _first_leaf(value: Any) -> Any:
    return as_array(next(iter(members(value, "an array").values()), None), "an array")


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(_first_leaf(value).shape)


def _runs(arrays: Mapping[Any, Any], is_episode: bool, request: Request) -> Iterator[Run]:
    if is_episode:
        yield arrays, True
        return
    values, _ = assign_roles(arrays, request.spec)
    if "observation" not in values or "action" not in values:
        yield arrays, False
    elif isinstance(listed := values["action"], list) and len({_length(each) for each in listed}) > 1:
        whole = {name: value for name, value in arrays.items() if _length(value) == len(listed)}
        yield from (({name: value[at] for name, value in whole.items()}, True) for at in range(len(listed)))
    else:
        arrays = (
            {
                name: _converted(arrays[name]) if isinstance(arrays[name], list) else arrays[name]
                for name in arrays
            }
            if isinstance(listed, list)
            else arrays
        )
        values, _ = assign_roles(arrays, request.spec)
        yield from (
            _stacked(arrays, values, request) if _is_stacked(values) else _flat(arrays, values, request)
        )


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list | np.ndarray) and is_sized(value) else None


def _converted(value: Any) -> Any:
    """As arrays, once. What cannot be is left to be refused or left out later, by its role."""
    try:
        return Leaves({path: as_array(leaf, path) for path, leaf in members(value, "an array").items()})
    except MalformedError:
        return value


def _is_stacked(values: Mapping[str, Any]) -> bool:
    seen, acted = _shape(values["observation"]), _shape(values["action"])
    if min(len(seen), len(acted)) < 2 or not all(0 <= seen[axis] - acted[axis] <= 1 for axis in (0, 1)):
        return False
    marks = [_shape(values[role]) for role in ("reward", *FLAGS) if role in values]
    return acted[1] > 1 and (
        acted[:2] in [shape[:2] for shape in marks]
        if marks
        else len(seen) > 2
        and (len(acted) > 2 or (_first_leaf(values["action"]).dtype.kind != "f" and seen[:2] != acted[:2]))
    )


def _leaves(arrays: Mapping[Any, Any], rows: Sequence[int]) -> dict[Any, Leaves]:
    """The arrays that have one of these numbers of rows."""
    found = {}
    for name in arrays:
        if isinstance(columns := _converted(arrays[name]), Leaves):
            found[name] = Leaves(
                {at: each for at, each in columns.items() if each.shape and each.shape[0] in rows}
            )
    return {name: columns for name, columns in found.items() if columns}


def _unwrapped(columns: Mapping[str, Any]) -> Any:
    return columns[""] if "" in columns else Leaves(columns)


def _stacked(arrays: Mapping[Any, Any], values: Mapping[str, Any], request: Request) -> Iterator[Run]:
    shape = _shape(values["action"])[:2]
    axis = _time_axis(values, shape) if request.spec.time_axis is None else request.spec.time_axis
    if request.spec.time_axis is None:
        request.notes.say(
            f"The arrays were read as {shape[1 - axis]:,} {('envs', 'episodes')[axis]} of {shape[axis]:,} "
            f"steps; time_axis: {1 - axis} in a spec reads them the other way."
        )
    columns = _leaves(arrays, (shape[0], shape[0] + 1))
    if axis == 0:
        columns = {
            name: Leaves({at: each for at, each in group.items() if each.shape[1:2] == shape[1:]})
            for name, group in columns.items()
        }
        columns = {
            name: Leaves({at: each[:].swapaxes(0, 1) for at, each in group.items()})
            for name, group in columns.items()
            if group
        }
    for lane in range(shape[1 - axis]):
        own = {
            name: _unwrapped({at: each[lane : lane + 1][0] for at, each in group.items()})
            for name, group in columns.items()
        }
        yield _without_padding(own, shape[axis], request.spec)


def _time_axis(values: Mapping[str, Any], shape: tuple[int, ...]) -> int:
    """By a final observation, by where next observations recur, or by where the ends lie."""
    observations = _first_leaf(values["observation"])
    if observations.shape[:2] != shape:
        return int(observations.shape[1] > shape[1])
    rows = slice(min(200, max(2, (32 << 20) // row_bytes({"": observations}))))
    seen = observations[rows]
    if "next_observation" in values and len(seen) > 1:
        following = _first_leaf(values["next_observation"])[rows]
        down, across = (following[:-1] == seen[1:]).mean(), (following[:, :-1] == seen[:, 1:]).mean()
        if abs(down - across) > 0.2:
            return int(across > down)
    ended = np.zeros(shape, bool)
    for flag in values.keys() & FLAGS:
        if _shape(values[flag])[:2] == shape:
            ended |= _first_leaf(values[flag])[:].reshape(shape) != 0
    changes = [set(np.unique(np.diff(ended * 1, axis=axis))) - {0} for axis in (0, 1)]
    counts = [(ended.sum(axis) == 1).all() or changes[axis] == {1} for axis in (0, 1)]
    if len(seen) == 1 or "episode_length" in values or not ended.any() or counts[0] != counts[1]:
        return int(counts[1] or not counts[0] or "episode_length" in values) if len(seen) > 1 else 1
    down, across = (np.abs(np.diff(seen.astype(float), axis=axis)).mean() for axis in (0, 1))
    return int(across < down) if max(down, across) > 1.5 * min(down, across) else int(shape[1] >= shape[0])


def _without_padding(arrays: dict[Any, Any], rows: int, spec: LogSpec) -> Run:
    """Padding follows a stated length or an end, and is flagged throughout or has no observations."""
    values, _ = assign_roles(arrays, spec)
    ended = np.logical_or.reduce([flags(values.get(flag), flag, rows) for flag in FLAGS])
    length = first_end = int(ended.argmax()) + 1 if ended.any() else rows
    observations = _first_leaf(values["observation"])
    if "episode_length" in values and not is_sized(values["episode_length"]):
        length = int(values["episode_length"])
    elif (valid := per_row(values.get("valid"), rows)) is not None and (np.diff(valid != 0).sum() <= 1):
        length = int(np.count_nonzero(valid))
    elif not ended.any() and observations.dtype.kind == "f" and len(observations.shape) > 1:
        filled = np.flatnonzero(np.nan_to_num(observations[:]).reshape(len(observations), -1).any(1))
        length = int(filled[-1]) + 1 - (len(observations) - rows) if filled.size else rows
    elif (not ended[first_end:].all() and observations[first_end + (len(observations) > rows) :].any()) or (
        rows - first_end == 1
        and observations[first_end:].any()
        and not (observations[first_end] == observations[first_end - 1]).all()
    ):
        return arrays, False
    read = {name for role in ("episode_length", "valid") for name in array_roles(tuple(arrays)).get(role, ())}
    return _rows({name: value for name, value in arrays.items() if name not in read}, rows, 0, length), True


def _rows(
    arrays: Mapping[Any, Any], rows: int, start: int, stop: int, before: int = 0, more: int = 1
) -> dict[Any, Any]:
    """Slice steps out. Observations that have `more` rows keep a final one, and lie `before` rows later."""
    sliced = {name: value for name, value in arrays.items() if not is_sized(value)}
    for name, columns in _leaves(arrays, (rows, rows + more)).items():
        has_final = row_count(columns) > rows
        sliced[name] = _unwrapped(
            take(columns, slice(start + before, stop + before + 1) if has_final else slice(start, stop))
        )
    return sliced


def _flat(arrays: Mapping[Any, Any], values: dict[str, Any], request: Request) -> Iterator[Run]:
    rows = row_count(tensors(values["action"], "actions"))
    for name in ("index", "indices"):  # as NeoRL and imitation call the rows where episodes start
        if name in arrays and _shape(arrays[name]) < (rows,) and values.keys().isdisjoint(BOUNDS):
            values["episode_start"] = arrays[name]
            arrays = _over({"episode_starts": arrays[name]}, arrays)
    ids = [found for role in IDS if (found := per_row(values.get(role), rows)) is not None]
    if (
        ids
        and rows > 2
        and (ids[0][1:] != ids[0][:-1]).mean() > 0.5
        and _shape(values["observation"])[0] == rows
    ):
        order = np.argsort(np.unique(ids[0], return_inverse=True)[1], kind="stable")  # they are interleaved
        yield (
            {
                name: _unwrapped(take(take(group, slice(None)), order))
                for name, group in _leaves(arrays, [rows]).items()
            },
            False,
        )
        return
    per_step = [flag for flag in values.keys() & FLAGS if _shape(values[flag])[:1] == (rows,)]
    more = row_count(tensors(values["observation"], "observations")) - rows
    if not more and len(per_step) == len(values.keys() & FLAGS):
        yield arrays, False
        return
    ends = np.logical_or.reduce(
        [stated_ends(values, rows), *(flags(values[flag], flag, rows) for flag in per_step)]
    )
    offsets = [0, *(np.flatnonzero(ends[:-1]) + 1), rows]
    episodes, others = len(offsets) - 1, [values[flag] for flag in (values.keys() & FLAGS) - set(per_step)]
    if more not in (0, episodes) or any(_shape(flag)[:1] not in ((), (episodes,)) for flag in others):
        yield arrays, False
        return
    usual = array_roles(tuple(map(str, arrays))) | request.spec.named_roles()
    once = {
        usual[flag][0]: flags(values[flag], flag, episodes)
        for flag in values.keys() & FLAGS
        if flag not in per_step and is_sized(values[flag])
    }
    read = {"index", "indices", *once, *(name for role in BOUNDS for name in usual.get(role, ()))}
    steps = {name: arrays[name] for name in arrays if name not in read}
    for index, (start, stop) in enumerate(pairwise(offsets)):
        own = _rows(steps, rows, start, stop, index, more)
        yield own | {name: flagged[index] for name, flagged in once.items()}, True
