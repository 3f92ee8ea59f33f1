"""What RLlib records by default: in each row of a Parquet file, the state of an episode in msgpack."""

from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from ..arrays import Leaves, as_array, members, take, tensors
from ..errors import MalformedError

COLUMN = "item"


def holds_episodes(schema: pa.Schema) -> bool:
    return schema.names == [COLUMN] and schema.types[0] in (pa.binary(), pa.large_binary())


def sample_batches(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield each row, an episode or a chunk of one, with the columns of RLlib's sample batches."""
    for cell in table[COLUMN]:
        state = msgpack.unpackb(cell.as_py(), object_hook=_array, strict_map_key=False)
        if "agent_episodes" in state:
            raise MalformedError(
                "it holds episodes of several agents, which are read only as sample batches."
            )
        if not (rows := len(rewards := _after_lookback(state["rewards"]))):
            continue
        observations = tensors(_after_lookback(state["observations"]), "observations", rows + 1)
        last = np.arange(rows) == rows - 1
        outputs = state.get("extra_model_outputs") or {}
        yield {name: _after_lookback(buffer) for name, buffer in outputs.items() if buffer} | {
            "obs": Leaves(take(observations, slice(-1))),
            "new_obs": Leaves(take(observations, slice(1, None))),
            "actions": _after_lookback(state["actions"]),
            "rewards": rewards,
            "terminateds": last & bool(state["is_terminated"]),
            "truncateds": last & bool(state["is_truncated"]),
            "eps_id": [state["id_"]] * rows,
            "t": state["t_started"] + np.arange(rows),
        }


def _after_lookback(buffer: dict[str, Any]) -> Any:
    """A chunk repeats some steps of the one before. Once finalized, a list stands for a Tuple of arrays."""
    data = buffer["data"]
    data = tuple(data) if buffer["finalized"] and isinstance(data, list) else data
    found = {
        path: as_array(leaf, "a column")[buffer["lookback"] :]
        for path, leaf in members(data, "a column").items()
    }
    return found.get("", Leaves(found))


def _array(value: dict[Any, Any]) -> Any:
    """Decode msgpack-numpy's arrays. Its own decoder would unpickle an array of objects."""
    if b"nd" not in value:
        return value
    if value.get(b"kind") or np.dtype(value[b"type"]).kind not in "biuf":
        return None
    numbers = np.frombuffer(value[b"data"], value[b"type"])
    return numbers.reshape(value[b"shape"]) if value[b"nd"] else numbers[0]
