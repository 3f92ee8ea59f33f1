import csv

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from replaylake.core.episodes import EpisodeBatch
from replaylake.core.schema import Schema
from replaylake.core.spaces import Box, Dict, Discrete, MultiBinary, Tuple, leaves
from tests.formats.logs.helpers import Logs

NESTED = Dict(
    members={
        "=cmd, a/b": Box.of([2, 3], "float32"),
        "camera": Box.of([2, 2], "uint8", 0, 255),
        "rest": Tuple(
            members=(
                Box.of([], "int64"),
                MultiBinary(shape=(2,)),
                Box.of([1], "bool"),
                Box.of([1], "float16"),
            )
        ),
    }
)


def stored(logs, space, action_space, **fields):
    random = np.random.default_rng(0)

    def values(space, rows):
        drawn = {}
        for path, leaf in leaves(space).items():
            scale = (
                {"int64": 2**62, "uint8": 255, "int8": 2}.get(leaf.dtype, 1) if leaf.kind != "discrete" else 2
            )
            drawn[path] = (random.random((rows, *leaf.shape)) * scale).astype(leaf.dtype)
        return drawn

    finals = values(space, 2)
    for array in finals.values():
        array[1] = 0
    batch = EpisodeBatch(
        lengths=np.array([2, 1]),
        observations=values(space, 3),
        actions=action_space and values(action_space, 3),
        rewards=action_space and random.normal(size=3).astype("float32"),
        terminated=np.array([True, False]),
        truncated=np.array([True, False]),
        final_observations=finals,
        has_final_observation=np.array([True, False]),
        origins=["run/9", "run/10"],
        **fields,
    )
    schema = Schema(
        observation_space=space, action_space=action_space, reward_dtype=action_space and "float32"
    )
    return logs.lake.append("data", schema, [batch], operation="test").dataset


def test_nested_spaces_infos_and_labels_return_bit_for_bit(logs):
    dataset = stored(
        logs,
        NESTED,
        Discrete(n=3, labels=("off", "low", "high")),
        infos={"ok": np.ma.masked_array([True, False, True], [0, 1, 0]), "pose": np.array([[1, np.nan]] * 3)},
        seeds=[2**64 - 1, None],
        tags=[{"rig": "left", "trial": 3, "good": True, "load": 1.0}, {}],
        task="pick",
        behaviour="expert",
    )
    again = logs.round_trip(dataset)
    assert (again.version, again.schema) == (dataset.version, dataset.schema)
    np.testing.assert_equal(again.transitions().observations, dataset.transitions().observations)


def test_observations_alone_return(logs):
    dataset = stored(logs, Discrete(n=2), None)
    assert logs.round_trip(dataset).version == dataset.version


@settings(max_examples=5)
@given(st.lists(st.text("=+-@'\t\r\n\", ;[]a1é", max_size=6), min_size=3, max_size=3))
@example(["a,", 'a, "b"', ", "])
def test_text_returns_and_is_never_a_formula(tmp_path_factory, texts):
    logs = Logs(tmp_path_factory.mktemp("logs"))
    dataset = stored(logs, Box.of([1]), Discrete(n=2), infos={"=note": np.array(texts)}, task="=SUM(A1)")
    again = logs.round_trip(dataset)
    assert [text for episode in again.episodes() for text in episode.infos["=note"]] == texts
    assert again.summary().tasks == ["=SUM(A1)"]
    with (logs.folder / "export.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    cells = [*rows[0], *(row[name] for row in rows for name in ("task", "info/%3Dnote"))]
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in cells)
