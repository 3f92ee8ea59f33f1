"""Deterministic dynamics models of several tasks, for a planner to try actions in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from ...core.settings import Settings
from ..data import Scalers
from .mlp import StackedMLP, initial_weights

# From observations and actions side by side, `[N, D + A]`, to outcomes `[N, D + 2]` in standard units.
PredictOutcomes = Callable[[Tensor], Tensor]
_MOST_FEATURES = 6000  # fitting holds a few square matrices of this side, in double precision


class OutcomeUnits(nn.Module):
    """An outcome is the change in observation, the reward, and whether the step terminated.

    The limits are of the observation itself. They keep a plan from counting on what was never logged.
    """

    mean: Tensor
    deviation: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        initial = {"mean": 0.0, "deviation": 1.0, "lowest": torch.inf, "highest": -torch.inf}
        for name, value in initial.items():
            self.register_buffer(name, torch.full((size,), value))


class WorldModel(nn.Module, ABC):
    kind: ClassVar[str]
    Shape: ClassVar[type[Settings]]

    def __init__(self, shape: Any, scalers: Sequence[Scalers], stream: np.random.Generator) -> None:
        super().__init__()
        self.shape = shape
        sizes = [(each.observations.layout.vector_size, each.actions.size) for each in scalers]
        self.inputs, self.outputs = [own + actions for own, actions in sizes], [own + 2 for own, _ in sizes]
        self.units: Any = nn.ModuleList(map(OutcomeUnits, self.outputs))
        self.add_weights(stream)

    @abstractmethod
    def add_weights(self, stream: np.random.Generator) -> None: ...

    @abstractmethod
    def predictor(self, task: int) -> PredictOutcomes: ...

    def take_over(self, earlier: "WorldModel") -> None:
        """Take the weights of a model of fewer tasks. What a new task adds comes after them."""
        own = self.state_dict()
        for name, values in earlier.state_dict().items():
            own[name][tuple(map(slice, values.shape))] = values

    def simulator(self, task: int) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]:
        """Return a function from observations and actions to next observations, rewards and P(end)."""
        predict, units = self.predictor(task), self.units[task]

        def step(observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            outcomes = predict(torch.cat([observations, actions], 1)) * units.deviation + units.mean
            outcomes[:, :-2] += observations
            outcomes.clamp_(units.lowest, units.highest)
            return outcomes[:, :-2], outcomes[:, -2], outcomes[:, -1]

        return step


class NeuralShape(Settings):
    hidden: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)  # the width of each hidden layer


class HeadedShape(NeuralShape):
    heads: Literal["per-task", "shared"] = "per-task"  # whether tasks have their own last layer


class HyperShape(NeuralShape):
    hyper_hidden: tuple[PositiveInt, ...] = Field((32, 32), min_length=1)  # the hypernetwork's layers
    embedding_size: PositiveInt = 10  # the numbers that stand for a task


class HeadedModel(WorldModel):
    kind, Shape = "mlp", HeadedShape

    def add_weights(self, stream: np.random.Generator) -> None:
        self._heads = len(self.outputs) if self.shape.heads == "per-task" else 1
        self.mlp = StackedMLP([stream], (self.inputs[0], *self.shape.hidden, self._heads * self.outputs[0]))

    def predictor(self, task: int) -> PredictOutcomes:
        first = task % self._heads * self.outputs[0]
        head = range(first, first + self.outputs[0])
        return lambda inputs: self.mlp.forward(inputs[None], outputs=head)[0]


class HyperModel(WorldModel):
    kind, Shape = "hypernetwork", HyperShape

    def add_weights(self, stream: np.random.Generator) -> None:
        shape = self.shape
        self._layers = list(pairwise((self.inputs[0], *shape.hidden, self.outputs[0])))
        self._sizes = [(inputs + 1) * outputs for inputs, outputs in self._layers]
        embeddings = stream.standard_normal((len(self.outputs), shape.embedding_size), np.float32)
        self.embeddings = nn.Parameter(torch.from_numpy(embeddings))
        self.hypernetwork = StackedMLP(
            [stream], (shape.embedding_size, *shape.hyper_hidden, sum(self._sizes)), layer_norm=True
        )
        # A step moves a generated weight through every hidden unit at once. The gain undoes that.
        self._gain = shape.hyper_hidden[-1] ** -0.5
        weight, bias = self.hypernetwork.layers[-1]
        plain = [initial_weights([stream], (1, (rows + 1) * columns), rows) for rows, columns in self._layers]
        weight.data.zero_()
        bias.data.copy_(torch.cat(plain, -1) / self._gain)

    def generate(self, embeddings: Tensor) -> Tensor:
        """Generate all weights of a model for each embedding, `[T, P]`."""
        return self.hypernetwork.forward(embeddings[None])[0] * self._gain

    def predictor(self, task: int) -> PredictOutcomes:
        return self.predictor_from(self.generate(self.embeddings[task, None])[0])

    def predictor_from(self, weights: Tensor) -> PredictOutcomes:
        parts = zip(weights.contiguous().split(self._sizes), self._layers, strict=True)
        *hidden, last = (part.view(-1, outputs).split(inputs) for part, (inputs, outputs) in parts)

        def predict(x: Tensor) -> Tensor:
            for weight, bias in hidden:
                x = torch.addmm(bias, x, weight).relu_()
            return torch.addmm(last[1].T, last[0].T, x.T).T

        return predict


class SparseShape(Settings):
    grids: PositiveInt = 30  # the random grids that encode an input
    bins: PositiveInt = 5  # along each side of a grid

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.features > _MOST_FEATURES:
            raise ValueError(f"grids x (bins + 1)^2 is {self.features}, and at most {_MOST_FEATURES} fit")
        return self

    @property
    def features(self) -> int:
        return self.grids * (self.bins + 1) ** 2


def node_weights(positions: Tensor, bins: int) -> Tensor:
    """Share a position from 0 to `bins` between the two nodes beside it, `[..., bins + 1]`."""
    return (1 - (positions[..., None] - torch.arange(bins + 1, device=positions.device)).abs()).relu()


class SparseGrids(nn.Module):
    projection: Tensor
    weights: Tensor  # [features, outputs]

    def __init__(self, shape: SparseShape, inputs: int, outputs: int, stream: np.random.Generator) -> None:
        super().__init__()
        self.shape = shape
        directions = stream.standard_normal((2 * shape.grids, inputs), np.float32)
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        self.register_buffer("projection", torch.from_numpy(directions / lengths))
        self.weights = nn.Parameter(torch.zeros(shape.features, outputs), requires_grad=False)

    def features(self, inputs: Tensor) -> Tensor:
        """Return the sparse features `[N, features]`. A row sums to the number of grids."""
        bins = self.shape.bins
        across, down = node_weights((self._places(inputs) + 1) * (bins / 2), bins).unbind(2)
        return (down[..., None] * across[..., None, :]).transpose(0, 1).flatten(1)

    def predictor(self) -> PredictOutcomes:
        """Return a function for `features(inputs) @ weights` that reads only the corners that count."""
        side = self.shape.bins + 1
        tables = self.weights.view(self.shape.grids, side, side, -1).permute(0, 3, 1, 2).contiguous()

        def predict(inputs: Tensor) -> Tensor:
            by_grid = functional.grid_sample(tables, self._places(inputs)[:, None], align_corners=True)
            return by_grid.sum(0)[:, 0].T

        return predict

    def _places(self, inputs: Tensor) -> Tensor:
        """`[grids, N, 2]`, from -1 to 1."""
        directions = (self.projection / 2).to(inputs.dtype)
        return (directions @ inputs.T).tanh_().view(self.shape.grids, 2, -1).mT.contiguous()


class SparseModel(WorldModel):
    kind, Shape = "sparse", SparseShape

    def add_weights(self, stream: np.random.Generator) -> None:
        sizes = zip(self.inputs, self.outputs, strict=True)
        self.tasks: Any = nn.ModuleList(SparseGrids(self.shape, *each, stream) for each in sizes)

    def predictor(self, task: int) -> PredictOutcomes:
        return self.tasks[task].predictor()


WORLD_MODELS: dict[str, type[WorldModel]] = {
    model.kind: model for model in (HyperModel, HeadedModel, SparseModel)
}
