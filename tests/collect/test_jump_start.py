import math

import numpy as np
import pytest

from replaylake.collect.config import JumpStartSettings
from replaylake.collect.jump_start import GuideSchedule, JumpStart
from replaylake.core.errors import ConfigError
from replaylake.envs.factory import describe_env, env_maker
from replaylake.learners.training import TrainConfig, train_pack
from tests.envs.policies import untrained_policy
from tests.toys import transitions

CORRIDOR = "tests.collect.toys:Corridor"
SMALL = {"warm_up_steps": 100, "hidden": [32], "batch_size": 32, "learning_rate": 0.01, "discount": 0.9}
BRIEF = SMALL | {"guide": "anywhere", "steps": 300, "checkpoints": 3, "reference_episodes": 2}


@pytest.fixture(scope="module")
def guide():
    """It always steps forward."""
    cells = {"": np.linspace(0, 1, 5, dtype=np.float32)[:, None]}
    data = transitions([4], cells, np.ones(4, np.int64), [0] * 4, schema=describe_env(CORRIDOR))
    config = TrainConfig(learner="bc", steps=40, settings={"hidden": [8], "learning_rate": 0.05})
    with pytest.warns(UserWarning, match="no support"):
        return train_pack(data, config, [0]).policies[0]


def plan_of(returns, **settings):
    """The guide's steps in each of a run of episodes, 10 steps long, that earn `returns`."""
    values = {"guide": "g", "warm_up_steps": 0, "steps": 10_000, "stages": 5, "window": 2} | settings
    handover, rng, plan = GuideSchedule(JumpStartSettings(**values)), np.random.default_rng(0), []
    for each in returns:
        plan.append(handover.guide_steps(rng))
        handover.hear(each, 10)
    return plan


@pytest.mark.parametrize("good, poor", [(1, 0.9), (-100, -110)])
def test_the_guide_retreats_only_while_the_returns_keep_up(good, poor):
    returns = [good] * 4 + [poor] * 3 + [good] * 9
    plan = plan_of(returns, tolerance=0.04)
    assert plan == [math.inf] * 2 + [8, 8] + [6] * 5 + [4, 4, 2, 2, 0, 0, 0]


def test_a_stage_that_never_keeps_up_still_ends():
    plan = plan_of([1, 1] + [0] * 38, steps=400, handover_share=0.5, guide_steps=5)
    assert plan[2:] == [4] * 6 + [3] * 4 + [2] * 4 + [1] * 4 + [0] * 20


def test_the_random_schedule_draws_every_stage_to_the_end():
    assert set(plan_of([1] * 100, schedule="random")[50:]) == {0, 2, 4, 6, 8}


def test_rows_say_who_acted(guide):
    schema = describe_env(CORRIDOR)
    settings = JumpStartSettings(**BRIEF | {"schedule": "random", "warm_up_steps": 299})
    trainer = JumpStart(env_maker(schema.env, trusted=True), schema, settings, guide)
    trainer.advance(300, lambda done, total: None)
    episodes = trainer.history.buffer
    actions = np.concatenate([episode.actions[""] for episode in episodes])
    guided = np.concatenate([episode.infos["by_guide"] for episode in episodes])
    assert (set(actions[guided]), set(actions[~guided])) == ({1}, {0, 1, 2})
    assert all((np.diff(episode.infos["by_guide"].astype(int)) <= 0).all() for episode in episodes)


def test_the_learner_alone_solves_what_sac_never_finds(run, guide):
    settings = SMALL | {"steps": 1200, "checkpoints": 2, "reference_episodes": 2}
    guided = {"behaviour": "jump-start", "settings": settings | {"guide": "anywhere"}, "policy": guide}
    jumped = run(CORRIDOR, "jumped", episodes=10, **guided)
    plain = run(CORRIDOR, "plain", episodes=10, behaviour="sac", settings=settings)
    assert jumped.summary().mean_return > 0.5 and plain.summary().mean_return == 0
    assert not any("by_guide" in episode.infos for episode in jumped.episodes())


def test_an_interrupted_training_carries_on_exactly(run, guide, tmp_path):
    reports = []

    def interrupt_once(label, done, total):
        if done > 230 and not reports:
            reports.append(done)
            raise KeyboardInterrupt

    fields = {"behaviour": "jump-start", "episodes": 2, "settings": BRIEF, "policy": guide}
    with pytest.raises(KeyboardInterrupt):
        run(CORRIDOR, cache_dir=tmp_path, on_progress=interrupt_once, **fields)
    assert list(tmp_path.glob("behaviours/*.unfinished"))
    assert run(CORRIDOR, cache_dir=tmp_path, **fields).version == run(CORRIDOR, "unbroken", **fields).version


def test_the_guide_counts_by_its_weights_and_not_by_its_name(run, guide, tmp_path):
    def collected(into, policy, name):
        fields = {"behaviour": "jump-start", "quality": "medium-replay", "episodes": 2, "policy": policy}
        return run(CORRIDOR, into, settings=BRIEF | {"guide": name}, cache_dir=tmp_path, **fields)

    first, moved = collected("first", guide, "here"), collected("moved", guide, "models:/there@champion")
    assert first.version == moved.version
    assert all(f"guide:{guide.fingerprint[:12]}" in origin for origin in first.table()["origin"])
    assert next(first.episodes()).infos["by_guide"][0]
    collected("other", untrained_policy(describe_env(CORRIDOR)), "here")
    assert len(list(tmp_path.glob("behaviours/*/behaviour.json"))) == 2


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (CORRIDOR, {}, "guide: Field required"),
        (CORRIDOR, {"guide": "g", "task": "other"}, "has not learned the task 'other'"),
        (CORRIDOR, {"guide": "g", "target": 1}, "takes no target"),
        ("Pendulum-v1", {"guide": "g"}, "do not fit those of Pendulum-v1"),
    ],
)
def test_mistakes_are_found_before_training(run, guide, tmp_path, env, settings, message):
    with pytest.raises(ConfigError, match=message):
        run(
            env, episodes=1, behaviour="jump-start", settings=settings, policy=guide, cache_dir=tmp_path / "c"
        )
    assert not (tmp_path / "c").exists()
