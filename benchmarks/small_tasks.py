"""Short trainings on small tasks: weighting, poor data, target returns, precision and the sequence models.

REPLAYLAKE_SAMPLES=FOLDER python -m benchmarks.small_tasks [TABLE...] [--seeds 0 1 2] [--workers N]
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.cells import Cell, entry, result_of
from benchmarks.measuring import SMALL_MLP, parse_rows, shown
from benchmarks.recording import Entries, record
from benchmarks.score_data import dataset
from benchmarks.sequences.predicting import TINY
from replaylake.core.parallel import parallel_map

MLP = {"hidden": [128, 128], "batch_size": 128, "learning_rate": 1e-3}
TRANSFORMER = {"width": 64, "layers": 2, "context": 5, "batch_size": 64, "learning_rate": 1e-3}
STEPS, TRANSFORMER_STEPS = 6000, 2000
TARGET_QUANTILES = (0.02, 0.5, 0.9)
_VALUES = {"hidden": [64, 64], "value_batch_size": 128}
SEQUENCE_MODELS: dict[str, dict[str, Any]] = {
    "dt": {},
    "modt": {},
    "adt": _VALUES,
    "adt, error_tempering=12": _VALUES | {"error_tempering": 12},
    "tt": {"bins": 16, "learning_rate": 1e-2, "beam_width": 4, "horizon": 1},
}
HOPPER: dict[str, tuple[str, dict[str, Any]]] = {
    "td3bc": ("hopper-early-replay", {}),
    "td3bc, target_rate=0.05": ("hopper-early-replay", {"target_rate": 0.05}),
    "bc": ("hopper-early", {}),
    "awac": ("hopper-early", {}),
    "awac, disagreement_temperature=0": ("hopper-early", {"disagreement_temperature": 0}),
}


def mlp(table: str, row: str, data: str, learner: str, **settings: Any) -> Cell:
    return Cell(table, row, data, learner, MLP | settings, STEPS)


def cells() -> Iterator[Cell]:
    for row, settings in SEQUENCE_MODELS.items():
        sizes = TINY | {"batch_size": 64, "attention_heads": 2} | settings
        yield Cell(
            "narrow-pendulum", row, "pendulum", row.partition(",")[0], sizes, TRANSFORMER_STEPS, episodes=10
        )
    for row, (data, settings) in HOPPER.items():
        yield Cell("early-hopper", row, data, row.partition(",")[0], SMALL_MLP | settings, STEPS, episodes=5)
    slow = Cell("early-hopper", "td3bc, d3rlpy", "hopper-early-replay", "td3bc", SMALL_MLP, STEPS, episodes=5)
    yield replace(slow, peer=True)
    yield replace(slow, row="td3bc, ten times the updates", steps=10 * STEPS)
    for learner in ("bc", "td3bc"):
        for weighting in ("uniform", "return", "advantage"):
            yield mlp("weighting", f"{learner}, {weighting}", "pendulum-mix", learner, weighting=weighting)
    yield Cell("poor-data", "iql at its defaults", "pendulum-random", "iql", {}, 10_000)
    for learner in ("bc", "td3bc"):
        yield mlp("poor-data", learner, "pendulum-random", learner)
    yield mlp("poor-data", "td3bc, alpha=100", "pendulum-random", "td3bc", alpha=100)
    for data in ("pendulum", "hopper-medium", "hopper-medium-replay", "cartpole"):
        dt = Cell("dt-targets", "the best return", data, "dt", TRANSFORMER, TRANSFORMER_STEPS)
        yield replace(dt, target_quantiles=TARGET_QUANTILES)
    for learner in ("td3bc", "iql"):
        for precision in ("fp32", "bf16"):
            small = {"hidden": [64, 64], "batch_size": 64, "precision": precision}
            yield mlp("precision", f"{learner} 2x64, {precision}", "pendulum", learner, **small)


def main() -> None:
    arguments = parse_rows(__doc__, list(dict.fromkeys(cell.table for cell in cells())))
    chosen = [cell for cell in cells() if cell.table in arguments.rows]
    logged = {cell.data: f"{dataset(cell.data).summary().mean_return:,.0f}" for cell in chosen}
    tables: dict[str, Entries] = {}
    results = parallel_map(partial(result_of, arguments.seeds), chosen, arguments.workers)
    for cell, result in zip(chosen, results, strict=True):
        entries = tables.setdefault(cell.table, {})
        entries["the data's mean", cell.data] = logged[cell.data]
        entries[cell.row, cell.data] = entry(result)
        for quantile, target in zip(cell.target_quantiles, result["targets"], strict=True):
            entries[f"quantile {quantile}", cell.data] = f"{target:,.0f} gives {shown(result[str(quantile)])}"
    for name, entries in tables.items():
        record(name, "Learner", entries)


if __name__ == "__main__":
    main()
