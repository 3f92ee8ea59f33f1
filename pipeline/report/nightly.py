"""The nightly job's page: its last verdict with the gate's figures, and its recent runs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.files import publishing
from .html import render


def write_nightly_page(
    page: Path, model: str, runs: Sequence[Any], judged: Any, spells: Sequence[Any] = ()
) -> None:
    """Write the page from the job's records, newest first, the last with a verdict, and any regimes."""
    text = render(
        "nightly.html.jinja", model=model, runs=runs, judged=judged, figures=_figures(judged), spells=spells
    )
    with publishing(page) as draft:
        draft.write_text(text, "utf-8")


def _figures(judged: Any) -> dict[str, list[str]]:
    """A row per figure that any task has, with a column per task."""
    if not (judged and judged.decision and judged.decision.tasks):
        return {}
    tasks = list(map(_rows, judged.decision.tasks))
    rows = {name: [task[name] or "" for task in tasks] for name in tasks[0]}
    return {name: values for name, values in rows.items() if any(values)}


def _rows(task: Any) -> dict[str, str | None]:
    drift = task.drift
    return {
        "Task": task.task,
        "Judged on": task.source and re.sub(r"(@[0-9a-f]{12})[0-9a-f]+$", r"\1", task.source),
        "Method of the estimates": task.method,
        "Episodes": f"{task.episodes:,}",
        "Episodes left out, since a policy trained on them": f"{task.left_out:,}" if task.left_out else None,
        "Return of the challenger": _shown(task.challenger),
        "Compared with": f"the {task.against}",
        "Return to beat": _shown(task.bar),
        "Return in the logs": _shown(task.logged),
        "Gain": _shown(task.gain),
        "Gain needed on one task": f"{task.margin:,.4g}",
        "Loss allowed on the others": f"{task.tolerance:,.4g}",
        "Steps that a return counts": task.horizon and f"{task.horizon:,.0f}",
        "Support in the logs": None if task.support is None else f"{task.support:.1%}",
        "Input that moved most since training": drift and drift.input,
        "Its shift, in standard deviations": drift and f"{drift.shift:+.2f}",
        "Its spread, relative to that in training": drift and f"{drift.spread:.2f}",
        "Vetoes": " ".join(task.vetoes),
        "Doubts": " ".join(task.doubts),
        "Notes": " ".join(task.notes),
    }


def _shown(value: Any) -> str | None:
    if value is None:
        return None
    interval = " ({:,.4g} to {:,.4g})".format(*value.interval) if value.interval else ""
    return f"{value.estimate:,.4g}{interval}"
