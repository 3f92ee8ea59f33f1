"""Better episodes than any logged one, joined from their pieces in a model (MBRCSL, Zhou et al. 2024)."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.spatial import KDTree

from ..core.episodes import EpisodeBatch
from ..core.errors import DataError
from ..engine.data import Scalers, learnable_actions
from ..engine.data.batches import TransitionSampler
from ..engine.data.weighting import RowDistribution
from ..learners.training import prepare
from .base import WEIGHTING_SETTINGS, Needs, Transform, TransformSettings
from .model_rollouts import ModelRollout, NoveltyIndex, replayed_returns, rollouts
from .world_model import DiffusionBehaviour, LearnedSimulator

_AT_A_TIME = 250
_MOST_ATTEMPTS, _MOST_IMAGINED_STEPS = 5000, 500_000
_LONGEST_EPISODE = 5000


class StitchConfig(TransformSettings):
    episodes: PositiveInt = 100  # how many rollouts to keep
    attempts: PositiveInt | None = None  # the most to try; by default 5,000, or fewer where they are long
    rivals: PositiveInt | None = None  # beat only this many logged episodes, those that began nearest
    margin: NonNegativeFloat = 0.0  # by how much a rollout must beat them
    max_disagreement: PositiveFloat = 2.0  # of the ensemble, as a multiple of what logged steps seldom exceed
    max_novelty: PositiveFloat = 2.0  # a step's distance from the nearest logged one, as such a multiple too
    keep_source: bool = True  # the source's episodes are part of the result
    steps: PositiveInt = 2000  # for each model
    hidden: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)  # the width of each hidden layer
    members: int = Field(5, ge=2)  # the models in the ensemble
    batch_size: PositiveInt = 128  # the samples in each update
    sampling_steps: PositiveInt = 10  # the denoising steps of a sample


class Stitching(Transform):
    Config = StitchConfig
    needs = Needs(actions=True, rewards=True)
    engine_settings = Transform.engine_settings | WEIGHTING_SETTINGS  # of the behaviour model's data

    def check(self) -> None:
        learnable_actions(self.source.schema, self.source.name)
        table = self.source.table()
        if (longest := table["length"].to_numpy().max()) > _LONGEST_EPISODE:
            raise DataError(
                f"{self.source.name!r} has an episode of {longest:,} steps. A model drifts long before that, "
                f"so {self.job.kind} takes episodes of at most {_LONGEST_EPISODE:,}."
            )
        if longest == 1:
            raise DataError(
                f"The episodes of {self.source.name!r} have one step each: nothing can be joined."
            )

    def fit(self) -> None:
        config, trainer, logged = self.config, self.trainer, self.transitions().whole_episodes(self.job.kind)
        data = prepare(logged, Scalers.fit(logged), trainer)
        self.world = LearnedSimulator(
            data, trainer, config.hidden, config.members, config.batch_size, config.steps
        )
        self.behaviour = DiffusionBehaviour(
            trainer.pack, data, config.hidden, config.batch_size, config.steps
        )
        rows = RowDistribution.over(data, np.ones(logged.steps, bool), self.job.engine)
        trainer.fit(
            self.behaviour, TransitionSampler(data, rows, config.batch_size), config.steps, "behaviour"
        )
        returns = logged.returns()
        replayed = self.stream("replay").permutation(len(logged.lengths))[:_AT_A_TIME]
        errors = replayed_returns(self.world, replayed) - returns[replayed]
        self.report |= self.world.figures | {"best_logged_return": returns.max()}
        self.report |= {"replayed_return_error": np.abs(errors).mean(), "replayed_return_bias": errors.mean()}
        self.familiarity = NoveltyIndex(data, self.stream("familiarity"))
        self.kept = self._search(returns)

    def episodes(self) -> Iterator[EpisodeBatch]:
        if self.config.keep_source:
            yield from self.batches()
        kept, as_columns, logged = self.kept, self.world.observations.columns, self.world.data.transitions
        terminated = np.array([each.terminated for each in kept])
        # Where the log never shows what follows a terminal step, the model has not learned it.
        ends_known = logged.has_final_observation[logged.terminated].any()
        yield self.synthetic(
            lengths=np.array([len(each.rewards) for each in kept]),
            observations=as_columns(np.concatenate([each.observations[:-1] for each in kept])),
            actions={"": np.concatenate([each.actions for each in kept])},
            rewards=np.concatenate([each.rewards for each in kept]).astype(self.source.schema.reward_dtype),
            terminated=terminated,
            has_final_observation=~terminated | ends_known,
            final_observations=as_columns(np.stack([each.observations[-1] for each in kept])),
            infos={
                "model_disagreement": np.concatenate([each.disagreement for each in kept], dtype=np.float32)
            },
        )

    def _search(self, returns: np.ndarray) -> list[ModelRollout]:
        config, horizon = self.config, int(self.world.data.transitions.lengths.max())
        attempts = config.attempts or min(_MOST_ATTEMPTS, _MOST_IMAGINED_STEPS // horizon)
        leads: list[tuple[float, ModelRollout]] = []
        dropped = Counter(outside=0, uncertain=0, unfamiliar=0)
        tried, best_lead = 0, -np.inf
        while tried < attempts and len(leads) < config.episodes:
            stream = self.stream("rollouts", tried)
            starts = stream.integers(len(returns), size=min(_AT_A_TIME, attempts - tried))
            bars = dict(zip(starts.tolist(), self._returns_to_beat(starts, returns), strict=True))
            act = partial(self.behaviour.act, stream=stream, steps=config.sampling_steps)
            for rollout in rollouts(self.world, act, starts, config.max_disagreement, dropped):
                lead = rollout.cautious_return - bars[rollout.episode]
                if lead <= config.margin + 1e-9 * abs(rollout.cautious_return):
                    best_lead = max(best_lead, lead)
                elif self._is_familiar(rollout):
                    leads.append((lead, rollout))
                else:
                    dropped["unfamiliar"] += 1
            tried += len(starts)
        if not leads:
            raise DataError(self._none_kept(tried, dropped, best_lead))
        kept = [rollout for _, rollout in sorted(leads, key=lambda pair: -pair[0])[: config.episodes]]
        self.report |= {"attempts": tried, "kept": len(kept)}
        self.report |= {f"dropped_{cause}": count for cause, count in dropped.items()}
        self.report["predicted_return"] = float(np.mean([rollout.rewards.sum() for rollout in kept]))
        return kept

    def _is_familiar(self, rollout: ModelRollout) -> bool:
        novelty = self.familiarity.novelty(rollout.observations[:-1], rollout.actions)
        return bool(novelty.max() <= self.config.max_novelty)

    def _returns_to_beat(self, episodes: np.ndarray, returns: np.ndarray) -> np.ndarray:
        if self.config.rivals is None:
            return np.full(len(episodes), returns.max())
        data = self.world.data
        starts = data.vectors(data.tensor(data.transitions.offsets[:-1])).cpu().numpy()
        nearest = KDTree(starts).query(starts[episodes], min(self.config.rivals, len(starts)))[1]
        return np.maximum(returns[nearest].reshape(len(episodes), -1).max(1), returns[episodes])

    def _none_kept(self, tried: int, dropped: Counter[str], best_lead: float) -> str:
        rest = f" The best of the others led by {best_lead:.4g}." if np.isfinite(best_lead) else ""
        return (
            f"None of {tried:,} rollouts beat the episodes of {self.source.name!r}: {dropped['outside']:,} "
            f"left the logged range, the ensemble disagreed on {dropped['uncertain']:,}, and "
            f"{dropped['unfamiliar']:,} won by steps unlike any logged.{rest} Raise attempts or steps. "
            "Where the start decides much of the return, set rivals, such as to 10."
        )
