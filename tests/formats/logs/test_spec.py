"""What the keys of a spec do."""

import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.spaces import Box, Discrete
from replaylake.stages.import_ import FilesConfig, suggest_spec

from .helpers import sensors, skipped, story

BERLIN = "time: {column: t, zone: Europe/Berlin, max_gap: 40min, split_every: 1d}\nobservation: x\n"


def timed(*times):
    return "t;x\n" + "".join(f"{time};{at}\n" for at, time in enumerate(times))


def test_a_closing_row_is_the_final_observation(logs):
    imported = logs.read(
        "episode,obs,action,reward,done\n0,1,0,5,0\n0,2,1,6,0\n0,3,,,1\n1,9,0,7,0\n1,10,nan,nan,0\n"
    )
    assert story(imported) == [([1, 2, 3], [0, 1], [5, 6], "terminated"), ([9, 10], [0], [7], "open")]
    assert skipped(imported) == []


def test_no_final_observation_is_borrowed_from_the_next_episode(logs):
    rows = "step,obs,action,done,timeout\n0,0,0,0,0\n1,1,1,1,1\n0,100,0,0,0\n1,101,1,1,0\n0,7,0,0,0\n"
    assert [(e[0], e[3]) for e in story(logs.read(rows))] == [
        ([0, 1], "truncated"),
        ([100, 101], "terminated"),
        ([7], "open"),
    ]


def test_next_observation_columns_give_the_final_observation(logs):
    assert sensors(logs.read("obs,next_obs,action,done\n0,1,0,0\n1,2,1,1\n100,101,0,1\n")) == [
        [0, 1, 2],
        [100, 101],
    ]


def test_a_missing_step_cuts_the_episode(logs):
    imported = logs.read("episode,step,obs\n0,0,0\n0,1,1\n0,2,2\n0,4,4\n0,5,5\n")
    assert [(e[0], e[3]) for e in story(imported)] == [([0, 1, 2], "truncated"), ([4, 5], "open")]


def test_action_and_reward_that_led_to_a_row_move_to_the_row_before(logs):
    spec = """
    observation: x
    action: {columns: u, low: 0, high: 9, belongs_to: previous_row}
    reward: {column: r, belongs_to: previous_row}
    action_probability: p
    terminated: end
    """
    imported = logs.read(
        "x,u,r,p,end\n0,,,,no\n1,5,50,0.5,no\n2,6,60,0.25,yes\n10,,,,no\n11,7,70,1,no\n", spec
    )
    assert story(imported) == [([0, 1, 2], [5, 6], [50, 60], "terminated"), ([10, 11], [7], [70], "open")]
    assert next(imported.dataset.episodes()).infos["action_probability"].tolist() == [0.5, 0.25]


def test_a_reward_s_window_stays_inside_its_episode(logs):
    spec = """
    episode: id
    observation: x
    action: mode
    reward: {sql: "lead(x) - x - CASE WHEN mode = 'on' THEN \\"Power kW\\" ELSE 0 END"}
    """
    imported = logs.read(
        "id;x;mode;Power kW\na;1;on;0,5\nb;100;off;9\na;3;off;9\nb;110;on;9\na;7;on;9\n", spec
    )
    assert story(imported) == [([1, 3, 7], [1, 0], [1.5, 4], "open"), ([100, 110], [0], [10], "open")]


def test_an_infinite_reward_names_its_line(logs):
    with pytest.raises(DataError, match=r"line 3: the reward '1 / x' is NaN or infinite"):
        logs.read("x,y\n1,1\n0,1\n", "observation: x\nreward: {sql: 1 / x}")


def test_whole_set_points_stay_continuous(logs):
    spec = "observation: x\naction: {columns: u, low: 0, high: 100}"
    logs.read("x,u\n1,20\n2,30\n3,40\n", spec)
    dataset = logs.read("x,u\n4,32.5\n", spec, name="next.csv").dataset
    assert dataset.schema.action_space == Box.of([1], "float64", 0, 100, names=("u",))
    assert dataset.steps == 4
    assert logs.read("obs,action\n1,20\n2,30\n3,40\n", into="guess").dataset.schema.action_space.kind == "box"


def test_declared_labels_count_though_never_used(logs):
    spec = "observation: x\naction: {columns: u, labels: [off, low, high, purge]}"
    imported = logs.read("x,u\n1,high\n2,OFF\n3,low\n4,broken\n", spec)
    assert imported.dataset.schema.action_space == Discrete(n=4, labels=("off", "low", "high", "purge"))
    assert story(imported)[0][1] == [2, 0, 1]
    assert skipped(imported) == [(5, 5, "u is none of the labels")]
    assert any("never occur" in remark and "purge" in remark for remark in imported.notes.remarks)


