"""robomimic's HDF5 files, with the raw robosuite recordings and Isaac Lab's variant that share the layout."""

import json
from collections.abc import Iterator
from typing import Any

from ...core.episodes import EpisodeBatch, Tag
from ..arrays import required, vector
from ..base import Notes, Request, Source
from ..containers import hdf5
from ..containers.hdf5 import Hdf5Group
from ..errors import errors_at
from ..named_arrays import NamedArrays, to_batches


def detect(source: Source) -> bool:
    if not hdf5.has(source, "data"):
        return False
    with hdf5.open_file(source.path) as root:
        return isinstance(data := root["data"], Hdf5Group) and bool(data.numbered("demo_"))


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with hdf5.open_file(source.path) as root:
        yield from to_batches(demonstrations(root, source, request.notes), request)


def demonstrations(root: Hdf5Group, source: Source, notes: Notes) -> Iterator[NamedArrays]:
    data = required(root, "data")
    task = json.loads(data.attribute("env_args") or "{}").get("env_name") or data.attribute("env")
    splits = {name: set(demos[:].tolist()) for name, demos in root.get("mask", {}).items()}
    for number in data.numbered("demo_"):
        name = f"demo_{number}"
        with errors_at(f"{source.name}, {name}"):
            tags: dict[str, Tag] = {f"mask_{split}": name in demos for split, demos in splits.items()}
            if (success := data[name].attribute("success")) is not None:
                tags["success"] = bool(success)
            arrays = _arrays(data[name], notes)
        yield NamedArrays(arrays, source, number, str(task) if task else None, tags=tags)


def _arrays(demo: Hdf5Group, notes: Notes) -> dict[str, Any]:
    arrays = {name: demo[name] for name in ("obs", "next_obs", "actions", "rewards") if name in demo}
    infos = {name: demo[name] for name in demo if name not in arrays}
    if "obs" not in demo:
        notes.say("There is no `obs`, so the simulator's `states` serve as the observations.")
        arrays["obs"] = {"states": required(infos, "states")}
        del infos["states"]
    # `dones` may mark every successful step, so it never cuts a demonstration.
    terminated = "dones" in demo and vector(demo["dones"], "dones")[-1:].any()
    return arrays | {"terminated": terminated, "truncated": False, "infos": infos}
