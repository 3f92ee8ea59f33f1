import sys
from types import ModuleType

import gymnasium
import numpy as np
import pytest

from replaylake.collect import collection as committing
from replaylake.core.errors import ConfigError, DataError
from tests.envs.toys import Aim

SCRIPT = "tests.envs.toys:Script"


def test_keeps_every_observation_and_the_kind_of_end(run):
    [ended] = run("Counter", episodes=1).episodes()
    assert ended.observations.ravel().tolist() == [0, 1, 2, 3]
    assert (ended.terminations.tolist(), ended.truncations.any()) == ([False, False, True], False)
    [cut] = run("Counter", "cut", episodes=1, time_limit=2).episodes()
    assert cut.observations.ravel().tolist() == [0, 1, 2]
    assert (cut.terminations.any(), cut.truncations.tolist()) == (False, [False, True])


def test_records_infos(run, notes):
    [batch] = run("Counter", episodes=1).batches()
    assert {name: column.tolist() for name, column in batch.infos.items()} == {
        "about/word": ["a", "aa", "bbb"],
        "count": [[1], [2], [3]],
        "success": [None, None, True],
    }
    assert notes[0].startswith("The infos ['handle'] were left out")


def test_an_info_of_the_last_step_serves_as_a_filter(run, lake):
    run("Counter", episodes=2)
    assert len(lake.select("data", into="won", where="success")) == 2


def test_stores_the_clipped_action_that_the_env_got(run, notes):
    dataset = run("Counter", episodes=2, behaviour=SCRIPT, settings={"actions": [0.5, 1.2, -1]})
    for episode in dataset.episodes():
        assert episode.actions.dtype == np.float32
        assert episode.actions.ravel().tolist() == episode.rewards.tolist() == [0.5, 1, -1]
    assert dataset.table()["clipped_actions"].to_list() == [1, 1]
    assert notes[-1].startswith("2 actions were out of range")


def test_noise_is_in_half_ranges_and_is_not_counted_as_clipping(run, notes):
    actions = run("Aim", episodes=100, behaviour=SCRIPT, settings={"actions": [0] * 5}, noise=0.1).to_d4rl()
    assert actions["actions"].std() == pytest.approx(0.2, rel=0.1)
    run("Aim", "edge", episodes=2, behaviour=SCRIPT, settings={"actions": [2] * 5}, noise=0.1)
    assert notes == []


def test_noise_on_a_choice_is_the_chance_of_a_random_one(run):
    dataset = run("Echo", episodes=100, behaviour=SCRIPT, settings={"actions": [1] * 5}, noise=0.3)
    assert (dataset.transitions().actions[""] != 1).mean() == pytest.approx(0.2, abs=0.05)


def test_nested_actions(run):
    for episode in run("Arm", episodes=4).episodes():
        assert episode.actions["joints"].shape == (1, 2, 3)
        assert episode.actions["grip"].tolist() == episode.rewards.tolist()


def test_the_stored_seed_replays_the_episode(run):
    [batch] = run("Pendulum-v1", episodes=1).batches()
    env = gymnasium.make("Pendulum-v1")
    assert np.array_equal(env.reset(seed=batch.seeds[0])[0], batch.observations[""][0])
    assert [env.step(action)[1] for action in batch.actions[""]] == batch.rewards.tolist()


def test_workers_change_nothing_even_for_an_env_registered_here(run):
    gymnasium.register("RegisteredHere-v0", lambda: Aim())
    alone = run("RegisteredHere-v0", "alone", episodes=20)
    assert run("RegisteredHere-v0", "shared", episodes=20, workers=2).version == alone.version
    assert alone.table()["episode_return"].n_unique() == 20


def test_a_repeat_adds_nothing_and_more_adds_only_the_new(run, lake):
    first = run("Aim", episodes=6)
    played = []
    assert run("Aim", episodes=6, on_progress=lambda *report: played.append(report)).version == first.version
    assert len(lake.log("data")) == 1
    grown = run("Aim", episodes=8, on_progress=lambda *report: played.append(report))
    assert played == [("Collecting data", 7, 8), ("Collecting data", 8, 8)]
    assert grown.version == run("Aim", "at-once", episodes=8).version


def test_another_seed_or_behaviour_is_new_data(run):
    run("Aim", episodes=3)
    run("Aim", episodes=3, seed=1)
    run("Aim", episodes=3, behaviour=SCRIPT, settings={"actions": [0] * 5})
    assert len(run("Aim", episodes=3, behaviour=SCRIPT, settings={"actions": [1] * 5}).table()) == 12


def test_an_interrupted_collection_carries_on(run, lake, monkeypatch):
    monkeypatch.setattr(committing, "STEPS_PER_COMMIT", 10)

    def interrupt(label, done, total):
        if done == 5:
            assert len(lake.open("data").table()) == 4  # what a kill would leave
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("Aim", episodes=9, on_progress=interrupt)
    assert [len(episode.rewards) for episode in lake.open("data").episodes()] == [5] * 5
    assert run("Aim", episodes=9).version == run("Aim", "unbroken", episodes=9).version


def test_data_from_a_factory_loads_without_it(run):
    [episode] = run(
        "doubled_counter", episodes=1, behaviour=SCRIPT, settings={"actions": [1, 0, 1]}
    ).episodes()
    assert episode.rewards.tolist() == [2, 0, 2]


