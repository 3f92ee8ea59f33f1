"""The strategies' forms for the learner `flow`.

Tasks share the flow's trunk, which reads a code of the task. Each has its own head and units. A memory
row holds a chunk that the flow sampled, so distinct ways of doing a task are kept in their proportions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...core.errors import ConfigError
from ...core.schema import Schema
from ...core.settings import Settings
from ...engine.nets.networks import one_seed
from ...engine.objective import Noise
from ...learners.flow.actor import SeparateFlows
from ...learners.flow.learner import FlowCloning, FlowConfig
from ...learners.training import problem_of
from ...policy import Policy
from ...policy.actors import weights_of_seed
from ...policy.folder import ActorSpec
from ..context import TaskContext
from ..memory import ReplayBatch, ReplayMemory
from ..selectors.base import SeedContext, selector_named
from ..settings import ContinualSettings
from ..state import ContinualState, placed
from .base import Strategy, other_tasks
from .gem import ProjectOnAverage, ProjectOnEachTask
from .regularisation import EWCConfig, EWCPenalty, PathIntegral, SIConfig
from .replay import CloneStored, ReplayConfig, ReplayHooks


class FlowStrategy(Strategy):
    reads_history = True
    fixed_settings = ("width", "blocks", "chunk")

    @classmethod
    def check(cls, config: ContinualSettings, tasks: Mapping[str, Schema]) -> None:
        if "selector" in cls.memory_fields() and selector_named(config.selector).needs_simulator:
            raise ConfigError(f"The selector {config.selector} needs an MLP actor. Use mbes or random.")

    def new_learner(
        self, like: Any, context: TaskContext, task: int = 0, tasks: int | None = None
    ) -> FlowCloning:
        """Build a fresh learner, with the shape of the network `like` if there is one."""
        config, start = context.config.learner_config, like and self.actor_spec(like, context)
        assert isinstance(config, FlowConfig)
        return FlowCloning(config, problem_of(context.config, context.data, context.pack, start), task, tasks)

    def learner(self, network: Any, context: TaskContext) -> FlowCloning:
        """Build a learner that carries on from `network`. A known task keeps its units."""
        learner = self.new_learner(network, context, context.index, context.task_count)
        if network:
            own = learner.model.state_dict()
            for name, old in network.state_dict().items():
                own[name][tuple(map(slice, old.shape))] = old
            learner.is_measured = context.index < network.settings.shared_by
        return learner

    def actor_spec(self, network: Any, context: TaskContext) -> ActorSpec:
        return ActorSpec(kind="flow", settings=network.settings.model_dump(mode="json"))

    def learner_policy(self, context: TaskContext, position: int) -> Policy:
        learner = context.learner
        assert isinstance(learner, FlowCloning)
        weights, spec = weights_of_seed(learner.model, position), learner.actor_spec()
        weights |= {
            name: weights[name][:, [learner.task]] for name, _ in learner.model.named_buffers(recurse=False)
        }
        head = slice(learner.task * learner.model.plan_size, (learner.task + 1) * learner.model.plan_size)
        weights |= {name: each[..., head] for name, each in weights.items() if name.startswith("flow.last.")}
        shared = {"shared_by": learner.settings.shared_by and 1}
        return context.policy(spec.model_copy(update={"settings": spec.settings | shared}), weights)


class Finetune(FlowStrategy):
    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        context.train(learner := self.learner(state.network, context))
        return ContinualState(learner.model)


class Separate(FlowStrategy):
    takes_differing_spaces = takes_differing_images = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        learner = self.new_learner(state.network, context)
        context.train(learner)
        earlier = state.network.networks if state.network else []
        return ContinualState(SeparateFlows(placed(earlier, context.index, learner.model)))

    def actor_spec(self, network: Any, context: TaskContext) -> ActorSpec:
        settings = network.networks[-1].settings.model_dump(mode="json")
        return ActorSpec(kind="flow", settings=settings | {"separate": True})


@dataclass(frozen=True)
class _SamplingSeed(SeedContext):
    actor: Any

    def act(self, observations: Tensor) -> Tensor:
        return self._chunks(observations)[:, : self.context.action_size]

    def memory_of(self, rows: np.ndarray) -> ReplayMemory:
        data = self.context.data
        chunks = self._chunks(data.observations(data.tensor(rows)))
        return ReplayMemory.of_rows(data, self.context.index, rows, chunks)

    def _chunks(self, observations: Tensor) -> Tensor:
        noise = self.stream.standard_normal((1, len(observations), self.actor.noise_size), np.float32)
        return self.actor.plan(observations[None], self.context.data.tensor(noise), self.context.index)[0]


def _seeds_of(learner: FlowCloning, context: TaskContext) -> list[SeedContext]:
    network: Any = learner.model
    return [
        _SamplingSeed(index, stream, context, one_seed(network, index, len(context.pack)))
        for index, stream in enumerate(context.pack.streams("selection"))
    ]


class _MatchingFlows(ReplayHooks):
    def noise(self) -> dict[str, tuple[int, ...]]:
        return super().noise() | {"replayed_flow": self.learner.noise()["flow"]}

    def errors(self, rows: ReplayBatch, noise: Noise) -> Tensor:
        return self.network.errors(rows.observations, rows.actions, noise["replayed_flow"], rows.tasks).mean(
            -1
        )


class _CloneStored(_MatchingFlows, CloneStored):
    pass


class _ProjectOnAverage(_MatchingFlows, ProjectOnAverage):
    pass


class _ProjectOnEachTask(_MatchingFlows, ProjectOnEachTask):
    pass


class Replay(FlowStrategy):
    Config: ClassVar[type[Settings]] = ReplayConfig
    keeps_rows = needs_state = True
    hooks: type[ReplayHooks] = _CloneStored

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        learner, memories = self.learner(state.network, context), other_tasks(state, context)
        context.train(
            learner, self.hooks(learner, memories, self.config) if memories and all(memories) else None
        )
        return ContinualState(learner.model, self.memories(memories, _seeds_of(learner, context), context))

    def memories(
        self, earlier: Sequence[ReplayMemory], seeds: Sequence[SeedContext], context: TaskContext
    ) -> list[ReplayMemory]:
        kind = selector_named(context.config.selector)
        selector = kind(context.config.part(kind.Config), context)
        selector.seeds = seeds
        return selector.update(earlier, with_logged_actions=False)


class Joint(Replay):
    keeps_rows = False

    def memories(
        self, earlier: Sequence[ReplayMemory], seeds: Sequence[SeedContext], context: TaskContext
    ) -> list[ReplayMemory]:
        new = [seed.memory_of(np.arange(context.data.transitions.steps)) for seed in seeds]
        return [old + own for old, own in zip(earlier, new, strict=True)] if earlier else new


class AGEM(Replay):
    Config = Settings
    hooks: Any = _ProjectOnAverage


class GEM(AGEM):
    hooks = _ProjectOnEachTask


class FlowEWCConfig(EWCConfig):
    penalty: NonNegativeFloat = 1e4  # the weight of the loss that protects earlier tasks


class EWC(FlowStrategy):
    Config = FlowEWCConfig
    needs_state = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        learner = self.learner(state.network, context)
        context.train(learner, penalty := EWCPenalty(learner, state.extras, self.config.penalty))
        importance = penalty.importance + self._fisher_information(learner, context)
        return ContinualState(learner.model, extras=penalty.of_trunk(importance))

    def _fisher_information(self, learner: FlowCloning, context: TaskContext) -> Tensor:
        """The empirical one: the mean square of the gradient of one chunk's loss."""
        actor, count, streams = learner.actor, self.config.fisher_samples, context.pack.streams("fisher")
        sampler, size = learner.sampler(context.data, context.config.engine), learner.noise()["flow"][1]
        rows = np.stack([sampler.steps.distribution.draw(each, (count, 1)) for each in streams], 1)
        noise = np.stack([each.standard_normal((count, 1, size), np.float32) for each in streams], 1)
        total = torch.zeros_like(actor.weights)
        actor.track_gradient(True)
        for row, own in zip(context.data.tensor(rows), context.data.tensor(noise), strict=True):
            learner.actor_loss(sampler.gather({"rows": row}), {"flow": own}).sum().backward()
            total.addcmul_(actor.gradient, actor.gradient)
            actor.gradient.zero_()
        actor.track_gradient(False)
        return total / count


class SI(FlowStrategy):
    Config = SIConfig
    needs_state = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        learner = self.learner(state.network, context)
        context.train(learner, path := PathIntegral(learner, state.extras, self.config.penalty))
        return ContinualState(learner.model, extras=path.of_trunk(path.with_earned(self.config.damping)))
