"""The nightly job's page: its last verdict with the gate's figures, and its recent runs."""

from collections.abc import Iterator, Sequence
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
    """A row per figure, with a column per task."""
    decision: dict[str, Any] = judged.decision.model_dump(mode="json") if judged and judged.decision else {}
    tasks = [dict(_rows(task)) for task in decision.get("tasks", [])]
    return {name: [task.get(name, "") for task in tasks] for each in tasks for name in each}


def _rows(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        name = f"{prefix}{key.replace('_', ' ')}"
        if isinstance(value, dict):
            yield from _rows(value, f"{name}: ")
        elif value not in (None, []):
            yield name, _shown(value)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        is_interval = len(value) == 2 and all(isinstance(end, float) for end in value)
        return (" to " if is_interval else ", ").join(map(_shown, value))
    return f"{value:,.4g}" if isinstance(value, float) else str(value)
