"""A dataset made ready for sampling: scaled, and on the device unless it is memory-mapped."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.transitions import Transitions
from ..mapped import mapping_of, take
from ..vision import standardised
from .image_features import image_features
from .scalers import Scalers


class TrainingData:
    def __init__(self, transitions: Transitions, scalers: Scalers, device: torch.device) -> None:
        self.transitions, self.scalers, self.device = transitions, scalers, device
        self.layout = scalers.observations.layout
        self.mapped = any(mapping_of(column) is not None for column in transitions.observations.values())
        if frozen := self.layout.frozen_vision:
            self._encoded = image_features(transitions, self.layout, device)
            self._statistics = {key: values.to(device) for key, values in frozen.statistics().items()}
        if not self.mapped:
            self._vector = self.tensor(self._standardised_vectors())
            images = self._encoded if frozen else self.layout.pixels(transitions.observations)
            self._images = [self.tensor(image) for image in images]

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def with_shifts(
        self, rows: np.ndarray, stream: np.random.Generator, largest: int, per_row: int
    ) -> dict[str, np.ndarray]:
        """Return a sampler's draws: `rows` and, for images, shifts `[*rows.shape, per_row, 2]`."""
        if not (self.layout.images and largest) or self.layout.frozen_vision:
            return {"rows": rows}
        return {"rows": rows, "shifts": stream.integers(-largest, largest + 1, (*rows.shape, per_row, 2))}

    def observations(self, rows: Tensor, shifts: Tensor | None = None) -> Tensor:
        """Return the features `[*rows.shape, D]`, with images moved by `shifts` `[*rows.shape, 2]`."""
        vector, images = self._read_mapped(rows) if self.mapped else self._read_resident(rows)
        if self.layout.frozen_vision:
            encoded = (standardised(self._statistics, camera, raw) for camera, raw in enumerate(images))
            vector = torch.cat([vector, *encoded], 1)
        elif images:
            if shifts is not None:
                images = [shift_images(image, shifts.reshape(-1, 2)) for image in images]
            size = vector.shape[1]
            pixels = torch.cat([image.flatten(1) for image in images], dim=1)
            features = vector.new_empty(len(vector), size + pixels.shape[1])
            features[:, :size] = vector
            features[:, size:].copy_(pixels).div_(255)
            vector = features
        return vector.view(*rows.shape, -1)

    def vectors(self, rows: Tensor) -> Tensor:
        """Return the features `[N, V]` without the images."""
        if not self.mapped:
            return self._vector.index_select(0, rows)
        return self.tensor(
            self.scalers.observations.vectors(self.transitions.observations, rows.cpu().numpy())
        )

    def actions(self, rows: Tensor) -> Tensor:
        if self.mapped:
            logged = take(self._logged_actions, rows.flatten().cpu().numpy())
            return self.tensor(self.scalers.actions.encode(logged)).view(*rows.shape, -1)
        return torch.embedding(self._actions, rows)

    @property
    def _logged_actions(self) -> np.ndarray:
        assert self.transitions.actions is not None  # fitting the scalers refused data without
        return self.transitions.actions[""]

    @cached_property
    def _actions(self) -> Tensor:
        return self.tensor(self.scalers.actions.encode(self._logged_actions))

    def _standardised_vectors(self) -> np.ndarray:
        rows = self.transitions.steps + len(self.transitions.lengths)
        vectors, start = np.empty((rows, self.layout.vector_size), np.float32), 0
        for chunk in self.layout.vector_chunks(self.transitions.observations, rows):
            vectors[start : start + len(chunk)] = self.scalers.observations.standardise(chunk)
            start += len(chunk)
        return vectors

    def _read_resident(self, rows: Tensor) -> tuple[Tensor, list[Tensor]]:
        flat = rows.reshape(-1)
        return self._vector.index_select(0, flat), [image.index_select(0, flat) for image in self._images]

    def _read_mapped(self, rows: Tensor) -> tuple[Tensor, list[Tensor]]:
        flat = rows.flatten().cpu().numpy()
        if self.layout.frozen_vision:
            return self.vectors(rows.flatten()), [self.tensor(take(table, flat)) for table in self._encoded]
        columns = {path: take(self.transitions.observations[path], flat) for path in self.layout.images}
        return self.vectors(rows.flatten()), [self.tensor(image) for image in self.layout.pixels(columns)]


def shift_images(images: Tensor, shifts: Tensor) -> Tensor:
    """Move each image of `[N, H, W, C]` by its row of `[N, 2]`, repeating the edge pixels."""
    count, height, width, channels = images.shape
    down, across, image = (torch.arange(size, device=images.device) for size in (height, width, count))
    rows = (down + shifts[:, :1]).clamp_(0, height - 1) + height * image[:, None]
    columns = (across + shifts[:, 1:]).clamp_(0, width - 1)
    shifted = images.reshape(-1, width, channels).index_select(0, rows.view(-1)).view(images.shape)
    return shifted.gather(2, columns[:, None, :, None].expand(images.shape))
