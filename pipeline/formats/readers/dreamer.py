"""The npz episodes of Dreamer, ExORL and DrQ: a row for the reset, then one for what each action led to."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...core.episodes import EpisodeBatch
from ..arrays import vector
from ..base import Request, Source
from ..containers import npy
from ..layouts import find_runs
from ..named_arrays import to_batches

_READ = ("action", "reward", "is_first", "is_last", "is_terminal", "discount", "id", "stepid")
_INFOS = r"reset|physics|logprob|consec|log[_/].*|deter|stoch"


def detect(source: Source) -> bool:
    names = npy.npz_names(source)
    is_transitions = any(name.startswith(("next", "done")) for name in names)
    return {"action", "reward"} <= names and bool(names & {"is_first", "discount"}) and not is_transitions


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    with npy.open_npz(source.path) as stored:
        yield from to_batches(find_runs(_aligned(stored), source, request), request)


def _aligned(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """Move each action and reward to the row of the observation that the action was taken from."""
    rewards, actions = vector(stored["reward"], "reward"), stored["action"][:]
    starts = vector(stored.get("is_first", np.arange(len(rewards)) == 0), "is_first") != 0
    # DreamerV3's chunks, whose steps have ids, keep an action on the row that it is taken from already.
    is_shifted = not (stored.keys() & {"id", "stepid"} or actions[starts].any())
    if rewards[starts].any() or not (is_shifted or "is_first" in stored):
        return stored  # the same names, but no filler on the first row
    last = np.append(starts[1:], True)
    others = [name for name in stored if name not in _READ]
    observed = (
        ["observation"] if "observation" in stored else [n for n in others if not re.fullmatch(_INFOS, n)]
    )
    return {name: stored[name] for name in ("is_terminal", "discount") if name in stored} | {
        "observations": {name: stored[name] for name in observed} if observed[1:] else stored[observed[0]],
        "actions": np.roll(actions, -1, axis=0) if is_shifted else actions,
        "rewards": np.roll(rewards, -1),
        "is_last": last,
        "done": stored.get("is_last", last),
        "infos": {name: stored[name] for name in others if name not in observed},
    }
