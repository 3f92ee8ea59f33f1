"""The results that training, evaluation and a comparison store. Reports are drawn from these alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from pydantic import JsonValue

from ..core.errors import DataError
from ..core.schema import EnvSpec, ReferenceScores, Schema
from ..core.settings import Settings
from .config import Metric
from .metrics import mean_of_all

if TYPE_CHECKING:
    from ..lake import Dataset

POLICY_FOLDER = "policy"
SUCCESS_REFERENCES = ReferenceScores(random=0, expert=1, source="success rate")

_STATES_FILE = "states.npz"
_MOST_STATES = 1000


class StoredResult(Settings):
    """One JSON file in an output folder."""

    FILE: ClassVar[str]

    format: Literal[1] = 1

    def save(self, folder: Path) -> None:
        (folder / self.FILE).write_text(self.model_dump_json() + "\n", "utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / cls.FILE).read_bytes())
        except FileNotFoundError:
            raise DataError(f"{folder} has no {cls.FILE}: the stage that writes it has not run.") from None
        except (OSError, ValueError) as error:
            raise DataError(f"{folder / cls.FILE} is damaged, or from a newer version.") from error


class TaskRecord(Settings):
    name: str
    ref: str
    episodes: int | None  # None for a task of the policy that the run started from
    steps: int | None
    mean_return: float | None
    env: EnvSpec | None  # None where no simulator could score it
    references: ReferenceScores | None  # None where there are none for this env's time limit
    metric: Metric = "return"  # with a success, every "return" of this task is a success rate


class Curve(Settings):
    """The diagnostics of one phase of training. A value that was not finite is None."""

    task: str
    phase: str
    steps: list[int]
    values: dict[str, list[float | None]]


class SeedRecord(Settings):
    seed: int
    divergence: str | None
    curves: list[Curve]
    returns: list[list[float | None]] | None = None  # on each task (column) after each task (row)
    learner_returns: list[float | None] | None = None  # of the single-task learners
    zero_shot_returns: list[float | None] | None = None  # of the policy just before each task
    learning_returns: list[list[float]] | None = None  # of each task's learner, as its training went on
    inference_accuracy: list[float | None] | None = None  # how often the final policy infers each task

    @property
    def folder(self) -> str:
        return f"seed-{self.seed}"


class Training(StoredResult):
    FILE = "training.json"

    name: str
    config: dict[str, JsonValue]
    network: dict[str, JsonValue]
    parameters: int
    kept_bytes: int | None = None
    kept_steps: int | None = None  # in the replay memory
    score_episodes: int | None = None
    tasks: list[TaskRecord]
    seeds: list[SeedRecord]

    @property
    def healthy(self) -> list[SeedRecord]:
        return [seed for seed in self.seeds if seed.divergence is None]

    @property
    def updates(self) -> dict[str, int]:
        """How many updates each phase of training gave a task."""
        return {curve.phase: curve.steps[-1] for curve in self.seeds[0].curves}

    @property
    def normalised(self) -> bool:
        """Scores are normalised for all tasks or for none, since they are averaged."""
        return all(task.references for task in self.tasks)

    @property
    def measures_success(self) -> bool:
        return any(task.metric != "return" for task in self.tasks)

    def score(self, task: int, mean_return: float | None) -> float | None:
        references = self.tasks[task].references
        if mean_return is None or references is None or not self.normalised:
            return mean_return
        return references.normalise(mean_return)

    def scores(self, returns: Sequence[float | None] | None) -> list[float | None]:
        """Turn a return per task into scores."""
        return [self.score(task, value) for task, value in enumerate(returns or [None] * len(self.tasks))]


class Evaluation(StoredResult):
    """The saved policies, on episodes that training was not scored on."""

    FILE = "evaluation.json"

    episodes: int
    returns: dict[int, list[float | None]]  # by seed, then task


class OffPolicy(Settings):
    """A policy's value on one task, as estimated from held-out data."""

    estimate: float | None
    interval: tuple[float, float] | None = None
    doubt: str | None = None  # why it cannot be relied on


class SeedResult(StoredResult):
    FILE = "result.json"

    code: str  # changes with the library and with plug-ins
    seconds: float | None = None  # its share of its pack's time
    training: Training  # of this seed alone
    off_policy: list[OffPolicy | None] = []  # by task; None for one with a simulator

    @property
    def estimated_return(self) -> float | None:
        """The mean over tasks of the off-policy estimate, or of the return where a task has a simulator."""
        returns = self.training.seeds[0].returns
        if not (returns and any(self.off_policy)):
            return None
        pairs = zip(self.off_policy, returns[-1], strict=True)
        return mean_of_all(estimated.estimate if estimated else played for estimated, played in pairs)


@dataclass(frozen=True)
class States:
    """Raw observations, one a row."""

    stored: np.ndarray
    visited: np.ndarray

    def save(self, folder: Path) -> None:
        """Save an even sample of each, which is enough to draw."""
        stored, visited = (_thinned(rows).astype(np.float32) for rows in (self.stored, self.visited))
        np.savez(folder / _STATES_FILE, format=1, stored=stored, visited=visited)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / _STATES_FILE).exists():
            return None
        with np.load(folder / _STATES_FILE, allow_pickle=False) as arrays:
            return cls(arrays["stored"], arrays["visited"])


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_STATES]]


def references_for(schema: Schema, env: EnvSpec) -> ReferenceScores | None:
    """Return a dataset's reference scores, if they hold for this env and its time limit."""
    references = schema.references
    return (
        references
        if references and _is_same(env, schema.env) and references.time_limit in (None, env.time_limit)
        else None
    )


def _is_same(env: EnvSpec, other: EnvSpec | None) -> bool:
    """`module:Name-v0` only says where `Name-v0` is registered."""
    if other is None or (env.kwargs, env.time_limit) != (other.kwargs, other.time_limit):
        return False
    return env.registered_id == other.registered_id


def paid_return(dataset: "Dataset") -> float | None:
    """Return the mean return, unless a transform has changed the rewards or made up episodes."""
    summary = dataset.summary()
    return None if summary.model_labelled or summary.relabelled or summary.synthetic else summary.mean_return


def logged_successes(dataset: "Dataset") -> np.ndarray | None:
    """Return 1 or 0 for each episode whose last step or tags say whether it succeeded, if any do."""
    table = dataset.table()
    names = [name for name in table.columns if name.rpartition("/")[2] in ("success", "is_success")]
    for flags in (table[name].drop_nulls() for name in names):
        if len(flags) and flags.dtype.to_python() in (bool, int, float):
            return (flags.to_numpy() != 0) * 1.0
    return None


def normalised_score(dataset: "Dataset") -> float | None:
    references, mean = dataset.schema.references, paid_return(dataset)
    return references.normalise(mean) if references and mean is not None else None
