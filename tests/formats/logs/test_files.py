"""One small log, saved in the ways that people and their tools save it."""

import json
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from replaylake.core.errors import DataError
from replaylake.formats.logs import table
from replaylake.formats.logs.cells import as_numbers

from .helpers import sensors, skipped, story

HEADER = "episode,step,obs_0,obs_1,action,reward,done"
ROWS = ["0,0,1.5,7,1,0.5,False", "0,1,2.5,7,0,-1,True", "1,0,1234.5,7,1,2,False", "1,1,4.5,7,1,3,False"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
STORY = [([1.5, 2.5], [1, 0], [0.5, -1], "terminated"), ([1234.5, 4.5], [1, 1], [2, 3], "open")]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [
    {"episode": 0, "step": 0, "obs": [1.5, 7], "action": 1, "reward": 0.5},
    {"episode": 0, "step": 1, "obs": [2.5, 7], "action": 0, "reward": -1, "done": True},
    {"episode": 1, "step": 0, "obs": [1234.5, 7], "action": 1, "reward": 2},
    {"episode": 1, "step": 1, "obs": [4.5, 7], "action": 1, "reward": 3},
]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))
FORMS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-1", "\u22121"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252 title": ("Kühler, Halle 3\nExported:;today\n\n" + GERMAN).encode("cp1252"),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,,,\n"),
    "header case": CLEAN.replace(HEADER, HEADER.upper().replace("_", " ").replace(",", " , ")),
    "units and totals": CLEAN.replace("done\n", "done\n,,°C,bar,,,\n") + "Total,1,1243,28,3,4.5,\n",
    "trailing separators": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "shuffled": "\n".join([HEADER, *(ROWS[at] for at in (3, 0, 2, 1))]),
    "two files joined": "\n".join([HEADER, *ROWS[:3], HEADER, *ROWS[2:]]),
    "ids as floats": CLEAN.replace("\n1,1,", "\n1.0,1.0,"),
    "vectors in cells": "episode,step,obs,action,reward,done\n"
    + "\n".join('{},{},"[{}, {}]",{},{},{}'.format(*row.split(",")) for row in ROWS),
    "JSON Lines": JSON_LINES,
    "JSON with a comment": "// night shift\n" + JSON_LINES.replace("1234.5", '"1234.5"'),
    "JSON array": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_episodes(logs, form):
    assert story(logs.read(FORMS[form])) == STORY


@pytest.mark.parametrize("content", [GERMAN, JSON_LINES], ids=["csv", "json"])
def test_a_file_read_in_many_blocks_and_groups_gives_the_same(logs, monkeypatch, content):
    monkeypatch.setattr(table, "BLOCK_CHARACTERS", 60)
    monkeypatch.setattr("replaylake.formats.logs.json_lines.BLOCK_CHARACTERS", 60)
    monkeypatch.setattr("replaylake.formats.logs.loading.GROUP_BYTES", 1)
    assert story(logs.read(content)) == STORY


def test_parquet_with_list_columns(logs):
    pl.DataFrame(RECORDS, strict=False).write_parquet(logs.folder / "log.parquet")
    assert story(logs.take("log.parquet")) == STORY


def test_a_workbook_keeps_every_digit_and_its_row_numbers(logs):
    with xlsxwriter.Workbook(logs.folder / "log.xlsx", {"default_date_format": "dd.mm.yy hh:mm"}) as book:
        book.add_worksheet("About").write(0, 0, "Chiller export")
        sheet = book.add_worksheet("Data")
        sheet.write_row(2, 1, ["Time", "Obs", "Action"])
        for minute, value in enumerate([0.1234567890123456, 1e-12, "Bad", 3]):
            sheet.write_row(3 + minute, 1, [datetime(2024, 1, 2, 0, minute), value, 0.5])
    imported = logs.take("log.xlsx")
    assert sensors(imported) == [[0.1234567890123456, 1e-12], [3]]
    assert skipped(imported) == [(6, 6, "Obs is not a number")]


