"""A comparison's figures in full precision, for programs: one JSON object, and flat records for CSV."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from .ranking import Comparison, Entry, MeanInterval, Standing

Record = dict[str, Any]


def as_json(comparison: Comparison) -> Record:
    overall = [
        {"rank": rank, "method": each.method, "runs": each.runs, "kept_bytes": each.kept_bytes}
        | {"metrics": _nested(each.values)}
        for rank, each in enumerate(comparison.overall, 1)
    ]
    cells = [
        progress(standing.entry)
        | {
            "rank": standing.rank,
            "kept_bytes": standing.entry.kept_bytes,
            "seconds": standing.entry.seconds,
            "metrics": _nested(standing.values),
            "scores": standing.entry.score.by_seed,
            "failed": dict(standing.entry.failures),
            "diverged": standing.entry.diverged,
            "doubted": standing.entry.doubts,
            "policies": {seed: str(standing.entry.policy(seed)) for seed in standing.entry.healthy},
        }
        for standing in _standings(comparison)
    ]
    return {
        "format": 1,
        "baseline": comparison.baseline,
        "pooled": comparison.pooled,
        "overall": overall,
        "cells": cells,
    }


def progress(entry: Entry) -> Record:
    return {
        "sequence": entry.sequence,
        "method": entry.method,
        "axes": dict(entry.axes),
        "finished": list(entry.results),
        "missing": entry.missing,
        "outdated": list(entry.outdated),
    }


def overall_records(comparison: Comparison) -> Iterator[Record]:
    for rank, each in enumerate(comparison.overall, 1):
        about = {"rank": rank, "method": each.method, "runs": each.runs, "kept_bytes": each.kept_bytes}
        yield about | _flat(each.values)


def cell_records(comparison: Comparison) -> Iterator[Record]:
    axes = dict.fromkeys(key for entry in comparison.entries for key in entry.axes if key != "method")
    for standing in _standings(comparison):
        entry = standing.entry
        about = {"rank": standing.rank, "seeds": len(entry.healthy), "kept_bytes": entry.kept_bytes}
        own = {key: _scalar(entry.axes.get(key)) for key in axes}
        yield _names(entry) | own | about | _flat(standing.values)


def seed_records(comparison: Comparison) -> Iterator[Record]:
    for entry in comparison.entries:
        for seed, result in entry.results.items():
            about = {"seed": seed, "kept_bytes": result.training.kept_bytes, "seconds": result.seconds}
            values = {name: of.by_seed[seed] for name, of in entry.estimates.items() if seed in of.by_seed}
            yield _names(entry) | about | {"divergence": entry.diverged.get(seed)} | values


def score_records(comparison: Comparison) -> Iterator[Record]:
    """Yield a record for each entry of the score matrices."""
    for entry in comparison.entries:
        for seed in entry.healthy:
            training = entry.results[seed].training
            for after, row in enumerate(training.seeds[0].returns or []):
                for task, value in enumerate(row):
                    if value is not None:
                        yield _names(entry) | {
                            "seed": seed,
                            "after": training.tasks[after].name,
                            "task": training.tasks[task].name,
                            "return": value,
                            "score": training.score(task, value) if training.normalised else None,
                        }


CSV_FILES = {
    "overall.csv": overall_records,
    "cells.csv": cell_records,
    "seeds.csv": seed_records,
    "scores.csv": score_records,
}


def _standings(comparison: Comparison) -> Iterator[Standing]:
    return (standing for ranking in comparison.rankings for standing in ranking.standings)


def _names(entry: Entry) -> Record:
    return {"sequence": entry.sequence, "method": entry.method}


def _scalar(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _nested(values: Mapping[str, MeanInterval]) -> Record:
    return {name: value._asdict() for name, value in values.items()}


def _flat(values: Mapping[str, MeanInterval]) -> Record:
    record: Record = {}
    for name, value in values.items():
        low, high = value.interval or (None, None)
        record |= {name: value.mean, f"{name}_low": low, f"{name}_high": high}
    return record
