"""`nightly.regimes: auto` on plants that were held out from tuning: seasons, no drift, and many nights.

    python -m benchmarks.plants.regimes [tanks neutraliser steady nights] [--seeds 5] [--every 1] [--quick]

--every runs the job only on every so many nights. --quick gives every method a linear model and
a shorter search. Results are kept, so an interrupted run carries on.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import yaml

from benchmarks.measuring import kept, shown, trained
from benchmarks.plants import tasks
from benchmarks.plants.seasons import BETWEEN, ROWS_PER_DAY, SUMMER, WINTER, YEAR, Year, daily_logs, seasonal
from benchmarks.recording import Entries, record
from replaylake.catalogue import DEFAULT_STEPS
from replaylake.config import ProjectConfig
from replaylake.continual.regimes.timeline import Timeline
from replaylake.envs.plants import Plant, simulate
from replaylake.policy import Policy
from replaylake.project import Project
from replaylake.registry.loading import open_policy
from replaylake.workflows.datasets import Datasets
from replaylake.workflows.nightly import Night
from replaylake.workflows.regimes import DatedLogs

SEASONAL_PLANTS = ("tanks", "neutraliser")
END_OF_WINTER, LAST_DAY, WINDOW_DAYS, STEADY_NIGHTS = 50, 70, 14, 30
QUICK = {"dynamics": "linear", "generations": 30}

# The policy from the end of winter is scored on each, over three days with fresh disturbances.
SCORED: dict[str, Year] = {
    "Summer": ((0, SUMMER),),
    "Between": ((0, BETWEEN),),
    "Winter": ((0, WINTER),),
    "Winter to summer": ((0.5, WINTER), (2.5, SUMMER)),
}
SCORING = {"units": 32, "steps": 3 * ROWS_PER_DAY, "seed": 9000}


class Site:
    """A project to which a plant's files arrive day by day."""

    def __init__(self, root: Path, plant: Plant, days: int, seed: int, settings: dict, nightly: dict) -> None:
        self.project, self.days = Project(root), daily_logs(plant, days, seed, root / "all.csv")
        (root / "logs").mkdir()
        (root / "spec.yaml").write_text(yaml.safe_dump(plant.spec()))
        params = {
            "imports": {"plant": {"paths": [str(root / "logs/*.csv")], "spec": str(root / "spec.yaml")}},
            "training": {"tasks": ["plant"], "learner": "auto", "seeds": [seed], "settings": settings},
            "registry": {"model": "plant"},
            "nightly": {"settle": 0, "regimes": "auto"} | nightly,
        }
        self.config, self._delivered = ProjectConfig.parse(params, "params.yaml"), 0

    def deliver(self, until: int) -> None:
        for day in range(self._delivered, until):
            (self.project.root / "logs" / f"{day:03}.csv").write_text(self.days[day])
        self._delivered = until

    def night(self, day: int) -> dict[str, Any]:
        self.deliver(day)
        return Night(self.project, self.config, workers=1).run()

    def timeline(self, day: int) -> Timeline:
        """The part of a night that finds regimes. It does not depend on the rest."""
        self.deliver(day)
        Datasets(self.project, self.config).gather(self.config.datasets)
        return DatedLogs.sort(
            self.project, self.project.lake.open("plant"), self.config.nightly.regimes
        ).timeline


@contextmanager
def site(plant: Plant, days: int, seed: int, settings: dict, **nightly: Any) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        yield Site(Path(folder), plant, days, seed, settings, nightly)


def costs(name: str, policy: Policy | None) -> dict[str, list[float]]:
    """Return each season's cost, and its share of rows beyond the limits. With no policy, the PID acts."""
    found = {}
    for season, year in SCORED.items():
        controller = policy and tasks.driven_by(policy.step, policy.initial_state(SCORING["units"]))
        played = simulate(seasonal(name, year), controller, **SCORING)
        found[season] = [-played.rewards.mean(), played.beyond_limits.mean()]
    return found


def through_the_year(name: str, seed: int, every: int, settings: dict) -> dict[str, Any]:
    with site(seasonal(name, YEAR), LAST_DAY, seed, settings, window=f"{WINDOW_DAYS}d") as here:
        nights = [here.night(day) for day in reversed(range(END_OF_WINTER, 0, -every))]
        # Where the gate has promoted nothing, the PID still runs the plant.
        is_served = any(night["outcome"] == "promoted" for night in nights)
        policies = {"regimes": open_policy(here.project, "models:/plant@champion") if is_served else None}
        lake = here.project.lake
        recent = lake.select("plant", into="recent", last=timedelta(days=WINDOW_DAYS))
        for method, dataset in {"the window": recent, "everything": lake.open("plant")}.items():
            policies[method] = trained(dataset.transitions(), "auto", DEFAULT_STEPS, seed, **settings)
        spells = [
            (regime, spell[0].began[:10], len(spell)) for regime, spell in here.timeline(LAST_DAY).spells()
        ]
    return {
        "costs": {method: costs(name, policy) for method, policy in policies.items()},
        "outcomes": [night["outcome"] for night in nights],
        "reasons": nights[-1]["reasons"],
        "spells": spells,
    }


