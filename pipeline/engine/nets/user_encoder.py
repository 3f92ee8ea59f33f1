"""The user's own torch module as an encoder, with weights of its own for each member of a network."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ...core.errors import ConfigError
from ...core.resolve import resolve
from ...core.spaces import Box
from ..layout import Layout, leaf_width
from .transformer import seeded

_TRIAL_ROWS = 3


class Spaces(dict[str, Box]):
    """The leaves of a Dict or a Tuple by path. `spaces` is what Gymnasium's Dict calls them."""

    @property
    def spaces(self) -> Self:
        return self


class UserEncoder(nn.Module):
    """Maps `[members, ..., D]` to `[members, ..., size]`.

    The module runs in eval mode, since an update must draw no random numbers and change only its weights.
    Its frozen parameters and its buffers are saved, and stay as they were made.
    """

    def __init__(self, streams: Sequence[np.random.Generator], layout: Layout) -> None:
        super().__init__()
        assert layout.encoder
        self._name, self._images = layout.encoder, layout.images
        self._leaves = Spaces(
            {
                path: leaf if isinstance(leaf, Box) else Box.of([leaf_width(leaf)])
                for path, leaf in (layout.vectors | layout.images).items()
            }
        )
        self._widths = [leaf_width(leaf) for leaf in self._leaves.values()]
        modules = [self._built(stream) for stream in streams]
        self._template = (modules[0],)  # in a tuple, so that its own weights are neither trained nor saved
        self.__module__ = type(modules[0]).__module__  # by which an update knows that it runs a user's code
        self.stacked, self._keys = nn.Module(), {}
        tensors = [dict(module.named_parameters()) | dict(module.named_buffers()) for module in modules]
        for name, first in tensors[0].items():
            self._keys[name] = key = f"own/{name.replace('.', '/')}"
            values = torch.stack([own[name].detach() for own in tensors])
            if first.requires_grad:
                self.stacked.register_parameter(key, nn.Parameter(values))
            else:
                self.stacked.register_buffer(key, values)

    def forward(self, observations: Tensor, every: int = 1) -> Tensor:
        encoded = []
        for index in range(observations.shape[0]):
            own = {name: getattr(self.stacked, key)[index * every] for name, key in self._keys.items()}
            inputs = self._shaped(observations[index].flatten(0, -2))
            encoded.append(functional_call(self._template[0], own, (inputs,)).float())
        return torch.stack(encoded).reshape(*observations.shape[:-1], self.size)

    def _built(self, stream: np.random.Generator) -> nn.Module:
        """Build the module and try it, which also gives lazy layers their sizes."""
        kind, space = resolve(self._name, {}, "encoder"), self._leaves.get("", self._leaves)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise ConfigError(f"The encoder {self._name!r} must be a subclass of torch.nn.Module.")
        with seeded(stream), torch.enable_grad():
            try:
                module = kind(space).eval()
                features = module(self._shaped(torch.rand(_TRIAL_ROWS, sum(self._widths))))
            except Exception as error:
                shapes = {path or "observation": list(box.shape) for path, box in self._leaves.items()}
                raise ConfigError(
                    f"The encoder {self._name!r} is built as Class(observation_space), and called on a batch "
                    f"of {shapes}. That failed with {error!r}"
                ) from error
            if not (isinstance(features, Tensor) and features.dim() == 2 and len(features) == _TRIAL_ROWS):
                found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
                raise ConfigError(
                    f"The encoder {self._name!r} must return [batch, features], and gave {found} for a batch "
                    f"of {_TRIAL_ROWS}."
                )
            if features.requires_grad:
                features.sum().backward()
        if idle := [
            name for name, each in module.named_parameters() if each.requires_grad and each.grad is None
        ]:
            raise ConfigError(
                f"The parameter {idle[0]!r} of the encoder {self._name!r} would get no update, because the "
                "features do not depend on it. Use it, remove it, or set its requires_grad to False."
            )
        module.zero_grad()
        self.size = features.shape[1]
        return module

    def _shaped(self, rows: Tensor) -> Any:
        """Give each leaf its space's shape again. The rows hold images with their channels last."""
        parts = {}
        for (path, box), part in zip(self._leaves.items(), rows.split(self._widths, 1), strict=True):
            if path in self._images and len(box.shape) == 3 and box.channels == "first":
                parts[path] = part.reshape(-1, *box.shape[1:], box.shape[0]).permute(0, 3, 1, 2).contiguous()
            else:
                parts[path] = part.reshape(-1, *box.shape).contiguous()
        return parts.get("", parts)
