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
from .actors import NoNetwork, recurrence_of
from .chain import STATUSES
from .policy import Policy

FORMAT = 2  # of the inputs, outputs and metadata. A policy without a chain is still written in format 1.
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
    outputs, space = ["action", "next_state"] if graph.window else ["action"], policy.spaces(task)[1]
    if chain := graph.chain:
        applied = torch.zeros(_ROWS, *space.shape, dtype=torch.float64)
        inputs |= {"applied": applied, "memory": chain.program.pack(chain.program.start(_ROWS))}
        outputs += ["status", "next_memory"]
    with torch.no_grad(), _quietly():
        graph(*inputs.values())  # networks cache views of their weights, which must be real tensors
        rows = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs)
        traced = torch.export.export(graph, tuple(inputs.values()), dynamic_shapes=(rows,), strict=False)
        program = torch.onnx.export(
            traced,
            input_names=list(inputs),
            output_names=outputs,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _tidy(model.graph)
    about = {
        "format": FORMAT if chain else 1,
        "fingerprint": policy.fingerprint,
        "task": policy.spec.tasks[task].name,
        "observation_space": policy.spec.tasks[task].dataset.observation_space.model_dump(mode="json"),
        "action_space": space.model_dump(mode="json"),
        "target": graph.window.target if graph.window else None,
    } | ({"statuses": STATUSES} if chain else {})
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

    A chain adds the applied action and its own memory. The networks are no submodules, so their weights are
    traced as constants and may be views or copies.
    """

    def __init__(self, policy: Policy, task: int, target: float | None) -> None:
        super().__init__()
        self.leaves = leaves(policy.spec.tasks[task].dataset.observation_space)
        self.actor, self.scalers, self.space = policy.actor, policy.scalers[task], policy.spaces(task)[1]
        self.sensors = policy.sensor_scaler(task)
        self.chain = policy.chain(task, torch) if policy.spec.chain else None
        self.memory = policy.actor.initial_memory(1, task, target)
        self.window = recurrence_of(self.actor, self.memory, policy.spec.learner)
        self.goal_leaves: dict[str, Leaf] = {}
        if (goals := self.actor.goals) and not goals.is_observed:
            self.goal_leaves = self.leaves if goals.columns is None else {"": Box.of([goals.size], "float64")}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rest = iter(inputs)
        columns = dict(zip(self.leaves, rest, strict=False))
        history = [next(rest), next(rest)] if self.window else []
        given = dict(zip(self.goal_leaves, rest, strict=False))
        checked = {
            path: leaf for path, leaf in self.leaves.items() if not (self.chain and isinstance(leaf, Box))
        }
        faults = [_faults(leaf, columns[path]) for path, leaf in checked.items()]
        faults += [_faults(leaf, given[path]) for path, leaf in self.goal_leaves.items()]
        faults += [~history[0].isfinite()[:, None]] if history else []
        carried: list[Tensor] = []

        def respond(vector: Tensor | None, last_output: Tensor | None = None) -> Tensor:
            features = self._features(vector, columns)
            goals = [self._goals(self.actor.goals, given, vector)] if self.actor.goals else []
            if self.window:
                reward, state = history
                state = (
                    state if last_output is None else self.window.applied(state, self._encode(last_output))
                )
                actions, *carried[:] = self.window.step(features, reward, state, *goals)
            else:
                memory = self.actor.aim(self.memory, *goals) if goals else self.memory
                actions = self.actor.step(features, torch.zeros_like(features[:, 0]), memory)[0]
            faults.append(~actions.isfinite())
            return self._decode(actions)

        if self.chain is None:
            actions = respond(self._vector(columns))
        else:
            applied, packed = rest
            program, network = self.chain.program, None if isinstance(self.actor, NoNetwork) else respond
            slots = program.unpack(packed)
            outcome = self.chain.step(self._vector(columns), _rows(self.space, applied), slots, network)
            actions = outcome.action
            faults += [actions.isnan(), ~packed.isfinite()]
            carried += [outcome.status(torch), program.pack(slots)]
        return self._checked(actions, torch.cat(faults, 1).any(1, keepdim=True)), *carried

    def _vector(self, columns: dict[str, Tensor]) -> Tensor | None:
        vectors = [_flat(leaf, columns[path]) for path, leaf in self.sensors.layout.vectors.items()]
        return torch.cat(vectors, 1) if vectors else None

    def _features(self, vector: Tensor | None, columns: dict[str, Tensor]) -> Tensor:
        parts = [] if vector is None else [self._standardised(vector, slice(None))]
        layout = self.sensors.layout
        for camera, (path, box) in enumerate(layout.images.items()):
            is_first = len(box.shape) == 3 and box.channels == "first"
            pixels = columns[path].float()
            pixels = (pixels.permute(0, 2, 3, 1) if is_first else pixels).flatten(1) / 255
            if frozen := layout.frozen_vision:
                pixels = frozen.features(
                    frozen.tensors, camera, pixels.unflatten(1, layout.image_shapes[camera])
                )
            parts.append(pixels)
        return torch.cat(parts, 1)

    def _standardised(self, raw: Tensor, own: slice | list[int]) -> Tensor:
        scaler = self.scalers.observations
        scaled = (raw - torch.tensor(scaler.mean[own])) / torch.tensor(scaler.deviation[own])
        return scaled.float().clamp(-LARGEST_FEATURE, LARGEST_FEATURE)

    def _goals(self, goals: GoalSpace, given: dict[str, Tensor], vector: Tensor | None) -> Tensor:
        if goals.columns is None:
            return self._features(self._vector(given), given)
        if given:
            return self._standardised(given[""].reshape(-1, goals.size).double(), list(goals.columns))
        assert vector is not None
        desired = self.sensors.layout.columns_by_name()[DESIRED]
        return self._standardised(vector[:, desired[0] : desired[-1] + 1], list(goals.columns))

    def _encode(self, raw: Tensor) -> Tensor:
        scaler = self.scalers.actions
        if isinstance(scaler, BoxActions):
            low, high = torch.tensor(scaler.low), torch.tensor(scaler.high)
            scaled = (
                ((raw - (high + low) / 2) * (2 / torch.where(high > low, high - low, 1))).float().clamp(-1, 1)
            )
        else:
            scaled = (raw == scaler.space.start + torch.arange(scaler.size)).float()
        return scaled.masked_fill(raw.isnan().any(1, keepdim=True), math.nan)

    def _decode(self, actions: Tensor) -> Tensor:
        scaler = self.scalers.actions
        if not isinstance(scaler, BoxActions):
            return (actions.argmax(1, keepdim=True) + scaler.space.start).double()
        low, high = torch.tensor(scaler.low), torch.tensor(scaler.high)
        raw = low + (actions.double() + 1) * ((high - low) / 2)
        return (raw if scaler.space.dtype.startswith("float") else raw.round()).maximum(low).minimum(high)

    def _checked(self, raw: Tensor, faulty: Tensor) -> Tensor:
        """ONNX cannot raise, but an index out of range is an error. A runtime that ignores it gets NaN."""
        raw = raw.masked_fill(faulty, math.nan if isinstance(self.space, Box) else self.space.start - 1)
        raw = raw + torch.zeros(1, 1, dtype=raw.dtype).index_select(0, faulty[:, 0].long())
        return raw.to(getattr(torch, self.space.dtype)).reshape(-1, *self.space.shape)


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
