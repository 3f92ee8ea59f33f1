import pytest

import replaylake
from tests.stages.support import SMALL

SHORT = ["--steps", 120, "--set", "eval_episodes=1"]


@pytest.fixture
def start(project, cli):
    cli("collect", "Pendulum-v1", "--into", "swings", "--episodes", 4, "--time-limit", 20, "--workers", 1)
    return cli("train", "swings", "--learner", "iql", "--steps", 2, *SMALL)["policies"][0]


def test_a_stopped_run_carries_on_and_its_policy_names_the_new_episodes(project, cli, start):
    def stop(figures):
        if figures["step"] == 80:
            raise KeyboardInterrupt

    settings = {"eval_episodes": 1, "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        replaylake.finetune(start, steps=120, eval_every=40, settings=settings, callback=stop)
    assert project.lake.open("swings-online").steps == 80

    flags = [*SHORT, "--eval-every", 40, "--set", "checkpoint_seconds=0", "--register", "swing"]
    result = cli("finetune", start, *flags)
    new, tuned = project.lake.open("swings-online"), replaylake.load_policy(result["model"])
    assert (new.steps, new.ref) == (120, result["dataset"])
    assert tuned.spec.trained_on == (project.lake.open("swings").ref, new.ref)
    assert result["return_before"] != result["return_after"]

    heavier = ["--env", "Pendulum-v1", "--env-arg", "g=12", "--env-arg", "max_episode_steps=20"]
    again = cli("finetune", result["model"], *SHORT, *heavier, "--into", "heavy")
    assert replaylake.load_policy(again["policies"][0]).spec.tasks[0].dataset.env.kwargs == {"g": 12}


def test_mistakes_are_refused_before_any_episode(project, cli, start):
    [clone] = cli("train", "swings", "--learner", "bc", "--steps", 2, *SMALL)["policies"]
    cli("collect", "CartPole-v1", "--into", "pole", "--episodes", 1, "--workers", 1)
    for policy, flags, message in [
        (start, ["--env", "CartPole-v1"], "observations do not fit those of CartPole-v1"),
        (start, ["--env", "Pendulum-v9"], "Unknown env"),
        (start, ["--data", "pole"], "do not fit"),
        (start, ["--into", "pole"], "another dataset"),
        (start, ["--set", "hidden=[4]"], "hidden cannot change"),
        (start, ["--set", "replay_ration=2"], "Did you mean 'replay_ratio'"),
        (clone, [], "this bc policy has none"),
    ]:
        assert message in cli("finetune", policy, *SHORT, *flags, fails=True)
    assert project.lake.names() == ["pole", "swings"]
