"""The base class of strategies, and the steps that several of them share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from ...core.errors import ConfigError
from ...core.schema import Schema
from ...core.settings import Settings
from ...engine.nets.networks import Network
from ...learners.base import Learner, MLPConfig
from ...policy import Policy
from ...policy.actors import mlp_spec, weights_of_seed
from ...policy.folder import ActorSpec, PolicySpec, Tensors
from ..config import ContinualConfig
from ..context import Lesson
from ..memory import Memory
from ..state import State, placed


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
    def check(cls, config: ContinualConfig, tasks: Mapping[str, Schema]) -> None:
        """Raise, before any training, if this strategy cannot work with such a learner or tasks."""
        if not issubclass(config.learner_class.Config, MLPConfig):
            raise ConfigError(
                f"{config.strategy} needs a learner with an MLP actor of the observation alone, such as bc, "
                f"iql or td3bc, not {config.learner}. For dt, mamba and modt, use mhdt or loradt."
            )

    @abstractmethod
    def learn_task(self, state: State, lesson: Lesson) -> State: ...

    def actor_spec(self, network: Any, lesson: Lesson) -> ActorSpec:
        """Describe the actor that runs the state's `network`. Any but a plain MLP describes itself."""
        if isinstance(network, Network):
            return mlp_spec(network, network.outputs // lesson.action_size)
        return network.actor_spec(lesson.action_size)

    def learner_policy(self, lesson: Lesson, position: int) -> Policy | None:
        """One seed's learner as a policy for this task alone, or with a `learner_class` for all tasks."""
        assert lesson.learner
        if isinstance(network := lesson.learner.actor.network, Network):
            teacher = lesson.teacher()
            return lesson.policy(mlp_spec(teacher), weights_of_seed(teacher, position))
        return lesson.policy(lesson.learner.actor_spec(), weights_of_seed(network, position))


def trained_network(lesson: Lesson, heads: int | None = None) -> Network:
    """The actor of a continuing learner, as the network that acts."""
    assert lesson.learner
    return lesson.network((), heads or lesson.task_count, lesson.learner.mlp_actor)


def own_learner(state: State, lesson: Lesson) -> Learner:
    """A learner for this task alone. For a known task it starts from what was learned, if the sizes agree."""
    learner, network = lesson.new_learner(), state.network
    if (
        isinstance(network, Network)
        and lesson.index * lesson.action_size < network.outputs
        and network.hidden == learner.mlp_actor.hidden
    ):
        learner.mlp_actor.copy_weights(network, lesson.columns(lesson.index))
        learner.reset_targets()
    return learner


def other_tasks(state: State, lesson: Lesson) -> list[Memory]:
    """The memories, less any rows of this task: its new data supersedes them."""
    return [memory[memory.tasks != lesson.index] for memory in state.memories]


def remember(state: State, lesson: Lesson, with_logged_actions: bool = False) -> list[Memory]:
    """The memories with this task's rows, as the selector and the budget say."""
    selector = lesson.config.selector_class
    return selector(lesson.config.part(selector.Config), lesson).update(
        other_tasks(state, lesson), with_logged_actions
    )


def policy_of(
    strategy: Strategy,
    state: State,
    lesson: Lesson,
    position: int,
    earlier: Policy | None,
    divergence: str | None,
    task_model: Tensors | None,
) -> Policy:
    data, config, network = lesson.data.transitions, lesson.config, state.network
    models = placed(earlier.task_models if earlier else (), lesson.index, task_model) if task_model else []
    memory: dict[str, Any] = config.model_dump(include=config.memory_fields)
    spec = PolicySpec(
        tasks=tuple(lesson.tasks),
        network=strategy.actor_spec(network, lesson),
        learner=config.learner,
        strategy=config.strategy,
        seed=lesson.pack.seeds[position],
        steps=config.steps,
        settings=config.recorded_settings(),
        trained_on=(*(earlier.spec.trained_on if earlier else ()), f"{data.name}@{data.version}"),
        divergence=(earlier.spec.divergence if earlier else None) or divergence,
        **memory,
    )
    return Policy(spec, weights_of_seed(network, position), lesson.scalers, state.carried(position), models)
