"""The critics that are kept beside a policy, in reward units, for `Policy.value` and a warm start."""

import numpy as np
import torch
from torch import Tensor, nn

from ..core.errors import DataError
from ..engine.data import Scalers
from ..engine.nets.networks import Ensemble
from .folder import Tensors, named_under

_ROWS_AT_ONCE = 4096


def rescaled(weights: Tensors, factor: float, shift: float) -> Tensors:
    """Return the weights of an MLP that gives `factor` times this one's outputs, plus `shift`."""
    last = sum(name.startswith("mlp.weights.") for name in weights) - 1
    weight, bias = f"mlp.weights.{last}", f"mlp.biases.{last}"
    return weights | {weight: weights[weight] * factor, bias: weights[bias] * factor + shift}


def members_of(network: nn.Module, index: int, seeds: int) -> Tensors:
    """Copy one seed's members out of a network that may hold several for each seed."""
    return {
        name: stacked.chunk(seeds)[index].cpu().clone(memory_format=torch.contiguous_format)
        for name, stacked in network.state_dict().items()
    }


def q_values(critics: Tensors, scalers: Scalers, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the mean of the critics, for standardised observations and scaled actions."""
    weights, size = named_under("critic.", critics), scalers.actions.size
    try:
        widths = [values.shape[-1] for values in _biases(weights)]
        network = Ensemble(
            [np.random.default_rng(0)], scalers.observations.layout, widths[:-1], widths[-1],
            action_size=size if scalers.actions.continuous else 0, copies=len(weights["mlp.biases.0"]),
            layer_norm=bool(critics["layer_norm"]),
        ).requires_grad_(False)  # fmt: skip
        network.load_state_dict(weights)
    except (KeyError, IndexError, RuntimeError):
        raise DataError("The critics in this policy's folder are not its own.") from None

    def values(seen: Tensor, done: Tensor) -> Tensor:
        if scalers.actions.continuous:
            return network(seen[None], done[None])[0, ..., 0].mean(0)
        return (network(seen[None])[0] * done).sum(-1).mean(0)

    parts = (torch.from_numpy(rows).split(_ROWS_AT_ONCE) for rows in (features, actions))
    return torch.cat(list(map(values, *parts))).double().numpy()


def _biases(weights: Tensors) -> list[Tensor]:
    return [weights[f"mlp.biases.{at}"] for at in range(len(named_under("mlp.biases.", weights)))]
