"""One task of the gate: challenger and champion on the same held-out episodes, or the same env seeds."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ...core.errors import ConfigError, DataError, ReplaylakeError
from ...core.schema import Schema
from ...core.trust import is_trusted
from ...envs.actions import check_fit
from ...lake import Dataset, Lake
from ...lake.recorder import START_TIME
from ...policy import Policy
from ...policy.config import ChainConfig
from ..config import GateConfig
from ..held_out import logged_returns, read_logs, real_episodes, unseen_episodes
from ..ope.episodes import CannotEstimate, LoggedEpisodes
from ..ope.estimates import Estimate, ValueEstimate, return_scale
from ..ope.estimator import check_estimable, estimate_value, uses_model
from ..results import SUCCESS_REFERENCES, logged_successes, references_for
from ..rollout import rollouts
from .verdict import TaskComparison, compare_estimates, shared_confidence, thresholds

_FIRST_ENV_SEED = 1_000_000  # clear of the seeds that training and `evaluate` score with


@dataclass(kw_only=True)
class Trial(ABC):
    lake: Lake
    config: GateConfig
    task: str
    candidates: Sequence[Policy]
    champion: Policy | None  # None also where it does not know this task

    @abstractmethod
    def selection_scores(self) -> list[float | None]:
        """Each candidate's worth on the scale of returns, from episodes that `compare` will not use."""

    def compare(self, challenger: Policy, tasks: int) -> TaskComparison:
        try:
            return self._compare(challenger, tasks)
        except CannotEstimate as error:
            return self.unjudged(str(error))

    def unjudged(self, doubt: str) -> TaskComparison:
        against: Any = "champion" if self.champion else "logged policy"
        return TaskComparison(task=self.task, against=against, doubts=[doubt])

    @abstractmethod
    def _compare(self, challenger: Policy, tasks: int) -> TaskComparison: ...


