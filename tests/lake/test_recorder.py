import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from replaylake.collect.recording import RecordEpisodes, RecordVectorEpisodes
from replaylake.core.errors import DataError, ReplaylakeError
from replaylake.core.schema import EnvSpec

COUNTER = EnvSpec(id="tests:Counter")
ROBOT = {
    "observation_space": spaces.Dict(
        wrist=spaces.Box(0, 255, (16, 16, 3), np.uint8), joints=spaces.Box(-9, 9, (2,))
    ),
    "action_space": spaces.Discrete(3),
}


class Counter(gymnasium.Env):
    """Observes its step number, and pays the action that it receives."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length):
        self.length, self.state = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return self.state.copy(), {"at_reset": 1}

    def step(self, action):
        self.state += 1
        done = bool(self.state[0] == self.length)
        return self.state.copy(), float(action[0]), done, False, {"goal": {"success": True}} if done else {}


def frame(value):
    return {"wrist": np.full((16, 16, 3), value, np.uint8), "joints": [value, 0.1]}


def test_the_recorder_copies_frames_and_loses_only_the_open_episode(lake):
    buffer = frame(0)
    with pytest.raises(OSError, match="camera"), lake.recorder("pick", **ROBOT) as recorder:
        with recorder.episode(buffer, tags={"rig": "left"}, seed=7) as episode:
            for step in (1, 2):
                buffer["wrist"][:] = step
                episode.step(step, 0.5, buffer, info={"success": True} if step == 2 else None)
        with recorder.episode(buffer) as episode:
            episode.step(0, 0, buffer)
            raise OSError("camera unplugged")
    (stored,) = lake.select("pick", into="good", where="success AND rig = 'left'").episodes()
    assert len(lake.open("pick")) == 1
    assert stored.observations["wrist"][:, 0, 0, 0].tolist() == [0, 1, 2]
    assert (stored.actions.tolist(), stored.truncations.tolist(), stored.seed) == ([1, 2], [False, True], 7)
    assert stored.infos["success"].tolist() == [None, True]


def test_equal_episodes_both_count_and_keep_their_order(lake):
    for _ in range(2):
        with lake.recorder("pick", **ROBOT) as recorder:
            for reward in range(12):
                recorder.episode(frame(0)).step(0, reward, frame(1), terminated=True)
    assert recorder.dataset.table()["episode_return"].to_list() == [*range(12), *range(12)]


def test_a_refused_step_leaves_the_episode_usable(lake):
    with lake.recorder("pick", **ROBOT) as recorder, recorder.episode(frame(0)) as episode:
        for action, reward, observation, message in (
            (0, np.nan, frame(1), "reward is not finite"),
            (0.5, 0, frame(1), "exactly as int64"),
            (3, 0, frame(1), "action is outside"),
            (0, 0, frame(1) | {"joints": [1, 2, 3]}, "observation/joints"),
            (0, 0, {"joints": [1, 2]}, "needs the keys"),
        ):
            with pytest.raises(DataError, match=message):
                episode.step(action, reward, observation)
        episode.step(1, 1, frame(1), info={"note": 1})
        with pytest.warns(UserWarning, match="left out"):
            episode.step(1, 2, frame(2), info={"note": "text", "handle": object()})
    (stored,) = recorder.dataset.episodes()
    assert (stored.rewards.tolist(), stored.infos["note"].tolist()) == ([1, 2], [1, None])


def test_episodes_wait_out_a_failed_commit(lake, root):
    recorder = lake.recorder("pick", **ROBOT)
    root.write_text("a file where the lake should be")
    with pytest.raises(ReplaylakeError, match="Cannot write"):
        recorder.episode(frame(0)).step(0, 1, frame(1), terminated=True)
        recorder.flush()
    root.unlink()
    recorder.close()
    assert len(lake.open("pick")) == 1


def test_the_stored_action_is_the_one_the_env_received(lake):
    with RecordEpisodes(Counter(3), lake, "counter", env_spec=COUNTER) as env:
        env.reset()
        for action in (0.5, 1.2, 0.25):
            env.step(np.array([action]))
        env.reset()
        env.step(np.array([0.0]))
    whole, cut = lake.open("counter").episodes()
    assert whole.observations.ravel().tolist() == [0, 1, 2, 3]
    assert whole.actions.ravel().tolist() == whole.rewards.tolist() == [0.5, 1, 0.25]
    assert (env.clipped, cut.truncations.tolist()) == (1, [True])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_episodes_of_single_envs(lake, mode):
    vector = SyncVectorEnv([lambda: Counter(2), lambda: Counter(3)], autoreset_mode=mode)
    env = RecordVectorEpisodes(vector, lake, "counter", env_spec=COUNTER)
    env.reset(seed=5)
    for _ in range(7):
        _, _, ended, _, _ = env.step(np.array([[0.5], [1.0]]))
        if mode is AutoresetMode.DISABLED and ended.any():
            env.reset(options={"reset_mask": ended})
    env.close()
    episodes = list(lake.open("counter").episodes())
    whole = [episode for episode in episodes if episode.terminations[-1]]
    expected = [2, 2, 3, 3] if mode is AutoresetMode.NEXT_STEP else [2, 2, 2, 3, 3]
    assert sorted(map(len, whole)) == expected
    assert [episode.seed for episode in whole[:3]] == [5, 6, None]
    assert all(episode.rewards.all() for episode in episodes)
    for episode in whole:
        assert episode.observations.ravel().tolist() == list(range(len(episode) + 1))
        assert {key: rows.tolist() for key, rows in episode.infos.items()} == {
            "goal/success": [None] * (len(episode) - 1) + [True]
        }


@pytest.mark.parametrize("mode", [None, "sync", "vector_entry_point"])
def test_a_registered_env_is_stored_with_its_time_limit(lake, mode):
    if mode:
        env = RecordVectorEpisodes(gymnasium.make_vec("CartPole-v1", 2, mode), lake, "pole")
    else:
        env = RecordEpisodes(gymnasium.make("CartPole-v1"), lake, "pole")
    env.reset(seed=0)
    env.step(np.array([1, 1]) if mode else 1)
    env.close()
    assert lake.open("pole").schema.env == EnvSpec(id="CartPole-v1", time_limit=500)


def test_an_env_that_cannot_be_rebuilt_is_said_at_once(lake):
    wrapped = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), abs)
    with pytest.warns(UserWarning, match="cannot be rebuilt"):
        assert RecordEpisodes(wrapped, lake, "pole").recorder.schema.env is None
