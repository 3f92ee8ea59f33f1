"""Other people's benchmarks, by the form of their env ids.

Each is an optional extra, imported when one of its ids is first used. The list is fixed, so an id from a
stored file needs no trust.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from ...core.errors import ConfigError, suggest


@dataclass(frozen=True)
class Suite:
    name: str
    ids: str  # a regular expression
    package: str
    extra: str
    adapter: str | None = None  # the module here, with `registrations()` and perhaps `scripted(registration)`

    @property
    def release(self) -> str:
        """The installed version, or "" if there is none."""
        return next((found.version for found in metadata.distributions(name=self.package)), "")

    def registration(self, env_id: str) -> Registration:
        """Return how to build one of the suite's envs."""
        module = self.load()
        known = module.registrations() if self.adapter else gymnasium.registry
        if env_id not in known:
            raise ConfigError(f"Unknown env {env_id!r}. {suggest(env_id, known)}")
        return known[env_id]

    def load(self) -> Any:
        """Import the suite, and return its adapter or else its package."""
        if find_spec(self.package) is None:
            raise ConfigError(f"{self.name} is not installed: pip install 'replaylake[{self.extra}]'.")
        try:
            return import_module(f"{__name__}.{self.adapter}" if self.adapter else self.package)
        except ImportError as error:
            raise ConfigError(f"{self.name} is installed, but cannot be imported: {error}.") from error


SUITES = (
    Suite("Meta-World", r"Meta-World/[a-z-]+-v\d", "metaworld", "metaworld", "meta_world"),
    Suite(
        "OGBench",
        r"(visual-)?((point|ant|humanoid)maze|antsoccer|cube|scene|puzzle|powderworld)-[a-z0-9-]*v0",
        "ogbench",
        "ogbench",
        "og_bench",
    ),
    Suite(
        "Gymnasium-Robotics",
        r"(Adroit|Fetch|FrankaKitchen|HandManipulate|HandReach|PointMaze_|AntMaze_)\w*-v\d+",
        "gymnasium_robotics",
        "robotics",
        "robotics",
    ),
    Suite("Push-T", r"gym_pusht/PushT-v\d", "gym_pusht", "pusht"),
)


def suite_of(env_id: str) -> Suite | None:
    """Return the suite that an id belongs to. A user's own env keeps an id that only looks like a suite's."""
    suite = next((suite for suite in SUITES if re.fullmatch(suite.ids, env_id)), None)
    if suite and env_id in gymnasium.registry:
        return suite if str(gymnasium.registry[env_id].entry_point).startswith(f"{suite.package}.") else None
    return suite


def scripted_behaviour(env_id: str) -> Callable[..., Any]:
    """Return the class of the expert that an env's suite has for it."""
    suite = suite_of(env_id)
    if suite is None or not hasattr(suite.load(), "scripted"):
        raise ConfigError(
            f"The behaviour 'scripted' is for the envs of Meta-World and OGBench, and {env_id!r} is neither. "
            "Train one, such as 'sac', or name your own function as module:function."
        )
    return suite.load().scripted(suite.registration(env_id))
