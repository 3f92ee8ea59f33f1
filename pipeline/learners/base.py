"""What every learner shares: how it is built, what it needs of a dataset, and how it becomes a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from ..core.schema import Schema
from ..core.settings import Settings
from ..core.transitions import Transitions
from ..engine.config import EngineConfig
from ..engine.data import TrainingData
from ..engine.data.batches import Batch, TransitionSampler, reward_scaling, scaled_rewards
from ..engine.data.scalers import Actions
from ..engine.data.weighting import RowDistribution
from ..engine.groups import Group, Schedule
from ..engine.layout import Layout
from ..engine.nets.networks import Ensemble, Network
from ..engine.objective import Objective, Sampler
from ..engine.pack import Pack
from ..policy.actors import mlp_spec
from ..policy.critics import members_of, rescaled
from ..policy.folder import ActorSpec, Tensors, named_under

Fraction = Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True)
class LearnerNeeds:
    """A dataset that does not meet these is refused before training."""

    rewards: bool = False
    discrete_actions_allowed: bool = False
    seeds_can_share_a_pack: bool = True
    images_allowed: bool = True
    isolated_steps_allowed: bool = False  # it reads no history, return or later step; else they are skipped


@dataclass(frozen=True)
class Problem:
    """What a learner builds its networks for."""

    pack: Pack
    layout: Layout
    actions: Actions
    steps: int
    data: Transitions
    start: ActorSpec | None = None  # the network of the policy that a warm start begins from
    make_actor: Callable[[Sequence[int], int], Network] | None = None  # from hidden sizes and outputs

    @property
    def discrete(self) -> bool:
        return not self.actions.continuous


class LearnerConfig(Settings):
    batch_size: PositiveInt = 256  # the samples in each update
    learning_rate: PositiveFloat = 3e-4  # the optimiser's step size

    @property
    def widest_layer(self) -> int:
        """Decides what `precision` and `threads` mean by auto."""
        return 0

    @property
    def has_plain_actor(self) -> bool:
        """Whether its policy is one MLP from an observation to an action, as strategies and regimes need."""
        return False


class MLPConfig(LearnerConfig):
    hidden: tuple[PositiveInt, ...] = Field((256, 256), min_length=1)  # the width of each hidden layer

    @property
    def widest_layer(self) -> int:
        return max(self.hidden)

    @property
    def has_plain_actor(self) -> bool:
        return True


class ValueConfig(MLPConfig):
    discount: float = Field(0.99, ge=0, lt=1)  # what a reward one step later counts for
    target_rate: Fraction = 0.005  # how fast target networks follow, per update
    reward_scale: PositiveFloat | Literal["auto"] = "auto"  # auto gives the rewards a standard deviation of 1


class Learner(Objective):
    """A subclass names its `Config`, builds its groups, and lists its phases. `actor` becomes the policy."""

    Config: ClassVar[type[LearnerConfig]] = MLPConfig
    needs: ClassVar[LearnerNeeds] = LearnerNeeds()
    actor: Group

    def __init__(self, config: Any, problem: Problem) -> None:
        self.config, self.problem = config, problem

    @classmethod
    def build(cls, config: Any, problem: Problem) -> "Learner":
        """Build the learner. A method that takes another form for some problems chooses it here."""
        return cls(config, problem)

    @classmethod
    def check_schema(cls, config: Any, schema: Schema, name: str) -> None:
        """Refuse, before any data is read, what `needs` cannot express."""

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        rows = RowDistribution.over(data, self.usable_rows(data.transitions), engine)
        return TransitionSampler(data, rows, self.config.batch_size, engine.image_shift)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return np.ones(data.steps, bool)

    @property
    def mlp_actor(self) -> Network:
        assert isinstance(self.actor.network, Network)
        return self.actor.network

    def actor_spec(self) -> ActorSpec:
        return mlp_spec(self.mlp_actor)

    def value_bound(self, data: Transitions) -> float:
        """Return the largest size that a true value can have. A critic beyond it has diverged."""
        return np.inf

    def kept_critics(self, index: int) -> Tensors:
        """Return what is kept beside one seed's policy."""
        return {}

    def resume_critics(self, kept: Tensors) -> None:
        """Take over what `kept_critics` gave in an earlier training."""

    def diagnostics(self, batch: Any) -> dict[str, Tensor]:
        return {
            "cloning_error": self.problem.actions.cloning_loss(
                self.actor(batch.observations), batch.actions
            ).mean(1),
            **self.mlp_actor.plasticity("actor", batch.observations),
        }

    def network(
        self, name: str, outputs: int, learning_rate: float | None = None, schedule: Schedule | None = None
    ) -> Group:
        """Build an MLP on observations, with its optimiser. `name` keys its initial weights."""
        pack = self.problem.pack
        if name == "actor" and self.problem.make_actor:
            network = self.problem.make_actor(self.config.hidden, outputs)
        else:
            network = Network(pack.streams(name), self.problem.layout, self.config.hidden, outputs)
        return Group(network, pack, learning_rate or self.config.learning_rate, schedule=schedule)


