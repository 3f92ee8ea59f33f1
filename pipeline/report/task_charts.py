"""Where a memory's states lie beside those that the policy visits, on the task that it has held longest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..evaluation.metrics import mean_of_all
from ..evaluation.results import States
from ..evaluation.summary import SeedScores, Summary
from .html import COLOURS, chart
from .ranking import Entry, Ranking, Standing
from .ranking_charts import GREY, WIDTH, grid_height, grid_of, label


@dataclass(frozen=True)
class Projection:
    """The two main directions of several methods' states, each feature scaled to one deviation."""

    mean: np.ndarray
    deviation: np.ndarray
    directions: np.ndarray  # [features, 2]
    explained: float  # the share of the variance along them

    @classmethod
    def of(cls, all_states: Sequence[States]) -> Self:
        rows = np.concatenate([rows for states in all_states for rows in (states.stored, states.visited)])
        mean, deviation = rows.mean(0, dtype=np.float64), rows.std(0, dtype=np.float64)
        deviation[deviation < 1e-6] = 1
        scaled = (rows - mean) / deviation
        variances, vectors = np.linalg.eigh(scaled.T @ scaled)
        directions = np.zeros((len(mean), 2))
        directions[:, : len(mean)] = vectors[:, ::-1][:, :2]
        return cls(mean, deviation, directions, variances[-2:].sum() / (variances.sum() or 1))

    def points(self, rows: np.ndarray) -> np.ndarray:
        return self._scaled(rows) @ self.directions

    def gap(self, states: States) -> float:
        """The mean distance from a visited state to the nearest stored one, over all scaled features."""
        from scipy.spatial.distance import cdist

        return float(cdist(self._scaled(states.visited), self._scaled(states.stored)).min(1).mean())

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.mean) / self.deviation


Line = tuple[np.ndarray, np.ndarray]
ByTask = Callable[[Summary, int], float | None]

_MOST_MEMORIES = 12


def course_chart(ranking: Ranking, baseline: str) -> Figure | None:
    """Against the tasks learned: what is kept, and how well each new task can still be learned."""
    score = "score" if ranking.normalised else "return"
    figures: dict[str, ByTask] = {
        f"mean {score} on the tasks so far": lambda summary, after: mean_of_all(
            summary.score(after, task) for task in range(after + 1)
        ),
        f"{score} on the first task": lambda summary, after: summary.score(after, 0),
        f"learner's {score} on the new task": lambda summary, task: summary.training.score(
            task, summary.learner_returns(task).mean
        ),
        "actor: active outputs": lambda summary, task: summary.units("actor_active", task).mean,
        "actor: dormant units": lambda summary, task: summary.units("actor_dormant", task).mean,
        "critic: dormant units": lambda summary, task: summary.units("critic_dormant", task).mean,
    }
    panels = {title: [_by_task(s, of) for s in _summaries(ranking)] for title, of in figures.items()}
    return _lines_chart(ranking, baseline, panels, "tasks learned", columns=3)


def learning_chart(ranking: Ranking, baseline: str) -> Figure | None:
    """A panel per task: its learner's score as its training goes on."""
    tasks = ranking.training.tasks if ranking.training else []
    runs = [[SeedScores(s.training, seed) for seed in s.training.healthy] for s in _summaries(ranking)]
    panels = {
        f"{task + 1}. {about.name}": [_learning_curve(seeds, task) for seeds in runs]
        for task, about in enumerate(tasks)
    }
    return _lines_chart(ranking, baseline, panels, "% of its updates", 5, share_y=ranking.normalised)


