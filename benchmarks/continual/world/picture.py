"""The README's picture: the success on each of the ten tasks, with and without what was learned before."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from replaylake.evaluation.statistics import mean_interval

from .tasks import TEN


def draw(ours: np.ndarray, separate: np.ndarray, episodes: int, path: Path) -> None:
    """Both hold the final success `[seeds, tasks]`."""
    figure = Figure((10, 3.9), dpi=130, layout="constrained")
    axes, places = figure.subplots(), np.array([-0.5, *range(1, len(TEN) + 1)])
    for offset, scores, label, colour in (
        (-0.2, separate, "A separate policy for each task", "#b4b9c2"),
        (0.2, ours, "replaylake: one policy, from a pre-trained base", "#1f6feb"),
    ):
        overall = scores.mean()
        axes.bar(places + offset, [overall, *scores.mean(0)], 0.38, label=label, color=colour)
        low, high = mean_interval(scores.mean(1)) or (overall, overall)
        axes.vlines(places[0] + offset, low, high, color="black", linewidth=1)
        axes.text(places[0] + offset, high + 0.02, f"{overall:.0%}", ha="center", fontweight="bold")
    names = ["\n".join(name.rsplit("-", 1)) + " *" * bool(task.twin) for name, task in TEN.items()]
    axes.set_xticks(places, ["All ten", *names], fontsize=9)
    axes.get_xticklabels()[0].set_fontweight("bold")
    axes.set(ylim=(0, 1.18), yticks=np.linspace(0, 1, 5), ylabel="Success after the last task")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines["left"].set_bounds(0, 1)
    axes.set_title(
        "Ten robot tasks, learned in turn from three demonstrations each", loc="left", weight="bold"
    )
    axes.set_xlabel(
        f"Continual World. {len(ours)} seeds of {episodes} episodes a task; 95% interval of the mean. "
        "* The base has learned a near twin.",
        color="#57606a",
        fontsize=9,
    )
    axes.legend(loc="upper left", ncols=2, frameon=False)
    figure.savefig(path)
