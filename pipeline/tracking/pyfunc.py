"""Serving a policy: from what MLflow hands over (an array, a table, a mapping or records) to actions.

Nothing is kept between calls, so any worker of a server can answer. Registered models name this module as
their loader, so it must keep its name. It may need only the packages that `model_folder` requires.
"""

import math
import secrets
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from ..core.errors import ConfigError, DataError
from ..core.spaces import Box, Columns, Discrete, Leaf, Space, join, label, leaves, nest
from ..engine.data.goals import GoalSpace
from ..policy import Policy
from ..policy.inputs import PerEpisode
from ..policy.policy import PolicyState

_AUTHOR_DIGITS = 12  # of a fingerprint, which a float64 holds exactly


class _BadData(MlflowException, DataError):
    """The server answers 400 with an MlflowException's message, and hides any other in a traceback."""


class _BadParams(MlflowException, ConfigError):
    pass


class ServedPolicy:
    """The object that MLflow calls to serve a policy."""

    def __init__(self, policy: Policy, version: int | None = None) -> None:
        self.policy, self.version, self._fingerprint = policy, version, policy.fingerprint
        self._author = float(int(self._fingerprint[:_AUTHOR_DIGITS], 16))

    def predict(self, observations: Any, params: dict[str, Any] | None = None) -> np.ndarray | dict[str, Any]:
        """Return one action per row, or with the param `details` also its status, the version and a state.

        Rows are separate episodes, each at its start or at the param `state`. With the param `rewards` they
        are one episode so far, and `rewards[i]` is the reward that came with row i (0 for the first).
        A policy that samples does so afresh for new episodes, unless the param `seed` fixes them.
        """
        try:
            return self._answer(observations, params or {})
        except DataError as error:
            raise _BadData(str(error), BAD_REQUEST) from None
        except ConfigError as error:
            raise _BadParams(str(error), BAD_REQUEST) from None

    def _answer(self, observations: Any, params: dict[str, Any]) -> np.ndarray | dict[str, Any]:
        task = params.get("task_name") or params.get("task")
        observation_space, action_space = self.policy.spaces(task)
        columns = _read_request(observation_space, observations)
        rows, size = len(next(iter(columns.values()))), math.prod(action_space.shape)
        rewards, carried = (np.asarray(params.get(key, []), np.float64) for key in ("rewards", "state"))
        if rewards.size and len(rewards) != rows:
            raise DataError(f"A history needs one reward per observation, got {len(rewards)} for {rows}.")
        batch = 1 if rewards.size else rows
        applied = _read_applied(params, rows, size, is_history=bool(rewards.size))
        packed = self._resume(carried, applied[:batch]) if carried.size else None
        goal = self._goal(params, batch)
        if (seed := params.get("seed")) is None:  # each call replays a history, which must not change
            seed = 0 if rewards.size else secrets.randbits(31)
        state = self.policy.initial_state(batch, task, params.get("target"), goal, packed=packed, seed=seed)
        if state.belief and not rewards.size and len(self.policy.spec.tasks) > 1:
            # It would take every row for the first task.
            raise ConfigError("Send the param task or task_name, or the episode so far with its rewards.")
        actions, states = [], []
        for step in (slice(first, first + batch) for first in range(0, rows, batch)):
            observation = {path: values[step] for path, values in columns.items()}
            action, state = self.policy.step(
                observation, rewards[step] if rewards.size else 0, state, applied[step]
            )
            actions.append(action)
            states.append(state._replace(memory=None))
        answer = _labelled(np.concatenate(actions), action_space)
        if not (params.get("details") or carried.size):
            return answer
        return {
            "action": answer,
            "status": [str(status) for each in states for status in each.status],
            "version": self.version,
            "fingerprint": self._fingerprint,
            "state": self._carry(state, actions[-1]),
        }

    def _carry(self, state: PolicyState, actions: np.ndarray) -> list[float]:
        """For each episode: a number that names this policy, its action, and what it remembers."""
        parts = [np.full((state.batch, 1), self._author), actions.reshape(state.batch, -1)]
        if self.policy.has_packed_state and not state.belief:
            parts.append(self.policy.pack_state(state))
        return np.hstack(parts).ravel().tolist()

    def _resume(self, carried: np.ndarray, applied: np.ndarray) -> np.ndarray | None:
        """Return the packed state, unless another version wrote it.

        That version's last action then fills in `applied`, so that this one takes over without a bump.
        """
        batch, size = applied.shape
        width, rest = divmod(carried.size, batch)
        if rest or width <= size or not np.isfinite(carried).all() or (carried == carried[0]).sum() != batch:
            raise DataError(f"The param state must be that of the last answer, for the same {batch} rows.")
        _, actions, packed = np.split(carried.reshape(batch, width), [1, 1 + size], axis=1)
        if carried[0] == self._author:
            return packed
        np.copyto(applied, actions, where=np.isnan(applied))
        return None

    def _goal(self, params: dict[str, Any], batch: int) -> Any:
        numbers, goals = np.asarray(params.get("goal", []), np.float64), self.policy.actor.goals
        if not numbers.size:
            if self.policy.needs_goal:
                raise ConfigError("This policy needs a goal. Send its numbers as the param goal.")
            return None
        if goals is None:
            return numbers  # which the policy refuses
        return _read_goals(self.policy.observation_space, goals, numbers, batch)


def _labelled(actions: np.ndarray, space: Box | Discrete) -> np.ndarray:
    if isinstance(space, Discrete) and space.labels:
        return np.array(space.labels)[actions - space.start]
    return actions


