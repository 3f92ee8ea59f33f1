"""One task of a policy as an ONNX model, with its scalers, bounds and input checks inside."""

import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import ConfigError
from ..core.spaces import Box, Discrete, Leaf, MultiDiscrete, label, leaves
from ..engine.data.goals import DESIRED, GoalSpace
from ..engine.data.scalers import LARGEST_FEATURE, BoxActions
from .actors import recurrence_of
from .policy import Policy

FORMAT = 1  # of the inputs, outputs and metadata
OPSET = 18
_ROWS = 2  # the tracer takes a size of 1 for a constant


def require_onnx() -> None:
    if missing := [name for name in ("onnx", "onnxscript") if find_spec(name) is None]:
        raise ConfigError(
            f"Writing ONNX needs {' and '.join(missing)}: pip install 'replaylake[onnx]'. "
            "With --no-onnx, only the policy folder is written."
        )


def onnx_bytes(policy: Policy, task: int, target: float | None = None) -> bytes:
    require_onnx()
    graph = OnnxGraph(policy, task, target).eval()
    inputs = {label("observation", path): _example(leaf) for path, leaf in graph.leaves.items()}
    if graph.window:
        inputs |= {"reward": torch.zeros(_ROWS), "state": torch.zeros(_ROWS, graph.window.state_size)}
    inputs |= {label("goal", path): _example(leaf) for path, leaf in graph.goal_leaves.items()}
    with torch.no_grad(), _quietly():
        graph(*inputs.values())  # networks cache views of their weights, which must be real tensors
        rows = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs)
        traced = torch.export.export(graph, tuple(inputs.values()), dynamic_shapes=(rows,), strict=False)
        program = torch.onnx.export(
            traced,
            input_names=list(inputs),
            output_names=["action", "next_state"] if graph.window else ["action"],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _tidy(model.graph)
    about = {
        "format": FORMAT,
        "fingerprint": policy.fingerprint,
        "task": policy.spec.tasks[task].name,
        "observation_space": policy.spec.tasks[task].dataset.observation_space.model_dump(mode="json"),
        "action_space": graph.scalers.actions.space.model_dump(mode="json"),
        "target": graph.window.target if graph.window else None,
    }
    # JSON has no infinity, so open bounds are written as the strings that policy.json has.
    model.metadata_props.add(
        key="replaylake", value=json.dumps(json.loads(json.dumps(about), parse_constant=str))
    )
    return model.SerializeToString()


def _example(leaf: Leaf) -> Tensor:
    start = leaf.start if isinstance(leaf, Discrete | MultiDiscrete) else 0
    values = torch.tensor(start).reshape(leaf.shape if isinstance(leaf, MultiDiscrete) else ())
    return values.to(getattr(torch, leaf.dtype)).expand(_ROWS, *leaf.shape).contiguous()


def _tidy(graph: Any) -> None:
    """Drop the exporter's notes, which hold this machine's paths, and name what a user will meet."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    del graph.value_info[:]
    for port in (*graph.input, *graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    tables = {tensor.name for tensor in graph.initializer if list(tensor.dims) == [1, 1]}
    checks = [node for node in graph.node if node.op_type == "Gather" and node.input[0] in tables]
    for node in checks[-1:]:
        node.name = "input_is_not_finite_or_not_a_choice"


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of torchvision's absence."""
    loggers = {
        logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)


class OnnxGraph(nn.Module):
    """`Policy.step` in torch alone. Takes the leaves, with a history the reward and a state, then any goal.

    The networks are no submodules, so their weights are traced as constants and may be views or copies.
    """

    def __init__(self, policy: Policy, task: int, target: float | None) -> None:
        super().__init__()
        self.leaves = leaves(policy.spec.tasks[task].dataset.observation_space)
        self.actor, self.scalers = policy.actor, policy.scalers[task]
        self.memory = policy.actor.initial_memory(1, task, target)
        self.window = recurrence_of(self.actor, self.memory, policy.spec.learner)
        self.goal_leaves: dict[str, Leaf] = {}
        if (goals := self.actor.goals) and not goals.is_observed:
            self.goal_leaves = self.leaves if goals.columns is None else {"": Box.of([goals.size], "float64")}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        columns = dict(zip(self.leaves, inputs, strict=False))
        features = self._features(columns)
        faults = [_faults(leaf, columns[path]) for path, leaf in self.leaves.items()]
        given = dict(zip(self.goal_leaves, inputs[len(inputs) - len(self.goal_leaves) :], strict=True))
        faults += [_faults(leaf, given[path]) for path, leaf in self.goal_leaves.items()]
        goals = [self._goals(self.actor.goals, given or {"": columns[DESIRED]})] if self.actor.goals else []
        if self.window:
            reward, state = inputs[len(columns) : len(columns) + 2]
            actions, *carried = self.window.step(features, reward, state, *goals)
            faults.append(~reward.isfinite()[:, None])
        else:
            memory = self.actor.aim(self.memory, *goals) if goals else self.memory
            actions, carried = self.actor.step(features, torch.zeros_like(features[:, 0]), memory)[0], []
        faulty = torch.cat([*faults, ~actions.isfinite()], 1).any(1, keepdim=True)
        return self._decode(actions, faulty), *carried

    def _features(self, columns: dict[str, Tensor]) -> Tensor:
        scaler, parts = self.scalers.observations, []
        if vectors := [_flat(leaf, columns[path]) for path, leaf in scaler.layout.vectors.items()]:
            scaled = (torch.cat(vectors, 1) - torch.tensor(scaler.mean)) / torch.tensor(scaler.deviation)
            parts.append(scaled.float().clamp(-LARGEST_FEATURE, LARGEST_FEATURE))
        for path, box in scaler.layout.images.items():
            is_first = len(box.shape) == 3 and box.channels == "first"
            pixels = columns[path].float()
            parts.append((pixels.permute(0, 2, 3, 1) if is_first else pixels).flatten(1) / 255)
        return torch.cat(parts, 1)

    def _goals(self, goals: GoalSpace, given: dict[str, Tensor]) -> Tensor:
        if goals.columns is None:
            return self._features(given)
        scaler, own = self.scalers.observations, list(goals.columns)
        raw = given[""].reshape(-1, goals.size).double()
        scaled = (raw - torch.tensor(scaler.mean[own])) / torch.tensor(scaler.deviation[own])
        return scaled.float().clamp(-LARGEST_FEATURE, LARGEST_FEATURE)

    def _decode(self, actions: Tensor, faulty: Tensor) -> Tensor:
        """ONNX cannot raise, but an index out of range is an error. A runtime that ignores it gets NaN."""
        scaler = self.scalers.actions
        if isinstance(scaler, BoxActions):
            low, high = torch.tensor(scaler.low), torch.tensor(scaler.high)
            raw = low + (actions.double() + 1) * ((high - low) / 2)
            raw = (raw if scaler.space.dtype.startswith("float") else raw.round()).maximum(low).minimum(high)
            raw = raw.masked_fill(faulty, math.nan)
        else:
            raw = actions.argmax(1, keepdim=True).masked_fill(faulty, -1) + scaler.space.start
        raw = raw + torch.zeros(1, 1, dtype=raw.dtype).index_select(0, faulty[:, 0].long())
        return raw.to(getattr(torch, scaler.space.dtype)).reshape(-1, *scaler.space.shape)


def _rows(leaf: Leaf, values: Tensor) -> Tensor:
    return values.reshape(-1, math.prod(leaf.shape))


def _choices(leaf: Discrete | MultiDiscrete) -> list[range]:
    pairs = [(leaf.start, leaf.n)] if isinstance(leaf, Discrete) else zip(leaf.start, leaf.nvec, strict=True)
    return [range(start, start + count) for start, count in pairs]


def _flat(leaf: Leaf, values: Tensor) -> Tensor:
    values = _rows(leaf, values)
    if isinstance(leaf, Discrete | MultiDiscrete):
        choices = _choices(leaf)
        elements = torch.tensor([element for element, own in enumerate(choices) for _ in own])
        values = values.long().index_select(1, elements) == torch.tensor(
            [at for own in choices for at in own]
        )
    return values.double()


def _faults(leaf: Leaf, values: Tensor) -> Tensor:
    """`[B, any]`, true where `check_observations` would refuse a value."""
    values = _rows(leaf, values)
    if isinstance(leaf, Discrete | MultiDiscrete):
        starts, stops = torch.tensor([[own.start, own.stop] for own in _choices(leaf)]).unbind(1)
        return (values.long() < starts) | (values.long() >= stops)
    is_float = isinstance(leaf, Box) and leaf.dtype.startswith("float")
    return ~(values if is_float else values[:, :1]).double().isfinite()
