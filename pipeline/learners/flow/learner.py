"""Flow matching (Lipman et al. 2023) over chunks of actions, as in Diffusion Policy (Chi et al. 2023)."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from ...core.events import note
from ...core.schema import Schema
from ...engine.config import EngineConfig
from ...engine.data import TrainingData
from ...engine.data.batches import TransitionSampler
from ...engine.data.chunks import Chunks, ChunkSampler
from ...engine.groups import Group, cosine_decay
from ...engine.objective import Noise, Phase
from ...policy.chunks import MOST_CHUNK, check_replanning, usual_replanning
from ...policy.names import Names
from ..base import LearnerConfig, OwnActorLearner, Problem
from .actor import FlowActor
from .measuring import RelativeTo, automatic_chunk, measure_units, named_columns, position_columns
from .network import FlowNetwork, FlowShape


class FlowTraining(LearnerConfig, FlowShape):
    weight_decay: NonNegativeFloat = 0.01  # AdamW's pull of the weights towards 0
    relative_to: RelativeTo = Field(
        "auto",
        description="For each action, the sensor that measures the position that it commands, or null. "
        "auto takes a sensor that stays near the action, if there is one.",
    )


class FlowConfig(FlowTraining):
    learning_rate: PositiveFloat = 2e-3  # the optimiser's step size, which decays to 0
    chunk: Annotated[int, Field(ge=1, le=MOST_CHUNK)] | Literal["auto"] = Field(
        "auto", description="The actions predicted at once. auto takes 1 to 16, by how slowly they change."
    )
    replan_every: PositiveInt | None = None  # the actions taken from each chunk; by default half

    @model_validator(mode="after")
    def _check_replanning(self) -> Self:
        check_replanning(self.chunk, self.replan_every)
        return self

    @property
    def widest_layer(self) -> int:
        return self.width


class FlowCloning(OwnActorLearner):
    Config: ClassVar[type[LearnerConfig]] = FlowConfig
    Actor: ClassVar[Any] = FlowActor
    actor_kind = "flow"

    def __init__(self, config: FlowConfig, problem: Problem, task: int = 0, tasks: int | None = None) -> None:
        """In continual learning, one flow may be shared by `tasks`, of which this learns one."""
        super().__init__(config, problem)
        self.task, self.is_measured, chunk = task, False, self._chunk()
        shape = self.Actor.Settings
        self.settings = shape.parse(
            config.model_dump(include=set(shape.model_fields))
            | {"chunk": chunk, "replan_every": self.replan_every(chunk), "shared_by": tasks},
            "settings",
        )
        self.model: FlowNetwork = self.Actor.Network(
            problem.pack.streams("actor"), problem.layout, problem.actions, self.settings
        )
        self.actor = Group(
            self.model, problem.pack, config.learning_rate, weight_decay=config.weight_decay,
            schedule=cosine_decay(problem.steps, warm_up=problem.steps // 50),
        )  # fmt: skip

    @classmethod
    def check_schema(cls, config: FlowConfig, schema: Schema, name: str) -> None:
        if isinstance(config.relative_to, tuple):
            named_columns(config.relative_to, schema, name)

    def replan_every(self, chunk: int) -> int:
        return self.config.replan_every or usual_replanning(chunk, self.problem.data)

    def sampler(self, data: TrainingData, engine: EngineConfig) -> ChunkSampler:
        steps = super().sampler(data, engine)
        assert isinstance(steps, TransitionSampler)
        if not self.is_measured:
            self._measure(data)
        return ChunkSampler(steps, self.settings.chunk)

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"flow": (self.config.batch_size, 1 + self.model.plan_size)}

    def phases(self) -> list[Phase]:
        return [Phase("actor", [self.actor], self.actor_loss)]

    def actor_loss(self, batch: Chunks, noise: Noise) -> Tensor:
        return batch.mean(self.model.errors(batch.observations, batch.actions, noise["flow"], self.task))

    def _chunk(self) -> int:
        config, problem = self.config, self.problem
        if config.chunk != "auto":
            return int(config.chunk)
        if problem.start and isinstance(chunk := problem.start.settings.get("chunk"), int):
            return chunk
        return max(automatic_chunk(problem.data, problem.actions), config.replan_every or 1)

    def _measure(self, data: TrainingData) -> None:
        """Give the network this data's units. A warm start then puts its own in their place."""
        settings, columns = self.settings, position_columns(data, self.config.relative_to)
        for name, values in measure_units(data, settings.chunk, columns)._asdict().items():
            self.model.get_buffer(name)[:, self.task] = values.to(data.device)
        self.is_measured = True
        if "auto" in (self.config.chunk, self.config.relative_to) and not self.problem.start:
            names = reversed(Names(data.transitions.schema, "").sensors.items())
            sensors = {at: name for name, at in names if not name[:1].isdigit()}  # no member of a Tuple
            found = [sensors.get(column, str(column)) for column in columns if column is not None]
            note(
                f"The flow takes {settings.replan_every} of each {settings.chunk} actions that it predicts"
                + (f", relative to {', '.join(found)}." if found else ".")
            )
