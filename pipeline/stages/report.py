"""The last stages: the report, and the best policy into the registry."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..config import RegistrySection
from ..core.errors import ReplaylakeError
from ..core.events import note
from ..core.files import folder_digest
from ..core.settings import Settings
from ..evaluation.results import Evaluation, Training
from ..evaluation.summary import Summary, best_method
from ..project import Project
from ..registry.register import changing, enrol
from ..runner.stage import Stage
from ..workflows.plan import POLICIES, SCORES

if TYPE_CHECKING:
    from ..tracking.runs import Run

REPORT_FILE = "index.html"


@dataclass(frozen=True)
class MethodFolders:
    """Where a method's training and its evaluation lie."""

    trained: Path
    evaluated: Path

    @classmethod
    def named(cls, project: Project, name: str) -> Self:
        """A method of the pipeline."""
        return cls(project.root / POLICIES / name, project.root / SCORES / name)

    @classmethod
    def of(cls, project: Project, trained: Path) -> Self:
        """The result of `train` or `continual`, which is evaluated only on its way to the registry."""
        Training.load(trained)  # refuses any other folder before all of it is hashed
        return cls(trained, project.cache / "scores" / folder_digest(trained)[:32])

    def summary(self) -> Summary:
        evaluation = Evaluation.load(self.evaluated) if self.evaluated.exists() else None
        return Summary(Training.load(self.trained), evaluation)


class Nothing(Settings):
    pass


@dataclass(kw_only=True)
class Report(Stage[Nothing]):
    kind = "report"
    result_type = Nothing
    name = ""
    config = Nothing()

    methods: Sequence[MethodFolders]
    folder: Path

    def inputs(self) -> dict[str, Any]:
        return {"methods": [[folder_digest(m.trained), folder_digest(m.evaluated)] for m in self.methods]}

    def output(self, key: str) -> Path:
        return self.folder

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Nothing:
        from ..report.ranking import Comparison
        from ..report.results_page import write_page, write_tables

        comparison = Comparison.of([method.summary() for method in self.methods])
        run.log_file(write_page(comparison, draft / REPORT_FILE))
        write_tables(comparison, draft)
        return Nothing()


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

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Registered:
        from ..policy import Policy
        from ..tracking.registry import CHAMPION, set_champion

        policy, model = Policy.load(self.policy_folder), self.config.model
        tags = {"method": self.training.name} | ({} if self.score is None else {"score": repr(self.score)})
        with changing(self.project, model):
            version, added = enrol(self.project, run, model, policy, self.policy_folder, tags)
            if version.rolled_back:
                note(f"{version.uri} was rolled back. Registering it makes it the champion again.")
            set_champion(run.store, version, "registered as the best of its run")
        run.log_metrics({"score": self.score, "version": version.version})
        return Registered(
            model=f"models:/{model}@{CHAMPION}",
            version=version.version,
            added=added,
            method=self.training.name,
            seed=self.seed.seed,
            score=self.score,
        )
