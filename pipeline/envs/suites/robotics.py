"""Gymnasium-Robotics: Adroit, Fetch, the Shadow hand, the mazes and the kitchen."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator
from gymnasium_robotics.utils import mujoco_utils

# Its joint helpers look for a NumPy integer in a tuple of MuJoCo's enums. MuJoCo 4's enums equal only
# Python's integers, which stops Fetch, the hand and the kitchen. So those helpers get plain integers.
_JOINT_TYPES = SimpleNamespace(**{name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})
mujoco_utils.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": _JOINT_TYPES})


def registrations() -> dict[str, Registration]:
    return {
        name: replace(own, entry_point=partial(_build, own.entry_point))
        for name, own in gymnasium.registry.items()
        if isinstance(own.entry_point, str) and own.entry_point.startswith("gymnasium_robotics.")
    }


def _build(entry_point: str, **arguments: Any) -> Any:
    """A worker process has to import this module to call this, and so gets the repair above too."""
    return load_env_creator(entry_point)(**arguments)
