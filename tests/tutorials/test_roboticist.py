import json
import re

import numpy as np
import pytest
from PIL import Image

from replaylake import Lake
from tests.stages.support import migrated_store
from tests.tutorials.following import TAKES_SHORTCUTS, Reader

pytestmark = pytest.mark.slow

SMALLER = {"--steps 600": "--steps 200"}
NOT_ON_THE_ROBOT = ["dvc", "mlflow", "polars", "prefect", "pyarrow"]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roboticist")
    if TAKES_SHORTCUTS:
        migrated_store(folder, tmp_path_factory)
    return Reader(folder).follow("roboticist.md", SMALLER, not_run=["python act.py"])


def test_the_frames_are_those_of_the_episode(reader):
    episode = list(Lake(reader.folder / "datasets/lake").open("reach").episodes())[12]
    for camera in ("wrist", "overhead"):
        written = [
            np.asarray(Image.open(path)) for path in sorted(reader.folder.glob(f"frames/{camera}-0*.png"))
        ]
        np.testing.assert_array_equal(written, episode.observations[camera])


def test_only_successes_that_were_not_excluded_are_kept(reader):
    lake = Lake(reader.folder / "datasets/lake")
    recorded = lake.open("reach").table()
    successes, excluded = set(recorded.filter("success")["id"]), {recorded["id"][12], recorded["id"][40]}
    train, test = (set(lake.open(f"good-{side}").table()["id"]) for side in ("train", "test"))
    assert excluded < successes < set(recorded["id"])
    assert train | test == successes - excluded and not train & test


def test_the_export_reaches_new_spots_from_its_keys_with_no_tool_of_the_pipeline(reader):
    (task,) = json.loads((reader.folder / "reach-policy/policy.json").read_text())["tasks"]
    assert task["dataset"]["observation_space"]["members"].keys() == {"wrist", "joints"}
    barred = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_THE_ROBOT})); import act"
    assert int(re.match(r"Reached (\d+) of 20", reader.run(f'python -c "{barred}"'))[1]) >= 15
