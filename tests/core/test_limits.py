import gymnasium
import pytest

from replaylake.core.errors import ConfigError
from replaylake.core.settings import parse_yaml
from tests.stages.support import cli, project, tiny_params, write_params

__all__ = ["cli", "project"]


def nested(first, repeat):
    return "\n".join([f"a0: &a0 {first}", *(f"a{i}: &a{i} {repeat(f'*a{i - 1}')}" for i in range(1, 12))])


@pytest.mark.parametrize(
    "text",
    [
        nested("[x]", lambda alias: f"[{', '.join([alias] * 10)}]"),
        nested("{x: 1}", lambda alias: f"{{<<: [{', '.join([alias] * 10)}]}}"),
        f"a: &a {'x' * 20_000}\nb: [{', '.join(['*a'] * 100)}]",
        "&a [*a]",
        "x" * (2**20 + 1),
    ],
    ids=["lists", "merges", "long text", "itself", "plain"],
)
def test_yaml_that_would_expand_without_bound_is_refused(text):
    with pytest.raises(ConfigError, match="the file is larger than 1 MB"):
        parse_yaml(text, "the file")


def test_ordinary_aliases_and_empty_files_are_read():
    text = "a: &shared {steps: 5}\nb: {<<: *shared, seed: 1}"
    assert parse_yaml(text, "file")["b"] == {"steps": 5, "seed": 1}
    assert parse_yaml("", "file") is None


def record(project, name, observations, actions):
    with (
        project.lake.recorder(name, observation_space=observations, action_space=actions) as recorder,
        recorder.episode(observations.sample()) as episode,
    ):
        episode.step(actions.sample(), 1.0, observations.sample())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train d --steps 5 --set hidden=[1000000,1000000]", "hidden is 1,000,000, and 65,536 is the most"),
        ("train d --steps 5 --set hidden=[60000,60000] --workers 1", "60,000 x 60,000 weights would need"),
        ("train d --steps 5 --set batch_size=1000000000", "batch_size is 1,000,000,000"),
        ("train d --steps 5 --learner dt --set layers=1000000", "layers is 1,000,000"),
        ("train d --steps 5 --workers 1000000", "workers is 1,000,000"),
        ("train actions --steps 5 --learner bc", "'actions' has a discrete value with 1,000,000,000 choices"),
        ("train states --steps 5 --learner bc", "'states' has a discrete value with 1,000,000,000 choices"),
        ("collect Pendulum-v1 --into e --episodes 10000000000", "episodes is 10,000,000,000"),
        (
            "collect Pendulum-v1 --into e --episodes 1 --behaviour search --set directions=1000000",
            "directions",
        ),
        ("evaluate absent --episodes 10000000000", "episodes is 10,000,000,000"),
        ("gate absent --set episodes=10000000000", "episodes is 10,000,000,000"),
        ("transform synther d --into e --set samples=1000000000000", "samples is 1,000,000,000,000"),
        ("run", "collect.light.episodes is 10,000,000,000"),
    ],
)
def test_an_absurd_size_is_refused_by_name(project, cli, monkeypatch, command, message):
    monkeypatch.setattr("replaylake.core.limits.memory_limit", lambda: 16e9)
    box, many = gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Discrete(10**9)
    for name, spaces in {"d": (box, box), "actions": (box, many), "states": (many, box)}.items():
        record(project, name, *spaces)
    params = tiny_params()
    params["collect"]["light"]["episodes"] = 10**10
    write_params(project.root, params)
    assert message in cli(*command.split(), fails=True)
