"""MH-DT (Huang et al. 2024): a Decision Transformer with a shared backbone and a head per task.

A teacher learns the task alone. The shared model then learns the logged actions and the teacher's, while it
rehearses stored windows, above all those of the tasks least like this one.
"""

import copy
from dataclasses import replace

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from ....core.errors import ConfigError
from ....core.settings import Settings
from ....engine.data.windows import Windows
from ....engine.losses import soft_actions
from ....engine.objective import Noise, Objective, Phase
from ....learners.dt.learner import DecisionTransformer
from ....learners.dt.network import DecisionNetwork
from ...context import TaskContext
from ...state import ContinualState, placed
from ..transformers import TransformerStrategy, transformer_learner
from .network import HeadedTransformers, head_of
from .rehearsal import EarlierTask, Rehearsal, WindowMemory, choose_windows

_TRIAL_BATCHES = 4  # on which the earlier heads are compared


class MHDTConfig(Settings):
    student_steps: PositiveInt | None = None  # per task; by default the teacher's
    student_learning_rate: PositiveFloat | None = None  # by default the teacher's
    distillation_weight: NonNegativeFloat = 1.0  # of the teacher's actions
    hidden_weight: NonNegativeFloat = 0.01  # of the teacher's hidden states
    replay_weight: NonNegativeFloat = 2.0  # of the loss on the memory, against the new task's
    least_similar: PositiveInt = 2  # how many tasks rehearsal favours
    selective_share: float = Field(0.25, ge=0, le=1)  # of the rehearsed windows; the rest come from all tasks


class TransformerStudent(Objective):
    def __init__(
        self, network: DecisionNetwork, teacher: DecisionTransformer, rehearsal: Rehearsal | None,
        config: MHDTConfig, steps: int,
    ) -> None:  # fmt: skip
        self.network, self.teacher, self.rehearsal, self.config = network, teacher.model, rehearsal, config
        self.actions, self.batch_size = teacher.problem.actions, teacher.config.batch_size
        # The teacher's hidden states have axes of their own, so they are matched through a learned map.
        self.projection = nn.Parameter(torch.eye(network.shape.width))
        trained = nn.ModuleList([network, nn.ParameterList([self.projection])])
        self.student = teacher.group(trained, steps, config.student_learning_rate)

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"rehearsed": (2, self.batch_size)}

    def phases(self) -> list[Phase]:
        return [Phase("student", [self.student], self.student_loss)]

    def student_loss(self, batch: Windows, noise: Noise) -> Tensor:
        config, tokens = self.config, self.network.tokens(*batch.inputs())
        if self.rehearsal is None:
            return self._new_task_loss(self.network.hidden_states(tokens), batch)
        focused, length = round(config.selective_share * self.batch_size), tokens.shape[1]
        tasks, windows = self.rehearsal.draw(noise["rehearsed"][0], focused, config.least_similar)
        tokens = pad(tokens, (0, 0, 0, 0, 0, self.rehearsal.length - length))
        new, old = self.network.hidden_states(torch.cat([tokens, self.rehearsal.tokens[windows]])).chunk(2)
        rehearsed = self.rehearsal.error(old, tasks, windows)
        return self._new_task_loss(new[:, :length], batch) + config.replay_weight * rehearsed

    def diagnostics(self, batch: Windows) -> dict[str, Tensor]:
        ours, labelled = (
            soft_actions(self.actions, each(*batch.inputs())) for each in (self.network, self.teacher)
        )
        return {"teacher_gap": batch.mean((ours - labelled).abs().mean(-1))}

    def _new_task_loss(self, hidden: Tensor, batch: Windows) -> Tensor:
        outputs = self.network.read_out(hidden)
        teachers = self.teacher.hidden_states(self.teacher.tokens(*batch.inputs()))
        labelled = soft_actions(self.actions, self.teacher.read_out(teachers))
        return batch.mean(
            self.actions.cloning_loss(outputs, batch.actions)
            + self.config.distillation_weight * self.actions.cloning_loss(outputs, labelled)
            + self.config.hidden_weight * (hidden @ self.projection - teachers).float().square().mean(-1)
        )


