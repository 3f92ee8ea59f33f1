"""The commands for single stages: collect, train and continual."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from cyclopts import Parameter

from ..project import Project
from .options import EnvArguments, Force, Register, Seeds, Sets, Workers, parse_pairs, parse_seeds
from .output import Output, short, showing_events, table
from .tables import methods_table

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ..api import TrainingResult

Env = Annotated[str | None, Parameter(help="The simulator to score in, in place of the data's own.")]
Trust = Annotated[
    list[str] | None, Parameter(negative=(), help="A module:Class that the data names, and that may be run.")
]
EvalEvery = Annotated[int | None, Parameter(help="Score the policy every so many updates.")]
ByInstruction = Annotated[bool, Parameter(help="Learn each instruction in a dataset as a task of its own.")]
Keep = Annotated[
    Literal["last", "best"] | None, Parameter(help="The scored checkpoint to keep; by default last.")
]


def collect(
    env: str,
    /,
    *,
    into: str,
    episodes: int,
    behaviour: str | None = None,
    quality: str | None = None,
    medium_level: float = 0.5,
    noise: float | None = None,
    time_limit: int | None = None,
    seed: int = 0,
    env_args: EnvArguments = None,
    sets: Sets = None,
    workers: Workers = None,
) -> Output:
    """Play episodes in a simulator and add them to a dataset.

    Args:
        env: A Gymnasium id, or module:Class.
        into: The dataset's name.
        episodes: How many. Those that the dataset already holds are not played again.
        behaviour: random, search, oscillator, sac, jump-start, sequence-rl, module:Class, or a saved policy.
            By default random, or search where a quality is given.
        quality: Of a trained behaviour: random, medium, medium-replay, medium-expert or expert. With
            all, each goes into a dataset INTO-QUALITY.
        medium_level: The normalised score that counts as medium.
        noise: Added to the behaviour's actions.
        time_limit: Steps per episode, in place of the env's own limit.
        seed: Fixes the episodes, whatever the number of workers.
    """
    from ..collect.config import CollectConfig, Quality
    from ..runner.run import run_stage, worker_count
    from ..stages.collect import Collect

    values = {
        "env": env,
        "env_args": parse_pairs(env_args, "--env-arg"),
        "time_limit": time_limit,
        "episodes": episodes,
        "behaviour": behaviour or ("random" if quality in (None, "random") else "search"),
        "medium_level": medium_level,
        "noise": noise,
        "seed": seed,
        "settings": parse_pairs(sets, "--set"),
    }
    qualities = (
        {f"{into}-{each}": each for each in get_args(Quality)} if quality == "all" else {into: quality}
    )
    project = Project.current()
    with showing_events():
        stages = [
            Collect(
                project,
                name,
                CollectConfig.parse(values | {"quality": each}, "collect"),
                worker_count(workers),
            )
            for name, each in qualities.items()
        ]
        datasets = [run_stage(project, stage).result.model_dump() for stage in stages]
    text = table(
        ["dataset", "version", "episodes", "steps", "mean return"], [[*d.values()] for d in datasets]
    )
    versions = {dataset["dataset"]: dataset["version"] for dataset in datasets}
    then = ["train", datasets[-1]["dataset"], "--steps", 5000]
    return Output({"versions": versions} if quality == "all" else datasets[0], text, then=then)


def train(
    ref: str,
    /,
    *,
    steps: int | None = None,
    learner: str = "td3bc",
    seeds: Seeds = "0",
    sets: Sets = None,
    warm_start: Annotated[str | None, Parameter(name="--from")] = None,
    env: Env = None,
    env_args: EnvArguments = None,
    trust: Trust = None,
    eval_every: EvalEvery = None,
    validation: str | None = None,
    keep: Keep = None,
    register: Register = None,
    workers: Workers = None,
    force: Force = False,
) -> Output:
    """Train a policy per seed on a dataset.

    Args:
        ref: NAME, NAME@VERSION, or a snapshot's folder.
        steps: Updates. All learners but auto, model-based and flow need it.
        learner: A built-in learner's name, or module:Class. auto picks one from the data, and says why.
        warm_start: A policy to start from: its folder or a models:/ URI.
        validation: Held-out episodes to score on, by the error against their actions.
    """
    seed_list, settings = parse_seeds(seeds), parse_pairs(sets, "--set")
    from .. import api
    from ..evaluation.results import Training

    with showing_events():
        result = api.train(
            ref,
            steps=steps,
            learner=learner,
            seeds=seed_list,
            settings=settings,
            warm_start=warm_start,
            env=env,
            env_args=parse_pairs(env_args, "--env-arg"),
            trust=trust or (),
            eval_every=eval_every,
            validation=validation,
            keep=keep,
            register=register,
            workers=workers,
            force=force,
        )
    network = Training.load(result.folder).network
    wording = {"target_return": "Target return: {:.5g}", "return_scale": "with returns scaled by {:.5g}"}
    conditioning = ", ".join(text.format(network[key]) for key, text in wording.items() if key in network)
    lines = [conditioning] if "target_return" in network else []
    returns = [f"{row[0][0]:.5g}" for row in result.scores or () if row and row[0][0] is not None]
    lines += [f"Mean return by seed: {', '.join(returns)}"] if returns else []
    return _training_output(result, *lines)


def pretrain(
    *refs: str,
    steps: int,
    learner: str = "td3bc",
    seeds: Seeds = "0",
    sets: Sets = None,
    warm_start: Annotated[str | None, Parameter(name="--from")] = None,
    by_instruction: ByInstruction = True,
    env: Env = None,
    env_args: EnvArguments = None,
    trust: Trust = None,
    eval_every: EvalEvery = None,
    validation: Annotated[list[str] | None, Parameter(negative=())] = None,
    keep: Keep = None,
    register: Register = None,
    workers: Workers = None,
    force: Force = False,
) -> Output:
    """Train one network on many datasets at once, as a base for `continual --base`.

    Args:
        refs: A dataset for each task. They need the same spaces.
        steps: Updates, over all tasks together.
        learner: bc for demonstrations, a value learner such as iql for mixed data, or dt.
        warm_start: An earlier base to start from: its folder or a models:/ URI.
        validation: Held-out episodes to score on. Repeat it for each task, in their order.
    """
    seed_list, settings = parse_seeds(seeds), parse_pairs(sets, "--set")
    from .. import api

    with showing_events():
        result = api.pretrain(
            refs,
            steps=steps,
            learner=learner,
            seeds=seed_list,
            settings=settings,
            warm_start=warm_start,
            by_instruction=by_instruction,
            env=env,
            env_args=parse_pairs(env_args, "--env-arg"),
            trust=trust or (),
            eval_every=eval_every,
            validation=validation or (),
            keep=keep,
            register=register,
            workers=workers,
            force=force,
        )
    return _training_output(result)


def continual(
    *refs: str,
    steps: int | None = None,
    regimes: str | None = None,
    strategy: str | None = None,
    selector: str | None = None,
    replay_rows: int | None = None,
    learner: str | None = None,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    base: str | None = None,
    by_instruction: ByInstruction = False,
    seeds: Seeds = "0",
    sets: Sets = None,
    score_episodes: int = 10,
    env: Env = None,
    env_args: EnvArguments = None,
    trust: Trust = None,
    eval_every: EvalEvery = None,
    validation: Annotated[list[str] | None, Parameter(negative=())] = None,
    keep: Keep = None,
    register: Register = None,
    workers: Workers = None,
    force: Force = False,
) -> Output:
    """Learn datasets one after another, with one policy for all.

    Args:
        refs: The tasks' datasets, in order.
        steps: Updates per task.
        regimes: With auto, find the regimes of one dated dataset, and give each an expert. The learner is
            then by default auto. It also takes settings, as in '{min_steps: 10000}'.
        strategy: How earlier tasks are kept: a built-in name or module:Class. By default graft, or oer
            if a selector or any setting of a memory is given.
        selector: How the replay memory's rows are chosen. By default mbes.
        replay_rows: Rows kept per task. By default 1,000.
        learner: The offline method for each task. By default td3bc.
        start: A continual policy to add these tasks to. Its settings become the defaults, and a dataset
            with a known task's name updates that task.
        base: A policy from `pretrain`, which each task's learner starts from. It gives the learner and its
            sizes.
        score_episodes: Episodes per cell of the score matrix, where the tasks have a simulator.
        validation: Held-out episodes to score on. Repeat it for each task, in their order.
    """
    seed_list, settings = parse_seeds(seeds), parse_pairs(sets, "--set")
    from .. import api
    from ..stages.report import MethodFolders

    with showing_events():
        result = api.continual_train(
            refs,
            steps=steps,
            regimes=regimes and parse_pairs([f"regimes={regimes}"], "--regimes")["regimes"],
            strategy=strategy,
            selector=selector,
            replay_rows=replay_rows,
            learner=learner,
            start=start,
            base=base,
            by_instruction=by_instruction,
            seeds=seed_list,
            settings=settings,
            score_episodes=score_episodes,
            env=env,
            env_args=parse_pairs(env_args, "--env-arg"),
            trust=trust or (),
            eval_every=eval_every,
            validation=validation or (),
            keep=keep,
            register=register,
            workers=workers,
            force=force,
        )
    return _training_output(
        result, methods_table([MethodFolders.of(Project.current(), result.folder).summary()]), ""
    )


def _training_output(result: "TrainingResult", *first: "RenderableType") -> Output:
    lines = [f"Policy: {short(folder)}" for folder in result.policies]
    lines += [f"Seed {seed} diverged and was not saved: {cause}." for seed, cause in result.diverged.items()]
    lines += [f"Updates per second: {result.updates_per_second:,.0f}"]
    lines += [f"Model: {result.model}"] if result.model else []
    return Output(asdict(result), *first, *lines, exit_code=int(not result.policies), then=_next_step(result))


def _next_step(result: "TrainingResult") -> list[object]:
    from ..evaluation.results import Training

    if not result.policies:
        return []
    if any(task.env for task in Training.load(result.folder).tasks):
        return ["evaluate", result.model or short(result.policies[0])]
    if result.model:
        return ["model", "export", result.model, "--out", "exported"]
    return ["evaluate", short(result.policies[0]), "--data", "HELD_OUT_REF"]
