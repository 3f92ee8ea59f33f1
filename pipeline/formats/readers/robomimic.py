"""robomimic's HDF5 files, with the raw robosuite recordings and Isaac Lab's variant that share the layout."""

import json
from collections.abc import Iterator
from dataclasses import replace

from ...core.episodes import EpisodeBatch, Tag
from ..arrays import flags, next_tensors, required, row_count, step_infos, take, tensors, vector
from ..base import Notes, Request, Source
from ..containers import hdf5
from ..containers.hdf5 import Hdf5Group
from ..episodes import FileEpisode, batched
from ..errors import errors_at

_WHOLE = slice(None)


def detect(source: Source) -> bool:
    if not hdf5.has(source, "data"):
        return False
    with hdf5.open_file(source.path) as root:
        return isinstance(data := root["data"], Hdf5Group) and bool(data.numbered("demo_"))


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with hdf5.open_file(source.path) as root:
        yield from batched(_episodes(root, source, request.notes), request.notes)


def _episodes(root: Hdf5Group, source: Source, notes: Notes) -> Iterator[FileEpisode]:
    data = required(root, "data")
    task = json.loads(data.attribute("env_args") or "{}").get("env_name") or data.attribute("env")
    splits = {name: set(demos[:].tolist()) for name, demos in root.get("mask", {}).items()}
    for number in data.numbered("demo_"):
        name = f"demo_{number}"
        with errors_at(f"{source.name}, {name}"):
            tags: dict[str, Tag] = {f"mask_{split}": name in demos for split, demos in splits.items()}
            if (success := data[name].attribute("success")) is not None:
                tags["success"] = bool(success)
            episode = _episode(data[name], source, number, notes)
        yield replace(episode, tags=tags, task=str(task) if task else None)


def _episode(demo: Hdf5Group, source: Source, number: int, notes: Notes) -> FileEpisode:
    actions = tensors(required(demo, "actions"), "actions")
    rows = row_count(actions)
    if "obs" not in demo:
        notes.say("There is no `obs`, so the simulator's `states` serve as the observations.")
    seen = "obs" if "obs" in demo else "states"
    observations = tensors(demo["obs"] if seen == "obs" else {seen: required(demo, seen)}, "obs", rows)
    used = (seen, "next_obs", "actions", "rewards")
    infos = step_infos({name: demo[name] for name in demo if name not in used}, rows, notes)
    episode = FileEpisode(
        source=source,
        position=number,
        observations=take(observations, _WHOLE),
        actions=take(actions, _WHOLE),
        rewards=vector(demo["rewards"], "rewards", rows) if "rewards" in demo else None,
        # `dones` may mark every successful step, so it never cuts a demonstration.
        terminated=bool(flags(demo.get("dones"), "dones", rows)[-1:].any()),
        infos=take(infos, _WHOLE),
    )
    following = next_tensors(demo.get("next_obs"), observations)
    return episode.followed_by(following and take(following, _WHOLE), notes)
