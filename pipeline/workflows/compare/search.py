"""Tuning each cell of a comparison with Optuna, on seeds that the comparison does not report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from ...config import Range, SearchSection
from ...core.errors import ConfigError, blaming, suggest
from ...core.events import note
from ...report.ranking import Entry
from .grid import SETTING, Cell, known_settings


class UnfinishedSearch(ConfigError):
    """A trial's seeds have yet to be trained."""


def check_search(search: SearchSection, cells: Sequence[Cell]) -> None:
    """Refuse, before any training, a search that could not run or would tune on reported seeds."""
    if not find_spec("optuna"):
        raise ConfigError("compare.search needs Optuna: pip install 'replaylake[tune]'.")
    if shared := sorted({seed for cell in cells for seed in cell.seeds} & set(search.seeds)):
        raise ConfigError(
            f"compare.search.seeds must differ from the reported seeds, but both have {shared}."
        )
    read = {key for cell in cells for key in known_settings(cell.config)}
    for key, values in search.settings.items():
        if key not in read:
            raise ConfigError(f"compare.search: no cell has the setting {key!r}. {suggest(key, read)}")
        for cell in (cell for cell in cells if key in known_settings(cell.config)):
            if SETTING + key in cell.axes:
                raise ConfigError(
                    f"compare.search: {key} is an axis of the grid too. Keep it in one of them."
                )
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                with blaming(f"compare.search.settings.{key}"):
                    _with(cell, {key: value}).config.recorded_settings()


def tune(
    search: SearchSection, cells: Sequence[Cell], entries_of: Callable[[Sequence[Cell]], Sequence[Entry]]
) -> tuple[list[Cell], list[dict[str, Any]]]:
    """Return the cells with their best settings, and a row for each trial. All get as many trials.

    The sampler is seeded and finished trials are cached, so a second call retraces the first and carries on.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    studies = {
        index: optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=search.seed))
        for index, cell in enumerate(cells)
        if search.settings.keys() & known_settings(cell.config)
    }
    rows, best = [], dict[int, tuple[float, dict[str, Any]]]()
    for number in range(1, search.trials + 1):
        trials = {index: study.ask() for index, study in studies.items()}
        drawn = {index: _draw(trial, search, cells[index]) for index, trial in trials.items()}
        tried = [replace(_with(cells[index], own), seeds=tuple(search.seeds)) for index, own in drawn.items()]
        for (index, settings), entry in zip(drawn.items(), entries_of(tried), strict=True):
            if entry.missing and not entry.failures:
                raise UnfinishedSearch(f"The search has finished {number - 1} of its {search.trials} trials.")
            # One seed that failed or diverged fails the trial, or unstable settings would win on the rest.
            mean = entry.score.mean if len(entry.healthy) == len(search.seeds) else None
            studies[index].tell(trials[index], mean, optuna.trial.TrialState.FAIL if mean is None else None)
            about = {"sequence": entry.sequence, "method": entry.method, "trial": number}
            rows.append(about | {"settings": settings, "score": mean})
            if mean is not None and (index not in best or mean > best[index][0]):
                best[index] = mean, settings
    for index in studies:
        outcome = (
            f"chose {best[index][1]}" if index in best else "failed in every trial, so it changed nothing"
        )
        note(f"{cells[index]}: the search {outcome}.")
    return [_with(cell, best[at][1]) if at in best else cell for at, cell in enumerate(cells)], rows


def _draw(trial: Any, search: SearchSection, cell: Cell) -> dict[str, Any]:
    drawn: dict[str, Any] = {}
    for key, values in search.settings.items():
        if key not in known_settings(cell.config):
            continue
        if not isinstance(values, Range):  # by position, since Optuna takes no lists as choices
            drawn[key] = values[trial.suggest_categorical(key, list(range(len(values))))]
        elif isinstance(values.low, int) and isinstance(values.high, int):
            drawn[key] = trial.suggest_int(key, values.low, values.high, log=values.log)
        else:
            drawn[key] = float(f"{trial.suggest_float(key, values.low, values.high, log=values.log):.3g}")
    return drawn


def _with(cell: Cell, settings: dict[str, Any]) -> Cell:
    config = cell.config.model_copy(update={"settings": cell.config.settings | settings})
    return replace(cell, config=config, axes=cell.axes | {SETTING + k: v for k, v in settings.items()})
