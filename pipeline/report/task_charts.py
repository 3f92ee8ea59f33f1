"""The charts of one task sequence: forgetting, plasticity, learning curves, diagnostics and stored states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..evaluation.metrics import mean_of_all
from ..evaluation.results import Curve, States, Training
from ..evaluation.summary import SeedScores, Summary
from .charts import COLOURS, GREY, WIDTH, chart, grid_height, label, panel_grid
from .ranking import Entry, Ranking, Standing

Points = tuple[np.ndarray, np.ndarray]  # x and y
ByTask = Callable[[Summary, int], float | None]

_MOST_MEMORIES = 12
_DATA_LINE: dict[str, Any] = {"color": "#8a94a3", "linestyle": "--", "linewidth": 1}


class Panel(NamedTuple):
    """One plot of a chart, with a line for each ranked method."""

    title: str
    lines: list[Points]
    seeds: Sequence[Points] = ()  # for each method, the single values behind its line
    data_level: float | None = None


def forgetting_chart(ranking: Ranking, baseline: str) -> Figure | None:
    """Draw a panel per task, with its score as later tasks are learned."""
    training, summaries = ranking.training, ranking.summaries
    if training is None or len(training.tasks) < 2:
        return None
    panels = [
        Panel(
            about.name,
            [_by_task(summary, partial(Summary.score, task=task)) for summary in summaries],
            [_seed_scores(summary, task) for summary in summaries],
            training.score(task, about.mean_return),
        )
        for task, about in enumerate(training.tasks)
    ]
    if not any(map(_has_line, panels)):
        return None
    return _lines_chart(ranking, baseline, panels, "tasks learned", 4, sharex=True, sharey=ranking.normalised)


def sequence_chart(ranking: Ranking, baseline: str) -> Figure | None:
    """Draw, against the tasks learned, what is kept and how well each new task can still be learned."""
    score = "score" if ranking.normalised else "return"
    figures: dict[str, ByTask] = {
        f"mean {score} on the tasks so far": lambda summary, after: mean_of_all(
            summary.score(after, task) for task in range(after + 1)
        ),
        f"learner's {score} on the new task": lambda summary, task: summary.training.score(
            task, summary.learner_returns(task).mean
        ),
        "actor: active outputs": lambda summary, task: summary.units("actor_active", task).mean,
        "actor: dormant units": lambda summary, task: summary.units("actor_dormant", task).mean,
        "critic: dormant units": lambda summary, task: summary.units("critic_dormant", task).mean,
    }
    panels = [Panel(title, [_by_task(s, of) for s in ranking.summaries]) for title, of in figures.items()]
    return _lines_chart(ranking, baseline, list(filter(_has_line, panels)), "tasks learned", 3)


def learning_chart(ranking: Ranking, baseline: str) -> Figure | None:
    """Draw a panel per task, with its learner's score as its training goes on."""
    panels = [
        Panel(f"{task + 1}. {about.name}", [_learning_curve(s.training, task) for s in ranking.summaries])
        for task, about in enumerate(ranking.training.tasks if ranking.training else [])
    ]
    drawn = list(filter(_has_line, panels))
    return _lines_chart(ranking, baseline, drawn, "% of its updates", 5, sharey=ranking.normalised)


def diagnostics_chart(training: Training) -> Figure | None:
    """Draw a panel per training diagnostic, with a colour per task and a line per seed."""
    lines: dict[tuple[str, str], list[Curve]] = {}
    for curve in (curve for seed in training.seeds for curve in seed.curves):
        for name in curve.values:
            lines.setdefault((curve.phase, name), []).append(curve)
    if not lines:
        return None
    colours = dict(zip((task.name for task in training.tasks), cycle(COLOURS)))
    with chart(WIDTH, grid_height(len(lines), 1.9)) as figure:
        for ((phase, name), curves), axes in zip(lines.items(), panel_grid(figure, len(lines)), strict=True):
            for curve in curves:
                marker, values = "." if len(curve.steps) == 1 else "", np.array(curve.values[name], float)
                axes.plot(curve.steps, values, marker=marker, color=colours[curve.task], linewidth=1)
            axes.set(title=f"{phase}: {name}".replace("_", " "), xlabel="updates")
            axes.locator_params(nbins=4)
        keys = [Line2D([], [], color=colour) for colour in colours.values()]
        figure.legend(keys, map(label, colours), loc="outside upper right", ncols=6)
    return figure


def states_chart(ranking: Ranking) -> Figure | None:
    """Draw each memory's states over those that its policy visits, all in one projection."""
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
        panels = panel_grid(figure, len(found), sharex=True, sharey=True)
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


