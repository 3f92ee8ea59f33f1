import pytest

from replaylake.lake.lineage import ancestor_commits, transform_inputs
from replaylake.lake.query.provenance import FITTED_ON, logged_ids, provenance_values
from tests.lake.counting import SCHEMA, add, counting


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_log_s_own_columns_are_not_taken_for_provenance(lake):
    own = {"synthetic": "No", "derived_from": "recipe A", "fitted_on": "2026-03-01", "isolated": True}
    dataset = add(lake, [1, 2, 3, 5, 6, 7], tags=[own] * 6)
    table = dataset.table()
    assert logged_ids(table).to_list() == table["id"].to_list()
    assert provenance_values(table, FITTED_ON) == []
    assert dataset.transitions().isolated is None
    assert sum(map(len, lake.split(dataset, into=("a", "b"), holdout=0.5))) == 6


def test_a_transform_is_found_behind_later_commits_to_its_dataset(lake):
    raw = add(lake, [0], "raw")
    made = lake.store_transformed("data", SCHEMA, [counting([1])], [raw.ref], lambda: {"transform": "pay"})
    add(lake, [2, 3])
    best = lake.select("data", into="data", where="truncated")
    assert [ref for ref, _ in ancestor_commits(lake, best.ref)] == [best.ref, made.ref, raw.ref]
    assert [dataset.ref for dataset in transform_inputs(lake, best)] == [raw.ref]
