"""What tt, mtm, adt, modt and mamba all owe: causality, and sense on awkward data."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete
from replaylake.engine.nets.state_space import StateSpace, selective_scan
from replaylake.engine.nets.transformer import BidirectionalTransformer
from replaylake.learners.training import train_pack
from tests.learners.support import one_batch, small, untrained
from tests.toys import Slider, transitions

VARIANTS = {
    **{name: (name, {}) for name in ("adt", "mamba", "modt", "mtm", "tt")},
    "adt, goals": ("adt", {"prompt": "goal"}),
    "modt, trust region": ("modt", {"trust_region": True}),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def config_of(variant, steps=2, **settings):
    learner, own = VARIANTS.get(variant, (variant, {}))
    return small(learner, steps, **own | settings)


def fitted(variant, data, steps=2, **settings):
    return train_pack(data, config_of(variant, steps, **settings), [0]).policies[0]


def built(variant, data, **settings):
    """A learner, and one batch with its noise."""
    learner, sampler = untrained(data, config_of(variant, **settings))
    return learner, one_batch(sampler), {name: noise(1, *shape) for name, shape in learner.noise().items()}


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + len(shape)))


def random_steps(lengths, **options):
    steps, stream = sum(lengths), np.random.default_rng(0)
    observations = stream.normal(size=(steps + len(lengths), 2))
    return transitions(
        lengths, observations, stream.uniform(-1, 1, (steps, 2)), stream.random(steps), **options
    )


def played(policy, observations):
    policy.reset(goal=observations[0] if policy.takes_goal else None)
    return np.array([policy.act(each, 0.5) for each in observations])


@every_variant
def test_padding_cannot_change_the_loss_and_a_real_step_can(variant):
    learner, batch, draws = built(variant, random_steps([2, 3, 5], final=False), context=4)
    windows = getattr(batch, "windows", batch)
    assert not windows.real.all()
    windows.transitions.next_observations[~windows.has_next] = 7.0
    before = learner.actor_loss(batch, draws)
    for values in (windows.observations, windows.actions, windows.returns_to_go):
        values[~windows.real] = 0.9
    windows.transitions.next_observations[~windows.has_next] = -7.0
    assert torch.equal(learner.actor_loss(batch, draws), before)
    windows.actions[windows.real] = 0.9
    assert not torch.equal(learner.actor_loss(batch, draws), before)


@pytest.mark.parametrize("variant", [*(name for name in VARIANTS if name != "mtm"), "dtr"])
def test_no_token_changes_an_output_that_comes_before_it(variant):
    """mtm reads both ways, so its mask stands in for this."""
    network = fitted(variant, random_steps([6]), context=3, layers=2).actor.network
    if variant == "tt":
        tokens = torch.zeros(2, 15, dtype=torch.long)
        before = network(tokens.view(2, 3, 5))[:, :, :5].flatten(1, 2)
        tokens[:, 7:] = 3
        after, last_unchanged = network(tokens.view(2, 3, 5))[:, :, :5].flatten(1, 2), 7
    else:
        prompts, observations, actions = noise(2, 3, 2), noise(2, 3, 2, seed=1), noise(2, 3, 2, seed=2)
        inputs = [prompts[..., 0], observations, actions, torch.arange(3).expand(2, -1)]
        if variant.startswith("adt"):
            inputs = [prompts[..., : len(network.prompt_units)], observations, actions]
        before, last_unchanged = network(*inputs), 1
        prompts[:, 2:] = observations[:, 2:] = actions[:, 2:] = 50.0
        if variant != "modt, trust region":  # which is told its own action's region
            actions[:, 1] = 50.0
        after = network(*inputs)
    assert torch.equal(after[:, : last_unchanged + 1], before[:, : last_unchanged + 1])
    assert not torch.allclose(after[:, last_unchanged + 1], before[:, last_unchanged + 1])


@pytest.mark.parametrize("variant", ["adt", "mamba", "modt, trust region", "mtm"])
def test_acting_step_by_step_equals_the_training_pass_over_the_last_steps(variant):
    actor = fitted(variant, random_steps([6]), 5, context=3, layers=2, learning_rate=0.03).actor
    network, observations, actions = actor.network, noise(2, 8, 2), torch.zeros(2, 8, 2)
    steps, memory = (
        torch.arange(8).expand(2, -1),
        actor.initial_memory(2, 0, None if variant == "adt" else 2.0),
    )
    to_go, regions = 2.0 - 0.1 * steps, []
    for step in range(8):  # past both the context and the longest episode
        actions[:, step], memory = actor.step(observations[:, step], torch.full((2,), 0.1), memory)
        rows, place = (max(0, step - 2) + torch.arange(3)).clamp(max=step), min(step, 2)
        seen, taken = observations[:, rows], actions[:, rows]
        if variant == "adt":
            whole = network(network.prompter(seen.flatten(0, 1)[None]).view(2, 3, 1), seen, taken)
        elif variant == "mtm":
            shown = (torch.arange(9) < 3 * place + 2).view(1, 3, 3).expand(2, -1, -1)
            whole = network(network.return_tokens(to_go, steps)[:, rows], seen, taken, shown).actions
        else:
            tokens = network.tokens(to_go[:, rows], seen, taken, steps[:, rows])
            if network.shape.regions:
                tokens = with_chosen_regions(network, tokens, steps[:, rows], regions, place)
            whole = network.read_out(network.hidden_states(tokens))
        torch.testing.assert_close(actions[:, step], whole[:, place].tanh(), atol=1e-5, rtol=0)


def with_chosen_regions(network, tokens, steps, chosen, place):
    """Earlier steps keep the regions that were chosen for them, wherever their actions fell."""
    for slot, earlier in enumerate(chosen[len(chosen) - place :]):
        tokens[:, slot, 2] = earlier
    codes = network.regions.chosen(network.every_hidden_state(tokens)[:, place, 1])
    chosen.append(network.region_token(codes, steps[:, place])[:, 0])
    tokens[:, place, 2] = chosen[-1]
    return tokens


@every_variant
@pytest.mark.parametrize("lengths", [[1] * 6, [2, 3]], ids=["one-step episodes", "short episodes"])
def test_a_context_longer_than_every_episode_works(variant, lengths):
    policy = fitted(variant, random_steps(lengths, terminated=True), context=20)
    assert policy.spec.divergence is None
    assert policy.spec.network.settings["context"] == max(lengths) + (variant == "mtm")
    assert np.abs(played(policy, noise(6, 2).numpy())).max() <= 1


@every_variant
def test_images_in_a_dict_work_or_are_refused(variant):
    stream = np.random.default_rng(0)
    space = Dict(members={"camera": Box.of((6, 6, 1), "uint8", 0, 255), "speed": Box.of((1,))})
    columns = {
        "camera": stream.integers(256, size=(9, 6, 6, 1), dtype="uint8"),
        "speed": stream.random((9, 1)),
    }
    schema = Schema(observation_space=space, action_space=Box.of((1,), low=-1, high=1))
    data = transitions([8], columns, stream.uniform(-1, 1, (8, 1)), stream.random(8), schema=schema)
    if variant in ("tt", "mtm", "adt, goals"):
        with pytest.raises(DataError, match="image"):
            fitted(variant, data)
        if variant != "adt, goals":
            return
    policy = fitted(variant, data, **{"goal_coordinates": ["speed"]} if variant == "adt, goals" else {})
    rows = [{name: column[row] for name, column in columns.items()} for row in range(4)]
    dark = [row | {"camera": 0 * row["camera"]} for row in rows]
    assert (played(policy, rows) != played(policy, dark)).any()
    with pytest.raises(ConfigError, match="hold images"):
        policy.predict(columns, np.zeros((8, 1)))


@every_variant
def test_without_rewards_it_clones_unless_it_plans_by_them(variant):
    data = random_steps([4])
    data = replace(data, rewards=None, schema=data.schema.model_copy(update={"reward_dtype": None}))
    if variant == "adt, goals":
        assert fitted(variant, data).needs_goal
    elif variant in ("adt", "tt"):
        with pytest.raises(DataError, match="has no rewards"):
            fitted(variant, data)
    else:
        policy, answers = fitted(variant, data), []
        for reward in (0.0, 5.0):
            policy.reset()
            answers.append([policy.act([0.0, 1.0], reward) for _ in range(3)])
        np.testing.assert_array_equal(*answers)
        with pytest.raises(DataError, match="no return to aim for"):
            fitted(variant, data, target_return=1.0)


def test_settings_that_cannot_apply_are_refused():
    discrete = Slider(discrete=True).data(episodes=2)
    for variant, settings, message in [
        ("modt, trust region", {}, "are discrete"),
        ("mamba", {"attention_heads": 2}, "no attention"),
        ("adt", {"goal_coordinates": [0]}, "needs prompt=goal"),
        ("tt", {"context": 400}, "limit of 1024"),
    ]:
        with pytest.raises((ConfigError, DataError), match=message):
            fitted(variant, discrete, **settings)


def test_the_scan_follows_its_recurrence():
    x, sizes = torch.tensor([[[1.0], [2.0]]]), torch.tensor([[[1.0], [0.5]]])
    into, out_of = torch.tensor([[[1.0, 2.0], [3.0, 0.0]]]), torch.tensor([[[1.0, 1.0], [1.0, -1.0]]])
    y, state = selective_scan(x, sizes, torch.tensor([[-1.0], [-2.0]]), into, out_of, None)
    last = [np.exp(-0.5) * 1 + 0.5 * 3 * 2, np.exp(-1.0) * 2]
    assert state.flatten().tolist() == pytest.approx(last)
    assert y.flatten().tolist() == pytest.approx([3, last[0] - last[1]])


@pytest.mark.parametrize("piece", [1, 2, 4])
def test_a_state_space_backbone_gives_in_pieces_what_it_gives_at_once(piece):
    backbone, tokens, cache, outputs = StateSpace(8, 2, 3, 3, 0.0), noise(2, 14, 8), None, []
    for some in tokens.split(piece, 1):
        output, cache = backbone(some, cache=cache)
        outputs.append(output)
    torch.testing.assert_close(torch.cat(outputs, 1), backbone(tokens)[0], atol=1e-5, rtol=0)


def test_the_within_step_branch_sees_its_own_step_alone():
    block, inputs = StateSpace(8, 1, 3, 3, 0.0).blocks[0], noise(1, 9, 8)
    before = block._within_steps(inputs)
    inputs[:, 3] += 1
    assert (block._within_steps(inputs) != before).any(-1)[0].tolist() == [False] * 3 + [True] * 3 + [
        False
    ] * 3


def test_mambas_labels_move_towards_its_earlier_actions_as_training_goes_on():
    learner, batch, _ = built("mamba", random_steps([6]), steps=10, refinement=0.5)
    learner.model.head.bias.data += 5  # the earlier self has not followed yet
    earlier = learner.earlier(*batch.inputs()).tanh()
    for count, share in ((0, 0.0), (5, 0.25), (10, 0.5)):
        learner.actor.state()["count"].fill_(count)
        torch.testing.assert_close(learner.labels(batch), (1 - share) * batch.actions + share * earlier)
    assert earlier.abs().max() < 0.9


def test_regions_are_ordinal_and_the_action_follows_its_region():
    network = fitted("modt, trust region", random_steps([6])).actor.network
    codes = network.regions.of(torch.tensor([[-0.9, 0.0], [0.9, -0.4]]))
    assert codes.tolist() == [[0, 0, 1, 0], [1, 1, 0, 0]]
    inputs, steps = (torch.zeros(1, 1), torch.zeros(1, 1, 2)), torch.zeros(1, 1, dtype=torch.long)
    low, lower, high = (network(*inputs, torch.full((1, 1, 2), each), steps) for each in (-0.5, -0.9, 0.9))
    assert torch.equal(low, lower) and not torch.equal(low, high)


def test_bidirectional_attention_reads_later_tokens_but_no_hidden_one():
    model, tokens = BidirectionalTransformer(8, 2, 2, 0.0), noise(2, 4, 8)
    shown = torch.tensor([[True, False, True, True], [False] * 4])
    before = model(tokens, shown)
    tokens[~shown] = torch.nan
    assert torch.equal(model(tokens, shown), before)
    tokens[0, 3] = tokens[0, 0]
    assert not torch.allclose(model(tokens, shown)[0, 0], before[0, 0])


def test_windows_know_their_rewards_and_which_outcomes_were_logged():
    data = random_steps(
        [2, 2, 2], terminated=np.array([True, False, False]), final=np.array([False, True, False])
    )
    _, windows, _ = built("modt", data, context=2, batch_size=64)
    rows, real = windows.rows.numpy(), windows.real.numpy()
    assert set(rows[windows.has_next]) == {0, 2, 3, 4}
    np.testing.assert_allclose(windows.rewards[windows.real], data.rewards[rows[real]], rtol=1e-6)


def test_labelled_actions_go_into_predictions_and_come_out_of_recovery():
    data = Slider(discrete=True).data(episodes=2)
    labelled = Discrete(n=3, labels=("left", "stay", "right"))
    policy = fitted("mtm", replace(data, schema=data.schema.model_copy(update={"action_space": labelled})))
    by_label, by_number = (policy.predict([[0.0], [0.3]], each) for each in (["right", "left"], [2, 0]))
    np.testing.assert_array_equal(by_label.observations, by_number.observations)
    assert set(policy.recover_actions([[0.0], [0.3], [0.1]])) <= set(labelled.labels)
