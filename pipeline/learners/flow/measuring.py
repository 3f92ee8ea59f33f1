"""What a flow takes from its data before training: the length of a chunk, and the units of its actions."""

from typing import Literal

import numpy as np
import torch

from ...core.errors import ConfigError, suggest
from ...core.schema import Schema
from ...core.transitions import Transitions
from ...engine.data import TrainingData
from ...engine.data.chunks import chunk_lengths
from ...engine.data.scalers import Actions, BoxActions
from ...engine.mapped import take
from ...engine.nets.dynamics import sample_rows
from ...policy.names import Names
from .network import Units

RelativeTo = Literal["auto"] | tuple[str | None, ...] | None

_LONGEST_HOLD = 8  # steps, as in Diffusion Policy
_CORRELATED = 0.8
_NEAR = 0.5  # of an action's standard deviation: a sensor that stays so near it is its position
_LEAST_SPREAD = 1e-3  # in scaled actions


def automatic_chunk(data: Transitions, actions: Actions) -> int:
    """Return twice the steps for which logged actions stay correlated, since half of a chunk is carried out.

    A person's commands change slowly and get long chunks. Those of a fast feedback loop get short ones.
    """
    assert data.actions
    lengths = chunk_lengths(data, _LONGEST_HOLD + 1)
    for lag in range(1, _LONGEST_HOLD + 1):
        if not len(rows := sample_rows(lengths > lag)):
            return lag
        now, later = (actions.encode(take(data.actions[""], at)) for at in (rows, rows + lag))
        if np.square(later - now).mean() > 2 * (1 - _CORRELATED) * now.var(0).mean():
            return max(1, 2 * (lag - 1))
    return 2 * _LONGEST_HOLD


def named_columns(relative_to: tuple[str | None, ...], schema: Schema, name: str) -> list[int | None]:
    names = Names(schema, name)
    if len(relative_to) != names.action_size:
        raise ConfigError(
            f"relative_to needs a sensor or null for each of the {names.action_size} actions of {name!r}, "
            f"and has {len(relative_to)}."
        )
    if unknown := [sensor for sensor in relative_to if sensor is not None and sensor not in names.sensors]:
        raise ConfigError(
            f"relative_to: there is no sensor {unknown[0]!r}. {suggest(unknown[0], names.sensors)}"
        )
    return [None if sensor is None else names.sensors[sensor] for sensor in relative_to]


def position_columns(data: TrainingData, relative_to: RelativeTo) -> list[int | None]:
    """Return, for each action, the column of the sensor that it is relative to, if any."""
    steps, scalers = data.transitions, data.scalers
    if isinstance(relative_to, tuple):
        return named_columns(relative_to, steps.schema, steps.name)
    if relative_to is None or not data.layout.vector_size:
        return [None] * scalers.actions.size

    def logged(allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = sample_rows(allowed)
        sensors = {path: take(steps.observations[path], rows) for path in data.layout.vectors}
        assert steps.actions
        return data.layout.vector(sensors, len(rows)), take(steps.actions[""], rows).reshape(len(rows), -1)

    # The last action, which `history` adds to the inputs, is near too, but not at an episode's start.
    anywhere, at_starts = logged(np.ones(steps.steps, bool)), logged(steps.step_of_row() == 0)
    columns = []
    for index, std in enumerate(anywhere[1].std(0)):
        gaps = np.maximum(
            *(np.square(seen - done[:, [index]]).mean(0) for seen, done in (anywhere, at_starts))
        )
        columns.append(int(gaps.argmin()) if np.sqrt(gaps.min()) < _NEAR * std else None)
    return columns


def measure_units(data: TrainingData, chunk: int, columns: list[int | None]) -> Units:
    """Give each number of a chunk, less its sensor's present reading, a mean of 0 and a deviation of 1."""
    steps, sensors, actions = data.transitions, data.scalers.observations, data.scalers.actions
    assert steps.actions and isinstance(actions, BoxActions)
    rows = sample_rows(np.ones(steps.steps, bool) if steps.manual is None else ~steps.manual)
    gains, positions = np.zeros(actions.size), np.zeros((len(rows), actions.size))
    features, spans = sensors.vectors(steps.observations, rows), actions.high - actions.low
    for index, column in enumerate(columns):
        if column is not None and spans[index]:
            gains[index] = 2 * sensors.deviation[column] / spans[index]
            positions[:, index] = gains[index] * features[:, column]
    lengths, means, stds = chunk_lengths(steps, chunk)[rows], [], []
    for step in range(chunk):
        moves = actions.encode(take(steps.actions[""], rows + np.minimum(step, lengths - 1))) - positions
        means.append(moves.mean(0))
        stds.append(moves.std(0).clip(_LEAST_SPREAD))
    numbers = (torch.tensor(np.concatenate(each)).float() for each in ([gains] * chunk, means, stds))
    return Units(torch.tensor([column or 0 for column in columns] * chunk), *numbers)
