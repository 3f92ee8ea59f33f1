"""D4RL's dataset names, with their files, time limits and reference scores (from its `infos.py`)."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import JsonValue

from ..core.schema import EnvSpec, ReferenceScores
from .base import Source


@dataclass(frozen=True)
class D4RLTask:
    name: str
    time_limit: int
    random: float
    expert: float
    env: EnvSpec | None = None  # the nearest that Gymnasium has

    @property
    def references(self) -> ReferenceScores:
        return ReferenceScores(
            random=self.random, expert=self.expert, time_limit=self.time_limit, source="D4RL"
        )


def _mujoco(env_id: str, random: float, expert: float, **kwargs: JsonValue) -> D4RLTask:
    env = EnvSpec(id=f"{env_id}-v4", kwargs=dict(kwargs), time_limit=1000)
    return D4RLTask(env_id.lower(), 1000, random, expert, env)


_LOCOMOTION = (
    _mujoco("HalfCheetah", -280.178953, 12135.0),
    _mujoco("Hopper", -20.272305, 3234.3),
    _mujoco("Walker2d", 1.629008, 4592.3),
    # D4RL's simulator left the contact forces at zero, in the observations and in the reward.
    _mujoco("Ant", -325.6, 3879.7, use_contact_forces=True, contact_force_range=[0.0, 0.0]),
)
_ADROIT = (
    D4RLTask("pen", 100, 96.262799, 3076.8331017826877),
    D4RLTask("hammer", 200, -274.856578, 12794.134825156867),
    D4RLTask("door", 200, -56.512833, 2880.5693087298737),
    D4RLTask("relocate", 200, -6.425911, 4233.877797728884),
)
_MAZES = (
    D4RLTask("maze2d-umaze", 300, 23.85, 161.86),
    D4RLTask("maze2d-medium", 600, 13.13, 277.39),
    D4RLTask("maze2d-large", 800, 6.7, 273.99),
    D4RLTask("maze2d-umaze-dense", 300, 68.537689, 193.66285642381482),
    D4RLTask("maze2d-medium-dense", 600, 44.264742, 297.4552547777125),
    D4RLTask("maze2d-large-dense", 800, 30.569041, 303.4857382709002),
)
_ANT_MAZES = {  # name: layout, random starts, random goals
    "umaze": ("u", False, False),
    "umaze-diverse": ("u", True, True),
    "medium-play": ("big", True, False),
    "medium-diverse": ("big", True, True),
    "large-play": ("hardest", True, False),
    "large-diverse": ("hardest", True, True),
}
_KITCHENS = {
    "complete": "mini_kitchen_microwave_kettle_light_slider",
    "partial": "kitchen_microwave_kettle_light_slider",
    "mixed": "kitchen_microwave_kettle_bottomburner_light",
}


def _datasets() -> Iterator[tuple[str, str, D4RLTask]]:
    for task in _LOCOMOTION:
        for quality in ("random", "medium", "expert", "medium-replay", "full-replay", "medium-expert"):
            for version in ("v1", "v2"):
                file = f"gym_mujoco_{version}/{task.name}_{quality.replace('-', '_')}-{version}"
                yield f"{task.name}-{quality}-{version}", file, task
    for task in _ADROIT:
        for quality in ("human", "cloned", "expert"):
            yield f"{task.name}-{quality}-v1", f"hand_dapg_v1/{task.name}-{quality}-v1", task
    for task in _MAZES:
        yield f"{task.name}-v1", f"maze2d/{task.name}{'' if 'dense' in task.name else '-sparse'}-v1", task
    for name, (layout, starts, goals) in _ANT_MAZES.items():
        task = D4RLTask(f"antmaze-{name}", 700 if layout == "u" else 1000, 0.0, 1.0)
        file = f"Ant_maze_{layout}-maze_noisy_multistart_{starts}_multigoal_{goals}_sparse"
        yield f"{task.name}-v0", f"ant_maze_new/{file}", task
        yield f"{task.name}-v2", f"ant_maze_v2/{file}_fixed", task
    for name, file in _KITCHENS.items():
        yield f"kitchen-{name}-v0", f"kitchen/{file}-v0", D4RLTask("kitchen", 280, 0.0, 4.0)


FILES = {name: f"{file}.hdf5" for name, file, _ in _datasets()}
_TASK_OF_STEM = {stem: task for name, file, task in _datasets() for stem in (name, PurePosixPath(file).name)}


def recognise(sources: Sequence[Source]) -> D4RLTask | None:
    """Return the D4RL task that all the files are named after, if there is one."""
    first, *others = (_TASK_OF_STEM.get(source.path.stem) for source in sources)
    return first if all(other == first for other in others) else None


def task_of(env: EnvSpec) -> D4RLTask | None:
    """Return the locomotion task that `env` is a version of, unless its arguments could change rewards."""
    family = re.sub(r"-v[2-5]$", "", env.id).lower()
    return next((task for task in _LOCOMOTION if task.name == family and not env.kwargs), None)
