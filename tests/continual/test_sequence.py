import gc
import weakref
from functools import cache

import numpy as np
import pytest

from replaylake.continual.config import STRATEGIES, ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.strategies.oer import OER
from replaylake.core.errors import ConfigError, DataError
from replaylake.policy import Policy
from tests.learners.support import Interrupted, stop_at
from tests.toys import Slider, transitions

GOALS = (-0.8, 0.8, 0.0)


def config(strategy="oer", steps=300, rows=100, learner="td3bc", selector="mbes", **settings):
    settings |= {"hidden": [32, 32], "batch_size": 64, "learning_rate": 3e-3, "device": "cpu"}
    if ContinualConfig(strategy=strategy, steps=1).selects and selector == "mbes":
        settings |= {"dynamics_steps": min(steps, 60), "dynamics_hidden": [16], "chains": 20}
    return ContinualConfig(
        strategy=strategy,
        learner=learner,
        selector=selector,
        steps=steps,
        replay_rows=rows,
        settings=settings,
    )


def run(config, goals=GOALS, seeds=(0,), discrete=False, skill=0.3, **options):
    tasks = [Slider(goal, discrete) for goal in goals]
    loaders = [lambda task=task: task.data(skill, name=f"goal {task.goal}") for task in tasks]

    def score(policy, index):
        goal = float(policy.spec.tasks[index].name.removeprefix("goal "))
        return Slider(goal, discrete).score(policy, index)

    return learn_sequence(loaders, config, seeds, score=score, **options)


@pytest.mark.parametrize(("learner", "discrete", "tasks"), [("td3bc", False, 3), ("iql", True, 2)])
def test_oer_keeps_every_task(learner, discrete, tasks):
    settings = config(learner=learner, keeper_steps=180, keeper_learning_rate=0.01)
    learned = run(settings, GOALS[:tasks], discrete=discrete)
    assert min(learned.learner_scores[0]) > 0.9
    assert min(learned.scores[0][-1]) > 0.9
    assert learned.scores[0][0][1:] == [None] * (tasks - 1)


@pytest.mark.parametrize(("heads", "learner", "skill"), [("per-task", "td3bc", 0.3), ("shared", "bc", 1.0)])
def test_finetuning_learns_each_task_and_forgets(heads, learner, skill):
    learned = run(
        config("finetune", 400 if learner == "td3bc" else 120, learner=learner, heads=heads), skill=skill
    )
    (matrix,) = learned.scores
    assert min(matrix[task][task] for task in range(3)) > 0.9
    assert min(matrix[-1][:2]) < 0.8
    assert learned.policies[0].spec.network.settings["heads"] == (3 if heads == "per-task" else 1)
    assert not learned.policies[0].carried


def test_finetuning_keeps_its_kind_of_heads():
    (policy,) = run(config("finetune", 1), GOALS[:1]).policies
    with pytest.raises(ConfigError, match="heads=per-task, which cannot change to shared"):
        config("finetune", heads="shared").check_tasks({"new": Slider().schema}, policy.spec)


def test_the_learner_is_bit_identical_whatever_the_replay_weight():
    light, heavy = (run(config(steps=20, replay_weight=weight), GOALS[:2]) for weight in (0.0, 1.0))
    assert [log for log in light.logs if log.phase == "learner"] == [
        log for log in heavy.logs if log.phase == "learner"
    ]
    assert light.learner_scores == heavy.learner_scores
    assert light.scores != heavy.scores


class RecordingOER(OER):
    teachers = []

    def learn_task(self, state, context):
        state = super().learn_task(state, context)
        self.teachers.append((context.learner.mlp_actor, context.data))
        return state


def test_the_memory_holds_real_rows_with_the_learners_actions(tmp_path):
    learned = run(config(f"{__name__}:RecordingOER", 20, rows=30), GOALS[:1])
    teacher, data = RecordingOER.teachers.pop()
    memory = {
        name.removeprefix("memory."): rows
        for name, rows in Policy.load(learned.policies[0].save(tmp_path / "p")).carried.items()
    }
    episodes, steps = memory["episodes"].long(), memory["steps"].long()
    rows = (episodes * 10 + steps).where(steps < 10, 2000 + episodes)
    assert len(rows.unique()) == 30
    np.testing.assert_array_equal(memory["observations"], data.observations(rows))
    np.testing.assert_allclose(memory["actions"], teacher(memory["observations"][None])[0].tanh(), atol=1e-6)
    weights, scalers, memory_bytes = 4 * (2 * 32 + 33 * 32 + 33), 8 * 4, 30 * 4 * 5
    assert learned.kept_bytes == weights + scalers + memory_bytes


