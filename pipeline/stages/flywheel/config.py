"""The section `flywheel` of a config, with whatever the command's flags change."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from ...config import CONFIG_FILE, Fields, ModelName, read_values
from ...core.errors import ConfigError
from ...evaluation.config import GateConfig
from ...learners.config import TrainConfig
from ...project import Project
from ...runner.ray import Placement

_INHERITED = {"registry": ("model",), "training": ("learner", "steps", "settings", "seeds")}


class FlywheelConfig(Placement):
    data: str  # the dataset to start from
    model: ModelName
    into: str | None = None  # the dataset that grows; by default MODEL-flywheel
    rounds: PositiveInt = 3  # in all, with those that the model has had
    episodes: PositiveInt = 20  # collected per round
    noise: NonNegativeFloat = 0.2
    seed: NonNegativeInt = 0  # of the collections
    learner: str = "td3bc"
    steps: PositiveInt  # updates per round
    settings: Fields = {}
    seeds: list[NonNegativeInt] = Field([0], min_length=1)  # of training; the gate picks the best
    warm_start: bool = False  # from the champion's weights
    gate: GateConfig = GateConfig()
    trust: list[str] = []  # a module:Class env that the data names, and that may be imported

    @property
    def dataset(self) -> str:
        return self.into or f"{self.model}-flywheel"

    @property
    def training(self) -> TrainConfig:
        return TrainConfig(learner=self.learner, steps=self.steps, settings=self.settings)


def read_flywheel_config(project: Project, path: Path | None, given: Mapping[str, Any]) -> FlywheelConfig:
    """`given` goes over the file's section. With no `path`, that is the project's params.yaml, if any."""
    file = path or project.root / CONFIG_FILE
    stored = _section(read_values(file), file.name, given.get("learner")) if path or file.exists() else {}
    values = stored | dict(given)
    for key in ("settings", "gate"):
        if isinstance(stored.get(key), dict) and isinstance(given.get(key), dict):
            values[key] = stored[key] | given[key]
    if missing := [key for key in ("data", "model", "steps") if key not in values]:
        flags = ", ".join(f"--{key}" for key in missing)
        raise ConfigError(f"The flywheel needs {flags}, or the same under `flywheel:` in {file.name}.")
    return FlywheelConfig.parse(values, f"{file.name}, flywheel" if stored else "flywheel")


def _section(values: Any, name: str, learner: str | None) -> dict[str, Any]:
    """With what it takes from the rest of the file. A file without the section is about something else."""
    section = values.get("flywheel") if isinstance(values, dict) else values
    if section is None:
        return {}
    if not isinstance(section, dict) or not isinstance(values, dict):
        raise ConfigError(f"{name}: flywheel must hold keys and values, such as `data: pendulum`.")
    shared = {key: values[key] for key in Placement.model_fields if key in values}
    for other, keys in _INHERITED.items():
        if isinstance(values.get(other), dict):
            shared |= {key: values[other][key] for key in keys if key in values[other]}
    entries = [values.get(key) for key in ("collect", "imports")]
    named = (entry for each in entries if isinstance(each, dict) for entry in each.values())
    shared["trust"] = [entry["env"] for entry in named if isinstance(entry, dict) and entry.get("env")]
    theirs = shared.get("learner", FlywheelConfig.model_fields["learner"].default)
    if (learner or section.get("learner", theirs)) != theirs:
        shared.pop("settings", None)  # they are another learner's
    return shared | section
