"""Random episodes, written in every layout and container, come back as they were."""

import json
import pickle
from collections import deque, namedtuple
from itertools import count

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from replaylake.formats import readers
from replaylake.formats.base import Request, Source

NAMES = {
    "obs": ["obs", "observation", "observations", "state", "states", "Observations"],
    "next": ["next_obs", "next_observations", "new_obs", "obs_next", "next_state"],
    "act": ["act", "acts", "action", "actions"],
    "rew": ["rew", "reward", "rewards"],
    "term": ["terminated", "terminals", "terminations", "is_terminal"],
    "trunc": ["truncated", "timeouts", "truncations"],
}


class Episodes:
    """Random walks that start far apart, with the names that one file uses."""

    def __init__(self, lengths, seed):
        random = np.random.default_rng(seed)
        self.lengths = np.array(lengths)
        self.names = {role: str(random.choice(names)) for role, names in NAMES.items()}
        sensors, actuators = random.integers(1, 5), random.integers(0, 4)
        self.each = []
        for number, length in enumerate(lengths):
            seen = (random.normal(size=(length + 1, sensors)).cumsum(0) + 500 * number).astype(np.float32)
            acted = (
                random.random((length, actuators), np.float32)
                if actuators
                else random.integers(3, size=length)
            )
            last, failed = np.arange(length) == length - 1, bool(random.integers(2))
            steps = {
                "obs": seen[:-1],
                "next": seen[1:],
                "act": acted,
                "rew": 1 + random.random(length, np.float32),
            }
            self.each.append(steps | {"term": last & failed, "trunc": last & (not failed), "all": seen})

    def named(self, arrays, *without):
        return {self.names.get(role, role): arrays[role] for role in arrays if role not in ("all", *without)}

    def joined(self):
        return {role: np.concatenate([each[role] for each in self.each]) for role in self.each[0]}

    def flat(self, *without):
        return self.named(self.joined(), *without)

    def with_finals(self):
        return [self.named(each | {"obs": each["all"]}, "next") for each in self.each]


def rows_of(arrays):
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def stacked(made):
    """Episodes padded with zeros to the longest, as (episode, step, ...)."""
    flat = [made.named(each) for each in made.each]
    return {
        name: np.stack(
            [
                np.concatenate(
                    [one[name], np.zeros_like(one[name], shape=(8 - len(one[name]), *one[name].shape[1:]))]
                )
                for one in flat
            ]
        )
        for name in flat[0]
    }


def several_envs(made):
    """Two envs that run the same episodes, the second in the opposite order, as (step, env, ...)."""
    orders = made.each, made.each[::-1]
    made.each = [*orders[0], *orders[1]]
    return made.named(
        {
            role: np.stack([np.concatenate([each[role] for each in own]) for own in orders], 1)
            for role in NAMES
        }
    )


def done_and_timeouts(made):
    flat = made.joined()
    return made.named(flat, "term") | {"dones": flat["term"] | flat["trunc"]}


def with_autoreset_rows(made):
    """Gymnasium's vector envs spend a step on each reset, which leads to the next episode's start."""
    parts = []
    for each, following in zip(made.each, [*made.each[1:], None], strict=True):
        parts.append(each)
        if following:
            filler = {role: np.zeros_like(each[role][:1]) for role in each}
            parts.append(filler | {"obs": each["next"][-1:], "next": following["obs"][:1]})
    return made.named({role: np.concatenate([part[role] for part in parts]) for role in NAMES})


UNMARKED = ("term", "trunc")
FLAT = {
    "flags": lambda made: made.flat(),
    "done and timeouts": done_and_timeouts,
    "flags, no next": lambda made: made.flat("next"),
    "no rewards": lambda made: made.flat("rew"),
    "only jumps": lambda made: made.flat(*UNMARKED),
    "ids": lambda made: (
        made.flat("next", *UNMARKED) | {"episode_id": np.arange(len(made.each)).repeat(made.lengths)}
    ),
    "start flags": lambda made: (
        made.flat("next", *UNMARKED)
        | {"episode_starts": np.concatenate([np.arange(n) == 0 for n in made.lengths])}
    ),
    "autoreset rows": with_autoreset_rows,
}
ARRAYS = {
    "start rows": lambda made: (
        made.flat("next", *UNMARKED) | {"episode_starts": made.lengths.cumsum() - made.lengths}
    ),
    "end rows": lambda made: made.flat("next", *UNMARKED) | {"episode_ends": made.lengths.cumsum()},
    "lengths": lambda made: made.flat("next", *UNMARKED) | {"episode_lengths": made.lengths},
    "a final row each": lambda made: made.named(made.joined() | {"obs": made.joined()["all"]}, "next"),
    "a buffer that is not full": lambda made: {
        name: np.concatenate([rows, 0 * rows[:4]]).astype(rows.dtype) for name, rows in made.flat().items()
    },
    "stacked": stacked,
    "several envs": several_envs,
}
GROUPS = {
    "a group for what follows": lambda made: (
        made.flat("next", "rew", *UNMARKED)
        | {"next": made.named(made.joined() | {"obs": made.joined()["next"]}, "next", "act")}
    ),
    "numbered episodes": lambda made: {
        f"episode_{at}": made.named(each) for at, each in enumerate(made.each)
    },
    "numbered, with finals": lambda made: {
        "data": {f"run{at}": each for at, each in enumerate(made.with_finals())}
    },
}
RECORDS = {
    "a dict per episode": lambda made: [made.named(each) for each in made.each],
    "a dict per episode, with finals": lambda made: made.with_finals(),
    "a dict per step": lambda made: rows_of(made.flat()),
}
LISTS = {
    "a list under each name": lambda made: {
        name: [each[name] for each in made.with_finals()] for name in made.flat("next")
    },
    "a list of steps per episode": lambda made: [rows_of(made.named(each)) for each in made.each],
}
Transition = namedtuple("Transition", ["obs", "act", "next", "rew", *UNMARKED])
TUPLES = {
    "a named tuple per step": lambda made: [
        Transition(*row) for row in zip(*map(made.joined().get, Transition._fields), strict=True)
    ],
    "a list per step": lambda made: [
        list(row) for row in zip(*map(made.joined().get, Transition._fields), strict=True)
    ],
    "a tuple of arrays": lambda made: tuple(map(made.joined().get, Transition._fields)),
    "a tuple per step": lambda made: deque(
        zip(*map(made.joined().get, ("obs", "act", "rew", "next", *UNMARKED)), strict=True)
    ),
}


