"""The templates of `init` run as they are written, here with less training and without Prefect."""

import runpy

from replaylake.cli import main
from replaylake.config import read_config
from replaylake.workflows.pipeline import Pipeline
from tests.stages.support import cli, project

__all__ = ["cli", "project"]


def shrink(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_plant_gets_a_better_controller(project, cli, capsys):
    assert main(["init", "--template", "plant"]) == 0
    assert "  python example_logs.py\n  replaylake nightly\n" in capsys.readouterr().out
    params = project.root / "params.yaml"
    shrink(params, "  learner: auto", "  settings: {dynamics: linear, generations: 10}\n  learner: auto")
    shrink(params, "  window: 90d", "  settle: 0\n  gate: {steps: 50}\n  window: 28d")

    runpy.run_path("example_logs.py", run_name="__main__")

    assert cli("nightly", "--no-prefect", "--workers", "1")["outcome"] == "promoted"


def test_the_robot_gets_round_the_obstacle(project, cli, capsys, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    cli("init", "--template", "robot")
    shrink(project.root / "params.yaml", "steps: 3000", "steps: 500")

    Pipeline(project, read_config(project.root / "params.yaml"), 1).run_all()

    assert cli("evaluate", "models:/arm@champion", "--episodes", "20")["success_rate"] >= 0.8
    assert main(["report"]) == 0
    assert "forgetting retention kept" in " ".join(capsys.readouterr().out.split())
