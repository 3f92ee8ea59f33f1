import json

import pytest

import replaylake
from replaylake.config import ProjectConfig
from replaylake.core.files import folder_digest
from replaylake.tracking.registry import list_versions
from replaylake.workflows.pipeline import Pipeline
from tests.stages.support import runs_of, shell, tiny_params, write_log, write_params


def edited(path, value):
    params = section = tiny_params()
    *parents, key = path.split(".")
    for parent in parents:
        section = section[parent]
    section[key] = value
    return params


def execute(project, params):
    return Pipeline(project, ProjectConfig.parse(params, "params")).run_all()


def redone(project, params):
    return [outcome.stage for outcome in execute(project, params) if not outcome.skipped]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("trainig", {}, "unknown key 'trainig'. Did you mean 'training'?"),
        ("collect.heavy.env", "Pendulm-v1", "collect.heavy: Unknown env 'Pendulm-v1'. Did you mean"),
        ("collect.heavy.env_args", {"gravity": 1}, "collect.heavy: Cannot build the env"),
        ("collect.heavy.behaviour", "serch", "Did you mean 'search'?"),
        ("collect.heavy", {"env": "MountainCarContinuous-v0", "episodes": 1}, "'light' and 'heavy' differ"),
        ("methods.a/b", {"strategy": "finetune"}, "methods.a/b"),
        ("collect.LIGHT", {"env": "Pendulum-v1", "episodes": 1}, "must differ in more than case"),
        ("training.tasks", ["light", "heavi"], "unknown dataset 'heavi'. Did you mean 'heavy'?"),
        ("training.seeds", [1, 1], "seeds names one twice"),
        ("training.learner", "td3", "Unknown learner 'td3'"),
        ("methods.oer.replay_row", 5, "methods.oer: unknown key 'replay_row'. Did you mean 'replay_rows'?"),
        ("methods.oer.settings", {"hiden": [4]}, "methods.oer: Unknown setting 'hiden'"),
        ("methods.oer.strategy", "ore", "Unknown strategy 'ore'"),
        ("imports", {"logs": {"path": "x.csv"}}, "imports.logs: unknown key 'path'"),
        ("registry.model", "a/b", "registry.model"),
        ("registry", None, "registry.model is missing"),
        ("methods", {}, "in turn needs a method"),
        ("training.steps", None, "steps: Field required"),
    ],
)
def test_a_bad_config_is_refused_before_anything_starts(project, cli, path, value, message):
    write_params(project.root, edited(path, value))

    error = cli("run", fails=True)

    assert message in error and error.count("\n") == 1
    assert sorted(path.name for path in project.root.iterdir()) == [".replaylake", "params.yaml"]
    assert [path.name for path in project.state.iterdir()] == ["mlflow.db"]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: write_log(path, reward="inf"), "reward"),
        (lambda path: write_log(path, observations=5), "'light' and 'logged' differ"),
        (lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n broken"), "bad.csv"),
    ],
)
def test_a_bad_import_stops_the_pipeline_with_the_lake_unchanged(project, write, message):
    write_log(project.root / "good.csv")
    write(project.root / "bad.csv")
    params = edited("imports", {"good": {"paths": ["good.csv"]}, "logged": {"paths": ["bad.csv"]}})
    params["training"]["tasks"] = ["light", "logged"]

    with pytest.raises(replaylake.ReplaylakeError, match=message):
        execute(project, params)

    assert project.lake.names() == []
    assert {run.data.tags["stage"] for run in runs_of(project)} == {"import"}


@pytest.mark.slow
def test_each_config_key_reruns_only_the_stages_that_it_should(project):
    params = tiny_params()
    assert len(redone(project, params)) == 8
    first = folder_digest(project.root / "outputs")
    assert redone(project, params) == ["register"]

    params["methods"]["oer"]["replay_rows"] = 8
    assert redone(project, params) == ["train oer", "evaluate oer", "report", "register"]
    params["evaluation"]["episodes"] = 3
    assert redone(project, params) == ["evaluate finetune", "evaluate oer", "report", "register"]
    params["collect"]["heavy"] |= {"episodes": 2, "env_args": {"g": 11.0}}
    assert redone(project, params)[:2] == ["collect heavy", "train finetune"]
    assert len(project.lake.open("heavy")) == 2

    execute(project, tiny_params())
    assert folder_digest(project.root / "outputs") == first


