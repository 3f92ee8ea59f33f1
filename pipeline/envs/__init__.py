"""Simulators. Importing this package registers the built-in ones with Gymnasium."""

import logging

import gymnasium
import mujoco

from .factory import describe_env, make_env

__all__ = ["describe_env", "make_env"]


def _log_mujoco_warning(text: str) -> None:
    # The deprecations are of Gymnasium's model files, which a user cannot change.
    logging.getLogger("mujoco").log(logging.DEBUG if "is deprecated" in text else logging.WARNING, text)


# Left alone, MuJoCo prints each warning and also writes MUJOCO_LOG.TXT into the working directory.
if mujoco.get_mju_user_warning() is None:
    mujoco.set_mju_user_warning(_log_mujoco_warning)

for _family in ("CheetahVel", "AntDir", "WalkerPar"):
    gymnasium.register(f"{_family}-v0", f"{__name__}.families:{_family}", max_episode_steps=200)
gymnasium.register("KeyTreasure-v0", f"{__name__}.key_treasure:KeyTreasure", max_episode_steps=30)
gymnasium.register("Maze-v0", f"{__name__}.maze:Maze", max_episode_steps=100)
gymnasium.register("Stitch-v0", f"{__name__}.stitch:Stitch", max_episode_steps=30)
gymnasium.register("DMSD-v0", f"{__name__}.neorl:DMSD", max_episode_steps=100)
gymnasium.register("SafetyHalfCheetah-v0", f"{__name__}.neorl:SafetyHalfCheetah", max_episode_steps=1000)
