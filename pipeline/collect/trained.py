"""Training a behaviour once, with checkpoints to resume from, and reading it from the cache."""

import math
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..core.errors import DataError
from ..core.files import publishing, remove
from ..core.resolve import resolve_built_in
from ..core.schema import ReferenceScores, Schema
from ..core.settings import Settings
from ..core.spaces import Columns
from ..envs.factory import EnvMaker, env_code
from ..envs.lockstep import Lockstep, episode_seeds
from .config import TrainerSettings
from .history import (
    BUFFER,
    NETWORKS,
    BehaviourTrainer,
    OnStep,
    TrainingHistory,
    load_buffer,
    load_networks,
    save_arrays,
)
from .identity import digest, source_of, user_code
from .network import ActionHead, NumpyNetwork, Playback, vector_layout

if TYPE_CHECKING:
    from ..policy import Policy


TRAINERS = {
    "search": "collect.search:Search",
    "oscillator": "collect.search:Oscillator",
    "sac": "collect.sac:OnlineSac",
    "jump-start": "collect.jump_start:JumpStart",
    "sequence-rl": "collect.sequence_rl:SequenceRl",
}
RECORD = "behaviour.json"
_STATE = "state.safetensors"


class BehaviourRecord(Settings):
    format: Literal[1] = 1
    returns: list[float]  # the mean of each checkpoint
    buffered: list[int]
    references: ReferenceScores


class TrainedBehaviour:
    def __init__(self, folder: Path) -> None:
        try:
            self.record = BehaviourRecord.model_validate_json((folder / RECORD).read_bytes())
            self.networks = load_networks(folder / NETWORKS)
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise DataError(f"The cached behaviour {folder} is damaged. Delete it to train anew.") from error
        self.buffer = folder / BUFFER
        self.fingerprint = digest((folder / NETWORKS).read_bytes())
        self.expert = int(np.argmax(self.record.returns))

    def medium(self, level: float) -> int:
        return medium_checkpoint(self.record.returns, self.record.references.random, level)


def medium_checkpoint(returns: list[float], random: float, level: float) -> int:
    """Find the checkpoint nearest to where training first got `level` of the way to its best return."""
    goal = min(random + level * (max(returns) - random), max(returns))
    reached = max(1, next(number for number, value in enumerate(returns) if value >= goal))
    return min(reached, max(1, reached - 1), key=lambda number: abs(returns[number] - goal))


def trained_behaviour(
    name: str,
    settings: TrainerSettings,
    make: EnvMaker,
    schema: Schema,
    cache_dir: Path,
    on_step: OnStep,
    guide: "Policy | None" = None,
) -> TrainedBehaviour:
    """Train once for each env, settings and guide. A second process that wants the same waits."""
    with make() as env:
        simulator = [source_of(type(env.unwrapped)), version("gymnasium"), version("mujoco")]
    if schema.env and (code := user_code(env_code(schema.env.id), schema.env.kwargs)):
        simulator.append(code)
    guides = [guide] if guide else []
    given = [schema.model_dump_json(exclude_defaults=True), settings.model_dump_json()]
    key = digest(*given, *simulator, *(each.fingerprint for each in guides))
    folder = cache_dir / "behaviours" / f"{name}-{key}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            trainer = resolve_built_in(name, TRAINERS, "behaviour")(make, schema, settings, *guides)
            history = train_with_checkpoints(trainer, settings.checkpoints, unfinished, on_step)
            record = _score(history, make, schema, settings)
            with publishing(folder) as draft:
                history.save(draft)
                (draft / RECORD).write_text(record.model_dump_json(indent=2))
            remove(unfinished)
    return TrainedBehaviour(folder)


def _score(
    history: TrainingHistory, make: EnvMaker, schema: Schema, settings: TrainerSettings
) -> BehaviourRecord:
    """The best checkpoint is scored again on other seeds, since the best of many scores is a lucky one."""
    choosing = episode_seeds(settings.seed, "checkpoints", range(settings.scoring_episodes))
    fresh = episode_seeds(settings.seed, "references", range(settings.reference_episodes))
    with Lockstep(make, max(len(choosing), len(fresh))) as envs:
        returns = [network_return(network, envs, schema, choosing) for network in history.networks]
        references = ReferenceScores(
            random=_random_return(envs, fresh),
            expert=network_return(history.networks[np.argmax(returns)], envs, schema, fresh),
            time_limit=schema.env.time_limit if schema.env else None,
        )
    return BehaviourRecord(returns=returns, buffered=history.buffered, references=references)


def network_return(network: NumpyNetwork, envs: Lockstep, schema: Schema, seeds: list[int]) -> float:
    layout, head = vector_layout(schema.observation_space), ActionHead(schema.action_space)
    playback = Playback(head, np.random.default_rng(seeds))

    def act(observations: Columns, rewards: np.ndarray, running: np.ndarray) -> np.ndarray:
        return playback.act(network, layout.vector(observations, len(seeds)))

    return float(envs.play(seeds, act).returns.mean())


def _random_return(envs: Lockstep, seeds: list[int]) -> float:
    space = envs.envs[0].action_space
    space.seed(seeds[0] + 1)  # the same seed would repeat the draws of that episode's reset
    return float(envs.play(seeds, lambda *_: np.array([space.sample() for _ in seeds])).returns.mean())


def train_with_checkpoints(
    trainer: BehaviourTrainer, checkpoints: int, unfinished: Path, on_step: OnStep
) -> TrainingHistory:
    if unfinished.exists():
        _restore(trainer, unfinished)
    for number in range(1, checkpoints + 1):
        until = math.ceil(trainer.total * number / checkpoints)
        if trainer.done < until:
            trainer.advance(until, on_step)
            _save(trainer, unfinished)
    return trainer.history


def _save(trainer: BehaviourTrainer, folder: Path) -> None:
    with publishing(folder) as draft:
        trainer.history.save(draft)
        save_arrays(
            trainer.state() | {"buffered": np.array(trainer.history.buffered, np.int64)}, draft / _STATE
        )


def _restore(trainer: BehaviourTrainer, folder: Path) -> None:
    state = load_file(folder / _STATE)
    trainer.history = TrainingHistory(
        load_networks(folder / NETWORKS), buffered=state.pop("buffered").tolist()
    )
    if trainer.history.buffered:
        unnamed = dict.fromkeys(range(trainer.history.buffered[-1]), "")
        trainer.history.buffer += load_buffer(folder / BUFFER, unnamed, "")
    trainer.restore(state)
