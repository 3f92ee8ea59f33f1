"""A policy as an MLflow pyfunc. It keeps nothing between calls, so any worker of a server can answer.

Logged models name this module as their loader, so it must keep its name.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from ..core.errors import ConfigError, DataError
from ..core.spaces import Box, Columns, Discrete, MultiDiscrete, Space, leaves
from ..policy import Policy
from .request import read_goals, read_request

_PARAMS = [
    ParamSpec("task", "long", None),
    ParamSpec("task_name", "string", None),
    ParamSpec("target", "double", None),
    ParamSpec("rewards", "double", [], (-1,)),
    ParamSpec("goal", "double", [], (-1,)),
]


class _BadData(MlflowException, DataError):
    """The server answers 400 with an MlflowException's message, and hides any other in a traceback."""


class _BadParams(MlflowException, ConfigError):
    pass


class ServedPolicy:
    """The object that MLflow calls to serve a policy."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def predict(self, observations: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        """Return one action per row.

        Rows are separate observations, unless the param `rewards` is given. Then they are one episode so far,
        and `rewards[i]` is the reward that came with row i (0 for the first).
        """
        try:
            return self._answer(observations, params or {})
        except DataError as error:
            raise _BadData(str(error), BAD_REQUEST) from None
        except ConfigError as error:
            raise _BadParams(str(error), BAD_REQUEST) from None

    def _answer(self, observations: Any, params: dict[str, Any]) -> np.ndarray:
        task = params.get("task_name") or params.get("task")
        observation_space, action_space = self.policy.spaces(task)
        columns = read_request(observation_space, observations)
        rows = len(next(iter(columns.values())))
        rewards = np.asarray(params.get("rewards", []), np.float64)
        batch = 1 if rewards.size else rows
        state = self.policy.initial_state(batch, task, params.get("target"), self._goal(params, batch))
        if not rewards.size:
            if state.belief and len(self.policy.spec.tasks) > 1:  # it would take every row for the first task
                raise ConfigError("Send the param task or task_name, or the episode so far with its rewards.")
            return _labelled(self.policy.step(columns, np.zeros(rows), state)[0], action_space)
        if len(rewards) != rows:
            raise DataError(f"A history needs one reward per observation, got {len(rewards)} for {rows}.")
        actions = []
        for row in range(rows):
            observation = {path: values[row : row + 1] for path, values in columns.items()}
            action, state = self.policy.step(observation, rewards[row : row + 1], state)
            actions.append(action)
        return _labelled(np.concatenate(actions), action_space)

    def _goal(self, params: dict[str, Any], batch: int) -> Any:
        numbers, goals = np.asarray(params.get("goal", []), np.float64), self.policy.actor.goals
        if not numbers.size:
            if self.policy.needs_goal:
                raise ConfigError("This policy needs a goal. Send its numbers as the param goal.")
            return None
        if goals is None:
            return numbers  # which the policy refuses
        return read_goals(self.policy.observation_space, goals, numbers, batch)


def _labelled(actions: np.ndarray, space: Box | Discrete) -> np.ndarray:
    if isinstance(space, Discrete) and space.labels:
        return np.array(space.labels)[actions - space.start]
    return actions


def _load_pyfunc(folder: str) -> ServedPolicy:
    return ServedPolicy(Policy.load(Path(folder)))


@contextmanager
def saved_model(policy: Policy) -> Iterator[Path]:
    """Yield a temporary MLflow model folder for `policy`. It holds no pickle and no code."""
    spaces = [task.dataset.observation_space for task in policy.spec.tasks]
    inputs = _shared([_tensors(space) if _is_plain(space) else None for space in spaces])
    outputs = _shared([_output_schema(policy.spaces(task)[1]) for task in range(len(spaces))])
    with tempfile.TemporaryDirectory() as scratch:
        weights, model = Path(scratch, "policy"), Path(scratch, "model")
        policy.save(weights)
        mlflow.pyfunc.save_model(
            str(model),
            loader_module=__name__,
            data_path=str(weights),
            signature=ModelSignature(inputs, outputs, ParamSchema(_PARAMS)),
            input_example=(_example(spaces[0]), {"task": 0} | _example_goal(policy)),
            conda_env=_environment(),
        )
        yield model


def _environment() -> dict[str, Any]:
    """Left to itself, MLflow loads the model again to infer this, and warns in a virtualenv without pip."""
    packages = {"pip": [f"replaylake=={version('replaylake')}"]}
    return {"channels": ["conda-forge"], "dependencies": [f"python={python_version()}", "pip", packages]}


def _is_plain(space: Space) -> bool:
    """Given a tensor signature, MLflow takes a table's columns by position, and casts 1.5 to the choice 1."""
    return all(isinstance(leaf, Box) and not leaf.names for leaf in leaves(space).values())


def _shared(schemas: list[Schema | None]) -> Schema | None:
    return schemas[0] if all(schema == schemas[0] for schema in schemas) else None


def _example(space: Space) -> np.ndarray | Columns:
    columns = {}
    for path, leaf in leaves(space).items():
        start = np.reshape(leaf.start, leaf.shape) if isinstance(leaf, Discrete | MultiDiscrete) else 0
        columns[path] = np.full((1, *leaf.shape), start, leaf.dtype)
    return columns.get("", columns)


def _example_goal(policy: Policy) -> dict[str, list[float]]:
    if not (policy.needs_goal and (goals := policy.actor.goals)):
        return {}
    if goals.columns:
        return {"goal": [0.0] * goals.size}
    columns = [np.asarray(_example(leaf), float) for leaf in leaves(policy.observation_space).values()]
    return {"goal": np.concatenate(columns, axis=None).tolist()}


def _output_schema(space: Space) -> Schema:
    if isinstance(space, Discrete) and space.labels:
        return Schema([TensorSpec(np.dtype(str), (-1,))])
    return _tensors(space)


def _tensors(space: Space) -> Schema:
    """A bare space is one unnamed tensor; a Dict or Tuple is a tensor per leaf, named by its path."""
    specs = (
        TensorSpec(np.dtype(leaf.dtype), (-1, *leaf.shape), at or None) for at, leaf in leaves(space).items()
    )
    return Schema(list(specs))