def mapped(change, value):
    if isinstance(value, dict):
        return {name: mapped(change, member) for name, member in value.items()}
    return [mapped(change, member) for member in value] if isinstance(value, list) else change(value)


def plain(content):
    return mapped(lambda values: values.tolist(), content)


def paths(content, prefix=""):
    for name, value in content.items():
        yield from paths(value, f"{prefix}{name}/") if isinstance(value, dict) else [(prefix + name, value)]


def as_hdf5(path, content):
    with h5py.File(path, "w") as file:
        file.update(dict(paths(content)))


def as_zarr(path, content):
    group = pytest.importorskip("zarr").open_group(path, mode="w")
    for name, values in paths(content):
        group.create_array(name, data=values)


def as_csv(path, content):
    """A vector is spread over numbered columns."""
    columns = {}
    for name, values in content.items():
        spread = values.ndim > 1
        columns |= {f"{name}_{at}": each for at, each in enumerate(values.T)} if spread else {name: values}
    pl.DataFrame(columns).write_csv(path)


def records(content):
    return plain(rows_of(content) if isinstance(content, dict) else content)


NESTED = FLAT | ARRAYS | GROUPS
CONTAINERS = {
    "npz": (lambda path, content: np.savez(path, **content), FLAT | ARRAYS),
    "hdf5": (as_hdf5, NESTED),
    "zarr": (as_zarr, NESTED),
    "pkl": (lambda path, content: path.write_bytes(pickle.dumps(content)), NESTED | RECORDS | LISTS | TUPLES),
    "pt": (lambda path, content: torch.save(mapped(torch.tensor, content), path), NESTED | RECORDS | LISTS),
    "json": (lambda path, content: path.write_text(json.dumps(plain(content))), NESTED | RECORDS | LISTS),
    "jsonl": (
        lambda path, content: path.write_text("\n".join(map(json.dumps, records(content)))),
        FLAT | RECORDS,
    ),
    "parquet": (
        lambda path, content: pq.write_table(pa.Table.from_pylist(records(content)), path),
        FLAT | RECORDS,
    ),
    "pandas.json": (
        lambda path, content: pd.DataFrame(records(content)).to_json(path, double_precision=15),
        FLAT,
    ),
    "csv": (as_csv, FLAT),
}
NUMBERS = count()


def read(path):
    """Read as an import does, short of the commit."""
    source = Source(path, path.name)
    reading = readers.read(readers.detect(source, readers.candidates(None)), Request(sources=[source]))
    for batch in reading.batches:
        for at in range(len(batch)):
            rows = slice(*batch.offsets[at : at + 2])
            yield {
                "obs": batch.observations[""][rows],
                "act": batch.actions[""][rows],
                "rew": None if batch.rewards is None else batch.rewards[rows],
                "next": batch.final_observations[""][at] if batch.has_final_observation[at] else None,
                "ends": (batch.terminated[at], batch.truncated[at]),
            }


@pytest.mark.parametrize("container", CONTAINERS)
@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=3, phases=[Phase.generate]
)
@given(st.lists(st.integers(1, 8), max_size=3), st.integers(0, 2**32))
def test_episodes_come_back_from_every_layout(container, tmp_path, lengths, seed):
    write, layouts = CONTAINERS[container]
    for layout, arrange in layouts.items():
        made = Episodes([5, *lengths, 7], seed)
        write(path := tmp_path / f"{next(NUMBERS)}.{container}", content := arrange(made))
        text, found = repr(content), list(read(path))
        has_finals = (
            repr(made.names["next"]) in text
            or "final" in layout
            or "follows" in layout
            or layout in (*LISTS, *TUPLES)
        )
        has_flags = repr(made.names["trunc"]) in text or layout in TUPLES
        assert len(found) == len(made.each), (layout, made.names)
        for ours, theirs in zip(made.each, found, strict=True):
            expected = {role: ours[role] for role in ("obs", "act", "rew")} | {"next": ours["next"][-1]}
            absent = {"rew": layout == "no rewards", "next": not has_finals}
            for role, values in expected.items():
                assert (theirs[role] is None) == absent.get(role, False), (layout, role, made.names)
                if theirs[role] is not None:
                    np.testing.assert_array_equal(
                        np.float32(theirs[role]).ravel(), values.ravel(), f"{layout}: {role}"
                    )
            if has_flags:
                assert theirs["ends"] == (ours["term"][-1], ours["trunc"][-1]), layout
            else:
                assert not theirs["ends"][0], layout
