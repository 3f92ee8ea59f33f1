"""What the host does for each update of 32 seeds on a GPU, measured without one.

    python -m benchmarks.host_work

The training loop runs with a graph that does nothing. A GPU draws its own noise, so each array of noise is
cut to one number, which keeps the number of calls. The driver's cost for a launch is not included.
"""

import time
from collections.abc import Callable

from torch import Tensor

from benchmarks.own_side import Replaylake
from benchmarks.recording import record
from replaylake.engine.updates import BLOCK, CpuGraphUpdater, Draws

SEEDS, UPDATES, EPISODES = 32, 50 * BLOCK, 1000


class IdleDevice(CpuGraphUpdater):
    def _try_to_capture(self, block: Draws) -> None:
        self._inputs: dict[str, Tensor] = {name: each[: self._cycle].clone() for name, each in block.items()}
        self._graph: Callable[[], None] = lambda: None


def milliseconds(engine: Replaylake, learner: str) -> float:
    engine.build(learner, {"device": "cpu", "threads": 1, "log_every": 10**6}, SEEDS)
    shapes = dict.fromkeys(engine.learner.noise(), (1,))
    vars(engine.learner)["noise"] = lambda: shapes
    updater = IdleDevice(engine.learner, engine.sampler, engine.trainer.runtime, SEEDS)
    began = time.process_time()
    with engine.trainer.runtime.active():
        for step in range(0, UPDATES, BLOCK):
            engine.trainer._run_block(updater, step, 10**6, "learner", [])
    return 1000 * (time.process_time() - began) / UPDATES


def main() -> None:
    engine = Replaylake()
    engine.load(EPISODES)
    column = "CPU time for an update"
    entries = {
        (f"`{name}`", column): f"{milliseconds(engine, name):.3f} ms" for name in ("td3bc", "iql", "cql")
    }
    record("host-work", "Learner", entries)


if __name__ == "__main__":
    main()
