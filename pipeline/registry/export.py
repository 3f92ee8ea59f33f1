"""A policy for a machine without the registry: its folder less the replay memory, and ONNX models."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.files import publishing

if TYPE_CHECKING:
    from ..policy import Policy

EXPORT_FILE = "export.json"  # marks a folder that a later export may replace


@dataclass(frozen=True)
class ExportedPolicy:
    path: Path
    fingerprint: str
    onnx: dict[str, Path]  # by task


def export_policy(
    policy: "Policy",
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
    bare.carried = {}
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
