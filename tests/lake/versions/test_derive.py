import polars as pl
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.core.files import remove
from replaylake.core.schema import EnvSpec
from replaylake.core.spaces import Discrete
from replaylake.lake import Lake
from replaylake.lake.query import sql
from tests.lake.counting import SCHEMA, add, counting, files_of, numbers_in


def test_select_and_merge_copy_no_steps(lake, root):
    whole = add(lake, range(10), tags=[{"rig": "left" if number < 4 else "right"} for number in range(10)])
    steps = files_of(root / "steps")
    assert numbers_in(lake.select("data", into="a", where="rig = 'left' OR episode_return > 20")) == [
        0,
        1,
        2,
        3,
        7,
    ]
    assert numbers_in(lake.select("data", into="b", where="rig = 'right'")) == [4, 5, 6, 7, 8, 9]
    assert lake.merge(["b", "a"], into="both").version == whole.version
    assert files_of(root / "steps") == steps


def test_the_top_fraction_is_taken_after_the_filter(lake):
    add(lake, range(10))
    assert numbers_in(lake.select("data", into="top", top=0.3)) == [6, 7, 9]
    assert numbers_in(lake.select("data", into="top", where="terminated", top=0.4)) == [6, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "lenght > 1"}, "Did you mean 'length'"),
        ({"where": "length + 1"}, "true or false"),
        ({"where": "length > 99"}, "None of the 3"),
        ({"where": "origin > 1"}, "cannot be computed"),
        ({"top": 10}, "at most 1"),
    ],
)
def test_a_bad_selection_makes_no_dataset(lake, options, message):
    add(lake, range(3))
    with pytest.raises(ConfigError, match=message):
        lake.select("data", into="bad", **options)
    assert lake.names() == ["data"]


def test_a_merge_keeps_only_an_env_that_holds_for_all(lake):
    for number, name in enumerate("AB"):
        lake.append(name, SCHEMA.model_copy(update={"env": EnvSpec(id=name)}), [counting([number])])
    assert lake.merge(["A", "A"], into="same").schema.env.id == "A"
    assert lake.merge(["A", "B"], into="mixed").schema.env is None
    lake.append("C", SCHEMA.model_copy(update={"action_space": Discrete(n=5)}), [counting([2])])
    with pytest.raises(DataError, match=r"Discrete\(4\).*Discrete\(5\)"):
        lake.merge(["A", "C"], into="bad")


def test_a_version_from_another_lake_is_copied_in(lake, tmp_path):
    other = Lake(tmp_path / "other")
    add(other, [0])
    foreign = add(other, [1])
    other.compact("data")
    for _ in range(2):
        assert lake.adopt("ours", foreign).version == foreign.version
    remove(tmp_path / "other")
    assert numbers_in(lake.open("ours")) == [0, 1]
    assert len(lake.log("ours")) == 1


def test_a_random_split_is_stable_as_data_grows(lake):
    add(lake, range(100))
    train, test = map(numbers_in, lake.split("data", into=("train", "test"), holdout=0.3))
    assert sorted(train + test) == list(range(100))
    assert 20 <= len(test) <= 40
    add(lake, range(100, 150))
    _, grown = lake.split("data", into=("train", "test"), holdout=0.3)
    assert [number for number in numbers_in(grown) if number < 100] == test


def test_a_split_by_time_compares_instants_not_text(lake):
    times = ["2026-03-01T09:00+05:00", "2026-03-01T06:00Z", "2026-03-01T05:00Z", "2026-03-01T02:00-05:00"]
    add(lake, range(4), tags=[{"start_time": time} for time in times])
    sides = lake.split("data", into=("old", "new"), by_time=True, holdout=0.5)
    assert list(map(numbers_in, sides)) == [[0, 2], [1, 3]]
    sides = lake.split("data", into=("old", "new"), at="2026-03-01T06:00+01:00")
    assert list(map(numbers_in, sides)) == [[0], [1, 2, 3]]
    with pytest.raises(ConfigError, match="one side empty"):
        lake.split("data", into=("old", "new"), at="2027-01-01")


def test_diff_tells_added_removed_and_relabelled_apart(lake):
    change = lake.diff(add(lake, [0, 1, 2], "old"), add(lake, [1, 2, 3], "new", tags=[{}, {"x": 1}, {}]))
    origins = [rows["origin"].to_list() for rows in (change.removed, change.relabelled, change.added)]
    assert origins == [["counting/0"], ["counting/2"], ["counting/3"]]
    assert (change.unchanged, change.schema_changes) == (1, [])


STEPS = pl.DataFrame({"episode": [1, 1, 1, 2, 2], "x": [1, 2, 4, 8, 16], "lag(": list("abcd;")})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x / 2", [0.5, 1, 2, 4, 8]),
        ("1", [1] * 5),
        ("x - LAG(x)", [None, 1, 2, None, 8]),
        ("lead(abs(x), 1, 0) over ()", [2, 4, 0, 16, 0]),
        ("lag(x) + lead(x)", [None, 5, None, None, None]),
        ("SUM(x) OVER ()", [7, 7, 7, 24, 24]),
        ("x / count(*)", [1 / 3, 2 / 3, 4 / 3, 4, 8]),
        ("row_number() over ()", [1, 2, 3, 1, 2]),
        ("SUM(x) OVER (ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)", [1, 3, 6, 8, 24]),
        ("\"lag(\" IN (';', 'select')", [False] * 4 + [True]),
    ],
)
def test_windows_run_per_episode_in_row_order(text, expected):
    assert sql.evaluate(text, STEPS, what="The reward", per="episode").to_list() == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "x IN (SELECT 1)",
        "read_csv('notes.csv')",
        "x; x",
        "x --1",
        "x, x",
        "*",
        "",
        "(" * 99 + "x",
        "x+" * 999 + "x",
    ],
)
def test_only_one_modest_expression_is_run(text):
    with pytest.raises(ConfigError, match="The reward"):
        sql.evaluate(text, STEPS, what="The reward")
