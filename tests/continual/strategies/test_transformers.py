import json
from functools import cache

import numpy as np
import pytest
import torch

from replaylake.continual.config import ContinualConfig
from replaylake.continual.sequence import learn_sequence
from replaylake.continual.state import ContinualState
from replaylake.continual.strategies.mhdt.rehearsal import (
    EarlierTask,
    Rehearsal,
    WindowMemory,
    choose_windows,
)
from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box
from replaylake.engine.config import EngineConfig
from replaylake.engine.data import Scalers, TrainingData
from replaylake.engine.pack import Pack
from replaylake.policy import Policy
from tests.learners.support import Interrupted, stop_at
from tests.toys import Slider, transitions

BOTH = ["mhdt", "loradt"]
LEFT, RIGHT, MIDDLE = Slider(-0.8), Slider(0.8), Slider(0.0)
STEPS = 80  # enough to learn a task
SMALL = {"width": 16, "layers": 1, "context": 3, "batch_size": 32, "dropout": 0, "learning_rate": 0.01}


def config(strategy, steps=3, rows=150, learner="dt", **settings):
    settings = SMALL | {"device": "cpu"} | settings
    return ContinualConfig(
        strategy=strategy, learner=learner, steps=steps, replay_rows=rows, settings=settings
    )


def data(task, skill=0.8, name=None):
    return task.data(skill, 60, name or f"goal {task.goal}")


def learn(config, *datasets, **options):
    return learn_sequence([lambda each=each: each for each in datasets], config, [0], **options)


def policy_of(config, *datasets, start=None):
    return learn(config, *datasets, start=start).policies[0]


def left(strategy, discrete=False):
    return _left(strategy, discrete)


@cache
def _left(strategy, discrete):
    return policy_of(config(strategy, STEPS), data(Slider(-0.8, discrete)))


@cache
def both_sides(strategy, discrete):
    return policy_of(config(strategy, STEPS), data(Slider(0.8, discrete)), start=left(strategy, discrete))


@pytest.fixture
def two_heads():
    return both_sides("mhdt", False)


def actions(policy, task):
    """Over five steps, so past the context."""
    state, chosen = policy.initial_state(9, task), []
    for step in range(5):
        action, state = policy.step({"": np.linspace(-1, 1, 9)[:, None] / (step + 1)}, [-0.1] * 9, state)
        chosen.append(action)
    return np.array(chosen)


def counting(lengths, width=1, name="counting"):
    """Each observation is its row's number, and each step pays 1."""
    steps = sum(lengths)
    observations = np.arange(steps + len(lengths))[:, None].repeat(width, 1)
    return transitions(lengths, observations, np.zeros((steps, 2)), np.ones(steps), name=name)


def memory_of(policy, task):
    state = ContinualState.of_policies([policy], Pack((0,), torch.device("cpu")))
    return WindowMemory.of_state(state, task, policy.scalers[task])


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("strategy", BOTH)
def test_a_second_task_is_learned_and_the_first_is_kept(strategy, discrete):
    first, second = Slider(-0.8, discrete), Slider(0.8, discrete)
    policy = both_sides(strategy, discrete)
    assert first.score(policy, 0) > 0.8
    assert second.score(policy, 1) > 0.8


def test_rehearsal_lowers_forgetting(two_heads):
    def drift(policy):
        return np.abs(actions(policy, 0) - actions(left("mhdt"), 0)).mean()

    unrehearsed = policy_of(config("mhdt", STEPS, replay_weight=0), data(RIGHT), start=left("mhdt"))
    assert drift(two_heads) < drift(unrehearsed) / 2


def test_distillation_pulls_the_student_to_its_teacher_and_leaves_the_teacher_alone():
    def logs(weight):
        settings = config("mhdt", 30, distillation_weight=weight, replay_weight=0)
        return {log.phase: log.values for log in learn(settings, data(RIGHT, 0.2), start=left("mhdt")).logs}

    without, strong = logs(0), logs(10)
    assert without["learner"] == strong["learner"]
    assert strong["student"]["teacher_gap"][0] < without["student"]["teacher_gap"][0]


@pytest.mark.parametrize(("goal", "nearest"), [(-0.7, 0), (0.7, 1)])
def test_a_new_head_starts_from_the_one_that_fits_best(goal, nearest, two_heads):
    settings = config("mhdt", student_learning_rate=1e-9)
    heads = policy_of(settings, data(Slider(goal)), start=two_heads).actor.network.heads
    torch.testing.assert_close(heads[2].state_dict(), heads[nearest].state_dict())


