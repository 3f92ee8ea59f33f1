"""The report stage: one page and its tables for the methods of a run."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..config import EvaluationSection
from ..core.files import folder_digest
from ..core.settings import Settings
from ..core.trust import is_trusted
from ..evaluation.results import Evaluation, Training
from ..evaluation.summary import Summary
from ..project import Project
from ..runner.stage import Stage

if TYPE_CHECKING:
    from ..evaluation.video import Video
    from ..tracking.runs import Run

REPORT_FILE = "index.html"


@dataclass(frozen=True)
class MethodFolders:
    """Where a method's training and its evaluation lie."""

    trained: Path
    evaluated: Path

    @classmethod
    def of(cls, project: Project, trained: Path) -> Self:
        """Locate a result of `train` or `continual`, which is evaluated only on its way to the registry."""
        Training.load(trained)  # refuses any other folder before all of it is hashed
        return cls(trained, project.cache / "scores" / folder_digest(trained)[:32])

    def summary(self) -> Summary:
        evaluation = Evaluation.load(self.evaluated) if self.evaluated.exists() else None
        return Summary(Training.load(self.trained), evaluation)


def record_methods(
    methods: Sequence[MethodFolders], folder: Path, seed: int, trusted: Collection[str] = ()
) -> dict[str, "Video"]:
    """Record each method's first healthy seed for an episode of each task. Return the videos by caption."""
    from ..evaluation.video import record_video
    from ..policy import Policy

    videos: dict[str, Video] = {}
    for method in methods:
        training = Training.load(method.trained)
        for trained in training.healthy[:1]:
            policy = Policy.load(method.trained / trained.folder)
            for task, env in ((task.name, task.env) for task in training.tasks if task.env):
                caption = f"{training.name} on {task}"
                if caption in videos:  # results of `train` may share a name
                    caption += f" ({len(videos) + 1})"
                path = folder / (re.sub(r"[^\w.-]+", "-", caption) + ".mp4")
                videos[caption] = record_video(
                    policy, env, path, episodes=1, seed=seed, trusted=is_trusted(env.id, trusted), task=task
                )
    return videos


class Nothing(Settings):
    pass


@dataclass(kw_only=True)
class Report(Stage[Nothing]):
    kind = "report"
    result_type = Nothing
    name = ""

    config: EvaluationSection
    methods: Sequence[MethodFolders]
    folder: Path
    trusted: Collection[str] = ()

    def inputs(self) -> dict[str, Any]:
        return {"methods": [[folder_digest(m.trained), folder_digest(m.evaluated)] for m in self.methods]}

    def output(self, key: str) -> Path:
        return self.folder

    def finish(self, done: list[Any], draft: Path, run: "Run") -> Nothing:
        from ..report.ranking import Comparison
        from ..report.results_page import write_page, write_tables

        comparison = Comparison.of([method.summary() for method in self.methods])
        videos = (
            record_methods(self.methods, draft, self.config.seed, self.trusted) if self.config.video else {}
        )
        run.log_file(write_page(comparison, draft / REPORT_FILE, videos=videos))
        for path in filter(None, (video.path for video in videos.values())):
            run.log_file(path)
        write_tables(comparison, draft)
        return Nothing()
