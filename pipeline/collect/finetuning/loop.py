"""Online fine-tuning: after each episode, the policy's own learner trains on the logs and the new episodes.

An episode's origin names the run and its number, and the lake holds it before any checkpoint counts on it.
A resumed run reads back every episode that the lake holds, so it plays none of them twice.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import cast

import gymnasium
import numpy as np
import polars as pl
import torch

from ...core.episodes import EpisodeBatch
from ...core.errors import ConfigError, DataError
from ...core.events import emit, note
from ...core.schema import Schema
from ...core.transitions import Transitions
from ...engine.checkpoints import restore_checkpoint, save_checkpoint
from ...engine.data import TrainingData
from ...engine.logs import Log
from ...engine.objective import Sampler
from ...envs.factory import env_maker
from ...envs.restoring import LoggedStarts
from ...evaluation.results import references_for
from ...lake import Lake
from ...learners.training import (
    Trained,
    build_learner,
    check_warm_start,
    find_divergence,
    make_trainer,
    prepare,
    start_from,
    usable_episodes,
)
from ...learners.validation import Validate
from ...policy import Policy
from ...policy.actors import weights_of_seed
from ...policy.building import chain_data
from ...policy.config import ChainConfig
from ..behaviours import PolicyBehaviour
from ..collection import Committer
from ..config import PolicySettings
from ..online import OnlineLoop
from ..playing import Player
from .config import FinetuneConfig
from .exploring import ExploringPolicy
from .replay import ReplayRatio, SymmetricSampler, as_transitions, in_units_of, sampler_of

PHASE = "finetune"
LOGGED_START_TAG = "logged_start"  # the row of the logs that an episode started from
_COUNTERS = ("earned", "looked_at", "active", "has_settled")


class Finetuning(OnlineLoop):
    """One run in the env that `simulator` describes. `identity` tells it from others in the same dataset."""

    def __init__(
        self, start: Policy, logs: Transitions, simulator: Schema, config: FinetuneConfig, seed: int,
        identity: str,
    ) -> None:  # fmt: skip
        config.check(logs.schema, logs.name)
        check_warm_start(start, logs, config)
        self._start, self._simulator, self._config, self._identity = start, simulator, config, identity
        self._raw_logs, self._settings = usable_episodes(logs, config), config.online
        trainer = make_trainer(config, [seed], None, [])
        self._logs = prepare(self._chained(self._raw_logs), start.scalers[0], trainer)
        # A learning rate that decays does so over the most updates that the run can take.
        most = max(self._settings.replay_ratio, self._settings.settled_replay_ratio or 0) * config.steps
        planned = config.model_copy(update={"steps": max(1, round(most))})
        self.learner = build_learner(planned, self._logs, trainer.pack, start.spec.network)
        self._of_logs = sampler_of(self.learner, self._logs, config.engine, batch_size=config.logged_rows)
        start_from(start, self.learner, config.learner)
        super().__init__(PHASE, trainer, self.learner)
        self._played: list[EpisodeBatch] = []
        self._ratio, self._bound = (
            ReplayRatio(self._settings),
            self.learner.value_bound(self._logs.transitions),
        )
        if self._settings.settled_replay_ratio:
            self._ratio.active = self._active_share()

    def run(self, lake: Lake, into: str, checkpoint: Path, validate: Validate | None = None) -> Trained:
        """Fine-tune, and add the episodes to the dataset `into`. A second call resumes the first."""
        config, env_spec, trainer = self._config, self._simulator.env, self._trainer
        assert env_spec
        committer = Committer(lake, into, self._simulator, config.model_dump(mode="json"), None, PHASE)
        held = self._held(lake, into)
        logs = self._restore(checkpoint, held, into) if checkpoint.exists() else []
        for log in logs:
            emit(log)
        with env_maker(env_spec, trusted=True)() as plain, committer:
            share = self._settings.logged_starts
            env = LoggedStarts(plain, self._raw_logs, share) if share else plain
            logs = logs or [self._log({}, [], validate)]
            play = partial(self._play, env, Player(env, f"{PHASE}:{self._identity}"), held, committer.add)
            saved_at, figures, returns = time.monotonic(), dict[str, list[float]](), []
            for episode in self._episodes(len(self._played), config.steps, play):
                before = self.done
                figures = self._learn(episode) or figures
                if not (episode.tags and LOGGED_START_TAG in episode.tags[0]):
                    returns.append(float(cast(np.ndarray, episode.rewards).sum()))
                is_scored = self._passed(before, config.validation.eval_every or config.steps)
                if is_scored or self._passed(before, config.engine.log_every):
                    logs.append(self._log(figures, returns, validate if is_scored else None))
                    figures, returns = {}, []
                    if time.monotonic() - saved_at >= config.engine.checkpoint_seconds:
                        committer.commit()
                        save_checkpoint(checkpoint, self._state(), len(self._played), logs)
                        saved_at = time.monotonic()
        policy = self.policy(lake.open(into).ref)
        return Trained([policy], logs, trainer.updates_per_second, trainer.runtime.record())

    def policy(self, *new_data: str) -> Policy:
        """Return the policy as it stands. It names the env of this run as its own."""
        start, logs, env = self._start, self._raw_logs, self._simulator.env
        task = start.spec.tasks[0]
        assert env
        schema = task.dataset.model_copy(update={"env": env, "references": references_for(task.dataset, env)})
        changes = {
            "tasks": (task.model_copy(update={"dataset": schema}),),
            "network": self.learner.actor_spec(),
            "seed": self._trainer.pack.seeds[0],
            "steps": start.spec.steps + self._trainer.updates,
            "settings": self._config.recorded_settings(),
            "trained_on": tuple(
                dict.fromkeys([*start.spec.trained_on, f"{logs.name}@{logs.version}", *new_data])
            ),
        }
        weights, critics = weights_of_seed(self.learner.actor.network, 0), self.learner.kept_critics(0)
        spec = start.spec.model_copy(update=changes)
        return Policy(spec, weights, start.scalers, incumbent=start.incumbent, critics=critics)

    def _play(
        self, env: gymnasium.Env, player: Player, held: dict[str, EpisodeBatch],
        store: Callable[[EpisodeBatch], None], number: int, seed: int,
    ) -> EpisodeBatch:  # fmt: skip
        if (origin := self._origin(number)) in held:
            return held[origin]
        policy = ExploringPolicy.of(self.policy(), self._settings.exploration_noise, seed)
        episode = player.play(PolicyBehaviour(env, policy, PolicySettings()), seed, origin)
        if isinstance(env, LoggedStarts) and env.row is not None:  # the seed alone does not give its start
            tags = dict(*episode.tags or ()) | {LOGGED_START_TAG: env.row}
            episode = replace(episode, seeds=None, tags=[tags])
        store(episode)
        return episode

    def _learn(self, episode: EpisodeBatch) -> dict[str, list[float]]:
        """Take the updates that an episode earns, and return their figures."""
        self._played.append(episode)
        self.done += (steps := int(episode.lengths[0]))
        self._ratio.earned += steps * self._ratio.value
        log = self._catch_up()
        if log and (sign := find_divergence([log], self._bound)[0]):
            raise self._diverged(sign.partition(" by update")[0])
        if log and self._ratio.is_due(self.done):
            self._ratio.look(self.done, self._active_share())
            if self._ratio.has_settled:
                note(f"The critics have settled, so the replay ratio is now {self._ratio.value:g}.")
        return log.values if log else {}

    def _earned(self) -> float:
        return self._ratio.earned

    def _sampler(self) -> Sampler:
        config, learner, logs = self._config, self.learner, self._logs
        new = self._chained(as_transitions(self._played, self._raw_logs))
        new = in_units_of(logs.transitions, learner.config, new)
        self._bound = max(
            self._bound, float(np.abs(new.logged_rewards()).max()) / (1 - learner.config.discount)
        )
        of_new = sampler_of(
            learner, TrainingData(new, logs.scalers, logs.device),
            config.engine.model_copy(update={"weighting": "uniform"}),
            batch_size=learner.config.batch_size - config.logged_rows, reward_scale=1.0,
        )  # fmt: skip
        return SymmetricSampler(self._of_logs, of_new) if config.logged_rows else of_new

    def _chained(self, data: Transitions) -> Transitions:
        spec = self._start.spec
        return chain_data(data, spec.chain or ChainConfig(), spec.tasks[0].ranges).data

    def _active_share(self) -> float:
        """Of the critics' units, on one fixed batch of the logs, so that only learning moves it."""
        sampler = sampler_of(self.learner, self._logs, self._config.engine)
        draws = {
            name: self._logs.tensor(each) for name, each in sampler.draw(np.random.default_rng(0), 1).items()
        }
        with torch.no_grad(), self._trainer.runtime.active():
            figures = self.learner.diagnostics(sampler.gather(draws))
        if "critic_active" not in figures:
            raise ConfigError(
                f"{self._config.learner} does not report its critics' active units, which "
                "settled_replay_ratio follows. Set a fixed replay_ratio."
            )
        return float(figures["critic_active"])

    def _passed(self, before: int, every: int) -> bool:
        """Tell whether the last episode passed a multiple of `every` steps, or ended the run."""
        return self.done // every > before // every or self.done >= self._config.steps

    def _log(self, figures: dict[str, list[float]], returns: list[float], validate: Validate | None) -> Log:
        own = {"replay_ratio": self._ratio.value} | ({"episode_return": fmean(returns)} if returns else {})
        own |= validate(self.policy(), 0) if validate else {}
        values = figures | {name: [value] for name, value in own.items()}
        total, seeds = max(self._config.steps, self.done), list(self._trainer.pack.seeds)
        emit(log := Log(self._raw_logs.name, PHASE, self.done, total, seeds, values))
        return log

    def _origin(self, number: int | str) -> str:
        return f"{self._simulator.env} {PHASE}@{self._identity} #{number}"

    def _held(self, lake: Lake, into: str) -> dict[str, EpisodeBatch]:
        """Read back the episodes that an earlier attempt at this run stored."""
        if into not in lake:
            return {}
        dataset = lake.open(into)
        own = dataset.table().filter(pl.col("origin").str.starts_with(self._origin("")))
        return {
            origin: next(dataset.batches([id_])) for origin, id_ in own.select("origin", "id").iter_rows()
        }

    def _state(self) -> dict[str, torch.Tensor]:
        counters = [
            self._trainer.updates,
            self._trainer.seconds,
            *(getattr(self._ratio, n) for n in _COUNTERS),
        ]
        return self.learner.state() | {"counters": torch.tensor(counters, dtype=torch.float64)}

    def _restore(self, checkpoint: Path, held: dict[str, EpisodeBatch], into: str) -> list[Log]:
        episodes, logs = restore_checkpoint(checkpoint, state := self._state())
        updates, self._trainer.seconds, *counters = state["counters"].tolist()
        self._trainer.updates, self._ratio = int(updates), ReplayRatio(self._settings, *counters)
        if any(self._origin(number) not in held for number in range(episodes)):
            raise DataError(
                f"Cannot resume: {into!r} has lost episodes of this run. Start afresh with --force."
            )
        self._played = [held[self._origin(number)] for number in range(episodes)]
        self.done = logs[-1].step
        return logs
