import numpy as np
import pytest
import torch

from replaylake.core.errors import ConfigError
from replaylake.core.spaces import Box, Discrete
from replaylake.engine.data.scalers import BoxActions, DiscreteActions
from replaylake.policy.planner import Planner, PlannerSettings

PUSH = BoxActions(Box.of((1,), low=-1, high=1), np.array([-1.0]), np.array([1.0]))
CHOICE = DiscreteActions(Discrete(n=3))
BOTH = pytest.mark.parametrize("actions", [PUSH, CHOICE], ids=["continuous", "discrete"])


def moves(tried):
    return 0.25 * (tried[..., 0] if tried.shape[-1] == 1 else tried[..., 2] - tried[..., 0])


def past_a_ditch(starts, tried):
    """The way from 0 to the prize beyond 1 costs something at every step."""
    places = starts + moves(tried).cumsum(0)
    return torch.where(places > 1, 5.0, -places.abs()).sum(0)


def walk(planner, starts, steps=12, worth=past_a_ditch):
    places, plan, path = torch.tensor(starts)[:, None], planner.blank(len(starts)), []
    for _ in range(steps):
        actions, plan = planner.step(worth, places, plan)
        path.append(places := places + moves(actions)[:, None])
    return torch.cat(path, 1)


@BOTH
def test_a_long_horizon_crosses_a_ditch_that_a_short_one_avoids(actions):
    far, near = (Planner(PlannerSettings(horizon=horizon), actions) for horizon in (10, 2))
    assert walk(far, [0.0])[0, -1] > 1
    assert walk(near, [0.0]).abs().max() < 0.3


@BOTH
def test_an_episode_does_not_depend_on_its_batch_or_on_any_global_state(actions):
    planner, starts = Planner(PlannerSettings(horizon=6), actions), np.linspace(-1, 1, 70).tolist()
    together = walk(planner, starts, 4)
    torch.manual_seed(1)
    torch.testing.assert_close(walk(planner, starts[::-1], 4).flip(0), together)
    torch.testing.assert_close(walk(planner, starts[40:41], 4), together[40:41])


def test_a_step_leaves_its_plan_alone_and_the_next_starts_from_the_rest():
    planner, starts = Planner(PlannerSettings(horizon=6, replan_every=3), PUSH), torch.zeros(1, 1)
    blank = planner.blank(1)
    _, plan = planner.step(past_a_ditch, starts, blank)
    assert not blank.actions.any()
    action, _ = planner.step(lambda *_: pytest.fail("it planned out of turn"), starts, plan)
    assert action == plan.actions[0] != 0


@BOTH
def test_a_flat_model_gives_valid_actions_and_a_broken_one_shows(actions):
    def first_action(value):
        planner = Planner(PlannerSettings(), actions)
        return planner.step(lambda *_: torch.full((1, 64), value), torch.zeros(1, 1), planner.blank(1))[0]

    assert first_action(3.0).abs().sum() <= 1
    assert first_action(torch.nan).isnan().all()


def test_a_plan_cannot_be_followed_past_its_end():
    with pytest.raises(ConfigError, match="replan_every must not exceed horizon"):
        PlannerSettings.parse({"horizon": 2, "replan_every": 3}, "settings")
