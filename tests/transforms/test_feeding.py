"""What one transform makes, every learner and the other transforms take or clearly refuse."""

import pytest

from replaylake.core.errors import DataError
from replaylake.learners.config import LEARNERS
from replaylake.learners.training import train_pack
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.config import TRANSFORMS
from tests.learners.support import small
from tests.transforms.walks import store, walks

BRIEF = {"hidden": [8], "steps": 2}
TRUSTING = {"rivals": 1, "max_disagreement": 1e6, "max_novelty": 1e6, "episodes": 3, "weighting": "return"}
# What each kind's source lacks, and its settings.
KINDS = {
    "inverse-dynamics": (["actions"], BRIEF | {"labelled": "shown"}),
    "otr": (["rewards"], {"demonstrations": "shown", "cost": "squared"}),
    "preferences": (["rewards"], BRIEF | {"labels": "labels.csv", "holdout": 0}),
    "relabel": (["rewards"], {"goals": 2, "goal_radius": 0.01}),
    "stitch": ([], BRIEF | TRUSTING),
    "synther": ([], BRIEF | {"samples": 20}),
    "trajectory-labels": (["rewards"], BRIEF | {"labels": "labels.csv"}),
}


@pytest.fixture
def transformed(lake, tmp_path, monkeypatch):
    def transformed(kind):
        lacks, settings = KINDS[kind]
        a, b, *_ = store(lake, "raw", walks(10, 3), without=lacks).table()["id"]
        store(lake, "shown", walks(3, 3, seed=1))
        labels = f"a,b,preferred\n{a},{b},a" if kind == "preferences" else f"episode,score\n{a},1\n{b},0"
        (tmp_path / "labels.csv").write_text(labels)
        monkeypatch.chdir(tmp_path)
        return apply_transform(lake, kind, "raw", "new", **settings).dataset

    return transformed


@pytest.mark.filterwarnings("ignore:.* needs whole episodes")
@pytest.mark.parametrize("kind", TRANSFORMS)
def test_every_learner_trains_on_its_result(transformed, kind):
    data = transformed(kind).transitions()
    signs = {name: train_pack(data, small(name, 1, batch_size=4), [0]).divergence for name in LEARNERS}
    assert signs == {name: [None] for name in LEARNERS}


@pytest.mark.parametrize(
    ("kind", "source", "settings"),
    [
        ("otr", "new", {"demonstrations": "shown"}),
        ("otr", "raw", {"demonstrations": "new"}),
        ("relabel", "new", {"return_range": 10}),
    ],
)
def test_generated_steps_are_not_taken_for_episodes(transformed, lake, kind, source, settings):
    transformed("synther")
    with pytest.raises(DataError, match="'new' holds isolated steps"):
        apply_transform(lake, kind, source, "paid", **settings)
    assert "paid" not in lake


def test_the_logged_episodes_among_them_still_serve_as_demonstrations(transformed, lake):
    transformed("synther")
    made = apply_transform(lake, "otr", "raw", "paid", demonstrations="new", where="synthetic IS NULL")
    assert made.report["demonstrations"] == 10
