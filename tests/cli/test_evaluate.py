import pytest

from replaylake.collect.collection import collect
from replaylake.collect.config import CollectConfig
from replaylake.core.errors import ConfigError
from replaylake.evaluation.rollout import frequency_average
from replaylake.lake import Lake
from replaylake.learners.training import TrainConfig, train_pack
from replaylake.policy import Policy

ROW = {"env": "Maze-v0", "env_args": {"layout": ["...."]}, "time_limit": 16}


def collected(folder, policy=None, **fields):
    return collect(Lake(folder), "row", CollectConfig(**ROW | fields), cache_dir=folder, policy=policy)


@pytest.fixture(scope="module")
def seeker(tmp_path_factory):
    """The folder of a policy that walks to its goal along a row of four cells."""
    folder = tmp_path_factory.mktemp("seeker")
    data = collected(folder / "lake", episodes=30, behaviour="replaylake.envs.maze:Wanderer").transitions()
    settings = {"hidden": [32], "batch_size": 64, "learning_rate": 0.01}
    [policy] = train_pack(data, TrainConfig(learner="gcbc", steps=240, settings=settings), [0]).policies
    return policy.save(folder / "policy")


def test_success_is_reported_for_the_envs_goal_or_a_given_one(project, cli, seeker):
    assert cli("evaluate", seeker)["success_rate"] >= 0.8
    assert cli("evaluate", seeker, "--goal", "3.5,0.5")["success_rate"] >= 0.8


def test_the_frequency_averaged_score(project, cli, seeker):
    [task] = cli("evaluate", seeker, "--periods", "16, 1,2", "--goal", "[2, 0.5]", "--episodes", 6)["tasks"]
    averaged = task["frequency_averaged"]
    assert (averaged["periods"], averaged["returns"][0]) == ([1, 2, 16], task["mean_return"])
    assert averaged["mean_return"] == pytest.approx(frequency_average([1, 2, 16], averaged["returns"]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--periods", "4,4"], "needs two or more"),
        (["--periods", "0,4"], "periods.0"),
        (["--goal", "-9,0.5"], "a point in a free cell"),
        (["--set", "refits=3"], "needs --data"),
        (["--set", "guidance=3"], "cannot change after training"),
        (["--goal", "1 2"], "--goal takes numbers"),
        (["--goal", "1,2,3"], "This policy's goal is"),
        (["--frequency-averaged", "--data", "row"], "need a simulator"),
    ],
)
def test_mistakes(project, cli, seeker, flags, message):
    assert message in cli("evaluate", seeker, *flags, fails=True)


def test_a_goal_policy_collects(seeker, tmp_path):
    fields = {"policy": Policy.load(seeker), "behaviour": "seeker", "episodes": 5}
    assert collected(tmp_path / "own", **fields).summary().mean_return >= 0.8
    told = collected(tmp_path / "told", settings={"goal": [3.5, 0.5]}, **fields)
    assert all(episode.observations[-1, 0] > 3 for episode in told.episodes())
    assert told.summary().mean_return >= 0.8
    with pytest.raises(ConfigError, match="needs a goal, and the env sets none"):
        collected(tmp_path / "none", env="Stitch-v0", env_args={}, **fields)
