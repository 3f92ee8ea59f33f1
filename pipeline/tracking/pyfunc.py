"""Serving a policy: from what MLflow hands over (an array, a table, a mapping or records) to actions.

Nothing is kept between calls, so any worker of a server can answer. Registered models name this module as
their loader, so it must keep its name. It may need only the packages that `model_folder` requires.
"""

import math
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


class _BadData(MlflowException, DataError):
    """The server answers 400 with an MlflowException's message, and hides any other in a traceback."""


class _BadParams(MlflowException, ConfigError):
    pass


class ServedPolicy:
    """The object that MLflow calls to serve a policy."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def predict(self, observations: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        """Return one action per row.

        Rows are separate observations, unless the param `rewards` is given. Then they are one episode so far,
        and `rewards[i]` is the reward that came with row i (0 for the first).
        """
        try:
            return self._answer(observations, params or {})
        except DataError as error:
            raise _BadData(str(error), BAD_REQUEST) from None
        except ConfigError as error:
            raise _BadParams(str(error), BAD_REQUEST) from None

    def _answer(self, observations: Any, params: dict[str, Any]) -> np.ndarray:
        task = params.get("task_name") or params.get("task")
        observation_space, action_space = self.policy.spaces(task)
        columns = _read_request(observation_space, observations)
        rows = len(next(iter(columns.values())))
        rewards = np.asarray(params.get("rewards", []), np.float64)
        batch = 1 if rewards.size else rows
        state = self.policy.initial_state(batch, task, params.get("target"), self._goal(params, batch))
        if not rewards.size:
            if state.belief and len(self.policy.spec.tasks) > 1:  # it would take every row for the first task
                raise ConfigError("Send the param task or task_name, or the episode so far with its rewards.")
            return _labelled(self.policy.step(columns, np.zeros(rows), state)[0], action_space)
        if len(rewards) != rows:
            raise DataError(f"A history needs one reward per observation, got {len(rewards)} for {rows}.")
        actions = []
        for row in range(rows):
            observation = {path: values[row : row + 1] for path, values in columns.items()}
            action, state = self.policy.step(observation, rewards[row : row + 1], state)
            actions.append(action)
        return _labelled(np.concatenate(actions), action_space)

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
    return ServedPolicy(Policy.load(Path(folder)))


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
