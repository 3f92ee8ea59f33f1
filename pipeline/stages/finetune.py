"""The finetune stage: a policy carried on online, whose new episodes go into the lake."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..collect.finetuning.config import FinetuneConfig
from ..collect.finetuning.loop import Finetuning
from ..core.cache import recipe_digest
from ..core.errors import ConfigError, ReplaylakeError
from ..core.schema import Schema
from ..core.transitions import Transitions
from ..core.trust import is_trusted
from ..envs import describe_env, make_env
from ..envs.actions import check_fit
from ..lake import Dataset, Lake
from ..lake.versions.history import check_name
from ..learners.training import Trained
from ..learners.validation import Validate
from ..policy import Policy
from ..project import Project
from ..runner.tasks import pin_task
from .train import Train


@dataclass(eq=False, kw_only=True)
class Finetune(Train):
    """Its one task is the logs, and its one seed starts from the policy `start`."""

    config: FinetuneConfig
    simulator: Schema
    into: str

    @classmethod
    def of(
        cls, project: Project, start: Policy, config: FinetuneConfig, logs: str | Dataset,
        simulator: Schema | None, into: str | None, seed: int, trusted: Collection[str],
    ) -> Self:  # fmt: skip
        """Build the stage, by default in the policy's own env, and refuse an env that does not fit."""
        if simulator is None:
            if (env := start.spec.tasks[0].dataset.env) is None:
                raise ConfigError("The policy's logs name no simulator to fine-tune in. Name one with --env.")
            make_env(env, is_trusted(env.id, trusted)).close()
            simulator = describe_env(env.id, env.kwargs, env.time_limit)
        check_fit(*start.spaces(), simulator)
        task = pin_task(project, logs, trusted, simulator=simulator)
        name = task.about.name
        return cls(
            project, name, tasks=[task], seeds=[seed], start=start, trusted=trusted, config=config,
            simulator=simulator, into=check_name(f"{name}-online" if into is None else into),
        )  # fmt: skip

    def __str__(self) -> str:
        return f"finetune {self.name}"

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | {"online": [self.into, self.simulator.model_dump(mode="json")]}

    def _fit_plain(
        self,
        loaders: Sequence[Callable[[], Transitions]],
        seeds: list[int],
        checkpoints: Path,
        validate: Validate,
    ) -> Trained:
        assert self.start
        identity = recipe_digest([self.recipe(), seeds, self.digest])[:16]
        run = Finetuning(self.start, loaders[0](), self.simulator, self.config, seeds[0], identity)
        return run.run(self.project.lake, self.into, checkpoints / "finetune.safetensors", validate)


def logs_of(policy: Policy, lake: Lake) -> Dataset:
    """Open the latest version of its task's dataset that a policy learned from."""
    name = policy.spec.tasks[0].name
    ref = next((ref for ref in reversed(policy.spec.trained_on) if ref.partition("@")[0] == name), name)
    try:
        return lake.open(ref)
    except ReplaylakeError:
        raise ConfigError(
            f"The policy learned from {ref}, which is not in this lake. Name its logs with --data."
        ) from None
