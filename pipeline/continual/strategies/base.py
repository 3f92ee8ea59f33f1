"""The base class of strategies, and the steps that several of them share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from ...catalogue import FLOW_STRATEGIES
from ...core.errors import ConfigError
from ...core.schema import Schema
from ...core.settings import Settings
from ...engine.nets.networks import Network
from ...learners.base import Learner
from ...policy import Policy
from ...policy.actors import mlp_spec, weights_of_seed
from ...policy.folder import ActorSpec, PolicySpec, Tensors
from ...policy.instructions import recorded_instructions
from ..context import TaskContext
from ..memory import ReplayMemory
from ..selectors.base import selector_named
from ..settings import ContinualSettings
from ..state import ContinualState, placed


class Strategy(ABC):
    """Subclass this and name the class as `module:Class` to plug in a strategy of your own."""

    Config: ClassVar[type[Settings]] = Settings
    keeps_rows: ClassVar[bool] = False  # whether it uses the replay budget
    uses_selector: ClassVar[bool] = True  # where it keeps rows
    needs_state: ClassVar[bool] = False  # whether the other tasks are lost without its memory or extras
    takes_differing_spaces: ClassVar[bool] = False
    takes_differing_images: ClassVar[bool] = False
    default_learner: ClassVar[str | None] = None  # where the user names none
    learner_class: ClassVar[type[Learner] | None] = None  # its own, used whatever the user names
    reads_history: ClassVar[bool] = False  # whether its policy carries anything from step to step
    fixed_settings: ClassVar[tuple[str, ...]] = ()  # which the first task sets for good

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def check(cls, config: ContinualSettings, tasks: Mapping[str, Schema]) -> None:
        """Raise, before any training, if this strategy cannot work with such a learner or tasks."""
        if not config.learner_config.has_plain_actor:
            raise ConfigError(
                f"{config.strategy} needs a learner with an MLP actor from an observation to one action, "
                f"such as iql or bc without chunks, not {config.learner}. For dt, mamba and modt, use mhdt "
                f"or loradt. For chunks, use the learner flow with {', '.join(FLOW_STRATEGIES)}."
            )

    @classmethod
    def memory_fields(cls) -> set[str]:
        """Return which of the settings `selector` and `replay_rows` this strategy reads."""
        used = {"selector": cls.keeps_rows and cls.uses_selector, "replay_rows": cls.keeps_rows}
        return {field for field, is_used in used.items() if is_used}

    @abstractmethod
    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState: ...

    def actor_spec(self, network: Any, context: TaskContext) -> ActorSpec:
        """Describe the actor that runs the state's `network`. Any but a plain MLP describes itself."""
        if isinstance(network, Network):
            return mlp_spec(network, network.outputs // context.action_size)
        return network.actor_spec(context.action_size)

    def learner_policy(self, context: TaskContext, position: int) -> Policy | None:
        """Return one seed's learner as a policy for this task, or with a `learner_class` for all tasks."""
        assert context.learner
        if isinstance(network := context.learner.actor.network, Network):
            teacher = context.teacher()
            return context.policy(mlp_spec(teacher), weights_of_seed(teacher, position))
        return context.policy(context.learner.actor_spec(), weights_of_seed(network, position))


def trained_network(context: TaskContext, heads: int | None = None) -> Network:
    """Return a copy of a continuing learner's actor, as the network that acts."""
    assert context.learner
    return context.network((), heads or context.task_count, context.learner.mlp_actor)


def own_learner(state: ContinualState, context: TaskContext) -> Learner:
    """Build a learner for this task alone. For a known task it starts from what was learned, if it fits."""
    learner, network = context.new_learner(), state.network
    if (
        isinstance(network, Network)
        and context.index * context.action_size < network.outputs
        and network.hidden == learner.mlp_actor.hidden
    ):
        learner.mlp_actor.copy_weights(network, context.columns(context.index))
        learner.reset_targets()
    return learner


def other_tasks(state: ContinualState, context: TaskContext) -> list[ReplayMemory]:
    """Return the memories without the rows of this task, which its new data supersedes."""
    return [memory[memory.tasks != context.index] for memory in state.memories]


def remember(
    state: ContinualState, context: TaskContext, with_logged_actions: bool = False
) -> list[ReplayMemory]:
    """Return the memories with this task's rows added, as the selector and the budget say."""
    selector = selector_named(context.config.selector)
    return selector(context.config.part(selector.Config), context).update(
        other_tasks(state, context), with_logged_actions
    )


def policy_of(
    strategy: Strategy,
    state: ContinualState,
    context: TaskContext,
    position: int,
    earlier: Policy | None,
    divergence: str | None,
    task_model: Tensors | None,
) -> Policy:
    data, config, network = context.data.transitions, context.config, state.network
    models = placed(earlier.task_models if earlier else (), context.index, task_model) if task_model else []
    memory: dict[str, Any] = config.model_dump(include=strategy.memory_fields())
    ancestor = earlier or context.base
    settings = config.recorded_settings() | recorded_instructions([data], earlier.spec if earlier else None)
    spec = PolicySpec(
        tasks=tuple(context.tasks),
        network=strategy.actor_spec(network, context),
        learner=config.learner,
        strategy=config.strategy,
        chain=config.chain if config.chain.declared else None,
        seed=context.pack.seeds[position],
        steps=config.steps,
        settings=settings | ({"base": context.base.fingerprint} if context.base else {}),
        trained_on=(*(ancestor.spec.trained_on if ancestor else ()), f"{data.name}@{data.version}"),
        divergence=(earlier.spec.divergence if earlier else None) or divergence,
        **memory,
    )
    return Policy(spec, weights_of_seed(network, position), context.scalers, state.carried(position), models)
