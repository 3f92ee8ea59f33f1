"""The night's training: from scratch, from the champion's weights, or as the champion's next tasks."""

from collections.abc import Sequence
from pathlib import Path

from ...config import NightlyConfig
from ...core.errors import ReplaylakeError
from ...core.events import note
from ...evaluation.results import Training
from ...policy import Policy
from ...project import Project
from ...runner.run import run_stages
from ...runner.tasks import pin_task
from ..train import Train


def unlearned(refs: Sequence[str], champion: Policy | None) -> list[str]:
    return [ref for ref in refs if champion is None or ref not in champion.spec.trained_on]


def update(
    project: Project, config: NightlyConfig, refs: Sequence[str], champion: Policy | None, workers: int
) -> list[Path]:
    """A folder per method, each with a policy per seed."""
    stages = _stages(project, config, refs, champion, workers)
    outcomes = run_stages(project, stages, workers)
    return [stage.output(outcome.key) for stage, outcome in zip(stages, outcomes, strict=True)]


def candidates(folders: Sequence[Path]) -> list[Path]:
    """The policies of the seeds that did not diverge."""
    trainings = {folder: Training.load(folder) for folder in folders}
    healthy = [folder / seed.folder for folder, training in trainings.items() for seed in training.healthy]
    if not healthy:
        cause = trainings[folders[0]].seeds[0].divergence
        raise ReplaylakeError(f"There is nothing to judge, because every seed diverged. The first: {cause}.")
    return healthy


def _stages(
    project: Project, config: NightlyConfig, refs: Sequence[str], champion: Policy | None, workers: int
) -> list[Train]:
    mode, training = config.nightly.update, config.training
    start = None if mode == "retrain" else champion
    if mode == "continual":
        refs = unlearned(refs, champion) or refs
    tasks = [pin_task(project, ref, config.envs) for ref in refs]
    if not config.nightly_methods:
        return [
            Train(
                project=project,
                name=config.registry.model,
                config=config.learner_config(),
                tasks=tasks,
                seeds=training.seeds,
                workers=workers,
                start=start,
            )
        ]
    return [
        Train(
            project=project,
            name=name,
            config=config.method_config(name),
            tasks=tasks,
            seeds=training.seeds,
            workers=workers,
            score_episodes=training.score_episodes,
            trusted=config.envs,
            start=start,
        )
        for name in _able_methods(config, start)
    ]


def _able_methods(config: NightlyConfig, start: Policy | None) -> list[str]:
    """Only its own strategy can take a policy further. If none is listed, training says so."""
    names = config.nightly_methods
    able = [name for name in names if not start or config.method_config(name).strategy == start.spec.strategy]
    if able and able != names:
        note(f"Only {', '.join(able)} can carry on from the champion.")
    return able or names