@dataclass(kw_only=True)
class OnLogs(Trial):
    dataset: Dataset | None
    trained_on: Sequence[str]  # by any of the policies, whatever the task

    def selection_scores(self) -> list[float | None]:
        return [self._selection_score(policy) for policy in self.candidates]

    def _selection_score(self, policy: Policy) -> float | None:
        with suppress(CannotEstimate):
            if len(self._sides[0]) and not (found := self._estimate(policy, *self._picking)).doubts:
                return found.estimate / found.scale
        return None

    def _compare(self, challenger: Policy, tasks: int) -> TaskComparison:
        picking, judging = self._sides
        assert self.dataset is not None
        left_out = len(real_episodes(self.dataset)) - len(picking) - len(judging)
        if len(judging) < self.config.min_episodes:
            found = self.unjudged(
                f"{len(judging):,} episodes of {self.dataset.name!r} are unseen, and min_episodes is "
                f"{self.config.min_episodes}. A policy trained on the other {left_out:,}."
            ).model_copy(update={"episodes": len(judging)})
        else:
            logs = read_logs(self.dataset, judging, self.config)
            by_model = self._uses_model([challenger, *filter(None, [self.champion])], logs)
            chain = challenger.spec.chain
            ours = self._estimate(challenger, logs, by_model, "The challenger", chain)
            theirs = (
                self._estimate(self.champion, logs, by_model, "The champion", chain)
                if self.champion
                else None
            )
            found = compare_estimates(self.task, ours, theirs, self.config, tasks)
        return found.model_copy(update={"source": self.dataset.ref, "left_out": left_out})

    @cached_property
    def _sides(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The unseen episodes for picking a seed, and those for the verdict, which come first if few."""
        if self.dataset is None:
            raise CannotEstimate("No held-out data was given for this task.")
        first = self.candidates[0]
        check_estimable(first, task_index(first, self.task), self.dataset.schema, self.dataset.name)
        unseen = unseen_episodes(self.lake, self.dataset, self.trained_on)
        # A plant model joins episodes into runs, so logs with times are divided in their order.
        unseen = unseen.sort([START_TIME, "id"] if START_TIME in unseen.columns else "id")
        spare = min(round(self.config.pick_share * len(unseen)), len(unseen) - self.config.min_episodes)
        spare = spare if len(self.candidates) > 1 and spare >= 2 else 0
        return unseen[:spare], unseen[spare:]

    @cached_property
    def _picking(self) -> tuple[LoggedEpisodes, bool]:
        assert self.dataset is not None
        logs = read_logs(self.dataset, self._sides[0], self.config)
        return logs, self._uses_model(self.candidates, logs)

    def _uses_model(self, policies: Sequence[Policy], logs: LoggedEpisodes) -> bool:
        tasks = [(policy, task_index(policy, self.task)) for policy in policies]
        try:
            for policy, task in tasks:
                check_estimable(policy, task, logs.data.schema, logs.data.name)
            return uses_model(tasks, logs)
        except DataError:  # the estimate names the policy and the cause
            return False

    def _estimate(
        self, policy: Policy, logs: LoggedEpisodes, by_model: bool, who: str = "A candidate",
        chain: ChainConfig | None = None,
    ) -> Estimate:  # fmt: skip
        try:
            return estimate_value(policy, task_index(policy, self.task), logs, by_model, chain)
        except ReplaylakeError as error:
            raise CannotEstimate(f"{who} cannot be estimated. {error}") from None


@dataclass(kw_only=True)
class InSimulator(Trial):
    schema: Schema
    trusted: Collection[str]

    def __post_init__(self) -> None:
        if self.schema.env is None:
            raise ConfigError(
                f"The dataset {self.task!r} names no simulator. Give held-out logs with --data."
            )
        self.env = self.schema.env
        by_return = self.config.metric == "return"
        self.references = references_for(self.schema, self.env) if by_return else SUCCESS_REFERENCES

    def selection_scores(self) -> list[float | None]:
        returns = [self._returns(policy, picking=True) for policy in self.candidates]
        scale = return_scale(np.concatenate(returns), self.references)
        return [float(own.mean()) / scale for own in returns]

    def _compare(self, challenger: Policy, tasks: int) -> TaskComparison:
        config, confidence = self.config, shared_confidence(self.config, tasks)
        theirs = self._champion_returns(self.champion) if self.champion else self._logged_returns(challenger)
        ours = self._returns(challenger)
        return TaskComparison(
            task=self.task,
            source=str(self.env),
            episodes=config.episodes,
            against="champion" if self.champion else "logged policy",
            challenger=ValueEstimate.of_episodes(ours, config.confidence),
            bar=ValueEstimate.of_episodes(theirs, config.confidence),
            gain=ValueEstimate.of_episodes(ours - theirs, confidence)
            if self.champion
            else ValueEstimate.of_difference(ours, theirs, confidence),
            **thresholds(config, return_scale(np.concatenate([ours, theirs]), self.references)),
        )

    def _champion_returns(self, champion: Policy) -> np.ndarray:
        try:
            check_fit(*champion.spaces(task_index(champion, self.task)), self.schema)
        except ConfigError as error:
            raise CannotEstimate(f"The champion cannot be scored. {error}") from None
        return self._returns(champion)

    def _logged_returns(self, challenger: Policy) -> np.ndarray:
        refs = [ref for ref in challenger.spec.trained_on if ref.partition("@")[0] == self.task]
        try:
            by_return, ref = self.config.metric == "return", refs[-1]
            returns = logged_returns(self.lake, ref) if by_return else logged_successes(self.lake.open(ref))
        except (IndexError, ReplaylakeError):
            returns = None
        if returns is None or len(returns) < 2:
            logged = "returns" if self.config.metric == "return" else "successes"
            raise CannotEstimate(f"There is no champion for it, and the lake has no logged {logged} to beat.")
        return returns

    def _returns(self, policy: Policy, picking: bool = False) -> np.ndarray:
        return rollouts(
            policy,
            self.env,
            task=task_index(policy, self.task),
            episodes=self.config.episodes,
            seed=_FIRST_ENV_SEED + 2 * self.config.seed + picking,
            trusted=is_trusted(self.env.id, self.trusted),
        ).measured(self.config.metric)


def task_index(policy: Policy, task: str) -> int:
    """A policy of one task plays it under any name, since retraining may change the dataset."""
    return 0 if len(policy.spec.tasks) == 1 else policy.task_index(task)
