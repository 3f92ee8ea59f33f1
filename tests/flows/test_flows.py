import os

import pytest
from prefect import flow
from prefect.artifacts import Artifact
from prefect.runtime import task_run
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from replaylake.config import ProjectConfig
from replaylake.core.errors import ConfigError
from replaylake.flows.compare import compare_flow
from replaylake.flows.flywheel import flywheel_flow
from replaylake.flows.monitor import monitor_flow
from replaylake.flows.server import flush_queues, prefect_server
from replaylake.flows.stages import collect_flow, continual_flow, pretrain_flow, train_flow, transform_flow
from replaylake.flows.tasks import run_as_task, stage_task
from replaylake.project import Project
from replaylake.stages.collect import Collect
from replaylake.stages.compare import TrainCell
from replaylake.workflows.datasets import Datasets
from tests.stages.support import migrated_prefect, tiny_params, write_params
from tests.workflows.plant import make_plant
from tests.workflows.test_monitor import PARAMS, make_site


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("server")
    migrated_prefect(root, tmp_path_factory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(root / ".replaylake" / "prefect"))
        patch.delenv("PREFECT_API_URL", raising=False)
        with prefect_server(Project(root)) as wait_for_server:
            wait_for_server()
            with temporary_settings({PREFECT_API_URL: os.environ["PREFECT_API_URL"]}):
                yield
                flush_queues()


@pytest.mark.slow
def test_single_stages_run_as_flows(project):
    for name, gravity in (("light", 2.0), ("heavy", 12.0)):
        config = {"env": "Pendulum-v1", "env_args": {"g": gravity}, "time_limit": 10, "episodes": 2}
        assert collect_flow(name, config, workers=1).steps == 20
    assert transform_flow("relabel", "light", "flat", {"settings": {"reward": "2"}}).report["max_reward"] == 2
    options = {"settings": {"hidden": [8], "batch_size": 8}, "workers": 1}

    assert len(train_flow("light", 10, options | {"seeds": [0, 1]}).policies) == 2
    (base,) = pretrain_flow(["light", "heavy"], 2, options).policies
    options |= {"strategy": "finetune", "score_episodes": 1, "base": str(base)}
    learned = continual_flow(["light", "heavy"], 10, options)

    assert [[score is None for score in row] for row in learned.scores[0]] == [[False, True], [False, False]]
    assert learned.policies[0].parent.name in Artifact.get("policies").data


def test_a_comparison_has_a_task_per_dataset_and_cell(project, monkeypatch):
    tasks, params = [], tiny_params()
    params["training"] |= {"tasks": ["light"], "seeds": [0], "steps": 2}
    write_params(project.root, params | {"methods": {}, "compare": {"grid": {"learner": ["bc", "iql"]}}})
    finish = TrainCell.finish
    monkeypatch.setattr(TrainCell, "finish", lambda *given: tasks.append(task_run.name) or finish(*given))

    assert compare_flow(workers=1)["trained"] == 2
    assert tasks == ["train bc on light", "train iql on light"]
    assert "iql" in Artifact.get("comparison").data


def test_the_flywheel_publishes_its_rounds(project):
    collect_flow("swings", {"env": "Pendulum-v1", "time_limit": 10, "episodes": 2}, workers=1)
    options = {"data": "swings", "model": "swing", "rounds": 1, "steps": 1, "gate": {"episodes": 2}}
    [only] = flywheel_flow(options=options | {"settings": {"hidden": [8]}}, workers=1)["rounds"]
    assert only["version"] == 1 and only["data"] in Artifact.get("rounds").data


@pytest.mark.parametrize(("error", "attempts"), [(OSError("disk hiccup"), 2), (ConfigError("typo"), 1)])
def test_faults_are_retried_and_mistakes_are_not(error, attempts):
    calls = []

    def fail_once():
        calls.append(1)
        if len(calls) == 1:
            raise error

    state = flow(lambda: stage_task(fail_once, "stage")(), name="retries")(return_state=True)

    assert (len(calls), state.is_completed()) == (attempts, attempts == 2)


def test_a_stage_that_fails_among_others_is_retried_and_the_finished_ones_are_not(project, monkeypatch):
    config, finished, finish = ProjectConfig.parse(tiny_params(), "params"), [], Collect.finish

    def fail_once(stage, *arguments):
        finished.append(stage.name)
        if finished == ["light", "heavy"]:
            raise OSError("disk hiccup")
        return finish(stage, *arguments)

    monkeypatch.setattr(Collect, "finish", fail_once)
    flow(lambda: Datasets(project, config, step=run_as_task).gather(config.collect), name="each")()

    assert finished == ["light", "heavy", "heavy"]
    assert [len(project.lake.open(name)) for name in config.collect] == [4, 4]


@pytest.mark.parametrize(
    ("cron", "message"), [("* * * * *", "has no scheduler"), ("0 2 31 2 *", "ever fires")]
)
def test_a_schedule_that_would_never_fire_is_refused(project, cli, monkeypatch, cron, message):
    make_plant(project.root)
    monkeypatch.setenv("PREFECT_API_URL", get_current_settings().api.url)  # a temporary server
    monkeypatch.setenv("REPLAYLAKE_HOME", str(project.root))
    monkeypatch.setenv("PREFECT_HOME", str(project.state / "prefect"))
    monkeypatch.setattr("replaylake.flows.schedule._SCHEDULER_SECONDS", 2)
    assert message in cli("schedule", "--cron", cron, fails=True)


def test_a_failing_check_fails_the_monitors_run(project, cli):
    make_site(project, cli)
    assert monitor_flow()["ok"]
    write_params(project.root, PARAMS | {"kpis": {"valve": {"formula": "valve", "max": 1}}})
    state = monitor_flow(return_state=True)
    assert state.is_failed() and "should be at most 1" in state.message
