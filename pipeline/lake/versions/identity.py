"""How episodes and versions get their ids. Stored ids depend on every byte here: never change one."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from ...core.episodes import Tag
from ..storage.blocks import INFO, REWARD, TEXT, Column, EpisodeBlock, Layout, present_rows
from ..storage.records import FORMAT, canonical, content_hash


def episode_ids(block: EpisodeBlock, origins: Sequence[str], ends: np.ndarray) -> Iterator[str]:
    """Hash each episode's origin and values. `ends` is [E, 3]: terminated, truncated, final one known."""
    # Rewards count as float64, so that widening a dataset's rewards changes no id.
    steps = {
        name: rows.astype(np.float64) if name == REWARD else rows
        for name, rows in sorted(block.steps.items())
        if not name.startswith(INFO)
    }
    infos = {name: rows for name, rows in sorted(block.steps.items()) if name.startswith(INFO)}
    present = {name: present_rows(rows) for name, rows in infos.items()}
    labels = {name: canonical([name, Column.of(rows)]) for name, rows in infos.items()}
    finals = [rows for _, rows in sorted(block.finals.items())]
    layout: Layout = {name: Column.of(rows) for name, rows in steps.items()}
    common = hashlib.sha256(canonical(layout))
    offsets = block.offsets.tolist()
    for episode, origin in enumerate(origins):
        start, stop = offsets[episode : episode + 2]
        digest = common.copy()
        digest.update(f"{json.dumps(origin)}{stop - start}:".encode())
        digest.update(ends[episode].data)
        for rows in steps.values():
            digest.update(rows[start:stop].data)
        for rows in finals:
            digest.update(rows[episode : episode + 1].data)
        for name, rows in infos.items():
            if (has := present[name][start:stop]).any():
                digest.update(
                    labels[name] + has.tobytes() + _info_bytes(np.ma.getdata(rows)[start:stop][has])
                )
        yield digest.hexdigest()[:32]


def is_intact(members: pl.DataFrame, block: EpisodeBlock) -> np.ndarray:
    """Flag the episodes whose values, in the dtypes that they were written in, still give their ids."""
    ends = members.select("terminated", "truncated", "has_final_observation").to_numpy(order="c")
    return np.array(list(episode_ids(block, members["origin"].to_list(), ends))) == members["id"].to_list()


def _info_bytes(values: np.ndarray) -> bytes:
    return canonical(values.tolist()) if Column.of(values).dtype == TEXT else values.tobytes()


def member_sums(
    ids: Sequence[str],
    task: str | None,
    behaviour: str | None,
    seeds: Sequence[int | None],
    tags: Sequence[Mapping[str, Tag]],
) -> np.ndarray:
    """Return [E, 2] uint64: what each episode, with its labels, adds to the id of a version."""
    shared = canonical([task, behaviour])
    digests = b"".join(
        hashlib.sha256(shared + f"{id_}{seed}".encode() + (canonical(own) if own else b"")).digest()[:16]
        for id_, seed, own in zip(ids, seeds, tags, strict=True)
    )
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


def version_id(schema_file: str, members: pl.DataFrame) -> str:
    """Hash a version. A sum has no order, so the id cannot depend on how episodes were batched or filed."""
    sums = [int(members[lane].to_numpy().sum(dtype=np.uint64)) for lane in ("sum_high", "sum_low")]
    return content_hash(canonical([FORMAT, schema_file, len(members), *sums]))
