import sys

import numpy as np
import pytest

from replaylake.core.errors import ConfigError
from replaylake.core.schema import EnvSpec
from replaylake.core.spaces import Discrete
from replaylake.envs import describe_env, make_env
from replaylake.envs import factory as making
from replaylake.envs.lockstep import episode_seeds

PUSH = np.ones(1, np.float32)


def test_describes_spaces_and_time_limit():
    schema = describe_env("CartPole-v1")
    assert schema.action_space == Discrete(n=2)
    assert schema.env == EnvSpec(id="CartPole-v1", time_limit=500)
    assert describe_env("CartPole-v1", time_limit=900).env.time_limit == 900
    assert describe_env("CartPole-v1", {"max_episode_steps": 7}).env == EnvSpec(
        id="CartPole-v1", time_limit=7
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pendulum", "Did you mean 'Pendulum-v1'"),
        ("", "Unknown env"),
        ("Hopper-v2", "Cannot build the env Hopper-v2"),
        ("no_such_module:Env", "No module named"),
        ("no_such_module:Env-v0", "No module named"),
        ("tests.envs.toys:Nothing", "no attribute 'Nothing'"),
        ("builtins:dict", "must inherit from"),
    ],
)
def test_unknown_envs(name, message):
    with pytest.raises(ConfigError, match=message):
        describe_env(name)


@pytest.mark.parametrize("name", ["Counter", "Planted-v0"])
def test_only_a_trusted_spec_imports_its_module(name, tmp_path, monkeypatch):
    module = f"planted_{name[0]}"
    (tmp_path / f"{module}.py").write_text(
        f"import gymnasium\nfrom tests.envs.toys import Counter\ngymnasium.register({name!r}, Counter)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    spec = EnvSpec(id=f"{module}:{name}", kwargs={"length": 9})
    with pytest.raises(ConfigError, match="name it yourself"):
        make_env(spec)
    assert module not in sys.modules
    assert make_env(spec, trusted=True).unwrapped.length == 9


def test_a_factory_rebuilds_its_wrappers():
    env = make_env(describe_env("tests.envs.toys:doubled_counter", time_limit=1).env, trusted=True)
    env.reset()
    assert env.step(PUSH)[1:4] == (2, False, True)


def test_a_stored_spec_opens_no_window():
    assert make_env(EnvSpec(id="CartPole-v1", kwargs={"render_mode": "human"})).render_mode is None


def test_an_endless_episode_is_an_error(monkeypatch):
    monkeypatch.setattr(making, "LONGEST_EPISODE", 2)
    env = make_env(EnvSpec(id="tests.envs.toys:Counter", kwargs={"length": -1}), trusted=True)
    env.reset()
    env.step(PUSH)
    env.step(PUSH)
    with pytest.raises(ConfigError, match="Give the env a time limit"):
        env.step(PUSH)


def test_seeds_are_fixed_and_do_not_overlap():
    streams = [
        episode_seeds(seed, purpose, range(50)) for seed in (0, 1) for purpose in ("collect", "evaluate")
    ]
    assert len({seed for stream in streams for seed in stream}) == 200
    assert episode_seeds(0, "collect", [7]) == [streams[0][7]]
