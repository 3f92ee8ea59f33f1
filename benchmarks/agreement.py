"""Whether our updates are d3rlpy's: both start from the same weights and take the same batches.

    REPLAYLAKE_SAMPLES=FOLDER python -m benchmarks.agreement

Each figure is the distance between the two sides' outputs, as a share of how far ours have moved.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measuring import SMALL_MLP
from benchmarks.own_side import save_for_d3rlpy
from benchmarks.recording import Entries, record
from benchmarks.score_data import dataset
from benchmarks.workers import Worker, d3rlpy_worker
from replaylake.core.transitions import Transitions
from replaylake.engine.data import Scalers
from replaylake.engine.updates import Updater
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import build_learner, make_trainer, prepare

DATA, UPDATES = "zoo-walker2d", 200
_ENDLESS = 10**9  # updates, so that IQL's learning rate stays constant, as d3rlpy's does by default


def distances(worker: Worker, data: Transitions, name: str) -> dict[str, float]:
    config = TrainConfig(learner=name, steps=_ENDLESS, settings=SMALL_MLP | {"device": "cpu"})
    trainer = make_trainer(config, [0], None, [])
    prepared = prepare(data, Scalers.fit(data), trainer)
    learner: Any = build_learner(config, prepared, trainer.pack)
    usable = np.flatnonzero((data.next_rows() < data.steps) | data.terminal_rows())  # d3rlpy has no others
    probe, *batches = np.random.default_rng(0).choice(usable, (UPDATES + 1, SMALL_MLP["batch_size"]))
    updater = Updater(learner, learner.sampler(prepared, config.engine), trainer.runtime, 1)
    seen = updater.sampler.gather({"rows": torch.from_numpy(probe)[None]})

    def outputs() -> list[np.ndarray]:
        actions, values = (
            learner.actor(seen.observations).tanh(),
            learner.value_of(seen.observations, seen.actions),
        )
        return [actions[0].numpy(), values[0].numpy()]

    groups = {"actor": learner.actor} | learner.value_networks()
    layers = {
        part: [
            [(weight[at].tolist(), bias[at].tolist()) for weight, bias in group.network.mlp.layers]
            for at in range(group.network.members)
        ]
        for part, group in groups.items()
    }
    steps = np.stack([data.episode_of_row(), data.step_of_row()], 1)[np.array(batches)]
    worker.ask("build", learner=name, settings=SMALL_MLP, scalers=True)
    worker.ask("follow", layers=layers, steps=steps.tolist())
    before, noise = outputs(), {key: torch.zeros(1, *shape) for key, shape in learner.noise().items()}
    for step, rows in enumerate(batches):
        updater.update(step, {"rows": torch.from_numpy(rows)[None]} | noise)
    assert data.actions
    observations, actions = data.observations[""][probe].tolist(), data.actions[""][probe].tolist()
    theirs = [
        worker.ask("act", observations=observations, rewards=[]),
        worker.ask("values", observations=observations, actions=actions),
    ]
    return {
        what: float(np.linalg.norm(ours - other) / np.linalg.norm(ours - first))
        for what, first, ours, other in zip(["Actions", "Values"], before, outputs(), theirs, strict=True)
    }


def main() -> None:
    data, entries = dataset(DATA).transitions(), Entries()
    with d3rlpy_worker(threads=1) as worker, tempfile.TemporaryDirectory() as folder:
        worker.ask("load", path=save_for_d3rlpy(data, Path(folder) / "data.npz"))
        for name in ("td3bc", "iql"):
            entries |= {(name, what): f"{share:.1%}" for what, share in distances(worker, data, name).items()}
    record("d3rlpy-agreement", f"After {UPDATES} updates", entries)


if __name__ == "__main__":
    main()
