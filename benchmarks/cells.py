"""One cell of a table of scores: a learner of ours or of d3rlpy's, trained on a dataset and played.

Finished cells are kept under .replaylake/scores, so an interrupted run carries on.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import EPISODES, kept, score, shown
from benchmarks.own_side import save_for_d3rlpy
from benchmarks.score_data import dataset
from benchmarks.workers import Worker, d3rlpy_worker
from replaylake.core.schema import Schema
from replaylake.core.spaces import Columns
from replaylake.learners.config import TrainConfig
from replaylake.learners.training import plan_packs, train_pack

_CAP_SECONDS = 6 * 3600  # for all seeds of a cell

Result = dict[str, list[float]]


@dataclass(frozen=True)
class Cell:
    table: str
    row: str
    data: str
    learner: str
    settings: dict[str, Any]
    steps: int
    peer: bool = False
    episodes: int = EPISODES
    target_quantiles: tuple[float, ...] = ()  # of the data's returns, to ask a transformer for


def result_of(seeds: list[int], cell: Cell) -> Result:
    inputs = [dataset(cell.data).version, *list(vars(cell).values())[2:], seeds]
    measure = partial(_run_peer if cell.peer else _run_ours, cell, seeds)
    return kept(f"{cell.data}-{cell.learner}{'-d3rlpy' * cell.peer}", inputs, measure, _CAP_SECONDS)


def entry(result: Result) -> str:
    diverged = sum(result.get("diverged", []))
    return shown(result["returns"]) + f" ({diverged} diverged)" * bool(diverged)


def _run_ours(cell: Cell, seeds: list[int]) -> Result:
    data = dataset(cell.data).transitions()
    config = TrainConfig(learner=cell.learner, steps=cell.steps, settings={"threads": 1} | cell.settings)
    policies = [
        policy for pack in plan_packs(config, seeds, 1) for policy in train_pack(data, config, pack).policies
    ]
    result: dict[str, Any] = {
        "returns": [score(policy, episodes=cell.episodes) for policy in policies],
        "diverged": [bool(policy.spec.divergence) for policy in policies],
        "learners": [policy.spec.learner for policy in policies],
        "targets": np.quantile(data.returns(), cell.target_quantiles).tolist(),
    }
    for quantile, target in zip(cell.target_quantiles, result["targets"], strict=True):
        result[str(quantile)] = [score(policy, episodes=cell.episodes, target=target) for policy in policies]
    return result


def _run_peer(cell: Cell, seeds: list[int]) -> Result:
    data, returns = dataset(cell.data).transitions(), []
    with d3rlpy_worker(threads=1, cap=_CAP_SECONDS) as worker, tempfile.TemporaryDirectory() as folder:
        worker.ask("load", path=save_for_d3rlpy(data, Path(folder) / "data.npz"))
        policy: Any = PeerPolicy(worker, data.schema)
        for seed in seeds:
            worker.ask("build", learner=cell.learner, settings=cell.settings, seed=seed, scalers=True)
            worker.ask("train", steps=cell.steps)
            returns.append(score(policy, data.schema.env, cell.episodes))
    return {"returns": returns, "targets": []}


class PeerPolicy:
    """As much of a policy as a rollout uses."""

    def __init__(self, worker: Worker, schema: Schema) -> None:
        self.worker, self.observation_space, self.action_space = (
            worker,
            schema.observation_space,
            schema.action_space,
        )

    def spaces(self, task: int) -> tuple[Any, Any]:
        return self.observation_space, self.action_space

    def initial_state(self, batch: int, **_: Any) -> None:
        self.worker.ask("reset", episodes=batch)

    def step(self, observations: Columns, rewards: np.ndarray, state: None) -> tuple[np.ndarray, None]:
        return np.array(
            self.worker.ask("act", observations=observations[""].tolist(), rewards=rewards.tolist())
        ), None
