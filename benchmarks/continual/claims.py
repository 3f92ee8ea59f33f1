"""The OER paper's three claims at 30,000 updates a task, on SAC's training buffers, in two task orders.

    python -m benchmarks.continual.claims [--tasks 5] [--width 128] [--sac-steps 200000] [--tune]

With --tune it searches the penalties of ewc and si instead, on other speeds and seeds. Results are kept, so
an interrupted run carries on.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from benchmarks.measuring import kept, shown
from benchmarks.recording import Entries, record
from benchmarks.score_data import HOME
from replaylake.collect.config import SacSettings
from replaylake.collect.sac import OnlineSac
from replaylake.continual.config import ContinualConfig
from replaylake.continual.context import TaskContext
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.shared_fits import SharedFits
from replaylake.continual.state import ContinualState
from replaylake.continual.strategies.regularisation import EWC, SI
from replaylake.core.schema import ReferenceScores
from replaylake.envs import describe_env
from replaylake.envs.factory import env_maker
from replaylake.evaluation.rollout import visited_observations
from replaylake.policy import Policy
from replaylake.project import Project
from replaylake.runner.tasks import PinnedTask, Simulators, pin_task

SPEEDS = (1.0, -1.0, 2.0, 0.5, -2.0)  # of Cheetah-Vel, which are learned in this order and in reverse
TUNING_ORDER, TUNING_SEEDS = (1.5, -0.5), range(100, 107)
PENALTIES = (0.0, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)  # one for each tuning seed

STRATEGIES: dict[str, dict[str, Any]] = {
    "oer": {"strategy": "oer"},
    "replay": {"strategy": "replay"},
    "ewc": {"strategy": "ewc", "settings": {"penalty": 3}},
    "si": {"strategy": "si", "settings": {"penalty": 3}},
    "finetune": {"strategy": "finetune"},
    "separate": {"strategy": "separate"},
    "graft": {"strategy": "graft"},
}
SELECTORS: dict[str, dict[str, Any]] = {
    **{
        f"{selector}, 100 rows": {"strategy": "oer", "selector": selector, "replay_rows": 100}
        for selector in ("mbes", "random", "reward", "surprise", "match", "coverage", "model", "online")
    },
    "mbes, 1,000 rows": {"strategy": "oer"},
}
EPISODES, _BYTES_PER_NUMBER, _DISCOUNT = 5, 4, 0.97
PROJECT = Project(HOME / "claims")


class Swept:
    """Gives each seed of a pack its own penalty, by scaling the importance that a task adds."""

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        learned = super().learn_task(state, context)
        penalties = torch.tensor(PENALTIES)[:, None, None]
        earlier = {name: state.extras.get(name, 0) for name in learned.extras}
        added = {name: penalties * (total - earlier[name]) for name, total in learned.extras.items()}
        return replace(learned, extras={name: earlier[name] + added[name] for name in added})


class SweptEWC(Swept, EWC):
    pass


class SweptSI(Swept, SI):
    pass


class BatchedSac(OnlineSac):
    """Takes its updates 1,200 at a time, which the engine records once and replays much faster."""

    def _earned(self) -> float:
        return super()._earned() // 1200 * 1200


def task(speed: float, sac_steps: int) -> PinnedTask:
    """All that SAC played while it learned. Its random play scores 0, and its last ten episodes 1."""
    if (name := f"cheetah_{speed:g}_{sac_steps}".replace(".", "_")) not in PROJECT.lake:
        schema = describe_env("CheetahVel-v0", {"speed": speed})
        settings = SacSettings(steps=sac_steps, warm_up_steps=4000, discount=_DISCOUNT)
        sac = BatchedSac(env_maker(schema.env, False), schema, settings)
        sac.advance(sac_steps, lambda *_: None)
        returns = [float(episode.rewards.sum()) for episode in sac.history.buffer]
        references = ReferenceScores(random=np.mean(returns[:20]), expert=np.mean(returns[-10:]))
        PROJECT.lake.append(name, schema.model_copy(update={"references": references}), sac.history.buffer)
    return pin_task(PROJECT, name)


def measure(
    method: dict[str, Any], speeds: Sequence[float], seeds: Sequence[int], size: dict[str, int]
) -> dict[str, Any]:
    tasks = [task(speed, size["sac_steps"]) for speed in speeds]
    offered = {
        "hidden": [size["width"]] * 2, "batch_size": size["batch"], "learning_rate": 1e-3,
        "keeper_steps": size["steps"] // 10, "dynamics_hidden": [size["width"]] * 2, "dynamics_steps": 1500,
        "discount": _DISCOUNT, "log_every": 3000, "threads": 1,
    }  # fmt: skip
    config = ContinualConfig.parse(method | {"steps": size["steps"]}, "claims")
    read = {key for kind in config.part_kinds() for key in kind.model_fields}
    settings = {key: value for key, value in offered.items() if key in read} | config.settings
    simulators = Simulators([each.about for each in tasks], EPISODES, (), PROJECT.results)
    learned = learn_sequence(
        [partial(each.transitions, None) for each in tasks], config.model_copy(update={"settings": settings}),
        list(seeds), score=simulators.score, scored="final", explore=simulators.explore,
        shared_fits=SharedFits(PROJECT.results),
    )  # fmt: skip

    def normalised(returns: Sequence[float | None]) -> list[float]:
        """A seed that diverged scores as random play does."""
        pairs = zip(tasks, returns, strict=True)
        return [0.0 if value is None else each.about.references.normalise(value) for each, value in pairs]

    first = learned.policies[0]
    found = {
        "final": [normalised(stages[-1]) for stages in learned.scores],
        "learner": [normalised(returns) for returns in learned.learner_scores],
        "data": normalised([each.about.mean_return for each in tasks]),
        "steps": [each.about.steps for each in tasks],
        "diverged": sum(map(bool, learned.divergence)),
        "numbers": sum(t.numel() for t in (first.actor.network.state_dict() | first.carried).values()),
    }
    if config.strategy == "separate":
        found["shift"] = [shift(first, index, each) for index, each in enumerate(tasks)]
    return found


def shift(policy: Policy, index: int, logged: PinnedTask) -> list[float]:
    """Return the share of the policy's states that lie outside the logs, and the converse.

    A state is outside a set if it is farther from it than 95% of that set's other episodes' states are.
    """
    visited = [
        visited_observations(policy, logged.about.env, index, 2000, seed)[""].astype(float) for seed in (0, 1)
    ]
    data = logged.transitions(None)
    states, is_odd = data.observations[""][: data.steps].astype(float), data.episode_of_row() % 2 == 1
    scale = states.std(0).clip(1e-6)

    def outside(others: np.ndarray, inside: np.ndarray, reference: np.ndarray) -> float:
        far, usual = (KDTree(reference / scale).query(x / scale)[0] for x in (others, inside))
        return float(np.mean(far > np.quantile(usual, 0.95)))

    return [outside(visited[0], states[is_odd][::10], states[~is_odd]), outside(states[::10], *visited)]


def table(
    methods: dict[str, dict[str, Any]], order: Sequence[float], seeds: Sequence[int], size: dict[str, int]
) -> Entries:
    """Differences are from the first row, paired by seed, of the mean over both orders."""
    entries, first = {}, None
    for name, method in methods.items():
        runs = [result(method, speeds, seeds, size) for speeds in (order, order[::-1])]
        final, learner = (np.array([run[key] for run in runs]).mean(2) for key in ("final", "learner"))
        first = final if first is None else first
        row = {"In order": shown(final[0]), "Reversed": shown(final[1])}
        row |= {
            "Both": shown(final.mean(0)),
            "Difference from the first row": "" if final is first else shown((final - first).mean(0)),
            "Its learners": shown(learner.mean(0)),
            "kB at 32 bits": f"{_BYTES_PER_NUMBER * runs[0]['numbers'] / 1000:.0f}",
            "Diverged": str(sum(run["diverged"] for run in runs)),
        }
        entries |= {(name, column): value for column, value in row.items()}
    return entries


def result(
    method: dict[str, Any], speeds: Sequence[float], seeds: Sequence[int], size: dict[str, int]
) -> Any:
    for speed in speeds:  # outside a row's time limit
        task(speed, size["sac_steps"])
    inputs = method, speeds, list(seeds), size
    return kept(f"claims-{method['strategy'].rpartition(':')[2]}", inputs, partial(measure, *inputs))


def tasks_table(speeds: Sequence[float], seeds: Sequence[int], size: dict[str, int]) -> Entries:
    entries = {}
    run = result(STRATEGIES["separate"], speeds, seeds, size)
    for at, speed in enumerate(speeds):
        row = {
            "Steps": f"{run['steps'][at]:,}",
            "The data's score": f"{run['data'][at]:.2f}",
            "The learner's": shown(np.array(run["learner"])[:, at]),
            "Its states outside the logs": f"{run['shift'][at][0]:.0%}",
            "Logged states outside its own": f"{run['shift'][at][1]:.0%}",
        }
        entries |= {(f"{speed:g}", column): value for column, value in row.items()}
    return entries


def penalties_table(size: dict[str, int]) -> Entries:
    entries = {}
    for name, kind in {"ewc": "SweptEWC", "si": "SweptSI"}.items():
        method = {"strategy": f"benchmarks.continual.claims:{kind}", "settings": {"penalty": 1}}
        final = result(method, TUNING_ORDER, TUNING_SEEDS, size)["final"]
        for penalty, (old, new) in zip(PENALTIES, final, strict=True):
            entries[f"{penalty:g}", f"{name}: first task"] = f"{old:.2f}"
            entries[f"{penalty:g}", f"{name}: second task"] = f"{new:.2f}"
    return entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"steps": 30_000, "width": 128, "batch": 256, "sac-steps": 200_000}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", type=int, default=len(SPEEDS))
    parser.add_argument("--skip", nargs="*", default=[], help="strategies and selectors to leave out")
    parser.add_argument("--tune", action="store_true")
    size = vars(parser.parse_args())
    seeds, order = range(size.pop("seeds")), SPEEDS[: size.pop("tasks")]
    skipped = size.pop("skip")
    if size.pop("tune"):
        record("claims-penalties", "Penalty", penalties_table(size))
        return
    record("claims-tasks", "Speed", tasks_table(order, seeds, size))
    for name, title, methods in (
        ("strategies", "Strategy", STRATEGIES),
        ("selectors", "Selector", SELECTORS),
    ):
        wanted = {row: method for row, method in methods.items() if row.partition(",")[0] not in skipped}
        record(f"claims-{name}", title, table(wanted, order, seeds, size))


if __name__ == "__main__":
    main()
