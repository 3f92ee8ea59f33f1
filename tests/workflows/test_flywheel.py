import pytest

from replaylake import load_policy
from replaylake.core.errors import ConfigError
from replaylake.core.schema import Schema
from replaylake.project import Project
from replaylake.registry import promote as releasing
from replaylake.runner.journal import Journal
from replaylake.workflows.flywheel import Flywheel, read_flywheel_config
from tests.stages.support import tiny_params, write_params

AIM = "tests.envs.toys:Aim"
SECTION = {
    "data": "logs",
    "model": "aim",
    "episodes": 3,
    "steps": 1,
    "settings": {"hidden": [16], "batch_size": 32, "learning_rate": 0.01, "discount": 0.1, "alpha": 50},
    "gate": {"episodes": 10, "margin": 2.5},
    "trust": [AIM],
}
DIRECTLY = ["--no-prefect", "--workers", 1]


@pytest.fixture
def logs(project, cli):
    write_params(project.root, {"flywheel": SECTION})
    return cli("collect", AIM, "--into", "logs", "--episodes", 20, "--workers", 1)["version"]


def stopping_before_saving(field):
    """The step that fills `field` does its work, and is stopped before its round knows."""
    save = Journal.save

    def stop(self, record, **changes):
        if changes.get(field):
            raise KeyboardInterrupt
        return save(self, record, **changes)

    return stop


def test_rounds_collect_once_and_only_a_better_policy_takes_over(project, cli, logs, monkeypatch):
    [first] = cli("flywheel", "--rounds", 1, *DIRECTLY)["rounds"]
    assert (first["episodes"], first["collected_return"], first["champion"]) == (20, None, None)

    for field, noise in (("data", 0.2), ("outcome", 0.5)):
        config = read_flywheel_config(project, None, {"rounds": 2, "steps": 300, "noise": noise})
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(Journal, "save", stopping_before_saving(field))
            Flywheel(project, config, workers=1).run()
    assert releasing.champion_version(project, "aim") == 2

    result = cli("flywheel", *DIRECTLY)
    _, second, third = result["rounds"]
    assert [second[key] for key in ("episodes", "outcome", "version", "champion")] == [23, "promoted", 2, 2]
    assert [third[key] for key in ("episodes", "outcome", "version", "champion")] == [26, "rejected", 3, 2]
    assert second["collected_return"] < third["collected_return"] > third["challenger_return"]

    champion, grown = releasing.champion(project, "aim"), project.lake.open("aim-flywheel")
    assert champion.spec.trained_on == (second["data"],)
    assert (grown.table()["behaviour"] == f"policy:{champion.fingerprint[:12]}").sum() == 3
    assert (grown.ref, project.lake.open("logs").version) == (result["data"], logs)
    assert cli("flywheel", *DIRECTLY) == result


def test_mistakes_are_found_before_anything_is_written(project, cli, logs):
    source = project.lake.open("logs")
    spaces = source.schema.model_dump(include={"observation_space", "action_space"})
    project.lake.append("bare", Schema(**spaces), source.batches())
    cli("collect", "Pendulum-v1", "--into", "swings", "--episodes", 1, "--time-limit", 2, "--workers", 1)
    for flags, message in [
        (["--data", "log"], "no dataset 'log'"),
        (["--data", "bare"], "'bare' names none"),
        (["--into", "swings"], "Other spaces need another dataset"),
        (["--trust", "another:Env"], f"--trust {AIM}"),
        (["--set", "alfa=1"], "Did you mean 'alpha'"),
        (["--gate", "episodes=1"], "gate.episodes"),
        (["--seeds", "1,1"], "Seeds must be different"),
    ]:
        assert message in cli("flywheel", *flags, fails=True)
    assert project.lake.names() == ["bare", "logs", "swings"]
    assert not (project.state / "flywheel").exists()


def test_flags_go_over_the_section_which_goes_over_the_rest_of_the_file(tmp_path):
    project, params = Project(tmp_path), tiny_params()
    write_params(tmp_path, params)
    with pytest.raises(ConfigError, match="needs --model, --steps"):
        read_flywheel_config(project, None, {"data": "light"})
    write_params(tmp_path, params | {"flywheel": {"data": "light", "steps": 7, "rounds": 2}})
    config = read_flywheel_config(project, None, {"rounds": 5, "settings": {"batch_size": 4}})
    assert (config.model, config.seeds, config.steps, config.rounds) == ("pendulum", [0, 1], 7, 5)
    assert config.settings == {"hidden": [8], "batch_size": 4, "log_every": 10}
    assert read_flywheel_config(project, None, {"learner": "bc"}).settings == {}
    write_params(tmp_path, params | {"flywheel": {"data": "light", "learner": "td3bc"}})
    assert read_flywheel_config(project, None, {}).settings == params["training"]["settings"]


def test_a_warm_start_carries_the_champions_critics_into_the_next_round(project, cli, logs):
    cli("flywheel", "--rounds", 1, "--steps", 300, *DIRECTLY)
    barely = {"rounds": 2, "warm_start": True, "seeds": [1], "settings": {"learning_rate": 1e-9}}
    Flywheel(project, read_flywheel_config(project, None, barely), workers=1).run()
    first, second = (load_policy(f"models:/aim/{version}") for version in (1, 2))
    assert first.spec.trained_on != second.spec.trained_on
    assert second.value([[0.5], [-0.5]]) == pytest.approx(first.value([[0.5], [-0.5]]), abs=1e-4)
