"""The two kinds of label: a choice between two runs of steps, and a score for an episode."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from ..core.errors import DataError
from ..formats.roles import normal_name
from .base import TransformSettings
from .label_file import UNKNOWN, LabelFile

_SIDES = ("a", "b")
_SHARE_OF_A = {"a": 1.0, "b": 0.0, "tie": 0.5, "equal": 0.5}
_PAIR_COLUMNS = {
    **{side: (f"episode_{side}", f"{side}_episode") for side in _SIDES},
    **{f"{side}_{end}": (f"{end}_{side}",) for side in _SIDES for end in ("start", "stop")},
    "preferred": ("preference", "choice", "winner"),
}
_SCORE_COLUMNS = {"episode": ("id", "episode_id"), "score": ("label",)}
_ABOUT_A_SEGMENT = r"([ab]_)?(start|stop|begin|end|from|to|first|last)(_step)?(_[ab])?"


class LabelSettings(TransformSettings):
    labels: str  # a path
    by: str = "id"  # the column of the episode table that the labels name
    skip_unknown: bool = False  # pass over labels of episodes that the dataset lacks
    decimal: Literal[".", ","] | None = None  # by default it is found from the numbers


@dataclass(frozen=True)
class Pairs:
    """P choices. Each side is the steps `start:stop` of an episode."""

    episodes: np.ndarray  # [P, 2], as are the next two
    starts: np.ndarray
    stops: np.ndarray
    share_of_a: np.ndarray  # 1 if the first side was preferred, 0 if the second, and 0.5 for a tie

    def __len__(self) -> int:
        return len(self.episodes)

    def __getitem__(self, which: np.ndarray) -> "Pairs":
        return Pairs(self.episodes[which], self.starts[which], self.stops[which], self.share_of_a[which])


def read_pairs(path: Path, table: pl.DataFrame, settings: LabelSettings) -> tuple[Pairs, int]:
    """Read the choices about the episodes of `table`, and the number of rows that were skipped."""
    file = LabelFile(path, _PAIR_COLUMNS, settings.decimal)
    for column in file.other_columns:
        if re.fullmatch(_ABOUT_A_SEGMENT, normal_name(column)):
            raise DataError(
                f"{file.name} has a column {column!r}. Segments are given by a_start, a_stop, b_start and "
                "b_stop: the first step, counted from 0, and the step after the last."
            )
    said = file.text("preferred")
    shares = said.str.to_lowercase().replace_strict(_SHARE_OF_A, default=None, return_dtype=pl.Float64)
    file.refuse(shares.is_null(), lambda row: f"preferred is {said[row]!r:.60}, and must be a, b or tie")
    a, b = (_segments(file, side, table, settings) for side in _SIDES)
    known = (a[:, 0] != UNKNOWN) & (b[:, 0] != UNKNOWN)
    file.refuse(known & (a == b).all(1), lambda _: "a and b are the same steps")
    numbered = np.unique(np.concatenate([a, b]), axis=0, return_inverse=True)[1].reshape(2, -1)
    file.refuse_repeats(np.sort(numbered, 0).T, known, "this pair")
    episodes, starts, stops = np.stack([a.T, b.T], -1)
    pairs = Pairs(episodes, starts, stops, shares.to_numpy())[known]
    if (pairs.share_of_a == 0.5).all():
        raise DataError(f"{file.name} prefers none of this dataset's episodes to another.")
    return pairs, len(file) - len(pairs)


def read_scores(path: Path, table: pl.DataFrame, settings: LabelSettings) -> tuple[np.ndarray, int]:
    """Read a score for each episode of `table`, or NaN, and the number of rows that were skipped."""
    file = LabelFile(path, _SCORE_COLUMNS, settings.decimal)
    episodes = file.episodes("episode", table, settings.by, skip_unknown=settings.skip_unknown)
    given, known = file.numbers("score"), episodes != UNKNOWN
    file.refuse_repeats(episodes, known, "this episode")
    if len(np.unique(given[known])) < 2:
        raise DataError(f"{file.name} scores none of this dataset's episodes above another.")
    scores = np.full(len(table), np.nan)
    scores[episodes[known]] = given[known]
    return scores, int((~known).sum())


def _segments(file: LabelFile, side: str, table: pl.DataFrame, settings: LabelSettings) -> np.ndarray:
    """Rows of episode, start and stop. An empty bound is the episode's own."""
    episodes = file.episodes(side, table, settings.by, skip_unknown=settings.skip_unknown)
    lengths, known = table["length"].to_numpy()[episodes], episodes != UNKNOWN
    starts, stops = _bounds(file, f"{side}_start", 0 * lengths), _bounds(file, f"{side}_stop", lengths)
    file.refuse(
        known & ~((starts >= 0) & (starts < stops) & (stops <= lengths)),
        lambda row: (
            f"{side} runs from step {starts[row]:g} to {stops[row]:g}, but its episode has {lengths[row]:,} "
            f"steps, so it needs 0 <= {side}_start < {side}_stop <= {lengths[row]}"
        ),
    )
    return np.column_stack([episodes, starts * known, stops * known]).astype(np.int64)


def _bounds(file: LabelFile, column: str, defaults: np.ndarray) -> np.ndarray:
    if column not in file:
        return defaults
    steps, cells = file.numbers(column, required=False), file.text(column, required=False)
    file.refuse(
        cells.str.contains(r"^[1-9]\d{0,2}\.\d{3}$").fill_null(False),
        lambda row: (
            f"the point in {cells[row]!r} may mark decimals or thousands, so write {column} without it"
        ),
    )
    file.refuse(steps % 1 > 0, lambda row: f"{column} is {steps[row]:g}, which is not a whole number")
    return np.where(np.isnan(steps), defaults, steps)