def test_a_workbook_with_a_far_stray_cell_is_refused(logs):
    with xlsxwriter.Workbook(logs.folder / "log.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["obs", 1])
        sheet.write("XFD1048576", "x")
    with pytest.raises(DataError, match="reaches to XFD1048576"):
        logs.take("log.xlsx")


def test_vectors_keep_their_points_beside_decimal_commas(logs):
    assert story(logs.read("obs;reward\n[1.5, 2.5];0,25\n")) == [([1.5], None, [0.25], "open")]


def test_a_space_goes_from_before_a_quoted_cell_and_stays_inside_one(logs):
    content = 'x,note,y\n1, "a, ""b"", c",0\n"2","d, ", "1"\n3,5" pipe, "2"\n'
    (episode,) = logs.read(content, "observation: [x, y]\ninfos: note").dataset.episodes()
    assert episode.infos["note"].tolist() == ['a, "b", c', "d,", '5" pipe']
    assert episode.observations.tolist() == [[1, 0], [2, 1], [3, 2]]


def test_skips_name_the_line_in_the_file(logs):
    content = 'Title\nobs,action,note\n1,0,"two\nlines"\n\nBad,1,x\n,1,x\n4,1,5" pipe\n5,1,x,y\n6,0,x\n7'
    imported = logs.read(content)
    assert sensors(imported) == [[1], [4], [6]]
    assert sorted(skipped(imported)) == [
        (5, 5, "blank"),
        (6, 6, "obs is not a number"),
        (7, 7, "no value for obs"),
        (9, 9, "more cells than the header"),
        (11, 11, "fewer cells than the header"),
    ]
    assert imported.notes.counts["rows skipped: obs is not a number"] == 1


def test_a_half_written_json_line_is_skipped(logs):
    imported = logs.read(JSON_LINES[:-20], name="log.jsonl")
    assert sensors(imported) == [[1.5, 2.5], [1234.5]]
    assert skipped(imported) == [(4, 4, "not a JSON object")]


def test_numbered_columns_go_in_number_order_and_named_ones_follow_the_dataset(logs):
    names = logs.read("obs_10,obs_2,obs_x,obs_a\n1,2,3,4\n").dataset.schema.observation_space.names
    assert names == ("obs_2", "obs_10", "obs_x", "obs_a")
    dataset = logs.read("OBS_A,obs_x,obs_2,obs_10\n40,30,20,10\n", name="next.csv").dataset
    assert sorted(e.observations.tolist() for e in dataset.episodes()) == [[[2, 1, 3, 4]], [[20, 10, 30, 40]]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2.5", "NaN"), "log.csv, line 3: obs_0 is NaN or infinite"),
        (CLEAN.replace("7,0,-1", "7,nan,-1").replace("\n0,1,", "\n1,-1,"), "line 3: action is NaN"),
        (JSON_LINES.replace("2.5", "Infinity"), "line 2: obs.0 is NaN or infinite"),
        ("obs;action\n1,234;0\n", "line 2: the comma in '1,234' may mark decimals or thousands"),
        ("time,obs\n01/02/2024 10:00,1\n", "the day or the month may come first"),
        ("pressure,valve\n1,2\n", "needs a spec. Its columns are pressure, valve"),
        ("obs,obs,action\n1,2,0\n", "more than one column called 'obs'"),
        ("obs,action\nBad,1\n", "No row of log.csv makes a step.*line 2: obs is not a number"),
        (HEADER + "\n", "no rows of data"),
        (json.dumps(RECORDS)[:-9], "not a whole JSON array"),
        ('{"obs":' + "[" * 5000 + "]" * 5000 + "}", "over 32 levels"),
        (json.dumps({"obs": [0] * 10_001}), "over 10,000 values"),
    ],
    ids=range(12),
)
def test_refusals_name_the_cause_and_store_nothing(logs, content, message):
    with pytest.raises(DataError, match=message):
        logs.read(content)
    assert "log" not in logs.lake


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_are_read_exactly_with_either_decimal_mark(values):
    assert as_numbers(pl.Series([f" {value!r} " for value in values]), ".").to_list() == values
    assert as_numbers(pl.Series([repr(value).replace(".", ",") for value in values]), ",").to_list() == values
