"""A transform outside the pipeline: what the command, the flow and the Python API share."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..project import Project
from ..transforms.config import TransformConfig
from .transform import TransformData, transform_in_lake


@dataclass(frozen=True)
class TransformResult:
    name: str
    version: str
    episodes: int
    steps: int
    parents: list[str]  # the source, then any other dataset that was read
    report: dict[str, float]  # how well the model fits, by the kind's own figures
    run_id: str  # in MLflow

    @property
    def ref(self) -> str:
        """NAME@VERSION."""
        return f"{self.name}@{self.version}"


def transform(
    kind: str,
    dataset: str | os.PathLike[str],
    *,
    into: str,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    force: bool = False,
) -> TransformResult:
    """Make the dataset `into` from another, as `replaylake transform` does."""
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in (settings or {}).items()}
    config = TransformConfig.parse({"kind": kind, "seed": seed, "settings": given}, "transform")
    stage = TransformData(project=Project.current(), name=into, config=config, source=os.fspath(dataset))
    outcome = transform_in_lake(stage, force)
    made = outcome.result
    return TransformResult(
        made.dataset, made.version, made.episodes, made.steps, made.parents, made.report, outcome.run_id
    )
