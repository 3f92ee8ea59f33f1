import numpy as np
import pytest

from replaylake.core.episodes import EpisodeBatch
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Discrete
from replaylake.lake.query.checks import DataChecks

SCHEMA = Schema(
    observation_space=Box.of([3], names=("heat", "flow", "spare")), action_space=Box.of([1], names=("valve",))
)
STEPS, LENGTH = 2000, 100


@pytest.fixture
def values():
    """The three sensors and the action of a healthy plant, a row per step."""
    return (np.random.default_rng(0).normal(size=(STEPS, 4)) * [2, 1, 1, 0.3] + [20, 5, 0, 0]).astype("f4")


def batches(values, rewards=None, per_batch=3, **labels):
    rewards = np.arange(len(values)) % 7.0 if rewards is None else rewards
    for start in range(0, len(values), per_batch * LENGTH):
        rows = values[start : start + per_batch * LENGTH]
        flags = np.zeros(count := len(rows) // LENGTH, bool)
        yield EpisodeBatch(
            lengths=np.full(count, LENGTH),
            observations={"": rows[:, :3]},
            actions={"": rows[:, 3:]},
            rewards=rewards[start : start + len(rows)],
            terminated=flags,
            truncated=~flags,
            final_observations={"": np.zeros((count, 3), "f4")},
            has_final_observation=flags,
            origins=[f"log/{start // LENGTH + number}" for number in range(count)],
            **labels,
        )


def warnings_of(given, schema=SCHEMA):
    checks = DataChecks(schema)
    for _ in checks.watching(given):
        pass
    return checks.warnings()


@pytest.fixture(autouse=True, params=[2**19, 350], ids=["one chunk", "many chunks"])
def chunks(request, monkeypatch):
    monkeypatch.setattr("replaylake.lake.query.checks._CHUNK_VALUES", request.param)


def test_signals_that_are_odd_by_nature_give_no_warning(values):
    random, steps = np.random.default_rng(1), np.arange(STEPS)
    natural = {
        "noise": values[:, 2],
        "heavy tails": random.standard_t(2, STEPS),
        "a set point": np.repeat(random.normal(size=STEPS // LENGTH), LENGTH),
        "an alarm": (steps > 700) & (steps < 705),
        "a contact force": np.where(steps % LENGTH < 60, 0, random.exponential(size=STEPS)),
        "a coarse sensor": np.round(3 * np.sin(steps / 50)),
        "a counter that ends on a code": steps % 1000,
        "the previous action": np.roll(values[:, 3], 1),
        "a multiple of the action": -2 * values[:, 3],
    }
    bonus = np.where(steps == 1500, 100, random.random(STEPS))
    for name, signal in natural.items():
        values[:, 2] = signal
        assert (name, warnings_of(batches(values, bonus))) == (name, [])


@pytest.mark.parametrize(
    ("rows", "column", "value", "said"),
    [
        (
            slice(1234, 1235),
            0,
            -9999,
            "heat is -9999 on 1 of 2,000 steps, first in episode 12, step 34, and usually from 15.",
        ),
        (slice(5, None, 4), 1, -999.25, "flow is -999.25 on 499 of 2,000 steps, first in episode 0, step 5"),
        (slice(7, 8), 3, 3e38, "a code for a missing reading"),
        (slice(300, 700), 0, 65535, "a code for a missing reading"),
        (slice(1999, None), 0, 850, "heat is 850 on 1 of 2,000 steps, first in episode 19, step 99"),
        (slice(10, 11), 3, -40, "That looks like a glitch."),
        (slice(450, 610), 1, 5.5, "flow stays at 5.5 for 160 steps from episode 4, step 50"),
        (slice(1000, None), 0, 21, "heat stays at 21 for 1,000 steps from episode 10, step 0"),
        (slice(None), 2, 1, "Constant on every step: spare."),
    ],
)
def test_a_fault_gives_one_warning_with_its_place(values, rows, column, value, said):
    values[rows, column] = value
    (warning,) = warnings_of(batches(values))
    assert said in warning


def test_one_glitch_is_found_in_a_log_far_longer_than_the_sample(values, monkeypatch):
    monkeypatch.setattr("replaylake.lake.query.checks._SAMPLE_ROWS", 300)
    values[[77, 1500], 0] = 1e4, 2e4
    (warning,) = warnings_of(batches(values))
    assert "heat is 20000 on 1 of 2,000 steps, first in episode 15, step 0" in warning


def test_an_action_or_a_next_state_among_the_observations_is_named(values):
    values[:, 2] = values[:, 3]
    values[:, 1] = np.roll(values[:, 0], -1)
    values[LENGTH - 1 :: LENGTH, 1] += 1  # what follows an episode is not the next one's start
    next_state, action = warnings_of(batches(values))
    assert "The observation spare equals the action valve" in action
    assert "The observation flow holds what heat reads one step later" in next_state


def test_labels_that_differ_only_in_case_are_named(values):
    schema = SCHEMA.model_copy(update={"action_space": Discrete(n=3, labels=("ON", "off", "on"))})
    values[:, 3] = np.arange(STEPS) % 3
    given = [*batches(values[:1000], per_batch=1, task="Lift", tags=[{"rig": "left "}])]
    given += batches(values[1000:], per_batch=1, task="lift", tags=[{"rig": "left"}])
    assert [warning.partition(" differ")[0] for warning in warnings_of(given, schema)] == [
        "The values 'ON', 'on' of action",
        "The values 'Lift', 'lift' of task",
        "The values 'left', 'left ' of the tag rig",
    ]


def test_a_stored_dataset_gives_the_warnings_of_its_import(lake, values):
    values[1234, 0], values[450:610, 1] = -9999, 5.5
    given = [*batches(values[:], task="Lift")]
    given[0] = next(batches(values, task="lift"))
    assert len(expected := warnings_of(given)) == 3
    assert lake.append("data", SCHEMA, given).dataset.check() == expected
