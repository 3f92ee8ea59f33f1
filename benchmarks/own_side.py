"""replaylake's engine behind the same questions as d3rlpy's. It needs torch, and no lake or simulator."""

import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.workers import serve
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box
from replaylake.core.transitions import Transitions
from replaylake.engine.data import Scalers
from replaylake.engine.kernels import cpu
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import build_learner, make_trainer, prepare, train_pack


def noise(episodes: int, length: int = 1000) -> Transitions:
    """HalfCheetah's shapes. The cost of an update does not depend on the values."""
    stream, steps = np.random.default_rng(0), episodes * length
    return Transitions(
        schema=Schema(observation_space=Box.of([17]), action_space=Box.of([6], low=-1, high=1)),
        lengths=np.full(episodes, length),
        observations={"": stream.standard_normal((steps + episodes, 17), np.float32)},
        actions={"": np.tanh(stream.standard_normal((steps, 6), np.float32))},
        rewards=stream.standard_normal(steps),
        terminated=np.zeros(episodes, bool),
        has_final_observation=np.ones(episodes, bool),
    )


def save_for_d3rlpy(data: Transitions, path: Path) -> str:
    assert data.actions
    timeouts = np.zeros(data.steps, bool)
    timeouts[data.last_rows] = ~data.terminated
    space = data.schema.action_space
    bounds: dict[str, Any] = (
        {"bounds": np.array(space.bounds(), np.float32)} if isinstance(space, Box) else {}
    )
    np.savez(
        path,
        observations=data.observations[""][: data.steps].astype(np.float32),
        actions=data.actions[""],
        rewards=data.logged_rewards().astype(np.float32),
        terminals=data.terminal_rows(),
        timeouts=timeouts,
        **bounds,
    )
    return str(path)


class MatmulCounter(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.overloadpacket.__name__.rstrip("_") in ("mm", "bmm", "addmm", "baddbmm"):
            self.operations += 2 * args[-2].numel() * args[-1].shape[-1]
        return function(*args, **(kwargs or {}))


class Replaylake:
    def load(self, episodes: int) -> None:
        self.data = noise(episodes)

    def build(self, learner: str, settings: dict[str, Any], seeds: int = 1) -> dict[str, Any]:
        config = TrainConfig(learner=learner, steps=10**6, settings=settings)
        self.trainer = make_trainer(config, range(seeds), None, [])
        data = prepare(self.data, Scalers.fit(self.data), self.trainer)
        self.learner = build_learner(config, data, self.trainer.pack)
        self.sampler = self.learner.sampler(data, config.engine)
        self.updater = self.trainer._updater(self.learner, self.sampler, config.steps, compiled=True)
        return self.trainer.runtime.record()

    def train(self, steps: int) -> float:
        """Updates per second summed over the pack, in a long fit: as for JAX, the first call compiles."""
        started, step = time.perf_counter(), 0
        with self.trainer.runtime.active(compiled=True):
            while step < steps:
                step = self.trainer._run_block(self.updater, step, steps, "learner", [])
        return steps * len(self.trainer.pack) / (time.perf_counter() - started)

    def sample(self, steps: int) -> float:
        started, stream = time.perf_counter(), np.random.default_rng(0)
        for rows in torch.from_numpy(self.sampler.draw(stream, steps)["rows"][:, None]):
            batch = self.sampler.gather({"rows": rows})
            _ = batch.observations, batch.actions, batch.rewards, batch.next_observations, batch.continues
        return steps / (time.perf_counter() - started)

    def build_policy(self, learner: str, settings: dict[str, Any]) -> None:
        config = TrainConfig(learner=learner, steps=2, settings=settings)
        self.policy = train_pack(self.data, config, [0]).policies[0]

    def seconds_per_action(self, calls: int) -> float:
        observations = np.random.default_rng(0).standard_normal((calls, 17), np.float32)
        self.policy.reset()
        started = time.perf_counter()
        for observation in observations:
            self.policy.act(observation)
        return (time.perf_counter() - started) / calls

    def operations_per_update(self) -> float:
        """The floating-point operations in one seed's matmuls."""
        with MatmulCounter() as counter:
            self.trainer.fit(self.learner, self.sampler, 10, "learner")  # too short to be compiled
        return counter.operations / 10 / len(self.trainer.pack)

    def matmul_peak(self, precision: str) -> float:
        """Operations per second on square matrices, by torch's kernel or ours, whichever is faster."""
        best = 0.0
        for size in (256, 1024):
            square = torch.rand(1, size, size).to(torch.bfloat16 if precision == "bf16" else torch.float32)
            for multiply in [torch.bmm, cpu.product][: 1 + (precision == "fp32" and cpu.is_supported())]:
                seconds = min(timeit.repeat(partial(multiply, square, square), number=1, repeat=20))
                best = max(best, 2 * size**3 / seconds)
        return best


if __name__ == "__main__":
    serve(Replaylake)
