"""A policy as an MLflow model folder: its weights, signature and requirements, and the code that acts."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from platform import python_version
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import mlflow.pyfunc
import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from ..core.spaces import Box, Columns, Discrete, MultiDiscrete, Space, leaves
from ..policy import Policy
from . import pyfunc

CODE_PATH = "code/replaylake.zip"  # one file, since an artifact store takes a request for each

_REQUIRED = ("mlflow-skinny", "numpy", "pandas", "pydantic", "safetensors", "torch")
_FOR_INSTRUCTIONS = ("huggingface_hub", "tokenizers")  # in other words than the trained ones
_UV_PROJECT_FILES = ("uv.lock", "pyproject.toml", ".python-version")
PARAMS = [
    ParamSpec("task", "long", None),
    ParamSpec("task_name", "string", None),
    ParamSpec("target", "double", None),
    ParamSpec("rewards", "double", [], (-1,)),
    ParamSpec("goal", "double", [], (-1,)),
    ParamSpec("applied", "double", [], (-1,)),
    ParamSpec("state", "double", [], (-1,)),
    ParamSpec("details", "boolean", False),
    ParamSpec("seed", "long", None),
]


@contextmanager
def saved_model(policy: Policy) -> Iterator[Path]:
    """Yield a temporary MLflow model folder for `policy`. It needs no replaylake, and holds no pickle."""
    spaces = [task.dataset.observation_space for task in policy.spec.tasks]
    inputs = _shared([_tensors(space) if _is_plain(space) else None for space in spaces])
    outputs = _shared([_output_schema(policy.spaces(task)[1]) for task in range(len(spaces))])
    with tempfile.TemporaryDirectory() as scratch:
        weights, folder, model = Path(scratch, "policy"), Path(scratch, "model"), Model()
        policy.save(weights)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=pyfunc.__name__,
            data_path=str(weights),
            mlflow_model=model,
            signature=ModelSignature(inputs, outputs, ParamSchema(PARAMS)),
            input_example=(_example(spaces[0]), {"task": 0} | _example_goal(policy)),
            conda_env=_environment(*(_FOR_INSTRUCTIONS if policy.instructions else ())),
        )
        for name in _UV_PROJECT_FILES:  # MLflow copies the working directory's, and uv would install those
            (folder / name).unlink(missing_ok=True)
        _write_code(folder / CODE_PATH)
        model.flavors[mlflow.pyfunc.FLAVOR_NAME][mlflow.pyfunc.CODE] = CODE_PATH
        model.save(str(folder / "MLmodel"))
        yield folder


def _write_code(archive: Path) -> None:
    """Write this package as an archive, which MLflow puts first on `sys.path`.

    It has no `replaylake/__init__.py`. Python takes such a namespace package only if it finds no regular one,
    so loading a model never hides an installed replaylake from the process or from its workers.
    """
    root = Path(__file__).parents[1]
    files = [Path(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names]
    sources = [path for path in files if path.suffix == ".py" and path != root / "__init__.py"]
    archive.parent.mkdir()
    with ZipFile(archive, "w") as zipped:
        zipped.mkdir("replaylake")
        for path in sorted(sources):
            name = f"replaylake/{path.relative_to(root).as_posix()}"
            zipped.writestr(ZipInfo(name), path.read_bytes(), ZIP_DEFLATED)


def _environment(*optional: str) -> dict[str, Any]:
    """Left to itself, MLflow loads the model again to infer this, and warns in a virtualenv without pip."""
    names = [*_REQUIRED, *filter(find_spec, optional)]
    # An index has releases, and not builds such as 2.13.0+cpu or 2.9.0a0+git.
    pins = [f"{name}=={re.sub(r'[.]?[^0-9.].*', '', version(name))}" for name in names]
    return {"channels": ["conda-forge"], "dependencies": [f"python={python_version()}", "pip", {"pip": pins}]}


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
