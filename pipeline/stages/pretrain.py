"""The pretrain stage: one base for each seed, from many datasets at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.schema import Schema
from ..core.transitions import Transitions
from ..learners.pretraining.training import check_pretraining, pretrain_pack
from ..learners.training import Trained
from ..learners.validation import Validate
from .train import Train


@dataclass(eq=False)
class Pretrain(Train):
    def recipe(self) -> dict[str, Any]:
        # A base holds its tasks' names, and acts on being told one.
        return super().recipe() | {"base_of": [task.about.name for task in self.tasks]}

    def _check_tasks(self, schemas: Mapping[str, Schema]) -> None:
        check_pretraining(self.config, schemas, self.start)
        super()._check_tasks(schemas)

    def _fit_plain(
        self,
        loaders: Sequence[Callable[[], Transitions]],
        seeds: list[int],
        checkpoints: Path,
        validate: Validate,
    ) -> Trained:
        tasks = [load() for load in loaders]
        return pretrain_pack(
            tasks, self.config, seeds, checkpoints=checkpoints, validate=validate, start=self.start
        )
