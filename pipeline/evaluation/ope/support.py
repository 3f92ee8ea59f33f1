"""Whether logs can speak for a policy: do they hold its actions, and are they like what it learned from."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ...core.schema import keeping
from ...core.spaces import Box, label
from ...core.transitions import Transitions
from ...engine.data import Scalers
from ...engine.data.scalers import BoxActions, ObservationScaler
from ...engine.layout import Layout
from ...engine.mapped import take
from ...engine.plant.variation import Variation
from .estimates import Drift

_QUERIES, _REFERENCES, _NEIGHBOURS = 1000, 8000, 50
_NEAR = 0.2  # of half an action's range
_VARIATIONS, _ROUNDING = 3.0, 0.01  # standard deviations: of the unpredictable part, and of the action
_PIXELS = 512  # of each image
_ROWS_PER_READ = 250


def action_support(data: Transitions, actions: np.ndarray, variation: Variation | None = None) -> float:
    """The share of situations in which the logs hold the policy's action, there or in the most similar ones.

    A continuous action must be near a logged one, or as near as 95% of the logged actions are to others.
    Where the controller's `variation` is narrow, it must be within that of the action logged at that step:
    what other steps did followed from their own past, which the observation does not show.
    """
    assert data.actions is not None
    if variation and variation.narrow:
        distances = np.abs(actions - data.actions[""]).reshape(data.steps, -1)
        reach = _VARIATIONS * variation.given_history + _ROUNDING * variation.total + 1e-6
        return float((distances <= reach).all(1).mean())
    scalers = Scalers.fit(data)
    rows = np.random.default_rng(0).permutation(data.steps)[:_REFERENCES]
    logged, proposed = (_scaled(scalers, raw[rows]) for raw in (data.actions[""], actions))
    own, ours, radii = [], [], []
    for part, is_neighbour, radius in _neighbourhoods(data, scalers.observations, rows):
        own.append(torch.cdist(logged[part], logged).where(is_neighbour, math.inf).amin(1))
        is_neighbour[torch.arange(len(part)), part] = True
        ours.append(torch.cdist(proposed[part], logged).where(is_neighbour, math.inf).amin(1))
        radii.append(radius)
    near = _NEAR
    if scalers.actions.continuous:
        usual = float(np.quantile(torch.cat(own).numpy(), 0.95, method="lower"))
        near = max(_NEAR * math.sqrt(scalers.actions.size), usual)
    covered = (torch.cat(ours) <= near).numpy()
    # Logs may idle at a set point where all policies agree, so rare situations are also counted for more.
    return float(min(covered.mean(), np.average(covered, weights=torch.cat(radii).numpy())))


def _neighbourhoods(
    data: Transitions, scaler: ObservationScaler, rows: np.ndarray
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Places in `rows`; which rows of other episodes are nearest to each, ties included; and how near."""
    situations, episodes = _situations(data, scaler, rows), torch.from_numpy(data.episode_of_row()[rows])
    count = max(1, min(_NEIGHBOURS, len(rows) // 4))
    for part in torch.arange(min(len(rows), _QUERIES)).split(_ROWS_PER_READ):
        distances = torch.cdist(situations[part], situations)
        distances[episodes[part, None] == episodes] = math.inf
        radius = distances.topk(count, largest=False).values.nan_to_num(posinf=0).amax(1) + 1e-5
        yield part, distances <= radius[:, None], radius


def _situations(data: Transitions, scaler: ObservationScaler, rows: np.ndarray) -> Tensor:
    parts = []
    for part in np.split(rows, range(_ROWS_PER_READ, len(rows), _ROWS_PER_READ)):
        images = [take(data.observations[path], part).reshape(len(part), -1) for path in scaler.layout.images]
        sampled = [image[:, :: math.ceil(image.shape[1] / _PIXELS)] / 255 for image in images]
        parts.append(np.concatenate([scaler.vectors(data.observations, part), *sampled], axis=1))
    return torch.from_numpy(np.concatenate(parts)).double()


def _scaled(scalers: Scalers, raw: np.ndarray) -> Tensor:
    """As a network reads them, but an action beyond all logged ones of an unbounded space stays beyond."""
    actions = scalers.actions
    if not isinstance(actions, BoxActions):
        return torch.from_numpy(actions.encode(raw))
    low, high = (bound.ravel() for bound in actions.space.bounds())
    span = np.where(actions.high > actions.low, actions.high - actions.low, 1.0)
    return torch.from_numpy(2 * (raw.reshape(len(raw), -1).clip(low, high) - actions.low) / span).float()


def data_drift(trained: ObservationScaler, data: Transitions) -> Drift | None:
    """Only measured inputs count: a policy keeps no statistics of choices or images."""
    read = keeping(data.schema.observation_space, [*trained.layout.vectors, *trained.layout.images])
    now = ObservationScaler.fit(read, data.observations, data.steps)
    names = _input_names(now)
    if not any(names):
        return None
    shifts = (now.mean - trained.mean) / trained.deviation
    worst = max((index for index, name in enumerate(names) if name), key=lambda index: abs(shifts[index]))
    values = now.layout.vector_chunks(data.observations, data.steps)
    spread = np.concatenate([chunk[:, worst].copy() for chunk in values]).std() / trained.deviation[worst]
    return Drift(input=names[worst], shift=shifts[worst], spread=spread)


def _input_names(scaler: ObservationScaler) -> list[str]:
    """Empty for a column of a one-hot choice."""
    names: list[str] = []
    for path, leaf in scaler.layout.vectors.items():
        size = Layout({path: leaf}, {}).vector_size
        if isinstance(leaf, Box):
            names += leaf.names or [f"{label('observation', path)}[{index}]" for index in range(size)]
        else:
            names += [""] * size
    return names
