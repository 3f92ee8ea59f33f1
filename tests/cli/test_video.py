import base64
import os
import re

import av
import numpy as np
import pytest

from replaylake.core.schema import EnvSpec
from replaylake.envs import describe_env
from replaylake.evaluation.video import record_video
from tests.envs.policies import untrained_policy
from tests.envs.toys import Counter
from tests.stages.support import tiny_params, write_params


class Lamp(Counter):
    """Gets brighter with each step, in a picture of odd size."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None, crashes=False):
        super().__init__()
        self.render_mode, self.crashes = render_mode, crashes

    def render(self):
        if self.crashes:
            os._exit(1)
        return np.full((33, 47, 3), 60 * self.state[0], np.uint8)


def brightness(path):
    with av.open(str(path)) as file:
        return [frame.to_ndarray(format="rgb24").mean() for frame in file.decode(video=0)]


def artifacts(project):
    return {path.name for path in project.state.rglob("*.mp4")}


def test_evaluate_writes_every_frame_of_its_first_episodes(project, cli, tmp_path):
    env = f"{__name__}:Lamp"
    policy = untrained_policy(describe_env(env)).save(tmp_path / "policy")
    [task] = cli("evaluate", policy, "--env", env, "--video", tmp_path / "new/lamp.mp4")["tasks"]
    assert brightness(task["video"]["path"]) == pytest.approx([0, 60, 120, 180] * 3, abs=5)
    assert artifacts(project) == {"lamp.mp4"}


def test_a_crash_while_drawing_is_a_reason_and_leaves_no_video(tmp_path):
    env = EnvSpec(id=f"{__name__}:Lamp", kwargs={"crashes": True})
    policy = untrained_policy(describe_env(env.id))
    video = record_video(policy, env, tmp_path / "a.mp4", episodes=1, seed=0, trusted=True, task=0)
    assert "stopped" in video.skipped and not (tmp_path / "a.mp4").exists()


@pytest.mark.slow
def test_the_report_shows_a_rollout_or_why_there_is_none(project, cli, tmp_path):
    params = tiny_params()
    envs = {"light": f"{__name__}:Lamp", "heavy": "tests.envs.toys:Counter"}
    params["collect"] = {name: {"env": env, "episodes": 4} for name, env in envs.items()}
    params["methods"].pop("oer")
    params["training"]["seeds"], params["evaluation"]["video"] = [0], True
    write_params(project.root, params)
    for stage in ("collect light", "collect heavy", "train finetune", "evaluate finetune", "report"):
        cli("stage", *stage.split())
    page = (project.root / "outputs/report/index.html").read_text()
    [encoded] = re.findall(r'<video src="data:video/mp4;base64,([^"]+)"', page)
    (tmp_path / "shown.mp4").write_bytes(base64.b64decode(encoded))
    assert len(brightness(tmp_path / "shown.mp4")) == 4
    assert re.search(r"finetune on heavy</p>\s*<p[^>]*>No video. .*render_mode", page)
    assert artifacts(project) == {"finetune-on-light.mp4"}