def _load_pyfunc(folder: str) -> ServedPolicy:
    """MLflow does not tell a model its version, so registering leaves the number beside the policy."""
    numbered = Path(folder).with_name("version")
    return ServedPolicy(Policy.load(Path(folder)), int(numbered.read_bytes()) if numbered.exists() else None)


def _read_applied(params: Mapping[str, Any], rows: int, size: int, is_history: bool) -> np.ndarray:
    """Return the action in force before each row, or NaN. A history may leave out the first."""
    given, applied = np.asarray(params.get("applied", []), np.float64), np.full(rows * size, np.nan)
    if given.size not in (0, applied.size, applied.size - size * is_history):
        raise DataError(f"The param applied needs {size} numbers for each of {rows} rows, got {given.size}.")
    applied[applied.size - given.size :] = given.ravel()
    return applied.reshape(rows, size)


def _read_request(space: Space, request: Any) -> Columns:
    """Return one array per leaf, with a row per observation. The policy checks their values."""
    members = leaves(space)
    given = _named(request, members)
    sensors = Counter(name for leaf in members.values() for name in _sensors(leaf))
    columns = {path: _leaf(path, leaf, given, sensors) for path, leaf in members.items()}
    rows = {len(values) for values in columns.values()}
    if len(rows) > 1 or rows == {0}:
        raise DataError(f"Every input needs the same number of rows, and 1 or more; got {sorted(rows)}.")
    return columns


def _read_goals(space: Space, goals: GoalSpace, numbers: np.ndarray, batch: int) -> PerEpisode:
    """Read one goal, or one per row, from a flat list. An observation's leaves follow each other by path."""
    members = leaves(space)
    sizes = [math.prod(leaf.shape) for leaf in members.values()]
    size = goals.size if goals.columns else sum(sizes)
    if numbers.size not in (size, batch * size):
        each = f", or {batch * size} for one per row" if batch > 1 else ""
        raise DataError(f"The param goal needs {size} numbers{each}; got {numbers.size}.")
    rows = np.broadcast_to(numbers.reshape(-1, size), (batch, size))
    if goals.columns:
        return PerEpisode(rows)
    parts = zip(members.items(), np.split(rows, np.cumsum(sizes)[:-1], axis=1), strict=True)
    columns = {path: part.reshape(batch, *leaf.shape) for (path, leaf), part in parts}
    return PerEpisode(
        nest(space, {path: part[row] for path, part in columns.items()}) for row in range(batch)
    )


def _named(request: Any, members: dict[str, Leaf]) -> Mapping[Any, Any]:
    """The request's values by name. What has no name goes to the only leaf."""
    if isinstance(request, list) and request and all(isinstance(row, Mapping) for row in request):
        names = dict.fromkeys(name for row in request for name in row)
        return {name: [row.get(name) for row in request] for name in names}
    if isinstance(request, Mapping):
        return request
    (path, leaf), *others = members.items()
    if not isinstance(request, pd.DataFrame):
        return {} if others else {path: request}
    if request.columns.has_duplicates:
        raise DataError(f"The column {request.columns[request.columns.duplicated()][0]!r} is there twice.")
    given = {name: column.tolist() for name, column in request.items()}
    if others or path in given:
        return given
    if len(given) == 1 and all(np.ndim(cell) for cell in request.iloc[:, 0]):  # an array in each cell
        return {path: next(iter(given.values()))}
    # A table whose columns have names is never matched to named sensors by position.
    if _sensors(leaf) and any(isinstance(name, str) for name in given):
        return given
    return {path: next(iter(given.values())) if len(given) == 1 else request.to_numpy()}


def _leaf(path: str, leaf: Leaf, given: Mapping[Any, Any], sensors: Counter[str]) -> np.ndarray:
    name = label("observation", path)
    if not _sensors(leaf) or path in given:
        if path not in given:
            raise DataError(f"{name} is missing.")
        return _rows(name, leaf, given[path])
    # A sensor's name will do without its leaf's path, unless two leaves have it.
    keys = [own if sensors[own] == 1 and own in given else _qualified(path, own) for own in _sensors(leaf)]
    if missing := [key for key in keys if key not in given]:
        raise DataError(f"The request lacks {', '.join(map(repr, missing))}.")
    readings = [np.atleast_1d(_numbers(repr(key), given[key])) for key in keys]
    for key, values in zip(keys, readings, strict=True):
        if values.shape != (rows := max(map(len, readings)),):
            raise DataError(f"{key!r} needs one number in each of the {rows} rows.")
    return np.stack(readings, 1).reshape(-1, *leaf.shape)


def _rows(name: str, leaf: Leaf, values: Any) -> np.ndarray:
    if isinstance(leaf, Discrete) and leaf.labels:
        choices = {text: leaf.start + index for index, text in enumerate(leaf.labels)}
        cells = np.atleast_1d(np.asarray(values, object)).tolist()
        values = [choices.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]
    array = np.atleast_1d(_numbers(name, values))
    size = int(np.prod(leaf.shape))
    is_flat = array.shape[1:] == (size,) or (array.ndim == 1 and size == 1)  # as in a table's cells
    return array.reshape(len(array), *leaf.shape) if is_flat else array


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            array = array.astype(np.float64)  # null becomes NaN, which the policy refuses by name
    except (ValueError, TypeError, OverflowError):
        raise DataError(f"{name} must be a regular array of numbers.") from None
    return array


def _sensors(leaf: Leaf) -> tuple[str, ...]:
    return leaf.names or () if isinstance(leaf, Box) else ()


def _qualified(path: str, sensor: str) -> str:
    return join(path, sensor) if path else sensor
