"""Continual World's ten tasks from a few demonstrations each, with and without a pre-trained base.

    python -m benchmarks.continual.world [TABLE...] [--seeds 5] [--episodes 20]

It needs the extras `metaworld` and `pretrained`. The table `headline` also draws docs/continual-world.png.
Episodes, bases and scores are kept under .replaylake, so a second call carries on.
"""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

import numpy as np

from benchmarks.measuring import shown
from benchmarks.recording import Entries, record
from benchmarks.workers import ROOT
from replaylake.continual.state import kept_bytes

from .picture import draw
from .runs import Method, base_of, measured, paraphrased
from .tasks import TEN

OURS, SEPARATE, COPIES = Method("graft", base=True), Method("separate"), Method("separate", base=True)
ALONE = [name for name, task in TEN.items() if task.twin is None]


def compared(
    methods: Mapping[str, Method], seeds: range, episodes: int, against: str = "separate"
) -> Entries:
    """Each gain is paired: the other method has the same demonstrations and test episodes."""
    entries: Entries = {}
    for row, method in methods.items():
        other = replace(SEPARATE, good=method.good, poor=method.poor, learner=method.learner)
        other = methods.get(against) or (SEPARATE if method.learner == "dt" else other)
        runs, others = ([measured(each, seed, episodes) for seed in seeds] for each in (method, other))
        entries[row, "Success"] = shown(means(runs))
        if method != other:
            entries[row, f"Difference from {against}"] = shown(means(runs) - means(others))
        if method.order == "ten":
            entries[row, "Without twins"] = shown(means(runs, ALONE))
        entries[row, "Forgetting"] = shown(forgetting(runs))
        entries[row, "kB a task"] = f"{np.diff(runs[0]['bytes']).mean() / 1000:,.1f}"
    return entries


def means(runs: list[dict], tasks: list[str] | None = None, when: str = "final") -> np.ndarray:
    return np.array([fmean(run[when][task] for task in tasks or run[when]) for run in runs])


def forgetting(runs: list[dict]) -> np.ndarray:
    earlier = list(runs[0]["final"])[:-1]
    return means(runs, earlier, "first") - means(runs, earlier)


def headline(seeds: range, episodes: int) -> None:
    methods = {"graft from the base": OURS, "a full copy of the base per task": COPIES, "separate": SEPARATE}
    entries = compared(methods, seeds, episodes)
    base = base_of("ten")
    entries["the base", "kB a task"] = f"{kept_bytes(base) / 1000:,.1f} in all"
    record("continual-world", "3 demonstrations a task", entries)

    runs = {row: [measured(method, seed, episodes) for seed in seeds] for row, method in methods.items()}
    by_task = {row: np.array([list(run["final"].values()) for run in own]) for row, own in runs.items()}
    entries = {(name, "Twin in the base"): task.twin or "" for name, task in TEN.items()}
    for row, scores in by_task.items():
        entries |= {(name, row): f"{score:.2f}" for name, score in zip(TEN, scores.mean(0), strict=True)}
    record("continual-world-tasks", "Task", entries)
    draw(by_task["graft from the base"], by_task["separate"], episodes, ROOT / "docs" / "continual-world.png")


def instructions(seeds: range, episodes: int) -> None:
    trained = means([measured(OURS, seed, episodes) for seed in seeds])
    runs = [paraphrased(OURS, seed, episodes) for seed in seeds]
    reworded = np.array([run["success"] for run in runs])
    entries = {
        ("the trained instruction", "Success"): shown(trained),
        ("three others for each task", "Success"): shown(reworded),
        ("three others for each task", "Share of the success kept"): shown(reworded / trained),
        ("three others for each task", "Right task chosen"): f"{fmean(run['right'] for run in runs):.2f}",
    }
    record("continual-world-instructions", "The task is told by", entries)


def no_base(seeds: range, episodes: int) -> None:
    methods = {
        "separate": SEPARATE,
        "graft, learner_start=nearest": Method("graft", settings={"learner_start": "nearest"}),
        "joint": Method("joint"),
    }
    record("continual-world-no-base", "With no base", compared(methods, seeds, episodes))


def strategies(seeds: range, episodes: int) -> None:
    methods = {"graft from the base": OURS}
    for name in ("finetune", "replay", "oer", "packnet", "joint"):
        methods[f"{name} from the base"] = Method(name, base=True)
    methods["replay, with no base"] = Method("replay")
    methods["loradt, with no base"] = Method("loradt", learner="dt")
    entries = compared(methods, seeds, episodes)
    with_base, without = (
        forgetting([measured(Method("replay", base), seed, episodes) for seed in seeds])
        for base in (True, False)
    )
    entries["replay: the difference that the base makes", "Forgetting"] = shown(with_base - without)
    record("continual-world-strategies", "Strategy", entries)


def data(seeds: range, episodes: int) -> None:
    kinds = {
        "10 demonstrations": {"good": 10},
        "50 demonstrations": {"good": 50},
        "3 and 12 poor episodes, bc": {"poor": 12},
        "3 and 12 poor episodes, iql": {"poor": 12, "learner": "iql"},
    }
    methods = {
        f"{kind}: {row}": replace(method, **changes)
        for kind, changes in kinds.items()
        for row, method in {"graft from the base": OURS, "separate": SEPARATE}.items()
    }
    record("continual-world-data", "Each task has", compared(methods, seeds, episodes))


def libero(seeds: range, episodes: int) -> None:
    methods = {"graft from the base": OURS, "graft": Method("graft")}
    methods |= {"replay from the base": Method("replay", base=True), "replay": Method("replay")}
    methods |= {f"{row}, reversed": replace(methods[row], order="reversed") for row in list(methods)[::2]}
    entries: Entries = {}
    for row, method in methods.items():
        runs = [measured(method, seed, episodes, curves=True) for seed in seeds]
        entries |= {(row, name): shown([run[name] for run in runs]) for name in ("FWT", "NBT", "AUC")}
        entries[row, "Success"] = shown(means(runs))
        entries[row, "Forgetting"] = shown(forgetting(runs))
    record("continual-world-libero", "LIBERO's metrics", entries)


def ablation(seeds: range, episodes: int) -> None:
    changes = {
        "graft": {},
        "perturbation=0": {"perturbation": 0},
        "learner_start=nearest": {"learner_start": "nearest"},
        "rank=0": {"rank": 0},
        "no distillation": {"keeper_steps": 1, "keeper_learning_rate": 1e-9},
    }
    methods = {row: replace(OURS, order="tuning", settings=settings) for row, settings in changes.items()}
    record("continual-world-ablation", "On the tuning tasks", compared(methods, seeds, episodes, "graft"))


def main() -> None:
    every = (headline, instructions, no_base, strategies, data, libero, ablation)
    tables = {table.__name__.replace("_", "-"): table for table in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=f"of {', '.join(tables)}; or all")
    parser.add_argument("--seeds", type=int, default=5, help="each draws its own demonstrations and tests")
    parser.add_argument("--episodes", type=int, default=20, help="that test each task")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"There is no table {unknown.pop()}.")
    for name in arguments.tables:
        tables[name](range(arguments.seeds), arguments.episodes)


if __name__ == "__main__":
    main()
