"""The interface of a behaviour's trainer, and the checkpoints and episodes that it stores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from ..core.episodes import EpisodeBatch
from .network import GruWeights, NumpyNetwork

NETWORKS, BUFFER = "networks.safetensors", "buffer.safetensors"

OnStep = Callable[[int, int], None]  # done, total

_ARRAYS = ("lengths", "rewards", "terminated", "truncated", "has_final_observation")
_COLUMNS = ("observations", "actions", "final_observations")


@dataclass
class TrainingHistory:
    networks: list[NumpyNetwork]  # the checkpoints, from the untrained one on
    buffer: list[EpisodeBatch] = field(
        default_factory=list
    )  # training episodes, where the trainer keeps them
    buffered: list[int] = field(default_factory=list)  # how many of those had ended by each checkpoint

    def save(self, folder: Path) -> None:
        folder.mkdir()
        _save_networks(self.networks, folder / NETWORKS)
        if self.buffer:
            _save_buffer(self.buffer, folder / BUFFER)


class BehaviourTrainer(Protocol):
    """Built as `Class(make_env, schema, settings)`. `done` counts up to `total` in its own unit."""

    history: TrainingHistory
    done: int
    total: int

    def advance(self, until: int, on_step: OnStep) -> None:
        """Train until `done` is at least `until`, and add a checkpoint to `history`."""

    def state(self) -> dict[str, np.ndarray]:
        """Return all that the trainer needs, beside `history`, to carry on exactly."""

    def restore(self, state: dict[str, np.ndarray]) -> None: ...


def _save_networks(networks: Sequence[NumpyNetwork], path: Path) -> None:
    arrays = {"stochastic": np.array([network.stochastic for network in networks])}
    if networks[0].period:
        arrays["period"] = np.array([networks[0].period])
    if cells := [network.cell for network in networks if network.cell]:
        arrays["length"] = np.array([networks[0].length])
        arrays |= {
            f"cell/{name}": np.stack([getattr(cell, name) for cell in cells]) for name in GruWeights._fields
        }
    for depth, layers in enumerate(zip(*(network.layers for network in networks), strict=True)):
        weights, biases = zip(*layers, strict=True)
        arrays |= {f"weights/{depth}": np.stack(weights), f"biases/{depth}": np.stack(biases)}
    save_arrays(arrays, path)


def load_networks(path: Path) -> list[NumpyNetwork]:
    arrays = load_file(path)
    period = arrays.pop("period").item() if "period" in arrays else None
    length = arrays.pop("length").item() if "length" in arrays else 1
    cell = [arrays.pop(key) for name in GruWeights._fields if (key := f"cell/{name}") in arrays]
    layers = [(arrays[f"weights/{depth}"], arrays[f"biases/{depth}"]) for depth in range(len(arrays) // 2)]
    return [
        NumpyNetwork(
            [(weights[number], biases[number]) for weights, biases in layers],
            bool(stochastic),
            period,
            length,
            GruWeights(*(part[number] for part in cell)) if cell else None,
        )
        for number, stochastic in enumerate(arrays["stochastic"])
    ]


def _save_buffer(episodes: Sequence[EpisodeBatch], path: Path) -> None:
    """Keys are `episode/field/leaf`. Safetensors has no text, so that is kept as its code points."""
    arrays: dict[str, np.ndarray] = {}
    for number, episode in enumerate(episodes):
        arrays |= {f"{number}/{name}/": getattr(episode, name) for name in _ARRAYS}
        arrays[f"{number}/seeds/"] = np.array(episode.seeds)
        for name in _COLUMNS:
            arrays |= {f"{number}/{name}/{leaf}": array for leaf, array in getattr(episode, name).items()}
        for name, info in episode.infos.items():
            values = np.ma.getdata(info)
            if values.dtype.kind in "UO":
                arrays[f"{number}/texts/{name}"] = values.astype(str)[..., None].view(np.uint32)
            else:
                arrays[f"{number}/infos/{name}"] = values
            if np.ma.is_masked(info):
                arrays[f"{number}/masks/{name}"] = np.ma.getmaskarray(info)
    save_arrays(arrays, path)


def load_buffer(path: Path, origins: dict[int, str], behaviour: str) -> Iterator[EpisodeBatch]:
    """Yield the episodes whose numbers are the keys of `origins`, read one at a time."""
    with safe_open(path, "numpy") as file:
        keys = defaultdict(list)
        for key in file.offset_keys():
            keys[int(key.partition("/")[0])].append(key)
        for number, origin in origins.items():
            yield _episode(((key, file.get_tensor(key)) for key in sorted(keys[number])), origin, behaviour)


def _episode(arrays: Iterable[tuple[str, np.ndarray]], origin: str, behaviour: str) -> EpisodeBatch:
    fields: dict[str, Any] = defaultdict(dict)
    for key, array in arrays:
        _, name, leaf = key.split("/", 2)
        fields[name][leaf] = array
    infos = fields["infos"]
    infos |= {name: codes.view(f"U{codes.shape[-1]}")[..., 0] for name, codes in fields["texts"].items()}
    infos |= {name: np.ma.array(infos[name], mask=mask) for name, mask in fields["masks"].items()}
    values = {name: fields[name][""] for name in _ARRAYS} | {name: fields[name] for name in _COLUMNS}
    seeds = fields["seeds"][""].tolist()
    return EpisodeBatch(**values, infos=infos, seeds=seeds, origins=[origin], behaviour=behaviour)


def save_arrays(arrays: dict[str, np.ndarray], path: Path) -> None:
    save_file({key: np.ascontiguousarray(array) for key, array in arrays.items()}, path)