def test_selective_rehearsal_favours_the_least_similar_head(two_heads):
    network = two_heads.actor.network
    tasks = [EarlierTask(network.heads[task], memory_of(two_heads, task), True) for task in (0, 1)]
    noise = torch.randn(2, 200, generator=torch.Generator().manual_seed(0))
    for own in (0, 1):
        drawn, windows = Rehearsal(tasks, network.network_of(own), "cpu").draw(noise, 100, 1)
        assert set(drawn[:100].tolist()) == {1 - own}
        assert set(drawn[100:].tolist()) == {0, 1}
        assert torch.equal(windows >= len(tasks[0].memory.lengths), drawn == 1)


def test_rehearsal_is_each_tasks_own_loss_whatever_the_spaces_and_the_padding():
    datasets = [data(Slider(0.5, True)), counting([2, 1, 2], 4), data(LEFT)]
    policy = policy_of(config("mhdt", rows=20), *datasets)
    network = policy.actor.network
    tasks = [EarlierTask(network.heads[k], memory_of(policy, k), k > 0) for k in range(3)]
    rehearsal, first = Rehearsal(tasks, network.network_of(2), "cpu"), 0
    for task, (_, memory, _) in enumerate(tasks):
        own, windows = network.network_of(task), first + torch.arange(len(memory.lengths))
        batch = memory.padded(own.shape.context)
        expected = policy.scalers[task].actions.cloning_loss(
            own(*batch.inputs())[batch.real[0]], memory.rows.actions
        )
        tokens = rehearsal.tokens[windows]
        tokens[~memory.positions(3)[1]] = 1e3 * torch.randn(16)
        error = rehearsal.error(own.hidden_states(tokens), torch.full_like(windows, task), windows)
        torch.testing.assert_close(error, expected.mean())
        first += len(windows)


def stored(dataset, budget, **engine):
    prepared, stream = TrainingData(dataset, Scalers.fit(dataset), "cpu"), np.random.default_rng(0)
    chosen = choose_windows(prepared, 3, budget, EngineConfig(**engine), stream)
    return WindowMemory.of_windows(prepared, 0, *chosen)


def test_stored_windows_follow_the_weighting_of_training():
    dataset = counting([6] * 20 + [12])
    assert set(stored(dataset, 12, weighting="return").rows.episodes.tolist()) == {20}
    assert len(stored(dataset, 12).rows.episodes.unique()) > 1


@pytest.mark.parametrize("budget", [3, 10, 1000])
def test_stored_windows_are_whole_within_the_budget_and_within_one_episode(budget):
    dataset = counting([7, 7, 12, 1])
    memory = stored(dataset, budget)
    assert min(budget, 27) - 3 < len(memory.rows.observations) <= budget
    assert len(memory.rows.observations.unique()) == len(memory.rows.observations)
    windows = memory.padded(3)
    for episode, steps, to_go, real in zip(
        memory.rows.episodes[memory.positions(1)[0][:, 0]],
        windows.steps[0],
        windows.returns_to_go[0],
        windows.real[0],
        strict=True,
    ):
        length = dataset.lengths[episode]
        assert steps[real].tolist() == list(range(steps[0], min(steps[0] + 3, length)))
        assert (steps + to_go == length).all()


def test_a_budget_smaller_than_a_window_is_refused():
    with pytest.raises(ConfigError, match=r"has 3 steps\. Raise replay_rows from 2"):
        learn(config("mhdt", rows=2), data(LEFT))


def test_mhdt_gives_tasks_with_other_spaces_layers_of_their_own(tmp_path):
    other = Slider(0.8, discrete=True)
    settings = config("mhdt", 70)
    learned = policy_of(settings, counting([2, 2], 4), data(other), start=left("mhdt"))
    policy = Policy.load(learned.save(tmp_path / "policy"))
    assert min(LEFT.score(policy, 0), other.score(policy, 2)) > 0.8
    policy.reset("counting")
    assert policy.act([0.0] * 4) == pytest.approx([0, 0], abs=0.1)


