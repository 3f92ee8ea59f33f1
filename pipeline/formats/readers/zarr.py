"""Zarr replay buffers, as Diffusion Policy writes them: flat arrays in `data`, and `meta/episode_ends`."""

from collections.abc import Iterator

from ...core.episodes import EpisodeBatch
from ..base import Request, Source
from ..containers import zarr_groups
from ..containers.zarr_groups import is_group as detect
from ..layouts import find_runs
from ..named_arrays import to_batches
from ..roles import array_roles, role_of

__all__ = ["detect", "read_file"]


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    content = zarr_groups.load(source.path)
    data = content.get("data")
    if isinstance(data, dict) and not request.spec.observation:
        roles = array_roles(tuple(data))
        sensors = {name: data[name] for name in data if role_of(name) is None}
        if "action" in roles and "observation" not in roles and sensors:  # a robot's go by their own names
            content["data"] = {name: data[name] for name in data if name not in sensors} | {"obs": sensors}
    return to_batches(find_runs(content, source, request), request)