def test_a_task_smaller_than_the_budget_is_kept_whole():
    learned = run(config(steps=2, rows=5000, selector="random"), GOALS[:2])
    assert learned.policies[0].carried["memory.tasks"].bincount().tolist() == [2000, 2000]


def tiny(strategy):
    settings = ContinualConfig(strategy=strategy, selector="random", steps=2)
    small = {
        "batch_size": 8,
        "hidden": [8],
        "width": 8,
        "layers": 1,
        "generated_rows": 8,
        "fisher_samples": 2,
        "grids": 2,
    }
    known = settings.recorded_settings()
    settings.settings.update({key: value for key, value in small.items() if key in known})
    return settings


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_strategy_holds_on_to_an_earlier_dataset_or_gets_a_simulator(strategy):
    loaded = []

    def load(name):
        if any(earlier() is not None for earlier in loaded):
            gc.collect()
        assert all(earlier() is None for earlier in loaded)
        data = Slider().data(episodes=10, name=name)
        loaded.append(weakref.ref(data))
        return data

    def explore(*_):
        pytest.fail("only the selector `online` may ask the simulator")

    learn_sequence([lambda: load("a"), lambda: load("b")], tiny(strategy), [0], explore=explore)
    assert len(loaded) == 2


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_policy_without_the_state_that_it_needs_is_refused(strategy):
    def learn(name, start=None):
        tasks = [lambda: Slider().data(episodes=10, name=name)]
        return learn_sequence(tasks, tiny(strategy), [0], start=start).policies[0]

    exported = learn("a")
    had_state, exported.carried = bool(exported.carried), {}
    assert tiny(strategy).strategy_class.needs_state == (had_state and strategy != "losse")
    if had_state:
        with pytest.raises(DataError, match=r"lacks the state/ .* forget the task 'a'"):
            learn("a" if strategy == "losse" else "b", exported)  # its sums serve their own task alone
    if strategy in ("oer", "losse"):
        assert learn("b" if strategy == "losse" else "a", exported).carried


RESUMED = {"steps": 62, "keeper_steps": 62, "checkpoint_seconds": 0}


@cache
def unbroken_run():
    return run(config(**RESUMED), GOALS[:2], (0, 1))


@pytest.mark.parametrize("phase", ["learner", "keeper", "dynamics"])
def test_a_killed_sequence_resumes_to_the_same_policies(phase, tmp_path):
    settings, unbroken = config(**RESUMED), unbroken_run()
    with pytest.raises(Interrupted):
        run(
            settings,
            GOALS[:2],
            (0, 1),
            checkpoints=tmp_path,
            on_log=stop_at(60 if phase == "dynamics" else 62, phase, "goal 0.8"),
        )
    resumed = run(settings, GOALS[:2], (0, 1), checkpoints=tmp_path)
    assert [policy.fingerprint for policy in resumed.policies] == [
        policy.fingerprint for policy in unbroken.policies
    ]
    assert (resumed.scores, resumed.logs) == (unbroken.scores, unbroken.logs)


def test_a_continual_policy_must_be_told_its_task():
    (policy,) = run(config("finetune", 2), GOALS[:2]).policies
    with pytest.raises(ConfigError, match="several tasks"):
        policy.act([0.0])
    actions = []
    for task in (0, 1, "goal 0.8"):
        policy.reset(task)
        actions.append(policy.act([0.0]))
    assert actions[0] != actions[1] == actions[2]


def test_an_empty_dataset_is_refused():
    empty = transitions([], np.zeros((0, 1)), np.zeros((0, 1)), [], name="none")
    with pytest.raises(DataError, match="'none' is empty"):
        learn_sequence([lambda: empty], config("graft", 2), [0])
