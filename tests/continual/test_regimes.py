"""Sorting a dated log into regimes, on a heater whose element is weaker in winter."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.plants.seasons import ROWS_PER_DAY, SUMMER, UNITS, WINTER, seasonal
from replaylake.continual.regimes.config import RegimeConfig
from replaylake.continual.regimes.timeline import Stretch, Timeline, cut, extended
from replaylake.envs.plants import logged_transitions

CONFIG = RegimeConfig(sample_steps=8000)
DAYS = 16  # of each kind
KINDS = {"s": (SUMMER, 1), "w": (WINTER, 1), "r": (SUMMER, 2), "x": (2.5, 1)}  # r has a retuned PID


@cache
def logs(kind, name="heater"):
    """Returns the logs of this kind, and the day of each episode."""
    strength, gain = KINDS[kind]
    plant = seasonal(name, ((0, strength),))
    plant.gains = gain * np.array(plant.gains)
    data = logged_transitions(plant, seed=ord(kind), units=UNITS * DAYS, steps=ROWS_PER_DAY)
    return data, (data.offsets[:-1] + data.lengths // 2) * DAYS // data.steps


@cache
def everything(name="heater"):
    """Returns the logs of all kinds as one, and each episode's kind and day."""
    parts = [logs(kind, name)[0] for kind in KINDS]
    rows = [each.observations[""] for each in parts]
    steps, finals = zip(
        *(np.split(own, [each.steps]) for own, each in zip(rows, parts, strict=True)), strict=True
    )
    fields = ("lengths", "rewards", "terminated", "has_final_observation")
    data = replace(
        parts[0],
        observations={"": np.concatenate([*steps, *finals])},
        actions={"": np.concatenate([each.actions[""] for each in parts])},
        **{field: np.concatenate([getattr(each, field) for each in parts]) for field in fields},
    )
    return data, [f"{kind}{day}" for kind in KINDS for day in logs(kind, name)[1]]


def stretches(count):
    return [Stretch(start=day, stop=day, began=str(day), episodes=3, steps=850) for day in range(count)]


def follow(story, known=None, config=CONFIG, reads=None, name="heater"):
    """Each letter of the story is a day of that kind."""

    def read(wanted):
        days = [int(each.start) for each in wanted]
        data, labels = everything(name)
        reads is None or reads.extend(days)
        return data.subset(np.isin(labels, [f"{story[d]}{story[:d].count(story[d]) % DAYS}" for d in days]))

    return extended(known or Timeline(config=config), stretches(len(story)), read)


def told(timeline):
    return "".join(str(each.regime or "?") for each in timeline.stretches)


@pytest.mark.parametrize(
    ("story", "regimes"),
    [
        ("sssss", ""),
        ("s" * 16, "1" * 16),
        ("sssssss" + "wwwwwwww" + "sss" + "ww", "1111111" + "22222222" + "111" + "22"),
        ("sssssss" + "xxx" + "sss", "1111111" + "???" + "111"),
        ("sssssss" + "rrrrrrrr" + "s", "1" * 16),
    ],
    ids=["too short", "steady", "winter and back", "a passing fault", "another controller"],
)
def test_only_a_lasting_change_of_the_plant_is_a_regime_and_its_return_is_recognised(story, regimes):
    assert told(follow(story)) == regimes


def test_the_operating_points_of_a_nonlinear_plant_are_not_taken_for_its_seasons():
    found = told(follow("s" * 18 + "w" * 12 + "s" * 12, name="neutraliser"))
    assert set(found[:18]) | set(found[-6:]) <= set("1?")
    assert found[18:30].count("2") >= 9


def test_regimes_beyond_the_most_join_the_nearest():
    story = "ssssss" + "wwwwww" + "xxxxxx"
    assert told(follow(story))[-6:] == "333333"
    assert told(follow(story, config=CONFIG.model_copy(update={"most": 2})))[-6:] == "111111"


def test_night_by_night_gives_what_one_search_does_and_reads_a_bounded_part():
    story, reads = "s" * 24 + "wwwwwww" + "s", []
    known = follow(story[:-1], follow(story[:27]))
    assert follow(story, known, reads=reads) == follow(story)
    assert len(reads) <= 12 + 7 + 1


def test_logs_that_arrive_late_are_sorted_again_from_there():
    known = follow("s" * 9)
    changed = known.stretches[7].model_copy(update={"episodes": 2})
    known = known.model_copy(update={"stretches": [*known.stretches[:7], changed, known.stretches[8]]})
    assert told(follow("sssssssww", known)) == "1111111??"


def test_a_sample_is_bounded_spread_over_the_regime_and_no_stretch_changes_sides():
    def sides(count, **window):
        own = [each.model_copy(update={"regime": 1}) for each in stretches(count)]
        return [
            {e.start for e in side} for side in Timeline(config=CONFIG, stretches=own).sides(1, 0.2, **window)
        ]

    found = [sides(count) for count in range(6, 300, 7)]
    assert all(4 <= len(train) <= 9 and 2 <= len(test) <= 3 for train, test in found)
    assert not set.union(*(train for train, _ in found)) & set.union(*(test for _, test in found))
    assert 0.3 < np.mean([day / (6 + 7 * at) for at, (train, _) in enumerate(found) for day in train]) < 0.7
    assert set.union(*sides(300, since=279.5)) == set.union(*sides(300), range(280, 300))


def test_episodes_that_start_together_stay_together_and_the_rest_waits():
    found = cut(np.array([0.0, 1, 1, 2, 3, 4]), "abcdef", np.array([5, 5, 5, 5, 5, 9]), 10)
    assert [(each.began, each.stop, each.steps) for each in found] == [("a", 1, 15), ("d", 3, 10)]