def states_chart(ranking: Ranking) -> Figure | None:
    """A panel per method with a memory, all in one projection."""
    kept = {standing.rank: states for standing in ranking.ranked if (states := _states(standing.entry))}
    chosen = _varied([standing for standing in ranking.ranked if standing.rank in kept], "selector")
    found = {
        f"{standing.rank}. {standing.entry.method}": kept[standing.rank]
        for standing in ranking.ranked
        if standing in chosen[:_MOST_MEMORIES]
    }
    if not found:
        return None
    projection = Projection.of(list(found.values()))
    with chart(WIDTH * min(1, len(found) / 3), grid_height(len(found), 2.3)) as figure:
        panels = grid_of(figure, len(found), share_y=True, share_x=True)
        for (name, states), axes in zip(found.items(), panels, strict=True):
            stored_size = 16 if len(states.stored) <= 200 else 4
            for rows, size, colour in ((states.visited, 9, GREY), (states.stored, stored_size, COLOURS[1])):
                x, y = projection.points(rows).T
                axes.scatter(x, y, size, colour, alpha=0.7, linewidths=0, rasterized=True)
            axes.set_title(f"{label(name, 36)}\ngap {projection.gap(states):.2f}", fontsize=8.5)
            axes.set(xticks=[], yticks=[])
        keys = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in (GREY, COLOURS[1])]
        figure.legend(keys, ["visited", "stored"], loc="outside upper right", ncols=2)
        figure.supxlabel(f"Two directions, with {projection.explained:.0%} of the variance", fontsize=8.5)
    return figure


def _states(entry: Entry) -> States | None:
    stored = (States.load(entry.seed_folder(seed)) for seed in entry.healthy if entry.folder)
    return next(filter(None, stored), None)


def _varied(standings: Sequence[Standing], key: str) -> list[Standing]:
    """The best of each strategy or selector, then the second best of each, and so on."""
    kinds = [each.entry.summary and each.entry.summary.training.config.get(key) for each in standings]
    order = sorted(range(len(kinds)), key=lambda index: kinds[:index].count(kinds[index]))
    return [standings[index] for index in order]


def _summaries(ranking: Ranking) -> list[Summary]:
    return [standing.entry.summary for standing in ranking.ranked if standing.entry.summary]


def _by_task(summary: Summary, of: ByTask) -> Line:
    tasks = np.arange(len(summary.training.tasks))
    return tasks + 1, np.array([of(summary, task) for task in tasks.tolist()], float)


def _learning_curve(seeds: Sequence[SeedScores], task: int) -> Line:
    curves = [run.curves[task] for run in seeds if run.curves]
    means = np.array([np.mean(point) for point in zip(*curves, strict=False)])
    return 100 * np.arange(1, len(means) + 1) / max(len(means), 1), means


def _lines_chart(
    ranking: Ranking,
    baseline: str,
    panels: dict[str, list[Line]],
    x_label: str,
    columns: int,
    share_y: bool = False,
) -> Figure | None:
    """A line per ranked method. The baseline, the last and each strategy's best are first to get colours."""
    panels = {title: lines for title, lines in panels.items() if any(map(_can_be_drawn, lines))}
    if not panels:
        return None
    names = [summary.name for summary in _summaries(ranking)]
    drawn = [i for i in range(len(names)) if any(_can_be_drawn(lines[i]) for lines in panels.values())]
    varied = [(each.rank or 0) - 1 for each in _varied([ranking.ranked[i] for i in drawn], "strategy")]
    first = sorted(varied, key=lambda index: names[index] != baseline and index != drawn[-1])
    colours = dict(zip(sorted(first[: len(COLOURS)]), COLOURS, strict=False))
    height = grid_height(len(panels), 2.2 if columns < 4 else 1.7, columns) + 0.35
    with chart(WIDTH, height) as figure:
        grid = grid_of(figure, len(panels), share_y, most_columns=columns)
        for (title, lines), axes in zip(panels.items(), grid, strict=True):
            _draw_grey(axes, (lines[index] for index in drawn if index not in colours))
            for index, colour in reversed(colours.items()):
                axes.plot(*lines[index], ".-", color=colour, linewidth=1.3, markersize=3)
            axes.set_title(label(title, 130 // columns))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
        figure.supxlabel(x_label, fontsize=9)
        keys = {f"{index + 1}. {label(names[index], 36)}": colour for index, colour in colours.items()}
        keys |= {"others": GREY} if len(drawn) > len(colours) else {}
        handles = [Line2D([], [], color=colour) for colour in keys.values()]
        figure.legend(handles, keys, loc="outside upper center", ncols=3 if len(keys) > 4 else 4, fontsize=8)
    return figure


def _can_be_drawn(line: Line) -> bool:
    return bool(np.isfinite(line[1]).sum() > 1)


def _draw_grey(axes: Axes, lines: Iterable[Line]) -> None:
    segments = [np.column_stack(line) for line in lines if _can_be_drawn(line)]
    if segments:
        axes.add_collection(LineCollection(segments, colors=GREY, linewidths=0.7, alpha=0.6))