class MHDT(TransformerStrategy):
    Config = MHDTConfig
    keeps_rows = needs_state = True
    uses_selector = False
    takes_differing_spaces = takes_differing_images = True

    def learn_task(self, state: ContinualState, context: TaskContext) -> ContinualState:
        earlier: HeadedTransformers | None = state.network
        teacher, budget = transformer_learner(earlier, context), context.config.replay_rows
        if budget < teacher.settings.context:
            raise ConfigError(
                f"mhdt stores whole windows, and one of {context.data.transitions.name!r} has "
                f"{teacher.settings.context} steps. Raise replay_rows from {budget}, or lower context."
            )
        others = _other_tasks(state, context)
        context.train(teacher)
        student = teacher.model.eval()
        if earlier:
            student = _best_start(earlier, teacher, context).train()
            rehearsal = Rehearsal(others, student, context.pack.device) if others else None
            steps = self.config.student_steps or context.config.steps
            sampler = teacher.sampler(context.data, context.config.engine)
            context.trainer.fit(
                TransformerStudent(student, teacher, rehearsal, self.config, steps), sampler, steps, "student"
            )
        network = HeadedTransformers(
            placed(earlier.tasks if earlier else (), context.index, teacher.settings),
            placed(earlier.heads if earlier else (), context.index, head_of(student)),
            student.transformer,
        )
        return _remember(teacher, context).added_to(replace(state, network=network), context.index)


def _other_tasks(state: ContinualState, context: TaskContext) -> list[EarlierTask]:
    """A known task's own windows are left out: its new data supersedes them."""
    return [
        EarlierTask(
            state.network.heads[task], WindowMemory.of_state(state, task, scalers), scalers.actions.continuous
        )
        for task, scalers in enumerate(context.scalers)
        if task != context.index
    ]


def _best_start(
    earlier: HeadedTransformers, teacher: DecisionTransformer, context: TaskContext
) -> DecisionNetwork:
    """The shared backbone under the earlier head that fits the new data best, or else the teacher's head."""
    sampler, student = teacher.sampler(context.data, context.config.engine), copy.deepcopy(teacher.model)
    student.transformer.load_state_dict(earlier.backbone.state_dict())
    draws = sampler.draw(context.pack.streams("heads")[0], _TRIAL_BATCHES)
    batch = sampler.gather(
        {name: context.data.tensor(each).flatten(0, 1)[None] for name, each in draws.items()}
    )

    def with_head(task: int) -> DecisionNetwork:
        network = copy.deepcopy(student)
        network.take_weights(earlier.heads[task].state_dict())
        return network

    def error(task: int) -> float:
        outputs = with_head(task)(*batch.inputs())
        return batch.mean(teacher.problem.actions.cloning_loss(outputs, batch.actions)).item()

    if context.index < len(earlier.tasks):
        return with_head(context.index)
    errors = {
        task: error(task)
        for task, head in enumerate(earlier.heads)
        if context.scalers[task].actions.continuous == teacher.problem.actions.continuous
        and _fits(head, student)
    }
    if not errors:
        return student
    best = min(errors, key=errors.__getitem__)
    context.trainer.note("head", {"copied_from": [float(best)], "error": [errors[best]]})
    return with_head(best)


def _fits(head: nn.Module, network: DecisionNetwork) -> bool:
    ours, theirs = (
        {name: each.shape for name, each in module.state_dict().items() if name != "step_embedding.weight"}
        for module in (head, head_of(network))
    )
    return ours == theirs


def _remember(teacher: DecisionTransformer, context: TaskContext) -> WindowMemory:
    """Random windows, labelled by the teacher."""
    data, length = context.data, teacher.settings.context
    stream = context.pack.streams("selection")[0]
    starts, lengths = choose_windows(data, length, context.config.replay_rows, context.config.engine, stream)
    memory = WindowMemory.of_windows(data, context.index, starts, lengths)
    windows = memory.padded(length)
    batches = zip(*(each.split(teacher.config.batch_size) for each in windows.inputs()), strict=True)
    outputs = torch.cat([teacher.model(*batch) for batch in batches])
    actions = soft_actions(data.scalers.actions, outputs[windows.real[0]])
    return replace(memory, rows=replace(memory.rows, actions=actions))
