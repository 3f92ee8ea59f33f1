"""Each loss on a batch of two steps, with formulas for networks, against values worked out by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from replaylake.engine.data import Scalers, TrainingData
from replaylake.engine.data.windows import Windows
from replaylake.engine.losses import advantage_weights, squashed_gaussian
from replaylake.engine.pack import Pack
from replaylake.learners.cfpi import Mixture, best_step, starting_points
from replaylake.learners.training import build_learner
from tests.learners.support import small
from tests.toys import Slider


def column(*values):
    return torch.tensor(values, dtype=torch.float32).view(1, -1, 1)


def row(*values):
    return column(*values).squeeze(-1)


BATCH = SimpleNamespace(
    observations=column(1, 2),
    actions=column(0.5, -0.5),
    rewards=row(1, 2),
    continues=row(1, 0),
    next_observations=column(3, 4),
    next_actions=column(0.1, 0.9),
    has_next_action=torch.tensor([[True, False]]),
)
DISCRETE = SimpleNamespace(**vars(BATCH) | {"actions": torch.tensor([[[1.0, 0, 0], [0, 0, 1]]])})


def learner(name, discrete=False, **settings):
    data, cpu = Slider(discrete=discrete).data(episodes=2), torch.device("cpu")
    if name not in ("bc", "dt"):
        settings["discount"] = 0.5
    return build_learner(
        small(name, 1, **settings), TrainingData(data, Scalers.fit(data), cpu), Pack((0,), cpu)
    )


def always(*outputs):
    return lambda observations: torch.tensor(outputs).expand(*observations.shape[:2], -1)


def critics(observations, actions, first_only=False):
    """Q1 = s + a, and Q2 = Q1 + 1."""
    first = (observations if actions.dim() == 3 else observations[:, None]) + actions
    return torch.stack([first] if first_only else [first, first + 1], dim=1)


def with_formulas(built, **others):
    built.actor = built.actor_target = always(math.atanh(0.2))
    built.critic = built.critic_target = critics
    built.value = lambda observations: observations
    vars(built).update(others)
    return built


def test_bc():
    assert with_formulas(learner("bc")).actor_loss(BATCH, {}).item() == pytest.approx((0.09 + 0.49) / 2)
    discrete = with_formulas(learner("bc", True), actor=always(math.log(0.5), math.log(0.25), math.log(0.25)))
    assert discrete.actor_loss(DISCRETE, {}).item() == pytest.approx(1.5 * math.log(2))


def test_td3bc():
    built = with_formulas(learner("td3bc"))
    # Noise 5 * 0.2 is cut to 0.5, so a' = 0.7 and the targets are 1 + 3.7 / 2 and 2. Q1 is 1.5 on both rows.
    expected = (1.35**2 + 0.5**2 + 0.35**2 + 0.5**2) / 2
    assert built.critic_loss(BATCH, {"smoothing": column(5, 0)}).item() == pytest.approx(expected)
    assert built.actor_loss(BATCH, {}).item() == pytest.approx(0.29 - 2.5)


def test_td3bc_passes_no_gradient_through_its_normaliser():
    raw = column(0, 0).requires_grad_()
    with_formulas(learner("td3bc"), actor=lambda _: raw).actor_loss(BATCH, {}).backward()
    np.testing.assert_allclose(raw.grad.flatten(), np.array([-0.5, 0.5]) - 2.5 / 1.5 / 2, rtol=1e-6)


def test_rebrac():
    built = with_formulas(learner("rebrac", actor_penalty=2.0, critic_penalty=10.0))
    # a' = 0.2 is 0.1 from the logged one: the first target is 1 + (3.2 - 0.1) / 2 = 2.55.
    expected = (1.05**2 + 0.5**2 + 0.05**2 + 0.5**2) / 2
    assert built.critic_loss(BATCH, {"smoothing": column(0, 0)}).item() == pytest.approx(expected)
    assert built.actor_loss(BATCH, {}).item() == pytest.approx(2 * 0.29 - 1)
    # With no logged next action there is no penalty, and a time limit still bootstraps: 2 + 4.2 / 2.
    cut_short = SimpleNamespace(**vars(BATCH) | {"continues": row(1, 1)})
    expected = (1.05**2 + 2.6**2 + 0.05**2 + 1.6**2) / 2
    assert built.critic_loss(cut_short, {"smoothing": column(0, 0)}).item() == pytest.approx(expected)


def test_iql():
    built = with_formulas(learner("iql", inverse_temperature=2.0))
    advantages = built.advantages(BATCH)
    assert advantages.tolist() == [[0.5, -0.5]]
    assert built.value_loss(row(2, -1)).item() == pytest.approx((0.7 * 4 + 0.3 * 1) / 2)
    assert built.critic_loss(BATCH).item() == pytest.approx((1 + 0.25 + 0 + 0.25) / 2)
    assert built.actor_loss(BATCH, advantages).item() == pytest.approx((math.e * 0.045 + 0.245 / math.e) / 2)


def test_advantage_weights_are_capped_before_they_overflow():
    np.testing.assert_allclose(advantage_weights(row(1e6, 0), 3.0), [[100, 1]], rtol=1e-5)


def test_fdvl():
    chi, variation = (
        learner("fdvl", f_divergence=name, optimism=0.8) for name in ("chi-square", "total-variation")
    )
    assert chi.value_loss(row(2, -6)).item() == pytest.approx((0.8 * 3 - 0.4 + 1.2) / 2)
    assert variation.value_loss(row(2, -6)).item() == pytest.approx((0.8 * 2 - 0.4 + 1.2) / 2)
    values = torch.linspace(0, 1, 1001)[None]
    best = min(values[0], key=lambda value: variation.value_loss(values - value).item())
    assert best == pytest.approx(1 - 0.2 / 0.8, abs=2e-3)
    far_off = SimpleNamespace(**vars(BATCH) | {"rewards": row(1, 101.5)})
    assert with_formulas(chi).critic_loss(far_off).item() == pytest.approx((1 + 0 + 40 * 90 + 40 * 89) / 2)


def test_awac():
    built = with_formulas(learner("awac", temperature=0.5))
    noise = {"next_action": column(3, 0), "action": column(0.1, -0.2)}
    # a' = 3.2 is clipped to 1, so the first target is 3. The actor's own samples are 0.3 and 0.
    assert built.critic_loss(BATCH, noise).item() == pytest.approx((2.25 + 0.25 + 0.25 + 0.25) / 2)
    assert built.actor_loss(BATCH, noise).item() == pytest.approx(
        (math.exp(0.4) * 0.045 + 0.245 / math.e) / 2
    )


def test_the_squashed_density_follows_the_change_of_variables():
    action, log_density = squashed_gaussian(torch.tensor([0.3, math.log(0.5)]), torch.tensor([1.2]))
    assert action.item() == pytest.approx(math.tanh(0.9))
    assert log_density.exp().item() == pytest.approx(
        stats.norm(0.3, 0.5).pdf(0.9) / (1 - math.tanh(0.9) ** 2), 1e-5
    )


def test_cql():
    built = with_formulas(learner("cql", conservatism=2.0, action_samples=1), actor=always(0.0, 0.0))
    zeros = column(0, 0)
    noise = dict.fromkeys(["uniform", "here", "next"], zeros[:, None]) | {"action": zeros}
    # Every sampled action is 0, with density 1/2 once and 1/sqrt(2 pi) twice. The logged actions average 0.
    gap = math.log(2 + 2 * math.sqrt(2 * math.pi))
    assert built.critic_loss(BATCH, noise).item() == pytest.approx((1 + 0.25 + 0 + 0.25) / 2 + 2 * 2 * gap)
    assert built.actor_loss(BATCH, noise).item() == pytest.approx(-0.5 * math.log(2 * math.pi) - 1.5)


def test_discrete_cql():
    built = learner("cql", True, conservatism=2.0)
    with_formulas(built, actor=always(0.0, 1.0, 0.0), actor_target=always(9.0, 4.0, 9.0))
    # The online network picks action 1 and the target values it at 4: targets 3 and 2 against values of 0.
    assert built.critic_loss(DISCRETE, {}).item() == pytest.approx((9 + 4) / 2 + 2 * math.log(2 + math.e))


def test_cfpi():
    built = with_formulas(learner("cfpi", components=1), behaviour=always(0.0, 0.0, math.log(0.5)))
    assert built.behaviour_loss(BATCH, {}).item() == pytest.approx(2 * math.atanh(0.5) ** 2 + math.log(0.5))
    assert built.critic_loss(BATCH, {}).item() == pytest.approx((1.05**2 + 0.25 + 0.05**2 + 0.25) / 2)
    # Q rises with a, so a bound of 0.5 allows a step of one deviation.
    assert built.actor_loss(BATCH, {}).item() == pytest.approx((math.tanh(0.5) - 0.2) ** 2, 1e-5)


def test_cfpi_without_a_bound_is_cloning():
    built = with_formulas(
        learner("cfpi", components=1, likelihood_bound=0.0), behaviour=always(0.0, 0.3, 0.0)
    )
    np.testing.assert_allclose(built.improved_actions(BATCH.observations), math.tanh(0.3), rtol=1e-6)


def test_the_closed_form_step_matches_a_numerical_optimiser():
    variances, slopes = np.array([0.2, 1.5, 0.7]), np.array([1.0, -2.0, 0.5])
    within = {"type": "ineq", "fun": lambda step: 0.8 - 0.5 * np.sum(step**2 / variances)}
    numerical = optimize.minimize(lambda step: -slopes @ step, np.zeros(3), constraints=within, tol=1e-10).x
    step = best_step(torch.tensor(variances), torch.tensor(slopes), torch.tensor(0.8))
    np.testing.assert_allclose(step, numerical, atol=1e-4)


def test_a_lesser_component_has_less_room_and_a_rare_one_none():
    weights = torch.tensor([0.64, 0.32, 0.04]).view(1, 3, 1)
    mixture = Mixture(weights.log(), torch.tensor([0.0, 1, 0]).view(1, 3, 1, 1), torch.zeros(1, 3, 1, 1))
    means, _, left, allowed = (part.flatten().tolist() for part in starting_points(mixture, 1.0))
    assert means == pytest.approx([0, 1, 0, 0.32])
    assert left == pytest.approx([1, 1 - math.log(2), 1 - math.log(16), 1 - 0.5 * 0.32 * 0.68], abs=1e-6)
    assert allowed == [True, True, False, True]


def test_dt_averages_over_real_steps_only():
    built = learner("dt")
    built.actor = lambda *_: torch.full((1, 3, 1), math.atanh(0.2))
    unused = torch.zeros(1, 1, 3)
    windows = Windows(
        returns_to_go=unused, observations=unused, steps=unused,
        actions=column(0.5, -0.5, 1e6)[None], real=torch.tensor([[[True, True, False]]]),
    )  # fmt: skip
    assert built.actor_loss(windows, {}).item() == pytest.approx(0.29)
