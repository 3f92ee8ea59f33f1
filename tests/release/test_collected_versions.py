"""A collection gives the episodes that release 1 gave, so a stored dataset is recognised and grows."""

import tarfile

import pytest

import replaylake
from replaylake.cli import main
from tests.stages.support import migrated_store

from .conftest import FROZEN

# These need only integers and the four basic operations, so every CPU gives the same values.
VERSIONS = {
    "KeyTreasure-v0": "3aa49e89b5a00f13ccf4c74bfa6acbe1",
    "KeyTreasure-v0 --behaviour replaylake.envs.key_treasure:Errands": "16bcfeb1464a2aab4564669f0bcc65b8",
    "KeyTreasure-v0 --behaviour replaylake.envs.key_treasure:Errands --set key_first=0.9 --noise 0.2": (
        "2f38cdeb7a2d9cec4ffcfc2e7fd05b76"
    ),
    "replaylake.envs.key_treasure:KeyTreasure --time-limit 12 --seed 7": "95ac476075f1b73823f48226a71feb8b",
    "FrozenLake-v1 --env-arg is_slippery=false --seed 3": "fac406ff9cc515e770e0a94a6d75abda",
    "Stitch-v0 --env-arg elsewhere=0.5 --behaviour replaylake.envs.stitch:HalfPaths": (
        "43e7a9852f4bb890acf69c14a4d9e81c"
    ),
    "Maze-v0 --time-limit 10": "44c2e6a1d9859deba4e5a2bf29915c5c",
}
# The values of these depend on the CPU's last digits, so only where the episodes came from is pinned.
ORIGINS = {
    "Pendulum-v1 --env-arg g=6 --time-limit 10 --noise 0.1": (
        "Pendulum-v1(g=6) limit=10 random@uniform noise=0.0 seed=0"
    ),
    "CheetahVel-v0 --time-limit 5": "CheetahVel-v0 limit=5 random@uniform noise=0.0 seed=0",
    "Maze-v0 --time-limit 10 --behaviour replaylake.envs.maze:Wanderer": (
        "Maze-v0 limit=10 replaylake.envs.maze:Wanderer@ad34e130cf96b133 noise=0.0 seed=0"
    ),
    "CartPole-v1 --behaviour project/policies/pole-cf5cf9ec/seed-0": (
        "CartPole-v1 limit=500 policy:c3bb898aca92@792f312fc8e27aa8 noise=0.0 seed=0"
    ),
    "Pendulum-v1 --time-limit 10 --behaviour project/policies/oer-d71894b8/seed-0 --set task=heavy": (
        "Pendulum-v1 limit=10 policy:253f2873c74c@fa2fb586fad11fba noise=0.0 seed=0"
    ),
}


@pytest.fixture(autouse=True)
def store(tmp_path, tmp_path_factory):
    migrated_store(tmp_path, tmp_path_factory)


def collected(arguments):
    assert main(["collect", *arguments.split(), "--into", "data", "--episodes", "3", "--workers", "1"]) == 0
    return replaylake.Lake("datasets/lake").open("data")


@pytest.mark.parametrize("arguments", VERSIONS)
def test_a_collection_has_its_released_version(arguments):
    assert collected(arguments).version == VERSIONS[arguments]


@pytest.mark.parametrize("arguments", ORIGINS)
def test_a_collection_has_its_released_origins(arguments):
    with tarfile.open(FROZEN / "project.tar.xz") as archive:
        archive.extractall(filter="data")
    origins = sorted(collected(arguments).table()["origin"])
    assert origins == [f"{ORIGINS[arguments]} #{number}" for number in range(3)]
