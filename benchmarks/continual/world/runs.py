"""One method on one seed: the base, the tasks in turn, and the scores."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from statistics import fmean
from typing import Any

from benchmarks.measuring import kept
from replaylake.continual.base import defaults_from
from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.state import kept_bytes
from replaylake.core.errors import ConfigError
from replaylake.core.transitions import Transitions
from replaylake.evaluation import metrics
from replaylake.learners.config import TrainConfig
from replaylake.learners.pretraining.training import pretrain_pack
from replaylake.policy import Policy

from .simulator import HOME, demonstrations, success
from .tasks import ORDERS, TEN, base_tasks

BASE_DEMONSTRATIONS, BASE_SEED, TUNING_SEED = 25, 100, 200
MLP = {"hidden": [256, 256], "batch_size": 64}
TRANSFORMER = {"width": 64, "layers": 2, "context": 4, "batch_size": 32}
BASE = TrainConfig(learner="bc", steps=20_000, settings=MLP | {"batch_size": 256, "threads": 1})
SCRATCH_STEPS, MOST_STEPS, CURVE_POINTS = 500, 2000, 2


@dataclass(frozen=True)
class Method:
    strategy: str
    base: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    learner: str = "bc"
    good: int = 3  # demonstrations of each task
    poor: int = 0  # episodes of a very noisy expert, beside them
    steps: int | None = None  # for each task
    order: str = "ten"

    @property
    def updates(self) -> int:
        """Chosen on the tuning tasks at 3 demonstrations, with a base and without one."""
        by_data = min(100 * (self.good + self.poor), MOST_STEPS)
        return self.steps or (by_data if self.base else max(SCRATCH_STEPS, by_data))


@cache
def base_of(order: str) -> Policy:
    folder = HOME / f"base-{len(names := base_tasks(order))}"
    if not folder.exists():
        tasks = [demonstrations(task, BASE_DEMONSTRATIONS, BASE_SEED) for task in names]
        pretrain_pack(tasks, BASE, [0], checkpoints=HOME / "checkpoints").policies[0].save(folder)
    return Policy.load(folder)


def measured(method: Method, seed: int, episodes: int, curves: bool = False) -> dict[str, Any]:
    """Return each task's success once learned and at the end. `curves` adds LIBERO's metrics."""
    inputs = method, method.updates, BASE, MLP, TRANSFORMER, seed, episodes, curves
    return kept(f"world-{method.strategy}-{seed}", inputs, partial(_run, method, seed, episodes, curves))


def paraphrased(method: Method, seed: int, episodes: int) -> dict[str, float]:
    """Return the success when tasks are asked for in other words, and how often the right one was chosen."""
    policy, solved, right = _policies(method, seed)[0][-1], [], []
    for name, task in TEN.items():
        for sentence in task.paraphrases:
            try:
                index = policy.task_index(sentence)
            except ConfigError:  # a refusal solves nothing
                index = None
            right.append(index == policy.task_index(task.instruction))
            solved.append(0.0 if index is None else success(policy, index, name, seed, episodes))
    return {"success": fmean(solved), "right": fmean(right)}


def _run(method: Method, seed: int, episodes: int, curves: bool) -> dict[str, Any]:
    def score(policy: Policy, index: int) -> float:
        return success(policy, index, policy.spec.tasks[index].name, seed, episodes)

    watch = {"score": score, "scored": "final", "curve_points": CURVE_POINTS} if curves else {}
    policies, learning = _policies(method, seed, **watch)
    names = ORDERS[method.order]
    result: dict[str, Any] = {
        "first": {name: score(policies[index], index) for index, name in enumerate(names)},
        "final": {name: score(policies[-1], index) for index, name in enumerate(names)},
        "bytes": [kept_bytes(policy) for policy in policies],
    }
    if curves:
        matrix = [
            [score(policy, index) for index in range(stage + 1)] for stage, policy in enumerate(policies)
        ]
        result["FWT"] = fmean(map(metrics.learning_area, learning))
        result["NBT"] = 0.0 - metrics.performance_maintenance(matrix)
        result["AUC"] = metrics.area_under_curve(learning, matrix)
    return result


def _policies(method: Method, seed: int, **watch: Any) -> tuple[list[Policy], list[list[float]]]:
    """The policy after each task, and each task's learning curve."""
    base, sizes = (
        base_of(method.order) if method.base else None,
        TRANSFORMER if method.learner == "dt" else MLP,
    )
    given = {"learner": method.learner, "strategy": method.strategy, "steps": method.updates}
    given |= {"settings": sizes | {"threads": 1} | method.settings}
    given |= {"selector": "random"} if method.strategy in ("oer", "replay") else {}
    if base:
        given = defaults_from(base.spec.learner, base.spec.settings, given)
    config, policies, curves = ContinualConfig.parse(given, "method"), [], []
    for task in ORDERS[method.order]:
        start = policies[-1] if policies else None
        learned = learn_sequence(
            [partial(_data, method, task, seed)], config, [seed], start=start, base=base, **watch
        )
        policies += learned.policies
        curves.append([log.values["return"][0] for log in learned.logs if "return" in log.values])
    return policies, curves


def _data(method: Method, task: str, seed: int) -> Transitions:
    data = demonstrations(task, method.good, seed + TUNING_SEED * (method.order == "tuning"), method.poor)
    return replace(data, instructions=(TEN[task].instruction,)) if task in TEN else data
