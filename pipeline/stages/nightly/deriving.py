"""The night's transforms. They read the training side alone, so no held-out episode shapes a label."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...config import NightlyConfig
from ...lake import Dataset
from ...project import Project
from ...transforms.apply import file_hashes
from ..chains import blaming_transform, root_of, upstream
from ..transform import TransformStage, run_transform
from .holding_out import Split


def side_inputs(project: Project, config: NightlyConfig, logged: Sequence[Dataset]) -> dict[str, str]:
    """The versions and file hashes that the transforms read besides `logged`. A change is new data."""
    found: dict[str, str] = {}
    own = {dataset.name for dataset in logged}
    for name in upstream(config.transforms, _ready_tasks(config, logged)):
        if entry := config.transforms.get(name):
            files = {key: Path(path).expanduser() for key, path in entry.side_files().items()}
            found |= {f"{name}.{key}": digest for key, digest in file_hashes(files).items()}
        elif name not in own:
            found[name] = project.lake.open(name).ref
    return found


def derive_tasks(project: Project, config: NightlyConfig, logged: Sequence[Dataset], split: Split) -> Split:
    """From a split of `logged` to one of the tasks. Each is judged on the start of its chain."""
    tasks, names = _ready_tasks(config, logged), [dataset.name for dataset in logged]
    refs = dict(zip(names, split.train, strict=True))
    for name in upstream(config.transforms, tasks):
        if name in config.transforms:
            refs[name] = _transformed(project, config, name, refs)
    held_out = {name: test.partition("=")[2] for name, test in zip(names, split.test, strict=False)}
    tests = [
        f"{refs[task].partition('@')[0]}={held_out[root_of(config.transforms, task)]}"
        for task in (tasks if held_out else ())
    ]
    return Split([refs[task] for task in tasks], tests)


def _ready_tasks(config: NightlyConfig, logged: Sequence[Dataset]) -> list[str]:
    ready = {dataset.name for dataset in logged}
    return [task for task in config.training.tasks if root_of(config.transforms, task) in ready]


def _transformed(project: Project, config: NightlyConfig, name: str, refs: Mapping[str, str]) -> str:
    entry = config.transforms[name]
    with blaming_transform(name):
        stage = TransformStage(project=project, name=name, config=entry, source=entry.source, refs=refs)
        return f"{name}@{run_transform(stage).result.version}"