@pytest.mark.parametrize("strategy", BOTH)
def test_images_serve_in_bf16(strategy):
    def pictures(name):
        images = {"": np.random.default_rng(0).integers(256, size=(9, 8, 8, 3), dtype=np.uint8)}
        schema = Schema(observation_space=Box.of((8, 8, 3), "uint8"), action_space=LEFT.schema.action_space)
        return transitions([8], images, np.full((8, 1), 9.0), np.ones(8), schema=schema, name=name)

    first = data(LEFT) if strategy == "mhdt" else pictures("a")
    policy = policy_of(
        config(strategy, 10, precision="bf16", batch_size=2), first, pictures("b"), pictures("c")
    )
    policy.reset("b")
    assert policy.act(np.zeros((8, 8, 3), np.uint8)) > 6


def test_loradt_refuses_other_spaces():
    with pytest.raises(DataError, match="differ in their action spaces"):
        config("loradt").check_tasks({"a": LEFT.schema, "b": Slider(discrete=True).schema})


def test_adapters_start_as_the_identity():
    policy = policy_of(config("loradt", adapter_learning_rate=1e-30), data(RIGHT), start=left("loradt"))
    torch.testing.assert_close(
        policy.actor.network_of(1).state_dict(), policy.actor.network.shared.state_dict()
    )


def test_a_task_costs_loradt_only_its_adapters_and_scalers():
    one, two = (learn(config("loradt", rank=2), *map(data, tasks)) for tasks in ([LEFT], [LEFT, RIGHT]))
    assert two.kept_bytes - one.kept_bytes == 4 * 2 * 2 * (16 + 64) + 8 * 4
    assert not two.policies[0].carried


def test_kept_bytes_counts_the_heads_the_backbone_once_and_the_windows():
    one, two = (learn(config("mhdt", rows=30), *map(data, tasks)) for tasks in ([LEFT], [LEFT, RIGHT]))
    head, windows = 10 * 16 + 3 * 2 * 16 + 17, 30 * 7 + len(memory_of(two.policies[0], 1).lengths)
    assert two.kept_bytes - one.kept_bytes == 4 * (head + windows) + 8 * 4


def test_with_merge_weight_zero_old_actions_do_not_move():
    longer = transitions([12], np.arange(13)[:, None], np.zeros((12, 1)), np.ones(12), schema=LEFT.schema)
    policy = policy_of(config("loradt", 10, merge_weight=0), data(RIGHT), longer, start=left("loradt"))
    np.testing.assert_array_equal(actions(policy, 0), actions(left("loradt"), 0))
    assert policy.actor.network.shared.step_embedding.num_embeddings == 12


def test_merging_moves_all_but_the_feed_forward_layers_by_its_weight():
    old = left("loradt").actor.network.shared.state_dict()
    new, merged = (
        policy_of(
            config("loradt", merge_weight=weight), data(RIGHT), start=left("loradt")
        ).actor.network.shared
        for weight in (1, 0.25)
    )
    for name, weights in merged.state_dict().items():
        torch.testing.assert_close(weights, 0.75 * old[name] + 0.25 * new.get_parameter(name))
        if name.endswith("weight"):
            assert torch.equal(weights, old[name]) == ("expand" in name or "contract" in name)


@pytest.mark.parametrize("strategy", BOTH)
def test_each_task_keeps_its_own_target_and_scale(strategy):
    def paying(reward):
        return transitions([2], np.zeros((3, 1)), np.zeros((2, 1)), [reward] * 2, name=f"pays {reward}")

    policy = policy_of(config(strategy), paying(1), paying(-500))
    for task, (target, fed) in enumerate([(2, 1), (-1000, -1)]):
        state, seen = policy.initial_state(1, task), []
        state.memory.network.return_embedding.register_forward_pre_hook(lambda _, x, to=seen: to.extend(x))
        policy.step({"": np.zeros((1, 1))}, [0], state)
        assert (state.memory.returns_to_go.item(), seen[0].item()) == (target, fed)


@pytest.mark.parametrize("strategy", BOTH)
def test_new_data_for_a_known_task_updates_that_task(strategy):
    poor = policy_of(config(strategy, 20), data(Slider(0.8), 0.0, "drifting"), start=left(strategy))
    better = policy_of(config(strategy, STEPS), data(MIDDLE, 1.0, "drifting"), start=poor)
    assert len(better.spec.tasks) == 2
    assert MIDDLE.score(better, 1) > 0.8 > MIDDLE.score(poor, 1)
    assert LEFT.score(better, 0) > 0.8
    before, after = (policy.actor.settings_of(1) for policy in (poor, better))
    assert after.return_scale == before.return_scale
    assert after.target_return > before.target_return


