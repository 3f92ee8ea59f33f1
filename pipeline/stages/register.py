"""The register stage: the best policy of a training becomes the champion."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import RegistrySection
from ..core.errors import ReplaylakeError
from ..core.events import note
from ..core.files import folder_digest
from ..core.settings import Settings
from ..evaluation.summary import best_method
from ..project import Project
from ..registry.register import changing, enrol
from ..runner.stage import Stage
from .report import MethodFolders

if TYPE_CHECKING:
    from ..tracking.runs import Run


class Registered(Settings):
    model: str  # a models:/ URI
    version: int
    added: bool  # false where the registry held this policy already
    method: str
    seed: int
    score: float | None


@dataclass(kw_only=True)
class Register(Stage[Registered]):
    """Makes the best seed of the best method the champion. A policy is only ever one version."""

    kind = "register"
    result_type = Registered
    name = ""

    project: Project
    config: RegistrySection
    methods: Sequence[MethodFolders]

    def __post_init__(self) -> None:
        summaries = [method.summary() for method in self.methods]
        if (best := best_method(summaries)) is None:
            cause = summaries[0].training.seeds[0].divergence
            raise ReplaylakeError(f"Nothing was registered, because every seed diverged. The first: {cause}")
        scores = best.held_out_score.by_seed
        self.training = best.training
        self.seed = max(best.training.healthy, key=lambda seed: scores.get(seed.seed, float("-inf")))
        self.score = scores.get(self.seed.seed)
        self.policy_folder = self.methods[summaries.index(best)].trained / self.seed.folder
        if not scores and sum(len(summary.training.healthy) for summary in summaries) > 1:
            note(f"With no simulator to rank by, the first is registered: {best.name}, {self.seed.folder}.")

    def datasets(self) -> list[str]:
        return [task.ref for task in self.training.tasks]

    def inputs(self) -> dict[str, Any]:
        return {"policy": folder_digest(self.policy_folder)}

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Registered:
        from ..policy import Policy
        from ..tracking.registry import CHAMPION, set_champion

        policy, model = Policy.load(self.policy_folder), self.config.model
        tags = {"method": self.training.name} | ({} if self.score is None else {"score": repr(self.score)})
        if is_experiment := self.project.is_experiment:
            tags["experiment"] = os.environ.get("DVC_EXP_NAME", "")
        with changing(self.project, model):
            version, added = enrol(self.project, run, model, policy, self.policy_folder, tags)
            if is_experiment:
                note(f"An experiment moves no alias. To promote it: replaylake model promote {version.uri}")
            else:
                if version.rolled_back:
                    note(f"{version.uri} was rolled back. Registering it makes it the champion again.")
                set_champion(run.store, version, "registered as the best of its run")
        run.log_metrics({"score": self.score, "version": version.version})
        return Registered(
            model=version.uri if is_experiment else f"models:/{model}@{CHAMPION}",
            version=version.version,
            added=added,
            method=self.training.name,
            seed=self.seed.seed,
            score=self.score,
        )
