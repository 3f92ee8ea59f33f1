"""The combine stage: one policy for each seed from the experts of a dataset's regimes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..continual.regimes.experts import switching_policy
from ..continual.regimes.models import Regressors
from ..core.transitions import Transitions
from ..evaluation.config import GateConfig
from ..evaluation.gate.trials import OnLogs
from ..evaluation.gate.verdict import decide
from ..lake import Dataset
from ..learners.training import Trained
from ..learners.validation import Validate
from ..policy import Policy
from ..policy.config import ChainConfig
from .train import Train


@dataclass(eq=False, kw_only=True)
class Combine(Train):
    """Its one task is all the samples together. An expert of `start` stays unless a new one beats it."""

    regressors: Regressors
    samples: Mapping[int, Dataset]  # by regime, like the next two
    held_out: Mapping[int, Dataset | None]
    experts: Mapping[int, Mapping[int, Policy]]  # and then by seed
    gate: GateConfig

    def recipe(self) -> dict[str, Any]:
        regimes = [
            [regime, self.samples[regime].ref, test and test.ref, [each.fingerprint for each in own.values()]]
            for regime, own in self.experts.items()
            for test in [self.held_out[regime]]
        ]
        parts = {"regressors": self.regressors, "gate": self.gate}
        return (
            super().recipe() | {"regimes": regimes} | {k: v.model_dump(mode="json") for k, v in parts.items()}
        )

    def datasets(self) -> list[str]:
        return [each.ref for each in (self.tasks[0].dataset, *self.samples.values())]

    def _fit_plain(
        self,
        loaders: Sequence[Callable[[], Transitions]],
        seeds: list[int],
        checkpoints: Path,
        validate: Validate,
    ) -> Trained:
        data, samples = loaders[0](), {regime: each.transitions() for regime, each in self.samples.items()}
        return Trained([self._policy(data, samples, seed) for seed in seeds], [], 0.0, {"device": "cpu"})

    def _policy(self, data: Transitions, samples: Mapping[int, Transitions], seed: int) -> Policy:
        chosen = {regime: self._chosen(regime, seed) for regime in self.experts}
        experts, asked = {regime: expert for regime, (expert, _) in chosen.items()}, self.config.chain
        # Later logs may come from a champion, so the oldest word on the incumbent holds.
        chains = (each and each.spec.chain for each in (self.start, *experts.values()))
        incumbent = asked.incumbent or next((c.incumbent for c in chains if c and c.incumbent), None)
        chain = ChainConfig(limits=asked.limits, derived=asked.derived, incumbent=incumbent)
        policy = switching_policy(data, chain, self.regressors, experts, samples)
        seen = [*self.datasets(), *(ref for each in experts.values() for ref in each.spec.trained_on)]
        changes = {
            "learner": self.config.learner,
            "seed": seed,
            "steps": self.config.steps,
            "settings": policy.spec.settings | {"why": [why for _, why in chosen.values()]},
            "trained_on": tuple(dict.fromkeys(seen)),
        }
        return policy.with_spec(policy.spec.model_copy(update=changes))

    def _chosen(self, regime: int, seed: int) -> tuple[Policy, str]:
        """Return a regime's expert, and why. Where this seed diverged, another stands in."""
        new = self.experts[regime].get(seed) or next(iter(self.experts[regime].values()))
        old, test = self.start.experts.get(regime) if self.start else None, self.held_out[regime]
        if old is None or old.fingerprint == new.fingerprint:
            return new, f"Regime {regime} has an expert from {self.samples[regime].steps:,} steps."
        trial = OnLogs(
            lake=self.project.lake, config=self.gate, task=f"regime {regime}", candidates=[new], champion=old,
            dataset=test, trained_on=[*new.spec.trained_on, *old.spec.trained_on],
        )  # fmt: skip
        verdict, (reason,) = decide([trial.compare(new, 1)])
        if verdict == "promote":
            return new, f"A new expert takes over {reason}"
        return old, f"The old expert keeps {reason}"
