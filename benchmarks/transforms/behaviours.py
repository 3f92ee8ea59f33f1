"""What the rows about trained behaviours share."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from benchmarks.measuring import EVALUATION_SEED
from replaylake.collect.collection import check, train
from replaylake.collect.config import CollectConfig
from replaylake.collect.network import NumpyNetwork
from replaylake.collect.trained import TrainedBehaviour, network_return
from replaylake.envs.factory import describe_env, env_maker
from replaylake.envs.lockstep import Lockstep, episode_seeds

if TYPE_CHECKING:
    from replaylake.policy import Policy


def trained_behaviour(
    env: str, name: str, seed: int, settings: dict[str, Any], guide: "Policy | None" = None
) -> TrainedBehaviour:
    config = CollectConfig(env=env, episodes=1, behaviour=name, settings=settings | {"seed": seed})
    with TemporaryDirectory() as cache:
        return train(config, check(config), Path(cache), guide)


def behaviour_return(network: NumpyNetwork, env: str, episodes: int) -> float:
    """From the same starts as `measuring.score`."""
    schema = describe_env(env)
    assert schema.env
    with Lockstep(env_maker(schema.env), episodes) as envs:
        return network_return(
            network, envs, schema, episode_seeds(EVALUATION_SEED, "evaluate", range(episodes))
        )
