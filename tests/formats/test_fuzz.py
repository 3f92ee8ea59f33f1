from itertools import islice

import pytest

from benchmarks.fuzz import SEEDS, fuzz

NEEDS = {"zarr": "zarr", "rlds": "tfrecord"}


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_is_read_or_refused_in_one_paragraph(name, tmp_path):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    assert "refused" in list(islice(fuzz(name, tmp_path), 15))
