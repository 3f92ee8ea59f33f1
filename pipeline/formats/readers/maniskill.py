"""ManiSkill's trajectories: a group `traj_N` for each episode, and the env and seeds in JSON beside it."""

import json
from collections.abc import Iterator

from ...core.episodes import EpisodeBatch
from ..arrays import is_sized, members, required
from ..base import Notes, Request, Source
from ..containers import hdf5
from ..errors import errors_at
from ..named_arrays import NamedArrays, to_batches


def detect(source: Source) -> bool:
    if not hdf5.has(source):
        return False
    with hdf5.open_file(source.path) as root:
        groups = [root[f"traj_{number}"] for number in root.numbered("traj_")[:1]]
        return any(
            isinstance(group, hdf5.Hdf5Group) and {"success", "env_states"} & {*group} for group in groups
        )


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with hdf5.open_file(source.path) as root:
        yield from to_batches(_episodes(root, source, request.notes), request)


def _episodes(root: hdf5.Hdf5Group, source: Source, notes: Notes) -> Iterator[NamedArrays]:
    with errors_at(f"the JSON beside {source.name}"):
        beside = source.path.with_suffix(".json")
        described = json.loads(beside.read_bytes()) if beside.is_file() else {}
        task = described.get("env_info", {}).get("env_id")
        seeds = {each["episode_id"]: each.get("episode_seed") for each in described.get("episodes", ())}
    for number in root.numbered("traj_"):
        with errors_at(f"{source.name}, traj_{number}"):
            arrays = dict(root[f"traj_{number}"])
            if not members(arrays.get("obs", {}), "obs"):
                notes.say("There is no `obs`, so the simulator's `env_states` serve as the observations.")
                arrays["obs"] = required(arrays, "env_states")
                del arrays["env_states"]
            # A demonstration goes on after a success or a time-out is flagged, so only its last row counts.
            for flag in arrays.keys() & {"terminated", "truncated"}:
                arrays[flag] = arrays[flag][:][-1:].any()
            succeeded = arrays.get("success")
            tags = {"success": bool(succeeded[:][-1:].any())} if succeeded and is_sized(succeeded) else {}
        yield NamedArrays(arrays, source, number, task, seeds.get(number), tags)
