"""What a comparison measures on each finished policy, beyond what training did."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...continual.state import kept_bytes, kept_steps, stored_observations
from ...evaluation.config import EstimateConfig
from ...evaluation.visits import visited_observations
from ...policy import Policy
from ...project import Project
from ...report.comparison.entries import POLICY_FOLDER, OffPolicy, SeedResult
from ...report.comparison.states import States
from ..continual_scores import SCORE_SEED
from ..estimating import CannotEstimate, estimate
from ..tasks import mean_return
from .config import Scoring
from .data import Source


@dataclass(frozen=True)
class Judge:
    project: Project
    sources: Sequence[Source]
    scoring: Scoring
    trusted: Collection[str]
    estimating: EstimateConfig

    def complete(self, result: SeedResult, trained: Path, folder: Path, with_states: bool) -> SeedResult:
        """Move the policy from `trained` into `folder`. A diverged seed has none."""
        training, (seed,) = result.training, result.training.seeds
        if seed.divergence:
            return result
        policy = Policy.load(shutil.move(trained, folder / POLICY_FOLDER))
        episodes = self.scoring.score_episodes
        if seed.returns is None:  # a plain learner
            played = mean_return(policy, training.tasks[0], episodes, SCORE_SEED, self.trusted)
            seed = seed.model_copy(update={"returns": [[played]]})
        if with_states and (states := self._states(policy)):
            states.save(folder)
        figures = {
            "seeds": [seed],
            "kept_bytes": kept_bytes(policy),
            "kept_steps": kept_steps(policy),
            "score_episodes": episodes,
        }
        off_policy = [self._estimate(policy, source) for source in self.sources]
        return result.model_copy(
            update={"training": training.model_copy(update=figures), "off_policy": off_policy}
        )

    def _estimate(self, policy: Policy, source: Source) -> OffPolicy | None:
        if source.held_out is None:
            return None
        try:
            found = estimate(self.project, policy, source.held_out, source.task.about.name, self.estimating)
        except CannotEstimate as cause:
            return OffPolicy(estimate=None, doubt=str(cause))
        doubt = f"The policy {found.doubts[0]}." if found.doubts else None
        return OffPolicy(estimate=found.estimate, interval=found.interval, doubt=doubt)

    def _states(self, policy: Policy) -> States | None:
        env, stored = self.sources[0].task.about.env, stored_observations(policy, 0)
        if env is None or stored is None or not stored.size:
            return None
        columns = visited_observations(policy, env, 0, 1, SCORE_SEED, env.id in self.trusted)
        rows = len(next(iter(columns.values())))
        return States(stored, policy.scalers[0].observations.layout.vector(columns, rows))