def test_a_nan_reward_leaves_the_lake_unchanged(run, lake):
    with pytest.raises(DataError, match="reward"):
        run("Counter", episodes=2, env_args={"broken_step": 2})
    assert "data" not in lake


def test_another_env_needs_another_dataset(run):
    run("Counter", episodes=1)
    with pytest.raises(DataError, match=r"is of .*Counter with time limit None, .*limit 2"):
        run("Counter", episodes=1, time_limit=2)


@pytest.mark.parametrize(
    ("env", "fields", "message"),
    [
        ("Pendulum-v9", {}, "Did you mean 'Pendulum-v1'"),
        ("Aim", {"episodes": 0}, "episodes: Input should be greater than 0"),
        ("Aim", {"behaviour": "serach"}, "Did you mean 'search'"),
        ("Aim", {"quality": "medium"}, "needs a trained behaviour: search, oscillator, sac"),
        ("Aim", {"behaviour": "search", "quality": "good"}, "'medium-replay'"),
        ("Aim", {"behaviour": "search", "settings": {"iteration": 1}}, "Did you mean 'iterations'"),
        ("Aim", {"behaviour": "sac", "settings": {"steps": 0}}, "steps: Input should be greater than 0"),
        ("Aim", {"behaviour": "sac", "settings": {"steps": 500}}, "exceeds warm_up_steps, 1000"),
        ("Aim", {"settings": {"steps": 1}}, "has no settings"),
        ("Aim", {"behaviour": SCRIPT}, "missing a required argument: 'actions'"),
        ("Aim", {"behaviour": "tests.envs.toys:Counter"}, "needs the methods"),
        ("Arm", {"behaviour": "search"}, "Discrete or bounded Box actions"),
        ("Arm", {"noise": 0.1}, "Noise needs"),
    ],
)
def test_mistakes_are_refused_before_any_work(run, lake, env, fields, message):
    with pytest.raises(ConfigError, match=message):
        run(env, **{"episodes": 1} | fields)
    assert "data" not in lake


PLANT = """
import gymnasium, numpy as np
from plant_gains import GAIN

class Plant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))
    resets = open("resets", "a", buffering=1).write

    def reset(self, seed=None, options=None):
        self.resets("reset\\n")
        return np.zeros(1, "f4"), {}

    def step(self, action):
        return np.zeros(1, "f4"), GAIN, False, False, {}
"""


def test_an_edit_of_a_module_that_the_env_imports_replaces_its_episodes(run, notes, tmp_path, monkeypatch):
    def collected(gains):
        (tmp_path / "plant_gains.py").write_text(gains)
        (tmp_path / "resets").write_text("")
        for name in ("edited_plant", "plant_gains"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        dataset = run("edited_plant:Plant", episodes=2, time_limit=3)
        return dataset, (tmp_path / "resets").read_text().count("reset")

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_plant.py").write_text(PLANT)
    first, resets = collected("GAIN = 1")
    assert (resets, first.table()["origin"][0]) == (
        4,  # two check the seeding
        "edited_plant:Plant limit=3 random@uniform noise=0.0 seed=0 #0",
    )
    again, resets = collected("GAIN = 1")
    assert (again.version, resets) == (first.version, 0)
    commented, resets = collected("GAIN = 1  # the same")
    assert (commented.version, resets, notes) == (first.version, 4, [])
    edited, _ = collected("GAIN = 100")
    assert edited.table()["episode_return"].to_list() == [300, 300]
    assert notes[0].startswith("2 episodes came out differently")


def test_a_behaviour_redefined_in_a_notebook_is_played_again(run, monkeypatch):
    source = (
        "class Fixed:\n def __init__(s, env): pass\n def reset(s, rng): pass\n def act(s, o, r): return [%s]"
    )
    for action in (0.5, -0.25):
        monkeypatch.setitem(sys.modules, "notebook", notebook := ModuleType("notebook"))
        exec(source % action, vars(notebook))
        actions = run("Aim", episodes=2, behaviour="notebook:Fixed").to_d4rl()["actions"]
        assert set(actions.ravel()) == {action}


def aim(observation):
    return observation


def repay(observation, reward, rng, env, scale=0.0):
    return np.full(env.action_space.shape, reward + 0.25 + scale * rng.random())


def test_a_function_is_a_behaviour(run):
    [episode] = run("Aim", episodes=1, behaviour=f"{__name__}:aim").episodes()
    assert episode.rewards == pytest.approx(0, abs=1e-6)
    [episode] = run("Counter", "told", episodes=1, behaviour=f"{__name__}:repay").episodes()
    assert episode.rewards.tolist() == [0.25, 0.5, 0.75]
    drawn = {"episodes": 2, "behaviour": f"{__name__}:repay", "settings": {"scale": 0.01}}
    first, again = (
        [each.rewards.sum() for each in run("Counter", name, **drawn).episodes()] for name in "ab"
    )
    assert first == again and first[0] != first[1]
    with pytest.raises(ConfigError, match=r"Cannot call .*aim\(observation, \*\*settings\).*'gain'"):
        run("Aim", episodes=1, behaviour=f"{__name__}:aim", settings={"gain": 1})


class Unseeded(Aim):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def test_an_env_that_ignores_its_seed_is_noticed(run, recwarn):
    for env, count in (("Aim", 0), (f"{__name__}:Unseeded", 1)):
        run(env, f"data{count}", episodes=2)
        assert sum("cannot be collected again" in str(warning.message) for warning in recwarn) == count
