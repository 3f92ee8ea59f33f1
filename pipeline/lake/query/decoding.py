"""Decoding a version into flat arrays for training: in memory, or in files that are mapped into it."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from ...core.errors import ReplaylakeError
from ...core.files import publishing
from ...core.spaces import Columns
from ...core.transitions import ISOLATED, MANUAL, Transitions, instructions_among, isolated_among
from ..storage.blocks import INFO, REWARD, Column, by_path, observation_layout, step_layout
from ..storage.records import FORMAT, canonical, content_hash
from ..versions.contents import Contents
from .selection import filter_mask

Shapes = dict[str, tuple[int, Column]]  # the number of rows, and what each holds


def decode(contents: Contents, data_budget: float | None, cache_dir: Path | None) -> Transitions:
    schema, members, shapes = contents.schema, contents.ordered, _shapes(contents)
    size = sum(rows * column.nbytes for rows, column in shapes.values())
    if data_budget is None or size <= data_budget:
        try:
            arrays = _in_memory(contents, shapes)
        except MemoryError:
            raise ReplaylakeError(
                f"There is too little memory for the {size / 2**20:,.0f} MiB of {contents.name!r}. "
                "Give a data_budget below that, and it is read from files."
            ) from None
    elif cache_dir is not None:
        arrays = _cached(contents, shapes, cache_dir)
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # a mapping outlives its file
            arrays = _cached(contents, shapes, Path(folder))
    return Transitions(
        schema=schema,
        lengths=members["length"].to_numpy(writable=True),
        observations=by_path("observation", schema.observation_space, arrays),
        actions=by_path("action", schema.action_space, arrays) if schema.action_space else None,
        rewards=np.array(arrays[REWARD]) if REWARD in arrays else None,
        terminated=members["terminated"].to_numpy(writable=True),
        has_final_observation=members["has_final_observation"].to_numpy(writable=True),
        name=contents.name,
        version=contents.version.id,
        isolated=_isolated(members),
        manual=_manual(contents),
        episode_filter=partial(filter_mask, members),
        instructions=instructions_among(members["task"].unique()),
        cache_dir=cache_dir,
    )


def _isolated(members: pl.DataFrame) -> np.ndarray | None:
    if (tags := members.get_column(f"tag/bool/{ISOLATED}", default=None)) is None:
        return None
    return isolated_among(tags.fill_null(False).to_numpy(), members["length"].to_numpy())


def _manual(contents: Contents) -> np.ndarray | None:
    name = INFO + MANUAL
    if (column := contents.layout.get(name)) is None or column.shape or column.dtype != "bool":
        return None
    blocks = contents.blocks(steps={name: column}, finals=False)
    manual = np.concatenate([np.ma.filled(block.steps[name], False) for _, block in blocks])
    return manual if manual.any() else None


def _shapes(contents: Contents) -> Shapes:
    version, with_finals = contents.version, observation_layout(contents.schema)
    return {
        name: (version.steps + version.episodes * (name in with_finals), column)
        for name, column in step_layout(contents.schema).items()
    }


def _pieces(contents: Contents, *, ahead: bool) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yield runs of rows, each with its column and first row. Final observations follow all steps."""
    step, final = 0, contents.version.steps
    for members, block in contents.blocks(steps=step_layout(contents.schema), ahead=ahead):
        yield from ((name, step, rows) for name, rows in block.steps.items())
        yield from ((name, final, rows) for name, rows in block.finals.items())
        step, final = step + int(block.offsets[-1]), final + len(members)


def _in_memory(contents: Contents, shapes: Shapes) -> Columns:
    arrays = {name: column.empty(rows) for name, (rows, column) in shapes.items()}
    for name, start, rows in _pieces(contents, ahead=True):
        arrays[name][start : start + len(rows)] = rows
    return arrays


def _cached(contents: Contents, shapes: Shapes, cache_dir: Path) -> Columns:
    part = f"-{content_hash(canonical(list(shapes)))}" if contents.observation_keys else ""
    folder = cache_dir / f"decoded-{FORMAT}" / f"{contents.version.id}{part}"
    with suppress(OSError, ValueError):  # a cache that is there needs no right to write
        return _mapped(folder, shapes)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # workers that start together decode once
            with suppress(FileNotFoundError, ValueError):  # absent or cut short
                return _mapped(folder, shapes)
            with publishing(folder) as draft:
                _write_files(contents, shapes, draft)
            return _mapped(folder, shapes)
    except OSError as error:
        raise ReplaylakeError(f"Cannot write the decoded data to {folder}: {error.strerror}.") from error


def _paths(folder: Path, shapes: Shapes) -> dict[str, Path]:
    return {name: folder / f"{number}.bin" for number, name in enumerate(shapes)}


def _write_files(contents: Contents, shapes: Shapes, folder: Path) -> None:
    """Plain writes: pages written through a mapping would stay resident in this process."""
    folder.mkdir()
    paths = _paths(folder, shapes)
    for path in paths.values():
        path.touch()
    for name, start, rows in _pieces(contents, ahead=False):
        with paths[name].open("r+b") as file:
            file.seek(start * shapes[name][1].nbytes)
            file.write(rows.ravel().data)


def _mapped(folder: Path, shapes: Shapes) -> Columns:
    paths = _paths(folder, shapes)
    return {
        name: np.memmap(paths[name], column.dtype, "r", shape=(rows, *column.shape))
        if column.size
        else column.empty(rows)
        for name, (rows, column) in shapes.items()
    }
