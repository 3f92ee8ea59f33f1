"""Pre-trained image encoders against the small CNN, cloning a few demonstrations from pixels.

The task is reaching in Push-T's scene. The pusher hovers above the table, and must end over the centre of the
T, which lies in a random pose and shows only in the camera. Each seed has demonstrations of its own.
"""

import argparse
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gym_pusht.envs import PushTEnv

from benchmarks.measuring import EVALUATION_SEED, kept, shown
from benchmarks.recording import record
from benchmarks.score_data import HOME
from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.transitions import Transitions
from replaylake.evaluation.rollout import rollouts
from replaylake.lake import Lake
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import train_pack

MODULE = "benchmarks.cameras"
SIDE, LENGTH = 64, 10  # of an image, and of an episode
STRIDE, NEAR = 60.0, 25.0  # the longest move and the distance that succeeds, on a table of 512
_BC = {"hidden": [128, 128], "batch_size": 32, "threads": 1}
_RESNET = {"image_encoder": "timm/resnet18.a1_in1k"}
ROWS: dict[str, dict[str, Any]] = {
    "cnn": {},
    "cnn-unshifted": {"image_shift": 0},
    "resnet": _RESNET,
    "resnet-moments": _RESNET | {"image_encoder_pooling": "moments"},
    "dinov2": {"image_encoder": "facebook/dinov2-small"},
    "resnet-tuned": _RESNET | {"image_encoder_rate": 0.01, "image_shift": 0},
}


class Reach(gymnasium.Wrapper):
    """An action is a move of the pusher. The last step pays minus the distance that is left."""

    def __init__(self) -> None:
        self.scene = PushTEnv(
            "pixels_agent_pos", "rgb_array", observation_width=SIDE, observation_height=SIDE
        )
        super().__init__(self.scene)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def way_to_go(self) -> np.ndarray:
        block = self.scene.block
        return np.array(block.local_to_world(block.center_of_gravity) - self.scene.agent.position)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._steps = 0
        return self.scene.reset(seed=seed)[0], {}

    def step(self, action: np.ndarray) -> Any:
        pusher = self.scene.agent
        pusher.position = tuple(np.clip(np.add(pusher.position, STRIDE * action), 0, 512))
        self.scene.space.reindex_shapes_for_body(pusher)
        self._steps += 1
        distance, ends = float(np.linalg.norm(self.way_to_go())), self._steps == LENGTH
        return self.scene.get_obs(), -distance * ends, False, ends, {}


class Demonstrator:
    def __init__(self, env: gymnasium.Env) -> None:
        self._way_to_go = env.get_wrapper_attr("way_to_go")

    def reset(self, rng: np.random.Generator) -> None:
        pass

    def act(self, observation: Any, reward: float) -> np.ndarray:
        move = self._way_to_go() / STRIDE
        return move / max(1, np.abs(move).max())


def demonstrations(count: int, seed: int) -> Transitions:
    lake, name = Lake(HOME / "lake"), f"reach-{count}-{seed}"
    if name not in lake:
        config = CollectConfig(
            env=f"{MODULE}:Reach", behaviour=f"{MODULE}:Demonstrator", episodes=count, noise=0.1, seed=seed,
            time_limit=LENGTH,
        )  # fmt: skip
        collect(lake, name, config, cache_dir=HOME / "cache")
    return lake.open(name).transitions(None, HOME / "cache")


def measure(settings: dict[str, Any], count: int, steps: int, episodes: int, seed: int) -> dict[str, float]:
    data, began = demonstrations(count, seed), time.process_time()
    (policy,) = train_pack(
        data, TrainConfig(learner="bc", steps=steps, settings=_BC | settings), [seed]
    ).policies
    seconds, env = time.process_time() - began, data.schema.env
    assert env
    left = -rollouts(policy, env, episodes=episodes, seed=EVALUATION_SEED + seed, trusted=True).returns
    return {
        "Success, %": 100 * float((left < NEAR).mean()),
        "Final distance": float(left.mean()),
        "Training, s": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--demonstrations", type=int, default=20)
    parser.add_argument("--steps", type=int, default=1000, help="updates")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--episodes", type=int, default=100, help="test episodes")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    asked, entries = parser.parse_args(), {}
    for row in asked.rows:
        inputs = ROWS[row], asked.demonstrations, asked.steps, asked.episodes
        by_seed = [kept("cameras", (inputs, seed), partial(measure, *inputs, seed)) for seed in asked.seeds]
        entries |= {(row, name): shown([figures[name] for figures in by_seed]) for name in by_seed[0]}
    record("cameras", f"Reaching from {asked.demonstrations} demonstrations", entries)


if __name__ == "__main__":
    main()
