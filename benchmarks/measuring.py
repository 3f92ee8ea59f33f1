"""What the benchmarks of learning share: training a seed, scoring it, keeping results and printing them."""

import argparse
import hashlib
import json
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.recording import Entries, record
from benchmarks.score_data import HOME
from replaylake.core.parallel import cores, parallel_map
from replaylake.core.schema import EnvSpec
from replaylake.core.transitions import Transitions
from replaylake.evaluation.rollout import rollout_returns
from replaylake.evaluation.statistics import mean_interval
from replaylake.learners.config import TrainConfig

if TYPE_CHECKING:
    from replaylake.policy import Policy

EPISODES, EVALUATION_SEED = 20, 1000
SMALL_MLP = {"hidden": [64, 64], "batch_size": 128, "learning_rate": 1e-3}
FROM_THE_START = EnvSpec(id="Stitch-v0", time_limit=30)  # the data's own env also starts elsewhere
_CAP_SECONDS = 1200  # for one seed of one row

Figures = dict[str, float]


def trained(data: Transitions, learner: str, steps: int, seed: int, **settings: Any) -> "Policy":
    from replaylake.learners.training import train_pack

    config = TrainConfig(learner=learner, steps=steps, settings={"threads": 1} | settings)
    return train_pack(data, config, [seed]).policies[0]


def score(policy: "Policy", env: EnvSpec | None = None, episodes: int = EPISODES, **options: Any) -> float:
    """The mean return, from the same starts for every policy. By default in the env of its data."""
    env = env or policy.spec.tasks[0].dataset.env
    assert env
    return float(rollout_returns(policy, env, episodes=episodes, seed=EVALUATION_SEED, **options).mean())


def kept(name: str, inputs: object, measure: Callable[[], Any], cap: int = _CAP_SECONDS) -> Any:
    """Measured once for these `inputs`, under a time limit, so that an interrupted benchmark carries on."""
    path = HOME / "kept" / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}.json"
    if not path.exists():
        signal.signal(signal.SIGALRM, partial(_give_up, name, cap))
        signal.alarm(cap)
        began = time.process_time()
        result = json.dumps(measure())
        signal.alarm(0)
        print(f"{name}: {time.process_time() - began:.0f} s, {result}", file=sys.stderr, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(result)
    return json.loads(path.read_text())


def _give_up(name: str, cap: int, *_: object) -> None:
    raise TimeoutError(f"{name} took over {cap} s.")


def parse_rows(description: str | None, rows: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", default=list(rows), help=f"of {', '.join(rows)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=cores())
    return parser.parse_args()


def record_rows(package: str, rows: Sequence[str], seeds: Sequence[int], workers: int, table: str) -> None:
    """Each row is a module of `package` with `measure(seed)`."""
    cells = [(f"{package}.{row}", seed) for row in rows for seed in seeds]
    results = iter(parallel_map(_measure_row, cells, workers))
    entries: Entries = {}
    for row in rows:
        by_seed = [next(results) for _ in seeds]
        for name in by_seed[0]:
            entries[f"{row}: {name}", "Result"] = shown([figures[name] for figures in by_seed])
    record(table, "Measure", entries)


def _measure_row(cell: tuple[str, int]) -> Figures:
    module, seed = import_module(cell[0]), cell[1]
    source = Path(module.__file__ or "").read_text()
    return kept(
        f"{cell[0].partition('.')[2]}-{seed}",
        source,
        lambda: {name: float(value) for name, value in module.measure(seed).items()},
    )


def shown(values: Sequence[float]) -> str:
    """The mean and half of its 95% interval, to about three digits."""
    mean, interval = float(np.mean(values)), mean_interval(values)
    digits = 0 if abs(mean) >= 50 else 1 if abs(mean) >= 5 else 2 if abs(mean) >= 0.1 or not mean else 3
    spread = f" ± {(interval[1] - interval[0]) / 2:,.{digits}f}" if interval else ""
    return f"{mean:,.{digits}f}{spread}"
