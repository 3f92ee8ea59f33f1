"""What a strategy is given for one task: its data and the means to train, but no earlier data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..core.code import plug_in_names
from ..core.errors import DataError
from ..core.spaces import Columns
from ..engine.data import Scalers, TrainingData
from ..engine.data.batches import TransitionSampler
from ..engine.data.weighting import RowDistribution
from ..engine.layout import Layout
from ..engine.nets.networks import Network
from ..engine.objective import Objective, Sampler
from ..engine.pack import Pack
from ..engine.trainer import Probe, Trainer
from ..learners.base import Learner
from ..learners.training import build_learner, problem_of
from ..policy import Policy
from ..policy.folder import ActorSpec, PolicySpec, TaskSpec, Tensors
from .hooks import HookedLearner, Hooks
from .settings import ContinualSettings
from .shared_fits import SharedFits

# Raw observations from running a one-task policy in that task's simulator: at least so many, from a seed.
Explore = Callable[[Policy, int, int], Columns]


@dataclass
class TaskContext:
    data: TrainingData
    config: ContinualSettings
    trainer: Trainer
    index: int  # of this task in the policy; a known task keeps its own
    tasks: Sequence[TaskSpec]  # this one included
    scalers: Sequence[Scalers]  # of each task
    learner: Learner | None = None  # set by `train`
    shared_fits: SharedFits | None = None
    base: Policy | None = None
    base_network: Network | None = None  # the base as a plain network, for this task
    validation: "Callable[[TaskContext, int], Probe | None] | None" = None  # for a fit of so many steps
    explore: Explore | None = None  # for the bound `online` alone
    watch: "tuple[int, Callable[[TaskContext], list[float | None]]] | None" = (
        None  # a curve's points and returns
    )

    @property
    def task_count(self) -> int:
        return len(self.tasks)

    @property
    def spaces_differ(self) -> bool:
        return any(self.tasks[0].spaces_differ(task) for task in self.tasks[1:])

    @property
    def pack(self) -> Pack:
        return self.trainer.pack

    @property
    def action_size(self) -> int:
        return self.data.scalers.actions.size

    @property
    def batch_size(self) -> int:
        return self.config.learner_config.batch_size

    def columns(self, head: int) -> range:
        return range(head * self.action_size, (head + 1) * self.action_size)

    def new_learner(self) -> Learner:
        """Build a learner whose actor is the base, or else depends on the seed and the task's position."""
        learner = build_learner(self.config, self.data, self.pack)
        if self.base_network:
            learner.mlp_actor.copy_weights(self.base_network, range(self.action_size))
            learner.reset_targets()
        return learner

    def continuing_learner(self, network: Network | None, shared_head: bool = False) -> Learner:
        """Build a learner with fresh critics whose actor is `network`, with a head for this task."""
        problem = replace(
            problem_of(self.config, self.data, self.pack),
            make_actor=partial(self._headed, network, shared_head),
        )
        return self.config.learner_class.build(self.config.learner_config, problem)

    def train(
        self, learner: Learner, hooks: Hooks | None = None, steps: int | None = None, phase: str = "learner"
    ) -> None:
        """Spend the task's budget of updates on `learner`, or `steps` of it."""
        sampler = learner.sampler(self.data, self.config.engine)
        self.learner, steps = learner, steps or self.config.steps
        probe = self._probe(steps) if phase == "learner" else None
        if hooks:
            self.trainer.fit(HookedLearner(hooks), sampler, steps, phase, probe)
        else:
            self.fit(learner, sampler, steps, phase, probe)

    def fit(
        self, objective: Objective, sampler: Sampler, steps: int, phase: str, probe: Probe | None = None
    ) -> None:
        """For what only its starting weights, this task's data and the learner's settings decide."""
        fit = partial(self.trainer.fit, objective, sampler, steps, phase, probe)
        if self.shared_fits is None:
            fit()
            return
        config, scaler = self.config, self.data.scalers.observations
        recipe = [
            self.data.transitions.version, scaler.mean.tolist(), scaler.deviation.tolist(), self.index,
            config.learner, config.learner_config, config.engine, config.steps, steps, phase,
            config.chain, self.tasks[self.index].ranges, config.validation,
            probe and (sorted(probe.steps), self.shared_fits.scoring),
        ]  # fmt: skip
        selector = None if objective is self.learner else config.selector
        names = [config.learner, config.strategy, selector, *config.recorded_settings().values()]
        self.shared_fits.fit(objective, self.trainer, repr(recipe), plug_in_names(names), fit)

    def teacher(self) -> Network:
        """Return the trained learner's actor, with this task's head alone."""
        assert self.learner
        actor = self.learner.mlp_actor
        start = int(actor.columns[0]) if isinstance(actor, MultiHeadNetwork) else 0
        return self.network(actor.hidden, 1, actor, range(start, start + self.action_size))

    def network(
        self, hidden: Sequence[int], heads: int, source: Network | None = None, columns: range | None = None
    ) -> Network:
        """Build a fresh network, or one with the trunk of `source` and those output `columns` that fit."""
        network = Network(
            self.pack.streams("keeper"),
            self.data.layout,
            source.hidden if source else hidden,
            heads * self.action_size,
        )
        network.to(self.pack.device).requires_grad_(False)
        if source:
            network.copy_weights(source, columns or range(min(source.outputs, network.outputs)))
        return network

    def student(self, hidden: Sequence[int], earlier: Network | None) -> Network:
        """Build a network with a head for each task, which carries on from the `earlier` one and the base."""
        network = self.network(earlier.hidden if earlier else hidden, self.task_count)
        self._start(network, self.index, earlier)
        return network

    def actions_of(self, actor: Network, observations: Tensor) -> Tensor:
        return self.data.scalers.actions.choose(actor.forward(observations))

    def sampler(self, allowed: np.ndarray | None = None, weighted: bool = True) -> TransitionSampler:
        """Return a sampler of this task's steps, or of the `allowed` ones."""
        allowed = np.ones(self.data.transitions.steps, bool) if allowed is None else allowed
        engine = self.config.engine.model_copy(update={} if weighted else {"weighting": "uniform"})
        rows = RowDistribution.over(self.data, allowed, engine)
        return TransitionSampler(self.data, rows, self.batch_size, engine.image_shift)

    def steps_with_successor(self) -> np.ndarray:
        transitions = self.data.transitions
        known = np.ones(transitions.steps, bool)
        known[transitions.last_rows] = transitions.has_final_observation
        if not known.any():
            raise DataError(f"No step of {transitions.name!r} has the next observation that a model needs.")
        return known

    def policy(self, network: ActorSpec, weights: Tensors) -> Policy:
        """Build a policy for this task alone."""
        tasks, config = (self.tasks[self.index],), self.config
        chain = config.chain if config.chain.declared else None
        spec = PolicySpec(
            tasks=tasks, network=network, learner=config.learner, seed=0, steps=config.steps, chain=chain
        )
        return Policy(spec, weights, [self.data.scalers])

    def _probe(self, steps: int) -> Probe | None:
        if self.validation:
            return self.validation(self, steps)
        if self.watch is None:
            return None
        points, returns = self.watch

        def measure() -> dict[str, list[float]]:
            known = [value for value in returns(self) if value is not None]
            return {"return": known} if len(known) == len(self.pack) else {}

        return Probe([-(-steps * point // points) for point in range(1, points + 1)], measure)

    def _headed(
        self, source: Network | None, shared_head: bool, hidden: Sequence[int], outputs: int
    ) -> Network:
        own, heads = (0, 1) if shared_head else (self.index, self.task_count)
        actor = MultiHeadNetwork(
            self.pack.streams("actor"), self.data.layout, source.hidden if source else hidden,
            heads * self.action_size, self.columns(own), outputs - self.action_size,
        ).to(self.pack.device)  # fmt: skip
        self._start(actor, own, source)
        return actor

    def _start(self, network: Network, head: int, source: Network | None) -> None:
        """Copy `source`. The base gives what that lacks: this task's `head`, or at first everything."""
        if self.base_network:
            network.copy_weights(self.base_network, range(self.action_size))
            for last in network.mlp.layers[-1]:
                last.data[..., list(self.columns(head))] = last.data[..., : self.action_size].clone()
        if source:
            network.copy_weights(source, range(source.outputs))


class MultiHeadNetwork(Network):
    """All tasks' heads, of which a learner sees one. Outputs that only its training needs come after them."""

    columns: Tensor

    def __init__(
        self, streams: Sequence[np.random.Generator], layout: Layout, hidden: Sequence[int],
        head_columns: int, own: range, extra: int,
    ) -> None:  # fmt: skip
        super().__init__(streams, layout, hidden, head_columns + extra)
        self.register_buffer(
            "columns", torch.tensor([*own, *range(head_columns, self.outputs)]), persistent=False
        )
        self._only = None if extra else own

    def forward(self, observations: Tensor) -> Tensor:
        if self._only:  # so that an update costs the same however many heads there are
            return self.mlp.forward(self.encoder.forward(observations), outputs=self._only)
        return super().forward(observations).index_select(-1, self.columns)
