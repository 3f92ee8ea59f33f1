"""From a config to its cells: a method on a task sequence, with its seeds."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from ...config import ProjectConfig, TrainingSection, parse_config, read_config
from ...continual.config import ContinualConfig, training_config
from ...core.errors import ConfigError, blaming, suggest
from ...core.settings import Settings
from ...learners.config import TrainConfig


class Scoring(Settings):
    score_episodes: PositiveInt = 10
    scored: Literal["matrix", "final"] = "matrix"
    curve_points: NonNegativeInt = 0


SETTING = "settings."
Point = dict[str, Any]  # by axis, with each setting as `settings.NAME`

_AXES = {"method", "tasks", "seeds", *ContinualConfig.model_fields, *Scoring.model_fields}
_MOST_POINTS = 10_000
_BARE = ("method", "strategy", "selector", "learner")  # their values name themselves
_LONGEST_NAME = 48


@dataclass(frozen=True)
class Cell:
    method: str
    sequence: str
    axes: Point  # the grid's values that bear on it
    tasks: tuple[str, ...]
    seeds: tuple[int, ...]
    config: TrainConfig  # a ContinualConfig, unless this is a plain learner on one dataset
    scoring: Scoring

    def __str__(self) -> str:
        return f"{self.method} on {self.sequence}"


def read_comparison(config: Path | Mapping[str, Any]) -> ProjectConfig:
    """Read the sections that a comparison uses, of a config file or of a dict like one."""
    skip = ("registry", "flywheel", "nightly", "maintenance")
    return (
        read_config(config, skip=skip) if isinstance(config, Path) else parse_config(config, "compare", skip)
    )


def cells_of(config: ProjectConfig) -> list[Cell]:
    """Return the cells by sequence. Points of the grid that differ only in what they do not read are one."""
    every = list(_points(config))
    cells = [cell for point in every if (cell := _cell(config, point, every))]
    if not cells:
        raise ConfigError("compare.exclude leaves no cell.")
    _check_settings(config, every, cells)
    merged: dict[tuple[str, str], Cell] = {}
    for cell in _named(cells):
        first = merged.setdefault((cell.sequence, cell.method), cell)
        if (first.config, first.scoring) != (cell.config, cell.scoring):
            raise ConfigError(f"compare.grid gives two different cells the name `{cell}`. Make one a method.")
        seeds = tuple(dict.fromkeys(first.seeds + cell.seeds))
        merged[cell.sequence, cell.method] = replace(first, seeds=seeds)
    order = list(dict.fromkeys(cell.sequence for cell in cells))
    return sorted(merged.values(), key=lambda cell: order.index(cell.sequence))


def _cell(config: ProjectConfig, point: Point, every: Sequence[Point]) -> Cell | None:
    sequence, tasks = _sequence(config, point["tasks"], every)
    if len(set(tasks)) < len(tasks):
        raise ConfigError(f"The sequence {sequence!r} names one twice: {list(tasks)}.")
    values = _values(config, point)
    defaults = {key: field.default for key, field in ContinualConfig.model_fields.items()}
    if _excluded(config, defaults | values):
        return None
    axes = {
        key: value for key, value in point.items() if key not in ("tasks", "seeds", *Scoring.model_fields)
    }
    with blaming(f"compare.grid ({_name(axes)})" if axes else "compare"):
        seeds = TrainingSection.parse({"seeds": point["seeds"]}, "seeds").seeds
        scoring = Scoring.parse({key: values[key] for key in Scoring.model_fields}, "scoring")
        training = _training(values, len(tasks))
        training.recorded_settings()  # validates them
    read = _keys_read(training) | {"method"}
    axes = {key: value for key, value in axes.items() if key in read and (key, value) != ("strategy", None)}
    return Cell("", sequence, axes, tasks, tuple(dict.fromkeys(seeds)), training, scoring)


def _values(config: ProjectConfig, point: Point) -> Point:
    """The grid overrides the method, and the method `training`."""
    name = point.get("method")
    if name is not None and (not isinstance(name, str) or name not in config.methods):
        raise ConfigError(f"compare.grid: unknown method {name!r}. {suggest(str(name), config.methods)}")
    shared = config.training.model_dump(exclude={"tasks", "seeds"}, exclude_none=True)
    if "learner" not in config.training.model_fields_set:
        del shared["learner"]  # a strategy may have a default of its own
    scoring = config.compare.model_dump(include={"scored", "curve_points"})
    return _flat(shared) | scoring | _flat(config.methods[name] if name else {}) | point


def _training(values: Point, task_count: int) -> TrainConfig:
    """Build a config without the fields that its learner, strategy and selector do not read."""
    others = ("method", "tasks", "seeds", *Scoring.model_fields)
    fields = _nested({key: value for key, value in values.items() if key not in others})
    if fields.get("strategy") is None:
        fields.pop("strategy", None)
    whole = ContinualConfig.parse(fields, "config")
    _ = whole.strategy_class, whole.selector_class  # a misspelt name is refused even where nothing reads it
    # An axis of selectors or sizes must not turn the grid's `strategy: null` into a strategy.
    read = set() if values.get("strategy", ...) is None and task_count == 1 else whole.memory_fields
    unused = {"selector", "replay_rows"} - read
    config = training_config({k: v for k, v in fields.items() if k not in unused}, task_count, "config")
    known = known_settings(config)
    return config.model_copy(update={"settings": {k: v for k, v in config.settings.items() if k in known}})


def known_settings(config: TrainConfig) -> set[str]:
    return {key for kind in config.part_kinds() for key in kind.model_fields}


def _keys_read(config: TrainConfig) -> set[str]:
    continual = {"strategy", *config.memory_fields} if isinstance(config, ContinualConfig) else set()
    brings_its_own = isinstance(config, ContinualConfig) and config.strategy_class.learner_class
    learner = () if brings_its_own else ("learner",)
    return {*learner, "steps", *continual, *(SETTING + name for name in known_settings(config))}


def _check_settings(config: ProjectConfig, every: Sequence[Point], cells: Sequence[Cell]) -> None:
    """A setting that some cells ignore is fine. One that nothing reads is a mistake."""
    read = {key for cell in cells for key in known_settings(cell.config)}
    _refuse_unread([key for point in every for key in _nested(point)["settings"]], read, "compare.grid")
    for name, method in config.methods.items():
        with blaming(f"methods.{name}"):
            values = {"steps": 1} | _values(config, {"method": name})
            own = known_settings(_training(values, task_count=2))
        own |= {k for cell in cells if cell.axes.get("method") == name for k in known_settings(cell.config)}
        _refuse_unread(_nested(_flat(method))["settings"], own, f"methods.{name}")
        read |= own
    _refuse_unread(config.training.settings, read, "training")


def _refuse_unread(given: Collection[str], read: set[str], where: str) -> None:
    if unread := [key for key in given if key not in read]:
        raise ConfigError(f"{where}: no cell has the setting {unread[0]!r}. {suggest(unread[0], read)}")


def _sequence(config: ProjectConfig, value: Any, every: Sequence[Point]) -> tuple[str, tuple[str, ...]]:
    sequences = config.compare.sequences
    if isinstance(value, str) and value in sequences:
        return value, tuple(sequences[value])
    if not (value and isinstance(value, list) and all(isinstance(task, str) for task in value)):
        raise ConfigError(
            f"compare.grid: each value of tasks is a list of datasets, as in [[a, b], [b, a]], or a name "
            f"from compare.sequences. {value!r:.60} is neither."
        )
    name = next((name for name, tasks in sequences.items() if tasks == value), ", ".join(value))
    if len(name) > _LONGEST_NAME and name not in sequences:
        orders = list(dict.fromkeys(_shown(point["tasks"]) for point in every))
        name = f"sequence {orders.index(_shown(value)) + 1}"
    return name, tuple(value)


def _named(cells: Sequence[Cell]) -> Iterator[Cell]:
    """A name leaves out an axis on which all cells that read it agree."""
    values: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        for key in _keys_read(cell.config):
            values[key].add(repr(cell.axes.get(key, ...)))
    for cell in cells:
        telling = {k: v for k, v in cell.axes.items() if len(values[k]) > 1 or k in ("method", "strategy")}
        if not telling.keys() & {"method", "strategy"}:
            kind = "strategy" if isinstance(cell.config, ContinualConfig) else "learner"
            telling = {kind: getattr(cell.config, kind)} | telling
        yield replace(cell, method=_name(telling))


def _name(axes: Point) -> str:
    words = [_shown(axes[key]) for key in _BARE if axes.get(key) is not None]
    pairs = [
        f"{key.removeprefix(SETTING)}={_shown(value)}" for key, value in axes.items() if key not in _BARE
    ]
    return " ".join(words + pairs)


def _points(config: ProjectConfig) -> Iterator[Point]:
    """Yield the points of all grids. Each has `tasks` and `seeds`, and `method` if any are named."""
    defaults: dict[str, Any] = {"seeds": config.training.seeds}
    if config.compare.sequences or config.training.tasks:
        defaults["tasks"] = list(config.compare.sequences) or [config.training.tasks]
    for grid in config.compare.grid:
        names_its_own = "method" in grid or "strategy" in grid
        methods = {"method": list(config.methods)} if config.methods and not names_its_own else {}
        axes = _axes(methods | grid | {k: v for k, v in defaults.items() if k not in grid}, "compare.grid")
        if "tasks" not in axes:
            raise ConfigError("A comparison needs tasks: give training.tasks or compare.sequences.")
        if (count := math.prod(map(len, axes.values()))) > _MOST_POINTS:
            raise ConfigError(f"compare.grid has {count:,} points, and {_MOST_POINTS:,} is the most.")
        for values in product(*axes.values()):
            yield _flat(dict(zip(axes, values, strict=True)))


def _excluded(config: ProjectConfig, values: Point) -> bool:
    """Tell whether a rule of `exclude` matches in all its keys."""
    for rule in config.compare.exclude:
        axes = _axes(rule, "compare.exclude")
        if "seeds" in axes or "settings" in axes:
            raise ConfigError("compare.exclude cannot name seeds, and names a setting as settings.NAME.")
        if axes and all(key in values and values[key] in options for key, options in axes.items()):
            return True
    return False


def _flat(fields: Mapping[str, Any]) -> Point:
    point: Point = {}
    for key, value in fields.items():
        if key != "settings":
            point[key] = value
        elif isinstance(value, dict):
            point |= {f"{SETTING}{name}": member for name, member in value.items()}
        else:
            raise ConfigError(f"settings must be a mapping of names to values, got {value!r:.60}.")
    return point


def _nested(point: Point) -> dict[str, Any]:
    settings = {key.removeprefix(SETTING): value for key, value in point.items() if key.startswith(SETTING)}
    return {key: value for key, value in point.items() if not key.startswith(SETTING)} | {
        "settings": settings
    }


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _axes(grid: Mapping[str, Any], where: str) -> dict[str, list[Any]]:
    axes = {}
    for key, value in grid.items():
        if key not in _AXES and not key.startswith(SETTING):
            hint = f"{suggest(key, _AXES)} A setting is named as {SETTING}{key}."
            raise ConfigError(f"{where}: unknown key {key!r}. {hint}")
        if value == []:
            raise ConfigError(f"{where}: {key} has no values.")
        # All seeds belong to one cell, so they are one value.
        axes[key] = value if isinstance(value, list) and key != "seeds" else [value]
    return axes
