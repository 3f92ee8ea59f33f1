"""The incumbent's logs: as a historian exports them, and as arrays that skip the import."""

import csv
import os
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...core.schema import Schema
from ...core.spaces import Box
from ...core.transitions import Transitions
from .plant import Plant, Record, simulate

MANUAL_SHARE, BAD_CELL_SHARE = 0.02, 0.002
_DECIMALS = 3


def write_logs(
    plant: Plant,
    path: str | os.PathLike[str],
    *,
    seed: int,
    units: int = 3,
    steps: int = 6000,
    first_day: float = 0.0,
) -> None:
    """Write a CSV file with interleaved units, periods in manual and `Bad` readings, for `plant.spec()`."""
    record, bad = _logged(plant, seed, units, steps, first_day)
    start = datetime(2025, 1, 1) + timedelta(days=first_day)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["Timestamp", "Unit", *plant.sensors, *plant.actuators, "Mode"])
        readings = np.where(bad, "Bad", record.readings[:-1].round(_DECIMALS).astype(str))
        for row, unit in np.ndindex(steps, units):
            time = start + timedelta(seconds=row * plant.seconds)
            actions = record.actions[row, unit].round(_DECIMALS + 1)
            mode = "MAN" if record.manual[row, unit] else "AUTO"
            writer.writerow(
                [f"{time:%Y-%m-%d %H:%M:%S}", f"U{unit + 1}", *readings[row, unit], *actions, mode]
            )


def logged_transitions(
    plant: Plant, *, seed: int, units: int = 3, steps: int = 6000, first_day: float = 0.0
) -> Transitions:
    """Return the rows that `write_logs` would write, as episodes that end at each bad reading."""
    record, bad = _logged(plant, seed, units, steps, first_day)
    spans = [
        (slice(before + 1, after - 1), unit)
        for unit in range(units)
        for before, after in pairwise([-1, *np.flatnonzero(bad[:, unit].any(1)), steps])
        if after - before > 2
    ]
    readings = record.readings.round(_DECIMALS).astype(np.float32)
    finals = np.stack([readings[rows.stop, unit] for rows, unit in spans])
    low, high = plant.action_range
    schema = Schema(
        observation_space=Box.of([len(plant.sensors)], names=tuple(plant.sensors)),
        action_space=Box.of([len(low)], low=low, high=high, names=tuple(plant.actuators)),
    )
    return Transitions(
        schema=schema,
        lengths=np.array([rows.stop - rows.start for rows, _ in spans]),
        observations={"": np.concatenate([*(readings[span] for span in spans), finals])},
        actions={"": np.concatenate([record.actions[span] for span in spans]).astype(np.float32)},
        rewards=np.concatenate([record.rewards[span] for span in spans]),
        terminated=np.zeros(len(spans), bool),
        has_final_observation=np.ones(len(spans), bool),
        name=type(plant).__name__.lower(),
    )


def _logged(plant: Plant, seed: int, units: int, steps: int, first_day: float) -> tuple[Record, np.ndarray]:
    """Return the incumbent's run, and which readings `[steps, units, sensors]` the historian lost."""
    record = simulate(
        plant, units=units, steps=steps, seed=seed, first_day=first_day, manual_share=MANUAL_SHARE
    )
    return record, np.random.default_rng([seed, 1]).random(record.readings[:-1].shape) < BAD_CELL_SHARE