def test_the_better_method_and_its_best_seed_are_registered(project, cli):
    registered = execute(project, tiny_params())[-1].result

    def held_out(method):
        returns = json.loads((project.root / "outputs/scores" / method / "evaluation.json").read_text())
        return {int(seed): sum(by_task) / 2 for seed, by_task in returns["returns"].items()}

    method = max(("finetune", "oer"), key=lambda name: sum(held_out(name).values()))
    seed = max(held_out(method), key=held_out(method).get)
    assert (registered.method, registered.seed) == (method, seed)
    saved = replaylake.load_policy(project.root / "outputs/policies" / method / f"seed-{seed}")
    assert replaylake.load_policy("models:/pendulum@champion").fingerprint == saved.fingerprint
    assert [pin.version for pin in project.lake.pins("light")] == [project.lake.open("light").version]

    write_params(project.root, tiny_params())
    cli("stage", "register")  # as every `dvc repro` does
    assert len(list_versions(project.tracking())) == 1
    page = cli("report")["report"]
    assert (project.root / "outputs/report/index.html").read_text() == (project.root / page).read_text()


def test_logs_without_a_simulator_train_and_register_unscored(project):
    write_log(project.root / "plant.csv")
    params = edited("imports", {"plant": {"paths": ["plant.csv"]}}) | {"collect": {}}
    params["training"]["tasks"] = ["plant"]

    registered = execute(project, params)[-1].result

    assert (registered.method, registered.seed, registered.score) == ("finetune", 0, None)
    assert project.lake.open("plant").steps == 10
    assert "There is no score matrix" in (project.root / "outputs/report/index.html").read_text()
    assert redone(project, params) == ["import plant", "register"]


def one_task(learner, **more):
    params = tiny_params()
    params["training"] |= {"tasks": ["light"], "learner": learner, "seeds": [0]}
    del params["methods"], params["evaluation"], params["collect"]["heavy"]
    return params | more


@pytest.mark.parametrize("more", [{}, {"methods": {"mine": {"steps": 20}}}])
def test_one_task_with_iql_registers_that_iql_policy_itself(project, more):
    params = one_task("iql", **more)
    registered = execute(project, params)[-1].result

    alone = replaylake.train(
        "light", learner="iql", steps=20, settings=params["training"]["settings"], force=True
    )
    champion = replaylake.load_policy("models:/pendulum@champion")
    assert (champion.spec.learner, champion.spec.strategy) == ("iql", None)
    assert champion.fingerprint == replaylake.load_policy(alone.policies[0]).fingerprint
    assert registered.method == ("mine" if more else "iql") and registered.score is not None


def test_dvc_takes_a_plain_learner_to_the_registry_and_then_methods(project, cli):
    params = one_task("dt")
    params["training"]["settings"] = {"batch_size": 4}
    write_params(project.root, params | {"training": params["training"] | {"steps": 2}})
    cli("init", project.root)

    shell(project.root, "dvc", "repro")

    champion = replaylake.load_policy("models:/pendulum@champion")
    assert (champion.spec.learner, champion.spec.strategy) == ("dt", None)
    assert "held_out_score" in shell(project.root, "dvc", "metrics", "show").stdout

    write_params(project.root, one_task("bc", methods={"mine": {}}))
    assert "WARNING" not in shell(project.root, "dvc", "repro", "learner").stderr
    assert [path.name for path in (project.root / "outputs/policies/_learner").iterdir()] == ["limits.json"]


def test_a_dataset_made_by_hand_is_never_replaced(project, cli):
    cli("collect", "Pendulum-v1", "--into", "heavy", "--episodes", 1, "--time-limit", 5)
    write_params(project.root, tiny_params())
    assert "'heavy' was last changed by hand" in cli("run", fails=True)
