"""Wrong arguments, absurd sizes and odd names give a ReplaylakeError or the right result."""

import inspect
from contextlib import suppress
from datetime import timedelta

import duckdb
import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError, ReplaylakeError
from replaylake.core.spaces import Box, Discrete
from replaylake.lake import Lake

from .counting import SCHEMA, add, counting, files_of, numbers_in

SPACES = {"observation_space": Box.of([2]), "action_space": Discrete(n=4)}
WRONG = [None, -1, float("nan"), 10**30, "", b"x", ["a", None], {1: object()}, np.zeros((2, 2)), object()]


def right_calls(lake, folder):
    """Return a function and arguments that work, for each public function."""
    dataset, recorder = lake.open("data"), lake.recorder("recorded", **SPACES)
    appending = {"name": "new", "schema": SCHEMA, "batches": [counting([0])]}
    return [
        (Lake, {"location": folder}),
        *((getattr(lake, name), {"name": "data"}) for name in ("log", "tags", "pins", "compact")),
        *((getattr(lake, name), {"ref": "data"}) for name in ("open", "verify")),
        (lake.append, appending),
        (lake.store_transformed, appending | {"parents": [], "details": dict}),
        (lake.has_key, {"name": "data", "key": "k"}),
        (lake.recorder, {"name": "recorded", **SPACES}),
        (lake.select, {"ref": "data", "into": "some"}),
        (lake.merge, {"refs": ["data"], "into": "all"}),
        (lake.adopt, {"name": "copy", "dataset": dataset}),
        (lake.split, {"ref": "data", "into": ("x", "y"), "holdout": 0.5}),
        (lake.diff, {"old": "data", "new": "data"}),
        (lake.tag, {"ref": "data", "tag": "v1"}),
        (lake.untag, {"name": "data", "tag": "v1"}),
        (lake.pin, {"dataset": "data", "holder": "me"}),
        (lake.gc, {}),
        *((getattr(dataset, name), {}) for name in ("batches", "transitions", "to_d4rl", "torch")),
        (dataset.snapshot, {"path": folder / "copy"}),
        (recorder.episode, {"observation": [0, 0]}),
        (recorder.episode([0, 0]).step, {"action": 1, "reward": 0, "next_observation": [0, 0]}),
        (recorder.episode([0, 0]).end, {}),
    ]


@pytest.mark.filterwarnings("ignore:The info")
def test_no_wrong_argument_of_a_public_function_gives_a_raw_exception(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add(lake, range(8))
    calls, raw = right_calls(lake, tmp_path), []
    for function, right in calls:
        function(**right)
        for name in inspect.signature(function).parameters:
            for value in WRONG:
                try:
                    with suppress(ReplaylakeError):
                        result = function(**right | {name: value})
                        list(result) if inspect.isgenerator(result) else None
                except Exception as error:
                    raw.append(f"{function.__name__}({name}={value!r}): {error!r:.100}")
    assert not raw, "\n".join(raw)
    assert numbers_in(lake.open("data")) == list(range(8))
    with_arguments = {
        name
        for owner in (lake, lake.open("data"))
        for name, member in inspect.getmembers(owner, inspect.ismethod)
        if name[0] != "_" and inspect.signature(member).parameters
    }
    assert with_arguments - {function.__name__ for function, _ in calls} == {"lease", "from_arrays"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda lake: lake.split("data", into="feat"),
            r"Lake.split: into must be a list of 2 \(each text\), got 'feat'",
        ),
        (lambda lake: lake.split("data", into=("a", "b", "c")), "into must be a list of 2"),
        (lambda lake: lake.merge("data", into="all"), "refs must be a list"),
        (lambda lake: lake.append("new", None, []), "Lake.append: schema must be a Schema, got None"),
        (lambda lake: lake.append("new", SCHEMA, counting([0])), "batches must be a list"),
        (lambda lake: lake.append("new", SCHEMA, [counting([0])], details={"x": {1}}), "JSON"),
        (lambda lake: lake.gc(grace=7), "grace must be a datetime.timedelta, got 7"),
        (lambda lake: lake.gc(dry_run="no"), "dry_run must be True or False"),
        (lambda lake: lake.lease(3), "refs must be"),
        (lambda lake: lake.open("data").batches("abc"), "ids must be a list"),
        (lambda lake: lake.open("data").torch(10**12), "has from 1 to"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(lake, root, call, message):
    add(lake, range(8))
    before = files_of(root)
    with pytest.raises(ConfigError, match=message):
        call(lake)
    assert files_of(root) == before


def test_numpys_values_and_other_collections_are_taken(lake):
    add(lake, range(8))
    assert numbers_in(lake.select("data", into="a", exclude=np.arange(6), top=np.float32(0.5))) == [7]
    assert len(lake.select("data", into="b", exclude=np.int64(0))) == 7
    assert len(lake.merge({"a", "b"}, into="c")) == 7
    assert sum(map(len, lake.split("data", into=["d", "e"], holdout=np.float64(0.5), seed=np.int64(1)))) == 8
    assert lake.gc(grace=timedelta.max, dry_run=np.True_).files == []
    assert lake.recorder("f", **SPACES, env="Pendulum-v1").schema.env.id == "Pendulum-v1"


@pytest.mark.parametrize(
    "space", [Box.of([10**6, 10**6]), Discrete(n=10**30), Discrete(n=300, dtype="uint8")]
)
def test_a_space_that_cannot_be_stored_is_refused_at_once(lake, space):
    with pytest.raises(DataError, match=r"over the limit|cannot hold"):
        lake.recorder("data", observation_space=space, action_space=None)


ODD = [
    "*",
    "^.*$",
    "__row__",
    "number",
    "tag/number",
    "id",
    "tag/id",
    "info/id",
    "a",
    "a.list",
    "a.b",
    " ",
    'é"\n',
]


def test_labels_may_have_any_name(lake):
    tags = {name: at for at, name in enumerate(ODD)}
    infos = {name: np.full(2, 100 + at) for at, name in enumerate(ODD)} | {"a": np.ones((2, 3))}
    lake.append("data", SCHEMA, [counting([1], tags=[tags], infos=infos)])
    dataset = lake.append("data", SCHEMA, [counting([5], tags=[tags], infos=infos)]).dataset
    lake.compact("data")
    table = dataset.table()
    labels = table.row(0)[11:]
    assert sorted(labels) == [*tags.values(), *(100 + at for at, name in enumerate(ODD) if name != "a")]
    for name, value in zip(table.columns[11:], labels, strict=True):
        quoted = name.replace('"', '""')
        assert len(lake.select("data", into="found", where=f'"{quoted}" = {value}')) == 2
    episode = next(dataset.episodes())
    assert episode.tags == tags
    assert {name: rows.tolist() for name, rows in episode.infos.items()} == {
        n: r.tolist() for n, r in infos.items()
    }
    assert (
        dataset.scan().collect().shape == duckdb.sql(dataset.duckdb_query()).pl().shape == (4, 7 + len(ODD))
    )
    assert (dataset.check(), lake.verify().problems) == ([], [])


@pytest.mark.parametrize("name", ["a\0b", "\udc80"])
def test_a_name_that_parquet_cannot_hold_is_refused_or_left_out(lake, name):
    with pytest.raises(DataError, match="cannot name an info"):
        add(lake, [0], infos={name: np.ones(1)})
    with lake.recorder("data", **SPACES) as recorder, pytest.warns(match="left out"):
        recorder.episode([0, 0]).step(0, 1, [0, 0], True, info={name: 1, "sound": 2})
    assert list(next(lake.open("data").episodes()).infos) == ["sound"]
