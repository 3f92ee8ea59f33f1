"""One file per stage, named as the stage. Here is the result that all stages that write a dataset share."""

from typing import TYPE_CHECKING, Self

from ..core.settings import Settings

if TYPE_CHECKING:
    from ..lake import Dataset
    from ..tracking.runs import Run


class DatasetResult(Settings):
    """The dataset version that a stage wrote."""

    dataset: str
    version: str
    episodes: int
    steps: int
    mean_return: float | None

    @classmethod
    def of(cls, dataset: "Dataset") -> Self:
        return cls(
            dataset=dataset.name,
            version=dataset.version,
            episodes=len(dataset),
            steps=dataset.steps,
            mean_return=dataset.summary().mean_return,
        )

    def logged(self, run: "Run") -> Self:
        run.log_datasets([f"{self.dataset}@{self.version}"], context="output")
        run.log_metrics({"episodes": self.episodes, "steps": self.steps, "mean_return": self.mean_return})
        return self
