"""Views of a version: a Polars scan, D4RL's arrays, a DuckDB query, HTML, and a difference from another."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from ...core.spaces import nest
from ...core.transitions import Transitions
from ..storage.blocks import INFO, Column, EpisodeBlock, is_binary, on_last_steps, to_arrow
from ..storage.members import MoveIndex, public_table
from ..storage.pool import MEMBERS, STEPS
from ..storage.shards import step_keys
from ..versions.contents import Contents

_TEMPLATE = """\
WITH members AS (
  SELECT id, origin FROM read_parquet({members}, union_by_name = true, hive_partitioning = false)
), steps AS (
  SELECT * FROM read_parquet({shards}, union_by_name = true, hive_partitioning = false{filename})
)
SELECT {columns}
FROM steps JOIN members ON steps.episode = members.id{one_copy}
ORDER BY rtrim(origin, '0123456789'), strlen(origin), origin, episode, step"""

# A shard may also hold a second copy of a member that was written or moved elsewhere.
_ONE_COPY = "\nQUALIFY filename = min(filename) OVER (PARTITION BY episode)"
_UNSHOWN = ("id", "origin", "has_final_observation")


def scan(contents: Contents) -> pl.LazyFrame:
    """Return a lazy frame fed by our reader, which checks hashes, keeps the order and outlives compaction."""
    layout = {name: column for name, column in contents.layout.items() if column.size}

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = {name: column for name, column in layout.items() if columns is None or name in columns}
        for members, block in contents.blocks(steps=wanted, finals=False):
            frame = _frame(members, block)
            if limit is not None:
                frame, limit = frame.head(limit), limit - len(frame)
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if columns is None else pl.DataFrame([frame[name] for name in columns])
            if limit is not None and limit <= 0:
                return

    sample = EpisodeBlock(
        np.ones(1, np.int64), {name: column.absent(1) for name, column in layout.items()}, {}
    )
    return register_io_source(frames, schema=_frame(contents.members.head(1), sample).schema)


def _frame(members: pl.DataFrame, block: EpisodeBlock) -> pl.DataFrame:
    keys = [pl.Series(name, values) for name, values in step_keys(members, block).items()]
    return pl.DataFrame([*keys, *(_series(name, rows) for name, rows in block.steps.items())])


def _series(name: str, rows: np.ndarray) -> pl.Series:
    column, nullable = Column.of(rows), name.startswith(INFO)
    if is_binary(column) and not nullable:
        pixels = pa.array(np.ma.getdata(rows).ravel())
        return pl.Series(name, pa.FixedSizeListArray.from_arrays(pixels, column.size))
    return pl.Series(name, to_arrow(rows, nullable=nullable))


def d4rl_arrays(data: Transitions, next_observations: bool) -> dict[str, Any]:
    schema, ends = data.schema, ~data.terminated
    keep: Any = data.complete_rows() if next_observations else slice(None)
    steps = {path: rows[: data.steps][keep] for path, rows in data.observations.items()}
    arrays = {"observations": nest(schema.observation_space, steps)}
    if schema.action_space and data.actions:
        arrays["actions"] = nest(schema.action_space, {at: rows[keep] for at, rows in data.actions.items()})
    if data.rewards is not None:
        arrays["rewards"] = data.rewards[keep]
    timeouts = on_last_steps(ends, data.offsets)
    if next_observations:
        following = {path: rows[data.next_rows()[keep]] for path, rows in data.observations.items()}
        arrays["next_observations"] = nest(schema.observation_space, following)
        timeouts[data.last_rows[~keep[data.last_rows] & (data.lengths > 1)] - 1] = True
    return arrays | {"terminals": data.terminal_rows()[keep], "timeouts": timeouts[keep]}


def duckdb_query(contents: Contents) -> str:
    store = contents.store
    shards = MoveIndex.current(store).locate(contents.members)["shard"].unique().sort()
    values = [name for name, column in contents.layout.items() if column.size]
    names = ["episode", "step", *(name for name in values if not name.startswith(INFO))]
    names += ["terminated", "truncated", *(name for name in values if name.startswith(INFO))]
    return _TEMPLATE.format(
        members=_file_list(store.url(MEMBERS.key(name)) for name in contents.version.member_files),
        shards=_file_list(store.url(STEPS.key(name)) for name in shards),
        filename=", filename = true" if len(shards) > 1 else "",
        columns=", ".join(_quoted(name, '"') for name in names),
        one_copy=_ONE_COPY if len(shards) > 1 else "",
    )


def _file_list(urls: Iterable[str]) -> str:
    # DuckDB takes each path as a glob.
    patterns = ("".join(f"[{char}]" if char in "*?[" else char for char in url) for url in urls)
    return "[\n    " + ",\n    ".join(_quoted(pattern, "'") for pattern in patterns) + "\n  ]"


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def html(facts: Mapping[str, Any], episodes: pl.DataFrame, most: int = 10) -> str:
    """Return two tables for a notebook: the facts that have a value, and the first episodes."""

    def row(tag: str, values: Iterable[Any]) -> str:
        texts = (
            f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
            for value in values
        )
        return "<tr>" + "".join(f"<{tag}>{escape(text[:200])}</{tag}>" for text in texts) + "</tr>"

    shown = {name: ", ".join(value) if isinstance(value, list) else value for name, value in facts.items()}
    summary = [
        row("td", (name.replace("_", " "), value))
        for name, value in shown.items()
        if value or "return" in name
    ]
    first = episodes.head(most)
    columns = [column for column in first if column.null_count() < len(first) and column.name not in _UNSHOWN]
    rows = [row("th", ["number", *(column.name for column in columns)])]
    rows += [row("td", values) for values in zip(range(len(first)), *columns, strict=True)]
    caption = f"<caption>{len(first)} of {len(episodes):,} episodes</caption>"
    return f"<table>{''.join(summary)}</table><table>{caption}{''.join(rows)}</table>"


@dataclass(frozen=True)
class Difference:
    """What changed between two versions, with episodes as rows of `Dataset.table`."""

    added: pl.DataFrame
    removed: pl.DataFrame
    relabelled: pl.DataFrame  # in both, with another task, behaviour, seed or tags
    unchanged: int
    schema_changes: list[str]


def difference(old: Contents, new: Contents) -> Difference:
    before, after = old.ordered, new.ordered
    kept = after.filter(after["id"].is_in(before["id"].implode()))
    relabelled = kept.filter(~kept["sum_high"].is_in(before["sum_high"].implode()))
    return Difference(
        added=public_table(after.filter(~after["id"].is_in(kept["id"].implode()))),
        removed=public_table(before.filter(~before["id"].is_in(kept["id"].implode()))),
        relabelled=public_table(relabelled),
        unchanged=len(kept) - len(relabelled),
        schema_changes=[field for field, value in old.schema if value != getattr(new.schema, field)],
    )
