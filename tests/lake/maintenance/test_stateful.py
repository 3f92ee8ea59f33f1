"""After any sequence of changes and upkeep, every kept version reads back bit for bit."""

import shutil
import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from replaylake.lake import Lake
from tests.lake.counting import SCHEMA, counting, length_of

# Several of these change when they pass through the dtype that they share with another.
INFOS = [
    None,
    np.int64(1735147530123456789),
    np.float64("nan"),
    np.uint64(2**64 - 1),
    np.int8(-3),
    np.float32(0.1),
    np.bool_(True),
]
names = st.sampled_from(["a", "b"])
picks = st.integers(0, 50)
episodes = st.lists(st.tuples(st.integers(0, 5), st.integers(0, len(INFOS) - 1)), min_size=1, max_size=3)


def batch_of(number, kind):
    value, steps = INFOS[kind], length_of(number)
    infos = {} if value is None else {"stamp": np.full(steps, value), "pair": np.full((steps, 2), value)}
    return counting([number], infos=infos, tags=[{"kind": kind}], origins=[f"{kind}/{number}"])


def bits_of(episode):
    arrays = {"o": episode.observations, "a": episode.actions, "r": episode.rewards} | episode.infos
    return {name: (rows.dtype, np.ma.filled(rows, 0).tobytes()) for name, rows in arrays.items()}


class LakeMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.lake = Lake(self.folder / "lake")
        self.heads, self.tags, self.pins, self.first_read = {}, {}, set(), {}

    def teardown(self):
        try:
            self.check()
        finally:
            shutil.rmtree(self.folder)

    def kept(self):
        return sorted({*self.heads.values(), *self.tags.values(), *self.pins})

    def pick(self, number):
        return self.lake.open(self.kept()[number % len(self.kept())])

    def made(self, dataset):
        """An info comes in the widest dtype of its version, converted once from the value that was given."""
        self.heads[dataset.name], found = dataset.ref, list(dataset.episodes())
        given = [INFOS[episode.tags["kind"]] for episode in found]
        for episode, value in zip(found, given, strict=True):
            if value is not None:
                stamps = episode.infos["stamp"]
                assert stamps.tobytes() == np.full(len(episode), value).astype(stamps.dtype).tobytes()
        self.first_read.setdefault(dataset.ref, list(map(bits_of, found)))

    def check(self):
        for ref in self.kept():
            assert list(map(bits_of, self.lake.open(ref).episodes())) == self.first_read[ref]
        assert self.lake.verify().problems == []

    @initialize(added=episodes)
    def begin(self, added):
        self.append("a", added, replace=False)

    @rule(name=names, added=episodes, replace=st.booleans())
    def append(self, name, added, replace):
        drop = (lambda head: head.table()["id"][:1]) if replace else None
        self.made(self.lake.append(name, SCHEMA, [batch_of(*each) for each in added], drop=drop).dataset)

    @rule(source=picks, into=names, row=picks, from_snapshot=st.booleans())
    def select(self, source, into, row, from_snapshot):
        dataset = self.pick(source)
        kind = dataset.table()["kind"][row % len(dataset)]
        source = dataset.snapshot(self.folder / "snapshot") if from_snapshot else dataset
        self.made(self.lake.select(source, into=into, where=f"kind = {kind}"))

    @rule(first=picks, second=picks, into=names)
    def merge(self, first, second, into):
        self.made(self.lake.merge([self.pick(first), self.pick(second)], into=into))

    @rule(source=picks, tag=st.sampled_from(["x", "y"]))
    def tag(self, source, tag):
        dataset = self.lake.tag(self.pick(source), tag, move=True)
        self.tags[dataset.name, tag] = dataset.ref

    @rule(source=picks)
    def pin(self, source):
        self.lake.pin(dataset := self.pick(source), "a model")
        self.pins.add(dataset.ref)

    @rule(source=picks)
    def compact(self, source):
        self.lake.compact(self.pick(source).name)
        self.check()

    @rule()
    def gc(self):
        self.lake.gc(grace=timedelta(0))
        self.check()


def test_every_kept_version_reads_back_bit_for_bit():
    run_state_machine_as_test(LakeMachine, settings=settings(max_examples=15, stateful_step_count=16))