def test_nan_rows_are_skipped_on_request(logs):
    assert sensors(logs.read("x,y\n1,1\nNaN,1\n3,1\n", "observation: x\nnon_finite: skip")) == [[1], [3]]


def test_infos_tags_and_task(logs):
    spec = "episode: e\nobservation: x\ninfos: [cost, note]\ntags: rig\ntask: job"
    dataset = logs.read("e,x,cost,note,rig,job\n0,1,2.5,,left,pick\n0,2,,ok,left,pick\n", spec).dataset
    (episode,) = dataset.episodes()
    assert (episode.infos["cost"].tolist(), episode.infos["note"].tolist()) == ([2.5, None], [None, "ok"])
    assert dataset.table().select("rig", "task").row(0) == ("left", "pick")


def test_gaps_and_local_midnight_truncate(logs):
    log = timed("01.03.2024 23:00", "01.03.2024 23:30", "02.03.2024", "02.03.2024 00:30", "02.03.2024 02:00")
    imported = logs.read(log, BERLIN)
    assert [(e[0], e[3]) for e in story(imported)] == [
        ([0, 1, 2], "truncated"),  # the row at midnight is also the final observation of the day before
        ([2, 3], "truncated"),
        ([4], "truncated"),
    ]
    assert imported.dataset.table()["start_time"][0] == "2024-03-01T22:00:00+00:00"


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_hour_that_a_clock_change_repeats_is_kept_twice(logs, newest_first):
    header, *rows = timed(
        *(f"2024-10-27 0{t}" for t in ("1:30", "2:00", "2:30", "2:00", "2:30", "3:00"))
    ).splitlines()
    imported = logs.read("\n".join([header, *(rows[::-1] if newest_first else rows)]), BERLIN)
    assert sensors(imported) == [[0, 1, 2, 3, 4, 5]]


def test_no_transition_passes_over_a_row_with_a_bad_time(logs):
    imported = logs.read(timed("2024-03-31 01:40", "2024-03-31 02:00", "2024-03-31 03:00"), BERLIN)
    assert sensors(imported) == [[0], [2]]
    assert skipped(imported) == [(3, 3, "t is not a valid time")]


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-13T12:30:00Z",
        "2024-03-13 14:30:00+02:00",
        "13/03/2024 13:30",
        "3/13/24 1:30 PM",
        "13 Mar 2024 13:30:00",
        "1710333000",
        "1710333000000",
    ],
)
def test_spellings_of_one_moment(logs, time):
    assert logs.read(timed(time), BERLIN).dataset.table()["start_time"][0] == "2024-03-13T12:30:00+00:00"


def test_date_and_time_in_two_columns_and_spreadsheet_days(logs):
    two = logs.read("d,t,x\n13.03.2024,12:30,1\n", "time: {column: [d, t]}\nobservation: x")
    days = logs.read(
        "d,x\n45364.5208333333,1\n", "time: {column: d, format: spreadsheet}\nobservation: x", into="b"
    )
    assert {each.dataset.table()["start_time"][0] for each in (two, days)} == {"2024-03-13T12:30:00+00:00"}


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ("observations: x", ConfigError, "Did you mean 'observation'"),
        ("observation: temprature", DataError, "Did you mean 'temperature'"),
        (
            "observation: x\ntime: {column: x, zone: Europe/Berlim}",
            ConfigError,
            "Did you mean 'Europe/Berlin'",
        ),
        ("observation: x\ntime: {column: x, max_gap: soon}", ConfigError, "not a duration"),
        ("observation: x\nreward: {sql: (SELECT 1)}", ConfigError, "no subquery"),
        ("observation: x\naction: {columns: x, low: 0, choices: 2}", ConfigError, "only one of the three"),
    ],
    ids=range(6),
)
def test_mistakes_in_a_spec(logs, spec, error, message):
    with pytest.raises(error, match=message):
        logs.read("x,temperature\n1,2\n", spec)


def test_a_suggested_spec_imports_the_log(logs):
    rows = [f"13.03.2024 10:0{at // 2};{'AB'[at % 2]};{at},5;{20 + at}" for at in range(6)]
    name = logs.write("plant.csv", "\n".join(["Export", "Timestamp;Machine;Flow: [l/s] #1;Valve %", *rows]))
    draft = suggest_spec(FilesConfig(paths=[logs.folder / name]), cache_dir=logs.folder)
    assert "max_gap: 5min" in draft
    imported = logs.take(name, spec=draft)
    assert [e[:2] for e in story(imported)] == [
        ([0.5, 2.5, 4.5], [20, 22, 24]),
        ([1.5, 3.5, 5.5], [21, 23, 25]),
    ]
    assert imported.dataset.schema.observation_space.names == ("Flow: [l/s] #1",)