@pytest.mark.parametrize("strategy", BOTH)
def test_a_task_added_later_to_the_saved_policy_equals_one_run(strategy, tmp_path):
    settings = config(strategy, dropout=0.1)
    whole = policy_of(settings, data(LEFT), data(RIGHT), data(MIDDLE))
    first = Policy.load(policy_of(settings, data(LEFT), data(RIGHT)).save(tmp_path / "first"))
    fingerprint = first.fingerprint
    later = policy_of(ContinualConfig.following(first.spec, {"steps": 3}), data(MIDDLE), start=first)
    assert (later.fingerprint, first.fingerprint) == (whole.fingerprint, fingerprint)
    folder = later.save(tmp_path / "later")
    assert {path.suffix for path in folder.rglob("*.*")} == {".json", ".safetensors"}
    np.testing.assert_array_equal(actions(Policy.load(folder), 1), actions(whole, 1))


@pytest.mark.parametrize(("strategy", "phase"), [("mhdt", "student"), ("loradt", "adapter")])
def test_a_killed_sequence_resumes_to_the_same_policy(strategy, phase, tmp_path):
    settings = config(strategy, dropout=0.1, checkpoint_seconds=0, **{f"{phase}_steps": 62})
    unbroken = learn(settings, data(LEFT), data(RIGHT))
    with pytest.raises(Interrupted):
        learn(settings, data(LEFT), data(RIGHT), checkpoints=tmp_path, on_log=stop_at(62, phase))
    resumed = learn(settings, data(LEFT), data(RIGHT), checkpoints=tmp_path)
    assert (resumed.policies[0].fingerprint, resumed.logs) == (
        unbroken.policies[0].fingerprint,
        unbroken.logs,
    )


@pytest.mark.parametrize("strategy", BOTH)
def test_another_learner_or_backbone_is_refused(strategy):
    with pytest.raises(ConfigError, match="needs the learner dt, mamba or modt, not bc"):
        learn(ContinualConfig(strategy=strategy, learner="bc", steps=1), data(LEFT))
    with pytest.raises(ConfigError, match="width=16, which cannot change to 32"):
        learn(config(strategy, width=32), data(RIGHT), start=left(strategy))


@pytest.mark.parametrize("strategy", BOTH)
def test_a_network_for_another_number_of_tasks_is_refused(strategy, tmp_path):
    path = left(strategy).save(tmp_path / "policy") / "policy.json"
    spec = json.loads(path.read_text())
    spec["network"]["settings"]["tasks"] *= 2
    path.write_text(json.dumps(spec))
    with pytest.raises(DataError, match="its network 2"):
        Policy.load(path.parent)


@pytest.mark.parametrize("strategy", BOTH)
def test_a_state_space_backbone_learns_a_second_task_and_keeps_the_first(strategy, tmp_path):
    settings = config(
        strategy, 70, learner="mamba", context=1, state_size=2, refinement=0, learning_rate=0.02
    )
    first = Policy.load(policy_of(settings, data(LEFT)).save(tmp_path / "first"))
    both = policy_of(settings, data(RIGHT), start=first)
    assert {task["backbone"] for task in both.spec.network.settings["tasks"]} == {"state-space"}
    assert min(LEFT.score(both, 0), RIGHT.score(both, 1)) > 0.7 > RIGHT.score(first, 0)
    with pytest.raises(ConfigError, match="backbone=state-space, which cannot change to attention"):
        policy_of(config(strategy), data(RIGHT), start=first)


@pytest.mark.parametrize("strategy", BOTH)
def test_modt_teaches_new_and_known_tasks(strategy):
    first = policy_of(config(strategy, learner="modt"), data(LEFT), data(RIGHT))
    again = policy_of(config(strategy, learner="modt"), data(MIDDLE, name="goal -0.8"), start=first)
    assert len(again.spec.tasks) == 2 and not np.allclose(actions(again, 0), actions(first, 0))
    with pytest.raises(ConfigError, match="cannot predict"):
        again.predict([[0.0]], [[5.0]])
    with pytest.raises(ConfigError, match="without trust_region"):
        policy_of(config(strategy, learner="modt", trust_region=True), data(LEFT))
