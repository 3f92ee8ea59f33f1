"""Taking a policy apart: its folder and ONNX models for another machine, and its memory as a dataset."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..continual.memory import NO_SOURCE
from ..continual.state import StoredRows, memory_of, stored_rows
from ..core.episodes import EpisodeBatch, Tag
from ..core.errors import ConfigError
from ..core.files import publishing
from ..core.schema import Schema
from ..lake import Dataset, Lake
from ..policy import Policy

EXPORT_FILE = "export.json"  # marks a folder that a later export may replace


@dataclass(frozen=True)
class ExportedPolicy:
    path: Path
    fingerprint: str
    onnx: dict[str, Path]  # by task


def export_policy(
    policy: Policy,
    out: Path,
    *,
    onnx: bool = True,
    task: int | str | None = None,
    target: float | None = None,
) -> ExportedPolicy:
    """Write the folder `out` whole or not at all; or, where `out` ends in .onnx, just one task's model."""
    from ..policy.onnx import onnx_bytes

    out, names = out.expanduser().resolve(), [known.name for known in policy.spec.tasks]
    if policy.spec.divergence:
        raise ConfigError(f"This policy was not exported, because {policy.spec.divergence}.")
    if not onnx and (out.suffix == ".onnx" or task is not None or target is not None):
        raise ConfigError(
            "An .onnx file, --task and --target are for ONNX, so they do not go with --no-onnx."
        )
    if task == "auto" and task not in names:
        raise ConfigError(
            "An ONNX model holds one task, and cannot infer it. The exported policy folder can."
        )
    tasks = range(len(names)) if task is None else [policy.task_index(task)]
    if out.suffix == ".onnx":
        if out.is_dir():
            raise ConfigError(f"{out} is a folder, so it was left alone. Name another file.")
        if len(tasks) > 1:
            raise ConfigError(
                f"An ONNX model holds one task. Name it with --task, or name a folder: {names}."
            )
        with publishing(out) as draft:
            draft.write_bytes(onnx_bytes(policy, tasks[0], target))
        return ExportedPolicy(out, policy.fingerprint, {names[tasks[0]]: out})

    _check_replaceable(out)
    bare = copy.copy(policy)
    bare.carried, bare.critics = {}, {}
    files = {index: "policy.onnx" if len(names) == 1 else f"task-{index}.onnx" for index in tasks if onnx}
    with publishing(out) as draft:
        bare.save(draft)
        for index, name in files.items():
            (draft / name).write_bytes(onnx_bytes(policy, index, target))
        listed = {
            "format": 1,
            "files": sorted(path.name for path in draft.iterdir()),
            "onnx": {names[index]: name for index, name in files.items()},
        }
        (draft / EXPORT_FILE).write_text(json.dumps(listed, indent=2) + "\n", "utf-8")
    return ExportedPolicy(
        out, policy.fingerprint, {names[index]: out / name for index, name in files.items()}
    )


def _check_replaceable(out: Path) -> None:
    """Only what an export wrote may go. A trained policy's own folder would lose its replay memory."""
    try:
        written = {EXPORT_FILE, *json.loads((out / EXPORT_FILE).read_bytes())["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        written = set()
    if out.exists() and (out.is_file() or {path.name for path in out.iterdir()} - written):
        raise ConfigError(
            f"{out} holds more than an earlier export, so it was left alone. Name another folder."
        )


@dataclass(frozen=True)
class TaskMemory:
    """What a memory holds of one task."""

    task: str
    steps: int
    bytes: int
    source_episodes: int
    median_step: float | None  # how far into their episodes the rows lie; None if none was logged


def memory_contents(policy: Policy) -> list[TaskMemory]:
    """Describe what a policy's replay memory holds of each task."""
    held = []
    for index, task in enumerate(policy.spec.tasks):
        if memory := memory_of(policy, index):
            logged = memory[memory.episodes != NO_SOURCE]
            size = sum(values.nbytes for values in memory.tensors().values())
            middle = float(np.median(logged.steps.numpy())) if logged else None
            held.append(TaskMemory(task.name, len(memory), size, len(logged.episodes.unique()), middle))
    if not held:
        raise ConfigError(f"This {policy.spec.strategy or policy.spec.learner} policy holds no stored rows.")
    return held


def export_memory(lake: Lake, policy: Policy, into: str, task: int | str | None = None) -> Dataset:
    """Append a policy's stored rows to a dataset, each as a model-labelled episode of one step."""
    indices = range(len(policy.spec.tasks)) if task is None else [policy.task_index(task)]
    by_task = {index: rows for index in indices if (rows := stored_rows(policy, index))}
    if not by_task:
        maker = policy.spec.strategy or policy.spec.learner
        raise ConfigError(
            f"This {maker} policy holds no stored rows{'' if task is None else ' of that task'}."
        )
    first, *others = (policy.spec.tasks[index] for index in by_task)
    for other in others:
        if how := first.spaces_differ(other):
            raise ConfigError(f"{first.name!r} and {other.name!r} differ in {how}. Choose one with --task.")
    observation_space, action_space = policy.spaces(first.name)
    schema = Schema(observation_space=observation_space, action_space=action_space, reward_dtype=None)
    batches = (_episodes(policy, index, rows) for index, rows in by_task.items())
    lake.append(into, schema, batches, operation="memory", details={"policy": policy.fingerprint})
    return lake.open(into)


def _episodes(policy: Policy, index: int, rows: StoredRows) -> EpisodeBatch:
    name, count, fingerprint = policy.spec.tasks[index].name, len(rows.actions), policy.fingerprint
    source = next(ref for ref in reversed(policy.spec.trained_on) if ref.rpartition("@")[0] == name)
    labelled: dict[str, Tag] = {"model_labelled": "actions"}
    tags = [
        labelled
        if episode == NO_SOURCE
        else labelled | {"source_dataset": source, "source_episode": episode, "source_step": step}
        for episode, step in zip(rows.episodes.tolist(), rows.steps.tolist(), strict=True)
    ]
    return EpisodeBatch(
        lengths=np.ones(count, np.int64),
        observations=rows.observations,
        actions={"": rows.actions},
        rewards=None,
        terminated=np.zeros(count, bool),
        truncated=np.ones(count, bool),
        final_observations={path: np.zeros_like(values) for path, values in rows.observations.items()},
        has_final_observation=np.zeros(count, bool),
        origins=[f"memory {fingerprint} {name} #{row}" for row in range(count)],
        tags=tags,
        task=name,
        behaviour=f"policy:{fingerprint[:12]}",
    )
