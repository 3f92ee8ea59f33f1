"""Plants whose actuators weaken in winter, which no sensor shows, and their logs as a file for each day."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from replaylake.envs.plants import PLANTS, Plant, write_logs

ROWS_PER_DAY, UNITS = 288, 3
SUMMER, WINTER = 1.0, 0.4  # what a move of an actuator does, as a share of its effect in summer
BETWEEN = (SUMMER * WINTER) ** 0.5

Year = Sequence[tuple[float, float]]  # days, each with its share. In between, the share changes evenly.
YEAR: Year = ((20, SUMMER), (30, WINTER), (50, WINTER), (60, SUMMER))


def seasonal(name: str, year: Year = YEAR) -> Plant:
    """Return one of the test plants with seasons. Its rows are dated five minutes apart."""
    plant = PLANTS[name]
    usual = np.array(plant.start_action)[:, None]

    class Seasonal(type(plant)):
        seconds = 86400 // ROWS_PER_DAY

        def inputs(self, stream: np.random.Generator, days: np.ndarray, units: int) -> list[np.ndarray]:
            strength = np.interp(days, *zip(*year, strict=True))[:, None].repeat(units, 1)
            return [*plant.inputs(stream, days, units), strength]

        def advance(self, state: np.ndarray, action: np.ndarray, inputs: np.ndarray) -> np.ndarray:
            return plant.advance(state, usual + inputs[-1] * (action - usual), inputs[:-1])

    return Seasonal()


def daily_logs(plant: Plant, days: int, seed: int, scratch: Path, first_day: int = 0) -> list[str]:
    """Return the text of each day's file, from one unbroken run of the plant under its PID."""
    steps = days * 86400 // plant.seconds
    write_logs(plant, scratch, seed=seed, units=UNITS, steps=steps, first_day=first_day)
    header, *lines = scratch.read_text().splitlines(keepends=True)
    scratch.unlink()
    return ["".join([header, *day]) for _, day in groupby(lines, lambda line: line[:10])]