@dataclass(frozen=True)
class Projection:
    """The two main directions of several methods' states, each feature scaled to unit variance."""

    mean: np.ndarray
    std: np.ndarray
    directions: np.ndarray  # [features, 2]
    explained: float  # the share of the variance along them

    @classmethod
    def of(cls, all_states: Sequence[States]) -> Self:
        rows = np.concatenate([rows for states in all_states for rows in (states.stored, states.visited)])
        mean, std = rows.mean(0, dtype=np.float64), rows.std(0, dtype=np.float64)
        std[std < 1e-6] = 1
        scaled = (rows - mean) / std
        variances, vectors = np.linalg.eigh(scaled.T @ scaled)
        directions = np.zeros((len(mean), 2))
        directions[:, : len(mean)] = vectors[:, ::-1][:, :2]
        return cls(mean, std, directions, variances[-2:].sum() / (variances.sum() or 1))

    def points(self, rows: np.ndarray) -> np.ndarray:
        return self._scaled(rows) @ self.directions

    def gap(self, states: States) -> float:
        """Return the mean distance from a visited state to the nearest stored one, over all features."""
        from scipy.spatial.distance import cdist  # slow to import, and most pages have no states

        return float(cdist(self._scaled(states.visited), self._scaled(states.stored)).min(1).mean())

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.mean) / self.std


def _states(entry: Entry) -> States | None:
    stored = (States.load(entry.seed_folder(seed)) for seed in entry.healthy if entry.folders)
    return next(filter(None, stored), None)


def _varied(standings: Sequence[Standing], key: str) -> list[Standing]:
    """The best of each strategy or selector, then the second best of each, and so on."""
    kinds = [each.entry.summary and each.entry.summary.training.config.get(key) for each in standings]
    order = sorted(range(len(kinds)), key=lambda index: kinds[:index].count(kinds[index]))
    return [standings[index] for index in order]


def _by_task(summary: Summary, of: ByTask) -> Points:
    tasks = np.arange(len(summary.training.tasks))
    return tasks + 1, np.array([of(summary, task) for task in tasks.tolist()], float)


def _seed_scores(summary: Summary, task: int) -> Points:
    points = [
        (after + 1, summary.training.score(task, value))
        for after in range(task, len(summary.training.tasks))
        for value in summary.returns(after, task).by_seed.values()
    ]
    x, y = np.array(points, float).reshape(-1, 2).T
    return x, y


def _learning_curve(training: Training, task: int) -> Points:
    curves = [run.curves[task] for seed in training.healthy if (run := SeedScores(training, seed)).curves]
    if not curves:  # then those of eval_every
        name = training.tasks[task].name
        curves = [
            [score for score in scores if score is not None]
            for seed in training.healthy
            for curve in seed.curves
            if curve.task == name and (scores := curve.values.get("score"))
        ]
    means = np.array([np.mean(point) for point in zip(*curves, strict=False)])
    return 100 * np.arange(1, len(means) + 1) / max(len(means), 1), means


def _lines_chart(
    ranking: Ranking, baseline: str, panels: list[Panel], x_label: str, columns: int, **sharing: bool
) -> Figure | None:
    """The baseline, the last and each strategy's best are first to get colours. The others are grey."""
    if not panels:
        return None
    names = [summary.name for summary in ranking.summaries]
    drawn = [i for i in range(len(names)) if any(_is_line(panel.lines[i]) for panel in panels)]
    varied = [(each.rank or 0) - 1 for each in _varied([ranking.ranked[i] for i in drawn], "strategy")]
    first = sorted(varied, key=lambda index: names[index] != baseline and index != drawn[-1])
    colours = dict(zip(sorted(first[: len(COLOURS)]), COLOURS, strict=False))
    with chart(WIDTH, grid_height(len(panels), 2.2 if columns < 5 else 1.7, columns) + 0.35) as figure:
        for panel, axes in zip(panels, panel_grid(figure, len(panels), columns, **sharing), strict=True):
            others = [panel.lines[i] for i in drawn if i not in colours and _is_line(panel.lines[i])]
            if segments := list(map(np.column_stack, others)):
                axes.add_collection(LineCollection(segments, colors=GREY, linewidths=0.7, alpha=0.6))
            for index, colour in reversed(colours.items()):
                axes.plot(*panel.lines[index], "o-", color=colour, linewidth=1.3, markersize=3.5)
                if panel.seeds:
                    axes.plot(*panel.seeds[index], ".", color=colour, alpha=0.35, markersize=4)
            if panel.data_level is not None:
                axes.axhline(panel.data_level, **_DATA_LINE)
            axes.set_title(label(panel.title, 130 // columns))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
        figure.supxlabel(x_label, fontsize=9)
        keys = {f"{i + 1}. {label(names[i], 36)}": Line2D([], [], color=c) for i, c in colours.items()}
        if len(drawn) > len(colours):
            keys["others"] = Line2D([], [], color=GREY)
        if any(panel.data_level is not None for panel in panels):
            keys["the task's data"] = Line2D([], [], **_DATA_LINE)
        figure.legend(keys.values(), keys, loc="outside upper center", ncols=4 - (len(keys) > 4), fontsize=8)
    return figure


def _is_line(points: Points) -> bool:
    return bool(np.isfinite(points[1]).sum() > 1)


def _has_line(panel: Panel) -> bool:
    return any(map(_is_line, panel.lines))