class OwnActorLearner(Learner):
    """A learner whose policy is no plain MLP. Loading rebuilds its actor from `settings`.

    `actor_kind` is either a key of `ACTORS`, or the learner's own name in `LEARNERS` if it sets `Actor`.
    """

    actor_kind: ClassVar[str]
    Actor: ClassVar[type | None] = None
    settings: Any

    def actor_spec(self) -> ActorSpec:
        return ActorSpec(kind=self.actor_kind, settings=self.settings.model_dump(mode="json"))

    def diagnostics(self, batch: Any) -> dict[str, Tensor]:
        return {}


class ValueLearner(Learner):
    """A learner with twin critics, trained on steps whose outcome is known."""

    Config: ClassVar[type[LearnerConfig]] = ValueConfig
    needs = LearnerNeeds(rewards=True, isolated_steps_allowed=True)
    critic: Group

    def sampler(self, data: TrainingData, engine: EngineConfig) -> Sampler:
        rows = RowDistribution.over(data, self.usable_rows(data.transitions), engine)
        return TransitionSampler(data, rows, self.config.batch_size, engine.image_shift, self._reward_scale)

    def usable_rows(self, data: Transitions) -> np.ndarray:
        return data.complete_rows()

    def value_bound(self, data: Transitions) -> float:
        return float(np.abs(scaled_rewards(data, self._reward_scale)).max()) / (1 - self.config.discount)

    def value_networks(self) -> dict[str, Group]:
        """Return the networks whose outputs are values, by the names that they are kept under."""
        return {"critic": self.critic} if hasattr(self, "critic") else {}

    def kept_critics(self, index: int) -> Tensors:
        """They are kept in the user's reward units, so that they hold for data that is scaled otherwise."""
        critic = getattr(self.value_networks().get("critic"), "network", None)
        if not (self._has_reward_units and isinstance(critic, Network | Ensemble)):  # not a plug-in's own
            return {}
        factor, shift = self._to_reward_units
        kept = {"layer_norm": torch.tensor(critic.mlp.layer_norm)}
        for name, group in self.value_networks().items():
            weights = rescaled(members_of(group.network, index, len(self.problem.pack)), factor, shift)
            kept |= {f"{name}.{key}": values for key, values in weights.items()}
        return kept

    def resume_critics(self, kept: Tensors) -> None:
        if not self._has_reward_units:
            return
        factor, shift = self._to_reward_units
        for name, group in self.value_networks().items():
            own, old = group.network.state_dict(), named_under(f"{name}.", kept)
            if own.keys() == old.keys() and group is not self.actor:
                for key, values in rescaled(old, 1 / factor, -shift / factor).items():
                    own[key].copy_(torch.cat([values] * len(self.problem.pack)))

    def diagnostics(self, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(self.critic.network, Ensemble)
        actions = None if self.problem.discrete else batch.actions
        return super().diagnostics(batch) | {
            "q": self.value_of(batch.observations, batch.actions).mean(1),
            **self.critic.network.plasticity("critic", batch.observations, actions),
        }

    def twin_critics(self, layer_norm: bool = False) -> Group:
        """Build two critics, which read a continuous action or give one value per discrete action."""
        pack, size = self.problem.pack, self.problem.actions.size
        outputs, action_size = (size, 0) if self.problem.discrete else (1, size)
        network = Ensemble(
            pack.streams("critic"), self.problem.layout, self.config.hidden, outputs,
            action_size=action_size, copies=2, layer_norm=layer_norm,
        )  # fmt: skip
        return Group(network, pack, self.config.learning_rate)

    def q(self, critic: Any, observations: Tensor, actions: Tensor, first_only: bool = False) -> Tensor:
        """Return the values `[S, K, B]` that `critic`, or its target, gives to `actions`."""
        if self.problem.discrete:
            return (critic(observations, first_only=first_only) * actions[:, None]).sum(-1)
        return critic(observations, actions, first_only).squeeze(-1)

    def value_of(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return the critics' mean value, `[S, B]`."""
        return self.q(self.critic, observations, actions).mean(1)

    def bellman_error(self, batch: Batch, values: Tensor, next_value: Tensor) -> Tensor:
        """Return each critic's `values` minus the one-step target, `[S, K, B]`."""
        target = torch.addcmul(batch.rewards, batch.continues, next_value, value=self.config.discount)
        return values - target[:, None]

    @property
    def _has_reward_units(self) -> bool:
        """A learner that needs no rewards, such as recoil, has values in units of its own."""
        return self.needs.rewards and self.problem.data.rewards is not None

    @property
    def _to_reward_units(self) -> tuple[float, float]:
        """The factor and the shift that take a value from scaled rewards to the user's."""
        centre, factor = reward_scaling(self.problem.data, self._reward_scale)
        return float(1 / factor), float(centre / (1 - self.config.discount))

    @property
    def _reward_scale(self) -> float | None:
        return None if self.config.reward_scale == "auto" else self.config.reward_scale
