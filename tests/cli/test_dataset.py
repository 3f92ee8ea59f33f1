import json

import duckdb
import numpy as np
import pytest

from replaylake.cli import main
from replaylake.core.spaces import Box, Discrete
from replaylake.lake import Lake
from tests.lake.counting import SCHEMA, add, counting


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAYLAKE_HOME", str(tmp_path))
    monkeypatch.delenv("REPLAYLAKE_LAKE", raising=False)
    return tmp_path / "datasets" / "lake"


@pytest.fixture
def lake(root):
    return Lake(root)


@pytest.fixture
def dataset(capsys, root):
    def run(*arguments, code=0):
        assert main(["dataset", *map(str, arguments), "--json"]) == code
        printed = capsys.readouterr()
        return printed.err if code == 2 else json.loads(printed.out)

    return run


def test_an_empty_project_lists_nothing_and_stays_empty(dataset, tmp_path):
    assert dataset("ls") == {"datasets": []}
    assert dataset("verify")["ok"]
    assert dataset("gc")["files"] == []
    assert "no dataset 'absent'" in dataset("show", "absent", code=2)
    assert "no dataset 'absent'" in dataset("select", "absent", "--into", "x", code=2)
    assert "--grace" in dataset("gc", "--grace", "soon", code=2)
    assert list(tmp_path.iterdir()) == []


def test_a_session_of_dataset_work(dataset, lake, tmp_path):
    first = add(lake, range(10))
    dataset("tag", "data", "v1")
    head = add(lake, range(10, 20))
    shown = dataset("show", "data@v1")
    keys = ("version", "episodes", "steps", "mean_return", "terminated", "truncated")
    assert [shown[key] for key in keys] == [first.version, 10, 23, 10.6, 5, 5]
    assert [(row["episodes"], row["tags"]) for row in dataset("log", "data")["commits"]] == [
        (20, []),
        (10, ["v1"]),
    ]
    assert dataset("diff", "data@v1", "data")["added"] == 10
    assert dataset("select", "data", "--where", "length = 4", "--top", 0.4, "--into", "best")["episodes"] == 2
    dataset("split", "data", "--holdout", 0.3)
    assert dataset("merge", "data-train", "data-test", "--into", "again")["version"] == head.version
    assert duckdb.sql(dataset("sql", "best")["sql"]).pl()["reward"].unique().sort().to_list() == [15, 19]
    dataset("snapshot", "data@v1", tmp_path / "copy")
    assert dataset("show", tmp_path / "copy") == shown
    assert dataset("compact", "data")["datasets"][0]["shards_after"] == 1
    dataset("tag", "data", "v1", "--delete")
    assert dataset("gc", "--grace", 0, "--dry-run")["versions"] == [first.ref]
    assert [row["name"] for row in dataset("ls")["datasets"]] == [
        "again",
        "best",
        "data",
        "data-test",
        "data-train",
    ]


def test_episodes_lists_labels_of_any_name(dataset, lake, tmp_path):
    tags = {"number": 1, "tag/number": 2, "__row__": 3, "^a$": 4}
    add(lake, [0], tags=[tags], infos={"*": np.array([5]), "^b$": np.array([6])})
    (row,) = dataset("episodes", "data", "--where", "__row__ = 3")["episodes"]
    assert (row["number"], sorted(list(row.values())[12:])) == (0, [1, 2, 3, 4, 5, 6])
    dataset("episodes", "data", "--out", tmp_path / "episodes.csv")
    dataset("show", "data", "--html")


def test_show_warns_unless_it_is_to_be_quick(dataset, lake, capsys):
    add(lake, [0], task="Lift")
    add(lake, [1], task="lift")
    assert main(["dataset", "show", "data"]) == 0
    assert "Warning: The values 'Lift', 'lift' of task differ only in case" in capsys.readouterr().out
    assert "warnings" not in dataset("show", "data", "--quick")


def test_damage_is_printed_and_exits_with_1(root, capsys):
    ref = add(Lake(root), [0]).ref
    (shard,) = (root / "steps").iterdir()
    shard.unlink()
    assert main(["dataset", "verify", "data"]) == 1
    assert f"missing: {shard}\n  affects {ref}" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["ls", "show data", "log data", "diff data data", "compact"])
def test_commands_print_for_people_too(lake, capsys, command):
    add(lake, range(1234))
    assert main(["dataset", *command.split()]) == 0
    assert ("shards" if command == "compact" else "1,234") in capsys.readouterr().out


def test_the_page_warns_and_keeps_text_as_text(dataset, lake, tmp_path):
    spaces = {
        "observation_space": Box.of([2], low=0, high=0.5, names=("<b>stuck</b>", "step")),
        "action_space": Discrete(n=4, labels=("off", "low", "high", "purge")),
    }
    observations = np.array([[0, 0], [0, 1]] * 2, np.float32)
    batch = counting([1, 5], observations={"": observations}, task="<script>")
    lake.append("plant", SCHEMA.model_copy(update=spaces), [batch])
    assert dataset("show", "plant", "--html")["warnings"] == [
        "Constant on every step: <b>stuck</b>.",
        "observation lies outside its declared bounds on 2 steps.",
        "action never takes high, purge, so a policy has no support there.",
    ]
    page = (tmp_path / "reports" / "dataset-plant.html").read_text()
    assert "&lt;b&gt;stuck" in page
    assert "<script>" not in page
    assert page.count("<img") == 2
