from datetime import timedelta

import pytest

from replaylake import Lake
from replaylake.core.errors import ReplaylakeError
from replaylake.evaluation.held_out import unseen_episodes
from replaylake.evaluation.ope.episodes import CannotEstimate
from replaylake.formats.writers import ExportConfig, export_dataset
from replaylake.lake.lineage import transform_inputs
from replaylake.lake.query.provenance import PROVENANCE_TAGS
from replaylake.stages.import_ import ImportConfig, import_files
from replaylake.transforms.apply import apply_transform
from tests.transforms.lines import PAY, many, store


@pytest.fixture
def lake(tmp_path):
    many(lake := Lake(tmp_path / "lake"))
    return lake


def paid(lake, source="raw", into="paid", **settings):
    return apply_transform(lake, PAY, source, into, **settings).dataset


def origins(dataset):
    return set(dataset.table()["origin"])


def test_marks_outlive_later_transforms_and_can_be_filtered(lake):
    paid(lake, invent=True)
    lake.merge([apply_transform(lake, "relabel", "paid", "scaled", scale=2).dataset, "raw"], into="all")
    summary = lake.open("all").summary()
    assert (summary.episodes, summary.model_labelled, summary.synthetic) == (81, 40, 1)
    labelled = lake.select("all", into="some", where="model_labelled = 'rewards'").table()
    assert set(labelled["derived_from"]) == set(lake.open("raw").table()["id"])
    for source in ("all", "raw"):
        real = lake.select(source, into="real", where="model_labelled IS NULL AND synthetic IS NULL")
        assert real.version == lake.open("raw").version


def test_a_repeat_adds_nothing_and_another_result_replaces_the_head(lake, tmp_path):
    first, files = paid(lake), set(tmp_path.rglob("*"))
    assert paid(lake).version == first.version and set(tmp_path.rglob("*")) == files
    assert len(paid(lake, invent=True)) == 41 and len(paid(lake)) == 40


def test_a_failure_on_the_last_episode_leaves_no_file(lake, tmp_path):
    files = set(tmp_path.rglob("*.*"))
    with pytest.raises(ReplaylakeError, match="not finite"):
        paid(lake, invent=True, fail=True)
    with pytest.raises(ReplaylakeError, match="needs another name"):
        paid(lake, into="raw")
    assert set(tmp_path.rglob("*.*")) == files


@pytest.mark.parametrize("by_time", [False, True])
def test_nothing_made_up_is_held_out_and_a_copy_follows_its_source(lake, by_time):
    def split(ref):
        return lake.split(ref, into=(f"{ref}-a", f"{ref}-b"), holdout=0.3, by_time=by_time)

    rest, held = split("raw")
    apply_transform(lake, "relabel", "raw", "scaled", scale=2)
    assert origins(split("scaled")[1]) == origins(held)

    lake.merge([paid(lake, invent=True), "raw"], into="mixed")
    with pytest.warns(UserWarning, match="Split first"):
        mixed_rest, mixed_held = split("mixed")
    assert mixed_held.version == held.version
    assert origins(mixed_rest) == origins(rest) | {"invented 0"} and len(mixed_rest) == 2 * len(rest) + 1
    with pytest.raises(ReplaylakeError, match="none of those may be held out"):
        split("paid")


def test_a_policy_has_seen_what_its_data_was_made_from(lake):
    def unseen(dataset, *trained_on):
        return set(unseen_episodes(lake, lake.open(dataset), [each.ref for each in trained_on])["origin"])

    rest, held = lake.split("raw", into=("rest", "held"), holdout=0.3)
    scaled = apply_transform(lake, "relabel", "rest", "scaled", scale=2).dataset
    apply_transform(lake, "relabel", "raw", "shifted", shift=1)
    assert unseen("raw", scaled) == unseen("shifted", scaled) == origins(held)

    paid(lake, "scaled", invent=True)
    invented = lake.select("paid", into="invented", where="synthetic IS NOT NULL")
    assert unseen("raw", invented) == origins(held)
    assert unseen("raw", paid(lake, "rest", "hinted", hints="held")) == set()
    assert unseen(lake.merge(["paid", "held"], into="mixed")) == origins(held)
    with pytest.raises(CannotEstimate, match="none is evidence"):
        unseen("paid", rest)


def test_the_inputs_of_a_chain_are_found_through_a_selection(lake):
    hints = store(lake, "hints", [[1, 2]])
    scaled = apply_transform(lake, "relabel", "raw", "scaled", scale=2).dataset
    best = lake.select(paid(lake, "scaled", hints="hints"), into="best", top=0.5)
    assert {each.ref for each in transform_inputs(lake, best)} == {
        scaled.ref,
        hints.ref,
        lake.open("raw").ref,
    }

    many(lake, "hints", 2)
    lake.gc(grace=timedelta(0))
    with pytest.raises(CannotEstimate, match="not in the lake"):
        unseen_episodes(lake, lake.open("raw"), [best.ref])


@pytest.mark.parametrize("format_name", ["d4rl", "minari", "parquet", "csv"])
def test_marks_survive_an_export(lake, tmp_path, format_name):
    mixed = lake.merge([paid(lake, invent=True), "raw"], into="mixed")
    out = tmp_path / f"out.{format_name}"
    export_dataset(lake, ExportConfig(ref="mixed", format=format_name, out=out))
    back = import_files(lake, ImportConfig(paths=(str(out),), into="back"), cache_dir=tmp_path).dataset

    def marks(dataset):
        return sorted(
            (e.rewards.sum(), [e.tags.get(mark, "") for mark in PROVENANCE_TAGS]) for e in dataset.episodes()
        )

    assert marks(back) == marks(mixed)
