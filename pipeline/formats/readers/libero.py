"""LIBERO's demonstrations: robomimic's layout, but each observation follows the action on its row."""

import json
from collections.abc import Iterator
from dataclasses import replace

from ...core.episodes import EpisodeBatch
from ..arrays import Leaves, per_step, take, vector
from ..base import Request, Source
from ..containers import hdf5
from ..named_arrays import NamedArrays, to_batches
from . import robomimic


def detect(source: Source) -> bool:
    if not robomimic.detect(source):
        return False
    with hdf5.open_file(source.path) as root:
        data = root["data"]
        # The raw recordings have the same attributes, but only states, which come before their actions.
        has_observations = "obs" in data[f"demo_{data.numbered('demo_')[0]}"]
        return has_observations and "language_instruction" in str(data.attribute("problem_info"))


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    request.notes.say(
        "LIBERO stores the observation that followed each action. Actions and rewards were moved up a row, "
        "which leaves out each demonstration's first action, as nothing shows what it was taken from."
    )
    with hdf5.open_file(source.path) as root:
        task = "".join(json.loads(root["data"].attribute("problem_info"))["language_instruction"]).strip('" ')
        runs = robomimic.demonstrations(root, source, request.notes)
        yield from to_batches((_aligned(run, task) for run in runs), request)


def _aligned(run: NamedArrays, task: str) -> NamedArrays:
    arrays = dict(run.arrays)
    infos, _ = per_step(arrays["infos"], arrays["actions"].shape[0])
    arrays |= {"actions": arrays["actions"][1:], "infos": Leaves(take(infos, slice(1, None)))}
    if "rewards" in arrays:
        arrays["rewards"] = vector(arrays["rewards"], "rewards")[1:]
    return replace(run, arrays=arrays, task=task)
