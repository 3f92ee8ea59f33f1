from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from replaylake.learners.training import train_pack
from tests.lake.counting import add
from tests.learners.support import small


@pytest.mark.parametrize("data_budget", [None, 0], ids=["in memory", "mapped"])
def test_a_pinned_version_trains_to_the_same_weights_during_and_after_compact_and_gc(
    lake, small_blocks, data_budget
):
    for number in range(40):
        pinned = add(lake, [number, 100 + number])
    lake.pin(pinned, "a model")
    add(lake, [200])

    def fingerprint(dataset, budget=data_budget):
        return train_pack(dataset.transitions(budget), small("iql", 5), [0]).policies[0].fingerprint

    def maintain():
        lake.compact("data")
        return lake.gc(grace=timedelta(0))

    before, opened_before = fingerprint(pinned, None), lake.open(pinned.ref)
    with ThreadPoolExecutor(1) as thread:
        maintenance = thread.submit(maintain)
        during = {fingerprint(lake.open(pinned.ref))}
        while not maintenance.done():
            during.add(fingerprint(lake.open(pinned.ref)))
    assert any(name.startswith("steps/") for name in maintenance.result().files)
    assert during == {before} == {fingerprint(opened_before), fingerprint(lake.open(pinned.ref))}
