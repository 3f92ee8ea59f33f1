import os

import pytest

from replaylake.core.errors import DataError
from replaylake.core.events import listening, progress
from replaylake.core.parallel import allotment, cores, parallel_map
from tests.stages.support import wait_until


def square(number):
    progress("squaring", number)
    if number < 0:
        raise DataError("negative")
    return number * number, os.getpid(), cores()


@pytest.mark.parametrize("workers", [1, 2])
def test_results_keep_their_order_and_every_message_arrives(workers):
    messages = []
    with listening(lambda event: messages.append(event.done)):
        results = list(parallel_map(square, range(6), workers))
    assert [value for value, _, _ in results] == [0, 1, 4, 9, 16, 25]
    assert sorted(messages) == list(range(6))
    assert all((pid == os.getpid()) == (workers == 1) for _, pid, _ in results)
    assert {share for _, _, share in results} == {max(1, cores() // workers)}


def test_a_failure_keeps_its_type_and_stops_the_workers():
    results = parallel_map(square, [1, -1, 2], 2)
    _, worker, _ = next(results)
    with pytest.raises(DataError, match="negative"):
        next(results)
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_each_worker_has_an_index_of_its_own(tmp_path):
    def index(_):
        (tmp_path / str(os.getpid())).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        return allotment().index

    assert sorted(parallel_map(index, range(2), 2)) == [0, 1]