def seasons_table(name: str, seeds: Sequence[int], every: int, settings: dict) -> Entries:
    entries = {}
    pid = kept(f"seasons-pid-{name}", SCORING, partial(costs, name, None))
    inputs = [(name, seed, every, settings) for seed in seeds]
    runs = [kept(f"seasons-{name}", each, partial(through_the_year, *each)) for each in inputs]
    saved = {
        method: {
            s: 100 - 100 * np.array([run["costs"][method][s][0] for run in runs]) / pid[s][0] for s in pid
        }
        for method in runs[0]["costs"]
    }
    for method, by_season in saved.items():
        row = method
        entries |= {(row, season): shown(values) for season, values in by_season.items()}
        beyond = max(figures[1] for run in runs for figures in run["costs"][method].values())
        entries[row, "Worst run and season"] = f"{np.min(list(by_season.values())):.0f}"
        entries[row, "Rows beyond limits, at worst"] = f"{beyond:.2%}"
    for other in ("the window", "everything"):
        gains = {season: saved["regimes"][season] - saved[other][season] for season in pid}
        entries |= {(f"gain of regimes over {other}", season): shown(v) for season, v in gains.items()}
    found = [[regime for regime, *_ in run["spells"] if regime] for run in runs]
    entries["regimes", "Regimes found"] = ", ".join(str(max(each)) for each in found)
    entries["regimes", "Summer recognised"] = f"{sum(e[-1] == 1 < max(e) for e in found)} of {len(runs)}"
    return entries


def without_drift(name: str, seed: int) -> dict[str, float]:
    with site(seasonal(name, SCORED["Summer"]), STEADY_NIGHTS, seed, {}) as here:
        stretches = here.timeline(STEADY_NIGHTS).stretches
    return {
        "invented": max(each.regime or 1 for each in stretches) - 1,
        "left out": sum(each.regime is None for each in stretches),
        "stretches": len(stretches),
    }


def steady_table(seeds: Sequence[int]) -> Entries:
    entries = {}
    for name in tasks.HELD_OUT:
        runs = [kept(f"steady-{name}", seed, partial(without_drift, name, seed)) for seed in seeds]
        total = {key: sum(run[key] for run in runs) for key in runs[0]}
        entries[name, f"Regimes invented in {len(runs)} runs of {STEADY_NIGHTS} days"] = str(
            total["invented"]
        )
        entries[name, "Stretches that fitted none"] = f"{total['left out']} of {total['stretches']}"
    return entries


def many_nights(count: int, every: int, settings: dict, nightly: dict) -> list[dict[str, Any]]:
    """Every night runs in this one process, so that a leak would show."""
    nights = []
    with site(seasonal("tanks", SCORED["Summer"]), count, tasks.LOG_SEEDS[0], settings, **nightly) as here:
        for day in range(every, count + 1, every):
            began, night = time.process_time(), here.night(day)
            nights.append({
                "seconds": round(time.process_time() - began, 2),
                "megabytes": psutil.Process().memory_info().rss // 10**6,
                "trained": bool(night["trained"]),
                "kept": sum(here.project.lake.open(ref).steps for ref in night["samples"]),
            })  # fmt: skip
        assert here.timeline(count).regimes == [1]
    return nights


def nights_table(count: int, every: int, settings: dict, nightly: dict) -> Entries:
    inputs, entries = (count, every, settings, nightly), {}
    nights = kept("regime-nights", inputs, partial(many_nights, *inputs))
    for first in range(0, count, size := count // 5):
        row, part = f"{first + 1} to {first + size}", nights[first // every : (first + size) // every]
        training, quiet = ([n["seconds"] for n in part if n["trained"] == flag] for flag in (True, False))
        entries[row, "Nights that trained"] = str(len(training))
        entries[row, "Their median CPU seconds"] = f"{np.median(training):.1f}" if training else ""
        entries[row, "The others'"] = f"{np.median(quiet):.2f}" if quiet else ""
        entries[row, "Most MB resident"] = str(max(night["megabytes"] for night in part))
        entries[row, "Most steps in the samples"] = f"{max(night['kept'] for night in part):,}"
    return entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*SEASONAL_PLANTS, "steady", "nights"])
    parser.add_argument("--seeds", type=int, default=len(tasks.LOG_SEEDS))
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--nights", type=int, default=300)
    parser.add_argument("--quick", action="store_true")
    given = parser.parse_args()
    seeds, settings = tasks.LOG_SEEDS[: given.seeds], QUICK if given.quick else {}
    for name in filter(SEASONAL_PLANTS.__contains__, given.tables):
        record(f"regimes-{name}", f"{name}: percent saved", seasons_table(name, seeds, given.every, settings))
    if "steady" in given.tables:
        record("regimes-steady", "Plant", steady_table(seeds))
    if "nights" in given.tables:
        small = {"regimes": {"sample_steps": 6000}, "gate": {"refits": 4, "steps": 50}} if given.quick else {}
        record(
            "regimes-nights",
            "Nights",
            nights_table(given.nights, given.every, settings and settings | {"generations": 5}, small),
        )


if __name__ == "__main__":
    main()
