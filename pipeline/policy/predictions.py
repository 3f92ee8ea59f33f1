"""What some sequence models can say of an episode besides how to act. Raw units go in and come out."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..core.errors import ConfigError, DataError
from ..core.spaces import Discrete, Space, flatten, leaves, nest
from ..engine.data import Scalers
from ..engine.data.scalers import Actions
from .inputs import check_observations

_WINDOWS_PER_PASS = 512


class Prediction(NamedTuple):
    """Row t is about what follows action t."""

    observations: Any
    returns_to_go: np.ndarray


class Predictor:
    """An actor that can predict overrides what it can. Each method reads one episode from its start."""

    def next_steps(
        self, features: Tensor, actions: Tensor, rewards: Tensor | None, target: float | None
    ) -> tuple[Tensor, Tensor]:
        """Predict each step's next features and return still to go, from it and the earlier ones."""
        raise ConfigError("This policy cannot predict. One that `train` made with mtm, modt or mamba can.")

    def actions_between(self, features: Tensor) -> Tensor:
        """Return the scaled action that led from each row to the next."""
        raise ConfigError("This policy cannot recover actions. One that `train` made with mtm can.")


def trailing_windows(ends: Tensor, context: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield, in batches, the rows `[N, K]` of the window up to each end, and the end's place in it."""
    for some in ends.split(_WINDOWS_PER_PASS):
        places = some.clamp(max=context - 1)
        yield torch.minimum((some - places)[:, None] + torch.arange(context), some[:, None]), places


def predict(
    actor: object, space: Space, scalers: Scalers, observations: Any, actions: ArrayLike,
    rewards: ArrayLike | None, target: float | None,
) -> Prediction:  # fmt: skip
    if scalers.observations.layout.images:
        raise ConfigError("This policy cannot predict, because its observations hold images.")
    features, scaled = _features(space, scalers, observations), _scaled(scalers.actions, actions)
    if len(features) - len(scaled) not in (0, 1):
        raise DataError(f"{len(scaled)} actions need as many observations or one more, got {len(features)}.")
    paid = None if rewards is None else _numbers(rewards, "rewards")
    if paid is not None and paid.shape not in ((len(scaled),), (len(scaled) - 1,)):
        raise DataError(f"{len(scaled)} actions need as many rewards or one fewer, got {list(paid.shape)}.")
    known = None if paid is None else torch.from_numpy(paid[: len(scaled) - 1])
    following, to_go = _predictor(actor).next_steps(features[: len(scaled)], scaled, known, target)
    return Prediction(nest(space, scalers.observations.columns(following.numpy())), to_go.numpy())


def recover_actions(actor: object, space: Space, scalers: Scalers, observations: Any) -> np.ndarray:
    features = _features(space, scalers, observations)
    if len(features) < 2:
        raise DataError("Recovering an action takes the observations before and after it.")
    raw, choices = (
        scalers.actions.decode(_predictor(actor).actions_between(features).numpy()),
        scalers.actions.space,
    )
    if isinstance(choices, Discrete) and choices.labels:
        return np.array(choices.labels)[raw - choices.start]
    return raw


def _predictor(actor: object) -> Predictor:
    return actor if isinstance(actor, Predictor) else Predictor()


def _features(space: Space, scalers: Scalers, observations: Any) -> Tensor:
    columns = flatten(space, observations, "observation")
    lengths = {len(column) if column.ndim else 0 for column in columns.values()}
    if len(lengths) > 1 or not (rows := max(lengths)):
        raise DataError(
            f"The observations must have a row per step, in each member; got {sorted(lengths)} rows."
        )
    check_observations(leaves(space), columns, rows)
    return torch.from_numpy(scalers.observations.features(columns, rows))


def _scaled(scaler: Actions, actions: Any) -> Tensor:
    space = scaler.space
    if isinstance(space, Discrete) and space.labels and isinstance(actions, list | tuple | np.ndarray):
        number = {label: space.start + index for index, label in enumerate(space.labels)}
        actions = [number.get(each, each) if isinstance(each, str) else each for each in actions]
    raw = _numbers(actions, "actions")
    if not raw.ndim or not len(raw):
        raise DataError("The actions must have a row per step, and at least one.")
    check_observations({"": space}, {"": raw}, len(raw), "action")
    return torch.from_numpy(scaler.encode(raw))


def _numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"The {name} are not a regular array of numbers: {error}") from None
    if not np.isfinite(numbers).all():
        raise DataError(f"The {name} hold NaN or an infinite value.")
    return numbers
