"""The pipeline's bases: the one that the section `pretrain` makes, and the stored ones that methods name."""

from collections.abc import Callable, Mapping
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import ProjectConfig
from ..core.errors import ConfigError, blaming
from ..core.files import remove
from ..core.schema import Schema
from ..evaluation.results import Training
from ..learners.config import TrainConfig
from ..project import Project
from ..registry.loading import open_policy
from ..stages.register import Register
from ..stages.report import MethodFolders
from .plan import BASE, POLICIES

if TYPE_CHECKING:
    from ..policy import Policy
    from ..stages.pretrain import Pretrain

OWN = "pretrain"  # as a method's `base`, the one of that section


@dataclass(frozen=True)
class Bases:
    project: Project
    config: ProjectConfig

    @property
    def folder(self) -> Path:
        return self.project.root / POLICIES / BASE

    def of_method(self, name: str) -> "Policy | None":
        """Open the base that a method starts from, if it names one."""
        if (source := self.config.methods.get(name, {}).get("base")) is None:
            return None
        if source == OWN:
            if not (self.folder / Training.FILE).exists():
                raise ConfigError("There is no base yet. Run `replaylake stage pretrain` first.")
            (seed,) = Training.load(self.folder).seeds
            if seed.divergence:
                raise ConfigError(f"The base diverged: {seed.divergence}.")
            source = str(self.folder / seed.folder)
        with chdir(self.project.root):
            return open_policy(self.project, str(source))

    def with_defaults(self, name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Fill in a method's fields from its base, which need not be trained yet."""
        from ..continual.base import defaults_from

        return defaults_from(*self._recipe(name), fields)

    def check(self, methods: Mapping[str, TrainConfig], schemas: Mapping[str, Schema]) -> None:
        """Refuse, before the base is trained, a section or a method that cannot work with it."""
        from ..continual.base import check_network
        from ..continual.config import ContinualConfig
        from ..learners.pretraining.training import check_pretraining

        for name, method in methods.items():
            if isinstance(method, ContinualConfig) and self.config.methods[name].get("base") is not None:
                with blaming(f"methods.{name}"):
                    check_network(*self._recipe(name), method)
        if section := self.config.pretrain:
            is_used = any(method.get("base") == OWN for method in self.config.methods.values())
            names = [*section.tasks, *(self.config.training.tasks if is_used else ())]
            with blaming(OWN):
                section.training.check_tasks(
                    {name: schemas[name] for name in section.tasks if name in schemas}
                )
                check_pretraining(
                    section.training, {name: schemas[name] for name in names if name in schemas}
                )

    def training(self, ref: Callable[[str], str], workers: int) -> "list[Pretrain]":
        """Return the stage that makes the base. With no section, leave the output that DVC expects."""
        if (section := self.config.pretrain) is None:
            remove(self.folder)
            self.folder.mkdir(parents=True)
            (self.folder / "none.txt").write_text("params.yaml has no section pretrain.\n", "utf-8")
            return []
        from ..runner.instructions import split_by_instruction
        from ..runner.tasks import pin_task
        from ..stages.pretrain import Pretrain

        project, trusted = self.project, self.config.envs
        tasks = [pin_task(project, ref(name), trusted) for name in section.tasks]
        tasks = split_by_instruction(project, tasks) if section.by_instruction else tasks
        seeds, config = [section.seed], section.training
        return [Pretrain(project, "base", config, tasks, seeds, workers, self.folder, trusted=trusted)]

    def registration(self) -> list[Register]:
        """Return the stage that registers the base, if the section names a model for it."""
        if not (self.config.pretrain and (registry := self.config.pretrain.registry)):
            return []
        methods = [MethodFolders.of(self.project, self.folder)]
        return [Register(project=self.project, config=registry, methods=methods)]

    def _recipe(self, name: str) -> tuple[str, Mapping[str, Any]]:
        """The learner and the settings that a method's base is made with."""
        if self.config.methods[name]["base"] != OWN:
            base = self.of_method(name)
            assert base
            return base.spec.learner, base.spec.settings
        if self.config.pretrain is None:
            raise ConfigError(f"Its base is {OWN}, and there is no such section. Add one, or name a policy.")
        with blaming(OWN):
            return self.config.pretrain.learner, self.config.pretrain.training.recorded_settings()
