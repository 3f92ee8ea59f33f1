"""The fits outside the learners: transforms and off-policy estimates."""

from itertools import pairwise

import numpy as np
import pytest

pytest.importorskip("polars", reason="transforms and estimates need the lake's libraries")

from replaylake import Lake
from replaylake.transforms.apply import apply_transform
from replaylake.transforms.config import TRANSFORMS
from tests.evaluation.support import constant_policy, estimated
from tests.toys import Slider
from tests.transforms.walks import store, walks

SMALL = {"hidden": [16], "batch_size": 16, "steps": 4}
UNFILTERED = {"rivals": 1, "max_disagreement": 1e6, "max_novelty": 1e6, "episodes": 3, "attempts": 200}
SETTINGS = {
    "inverse-dynamics": SMALL | {"labelled": "shown", "steps": 60},
    "preferences": SMALL | {"labels": "pairs.csv", "holdout": 0},
    "stitch": SMALL | UNFILTERED,
    "synther": {"hidden": [16, 16], "samples": 20, "batch_size": 16, "steps": 60},
    "trajectory-labels": SMALL | {"labels": "scores.csv"},
}
WITHOUT_NETWORKS = {"otr", "relabel"}


@pytest.fixture
def lake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lake = Lake(tmp_path / "lake")
    store(lake, "shown", walks(8, 10, seed=1))
    store(lake, "unlabelled", walks(8, 10), without=["actions"])
    store(lake, "logs", walks(8, 10))
    ids = lake.open("logs").table()["id"].sort().to_list()
    pairs = [f"{a},{b},{'ab'[at % 2]}" for at, (a, b) in enumerate(pairwise(ids))]
    (tmp_path / "pairs.csv").write_text("\n".join(["a,b,preferred", *pairs]))
    (tmp_path / "scores.csv").write_text("\n".join(["episode,score", *map("{},{}".format, ids, range(8))]))
    return lake


def transformed(lake, kind, into, **engine):
    source = "unlabelled" if kind == "inverse-dynamics" else "logs"
    arrays = apply_transform(lake, kind, source, into, **SETTINGS[kind], **engine).dataset.to_d4rl()
    return np.sort(np.concatenate([arrays[name].ravel() for name in ("observations", "actions", "rewards")]))


@pytest.mark.parametrize("kind", sorted(TRANSFORMS.keys() - WITHOUT_NETWORKS))
def test_a_captured_transform_writes_what_it_writes_on_the_cpu(lake, kind, same_noise, replays):
    if "labels" in SETTINGS[kind]:
        pytest.importorskip(
            "replaylake.transforms.label_file", reason="labels need the log readers' libraries"
        )
    on_gpu = transformed(lake, kind, "gpu", device="cuda", precision="fp32", cuda_graph=True)
    assert replays
    np.testing.assert_allclose(on_gpu, transformed(lake, kind, "cpu", device="cpu"), atol=1e-2)
    assert np.isfinite(transformed(lake, kind, "default", device="cuda")).all()


def test_fitted_q_evaluation_is_captured_and_agrees_with_the_cpu(replays):
    data = Slider().data(episodes=30)
    on_gpu, on_cpu = (
        estimated(constant_policy(data, [0.3]), data, steps=60, device=each) for each in ("cuda", "cpu")
    )
    assert "FQE" in replays
    assert on_gpu.estimate == pytest.approx(on_cpu.estimate, rel=1e-2)
