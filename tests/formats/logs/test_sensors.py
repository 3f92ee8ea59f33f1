"""Text sensors, files with no header, gaps in readings, and the long layout of historians."""

import pytest

from replaylake.core.errors import DataError
from replaylake.formats.config import FilesConfig
from replaylake.stages.import_ import suggest_spec

from .helpers import sensors, skipped, story

ALARMS = "temp,alarm,valve\n1.5,Active,0.1\n2.5,Inactive,0.2\n3.5,Active,0.3\n"
LONG = """time,tag,value
2026-01-01 00:00:00,temp,20
2026-01-01 00:00:00,valve,0.1
2026-01-01 00:00:50,temp,21
2026-01-01 00:01:10,temp,22
2026-01-01 00:01:30,valve,0.5
2026-01-01 00:02:40,temp,23
"""
LONG_SPEC = "time: time\nobservation: temp\naction: valve\nlong: {tag: tag, value: value, period: 1min%s}"


def draft(logs, content):
    return suggest_spec(
        FilesConfig(paths=[logs.folder / logs.write("log.csv", content)]), cache_dir=logs.folder
    )


def test_a_text_sensor_has_categories_which_a_later_file_keeps(logs):
    spec = "observation: [temp, alarm]\naction: valve"
    dataset = logs.read(ALARMS, spec).dataset
    assert dataset.schema.observation_space.members["alarm"].labels == ("Active", "Inactive")
    assert next(dataset.episodes()).observations["alarm"].tolist() == [0, 1, 0]
    later = logs.read("Temp,Alarm,Valve\n1,INACTIVE,0.5\n2,Tripped,0.5\n", spec, "later.csv")
    assert skipped(later) == [(3, 3, "Alarm is not one of its labels")]
    assert sorted(each.observations["alarm"].tolist() for each in later.dataset.episodes())[1] == [1]


def test_a_file_with_no_header_keeps_its_first_row(logs):
    imported = logs.read(
        "1.5 0.1 1\n2.5 0.2 2\n", "observation: column 1\naction: column 2\nreward: column 3"
    )
    assert story(imported) == [([1.5, 2.5], [0.1, 0.2], [1, 2], "open")]


def test_the_default_json_of_pandas_is_read_as_rows(logs):
    content = '{"temp":{"0":1.5,"1":2.5},"valve":{"0":0.1,"1":0.2}}'
    assert sensors(logs.read(content, "observation: temp\naction: valve", "log.json")) == [[1.5, 2.5]]


def test_a_short_gap_in_a_sensor_is_held_and_a_long_one_cuts(logs):
    content = "obs,action\n1,0.5\n,0.5\n3,0.5\nBad,0.5\nBad,0.5\n6,0.5\n"
    assert sensors(logs.read(content, "fill_gaps: 1")) == [[1, 1, 3, 3], [6]]


def test_rows_in_manual_mode_are_marked(logs):
    imported = logs.read("obs,action,mode\n1,0.5,AUTO\n2,0.5,MAN\n", "manual: mode = 'MAN'")
    assert next(imported.dataset.episodes()).infos["manual"].tolist() == [False, True]


def test_a_step_of_the_long_layout_sees_no_later_reading(logs):
    assert story(logs.read(LONG, LONG_SPEC % "")) == [
        ([20, 21, 22, 23], [0.1, 0.1, 0.5, 0.5], None, "truncated")
    ]
    assert sensors(logs.read(LONG, LONG_SPEC % ", max_age: 45s", into="fresh")) == [[20, 21]]


def test_a_long_log_names_the_line_of_a_nan_and_times_that_may_be_days(logs):
    with pytest.raises(DataError, match="line 5: temp is NaN"):
        logs.read(LONG.replace("temp,22", "temp,NaN"), LONG_SPEC % "")
    with pytest.raises(DataError, match="seconds or a spreadsheet's days"):
        logs.read("time,tag,value\n46095.5,temp,1\n46095.6,valve,1\n", LONG_SPEC % "")


def test_an_outage_of_the_historian_is_not_filled(logs):
    resumed = "".join(f"2026-01-01 05:0{minute}:00,temp,3{minute}\n" for minute in (0, 1))
    assert sensors(logs.read(LONG + resumed, LONG_SPEC % "")) == [[20, 21, 22, 23], [30, 31]]


def test_the_draft_for_a_long_log_imports_it(logs):
    with pytest.raises(DataError, match=r'"long": {"tag": "tag", "value": "value"'):
        logs.read(LONG)
    assert sensors(logs.read(LONG, draft(logs, LONG))) == [[20, 21, 22, 23]]


def test_the_draft_takes_the_heater_for_the_action_and_not_the_set_point(logs):
    drafted = draft(logs, "Set Point,Heater,Temperature\n40,10.5,20.1\n40,30.5,21.7\n")
    assert 'columns: ["Heater"]' in drafted


def test_an_action_among_the_observations_is_pointed_out(logs):
    imported = logs.read(ALARMS, "observation: [temp, valve]\naction: valve")
    assert "valve is both an observation and the action" in " ".join(imported.notes.remarks)


def test_text_that_is_not_utf_8_shows_however_late_in_the_file(logs):
    content = "obs,action,note\n" + "1.5,0.5,plain\n" * 10_000 + "2.5,0.5,20 °C\n"
    imported = logs.read(content.encode("cp1252"), "infos: note")
    assert next(imported.dataset.episodes()).infos["note"][-1] == "20 °C"
