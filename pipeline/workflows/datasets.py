"""The one path for a config's datasets: check, collect or import, and transform."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import chdir
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Any

from ..collect.collection import check
from ..config import ProjectConfig
from ..core.errors import ConfigError, DataError, blaming
from ..core.schema import Schema
from ..formats.logs.spec import LogSpec
from ..project import Project
from ..runner.run import run_stage
from ..runner.stage import Outcome, Stage
from ..stages.collect import Collect
from ..stages.import_ import Import
from ..stages.import_new import BadFiles, import_new
from . import StepRunner, run_directly, run_each


@dataclass(frozen=True)
class Datasets:
    """Makes the datasets of a config, whose paths start at the project's folder.

    A dataset that `snapshot` gives a folder is made afresh there. Any other grows in the project's lake.
    """

    project: Project
    config: ProjectConfig
    snapshot: Callable[[str], Path | None] = lambda name: None
    workers: int = 1
    force: bool = False
    step: StepRunner = run_directly

    def check(self, names: Iterable[str]) -> dict[str, Schema]:
        """Refuse every mistake that shows without data. Return the schemas of the datasets to collect."""
        config, schemas = self.config, {}
        config.check_runner()
        with chdir(self._folder):
            for name in config.transforms:
                with blaming(f"transforms.{name}"):
                    self._check_transform(name)
            for name in names:
                if name in config.imports and (spec := config.imports[name].spec):
                    LogSpec.load(spec)
                elif entry := config.collect.get(name):
                    with blaming(f"collect.{name}"):
                        # A job that grows the lake may collect with a model that it has yet to register.
                        schemas[name] = self._collect(name, 1).schema if self.snapshot(name) else check(entry)
        return schemas

    def make(self, names: Iterable[str]) -> list[Outcome[Any]]:
        """Collect, import and transform `names`, which list each dataset after its inputs."""
        names = list(names)
        return self.gather(names) + [self.transform(name) for name in names if name in self.config.transforms]

    def gather(self, names: Iterable[str]) -> list[Outcome[Any]]:
        """Collect and import those of `names` that are not transforms, side by side."""
        project, config = self.project, self.config
        names = list(names)
        pooled = [
            name
            for name in names
            if name in config.collect or (name in config.imports and self.snapshot(name))
        ]
        stages: list[Stage[Any]] = []
        with chdir(self._folder):
            for name in pooled:
                if name in config.collect:
                    stages.append(self._collect(name, self.workers if len(pooled) == 1 else 1))
                elif folder := self.snapshot(name):
                    stages.append(Import(project, name, config.imports[name], folder))
            # Collectors are small and end at about the same time, so all start at once on a few cores.
            crowding = 2 if self.workers > 1 and set(pooled) <= set(config.collect) else 1
            outcomes = run_each(self.step, project, stages, self.workers * crowding, self.force)
            self._import_new(name for name in names if name in config.imports and not self.snapshot(name))
        return outcomes

    def transform(self, name: str, refs: Mapping[str, str] | None = None) -> Outcome[Any]:
        """Make one transformed dataset. `refs` stand for the datasets that it names; by default, `ref`."""
        return self.step(f"transform {name}", self._transform, name, refs)

    def ref(self, name: str) -> str:
        """Return what the lake opens the dataset by: its snapshot's folder, or else its name."""
        return str((name in self.config.datasets and self.snapshot(name)) or name)

    @property
    def _folder(self) -> Path:
        """Where the config's paths start. A DVC experiment's copy lacks the files that git does not track."""
        project, config = self.project, self.config
        if not project.is_experiment:
            return project.root
        paths = [
            str(path) for files in config.imports.values() for path in (*files.paths, files.spec) if path
        ]
        paths += [path for entry in config.transforms.values() for path in entry.side_files().values()]

        def matches(folder: Path) -> set[str]:
            patterns = (path + end for path in paths for end in ("", "/**"))
            found = (glob(pattern, root_dir=folder, recursive=True) for pattern in patterns)  # noqa: PTH207
            return set().union(*found)

        return project.root if matches(project.root) >= matches(project.home) else project.home

    def _transform(self, name: str, refs: Mapping[str, str] | None) -> Outcome[Any]:
        from ..stages.transform import TransformStage, run_transform  # it imports torch

        entry, folder = self.config.transforms[name], self.snapshot(name)
        with chdir(self._folder), blaming(f"transforms.{name}"):
            stage = TransformStage(
                project=self.project,
                name=name,
                config=entry,
                source=entry.source,
                snapshot=folder,
                refs={each: self.ref(each) for each in entry.inputs} if refs is None else refs,
            )
            return run_stage(self.project, stage, force=self.force) if folder else run_transform(stage)

    def _collect(self, name: str, workers: int) -> Collect:
        return Collect(self.project, name, self.config.collect[name], workers, self.snapshot(name))

    def _import_new(self, names: Iterable[str]) -> None:
        """Bad files are reported once every dataset has had its turn."""
        faults, config = [], self.config
        for name in names:
            try:
                self.step(
                    f"import {name}",
                    import_new,
                    self.project,
                    name,
                    config.imports[name],
                    config.nightly.settle,
                )
            except BadFiles as error:
                faults.append(str(error))
        if faults:
            raise DataError(" ".join(faults))

    def _check_transform(self, name: str) -> None:
        entry, order = self.config.transforms[name], list(self.config.transforms)
        for key, path in entry.side_files().items():
            if not Path(path).expanduser().is_file():
                raise ConfigError(f"There is no {key} file {path}.")
        for key, ref in entry.side_datasets().items():
            if ref in order[order.index(name) :]:
                raise ConfigError(f"{key} is {ref!r}, which must be listed before this transform.")
