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
from ....engine.losses import soft_actions
from ....engine.objective import Noise, Objective, Phase
from ....engine.window_sampler import Windows
from ....learners.dt.learner import DecisionTransformer
from ....learners.dt.network import DecisionNetwork
from ...context import Lesson
from ...state import State, placed
from ..transformers import TransformerStrategy, transformer_learner
from .network import HeadedTransformers, head_of
from .rehearsal import EarlierTask, Rehearsal, WindowMemory, choose_windows

_TRIAL_BATCHES = 4  # on which the earlier heads are compared


class MHDTConfig(Settings):
    student_steps: PositiveInt | None = None  # per task; by default the teacher's
    student_learning_rate: PositiveFloat | None = None  # by default the teacher's
    distillation_weight: NonNegativeFloat = 1.0  # of the teacher's actions
    hidden_weight: NonNegativeFloat = 0.01  # of the teacher's hidden states
    replay_weight: NonNegativeFloat = 2.0
    least_similar: PositiveInt = 2  # how many tasks rehearsal favours
    selective_share: float = Field(0.25, ge=0, le=1)  # of the rehearsed windows; the rest come from all tasks


class Student(Objective):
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
        focused, context = round(config.selective_share * self.batch_size), tokens.shape[1]
        tasks, windows = self.rehearsal.draw(noise["rehearsed"][0], focused, config.least_similar)
        tokens = pad(tokens, (0, 0, 0, 0, 0, self.rehearsal.length - context))
        new, old = self.network.hidden_states(torch.cat([tokens, self.rehearsal.tokens[windows]])).chunk(2)
        rehearsed = self.rehearsal.error(old, tasks, windows)
        return self._new_task_loss(new[:, :context], batch) + config.replay_weight * rehearsed

    def diagnostics(self, batch: Windows) -> dict[str, Tensor]:
        ours, taught = (
            soft_actions(self.actions, each(*batch.inputs())) for each in (self.network, self.teacher)
        )
        return {"teacher_gap": batch.mean((ours - taught).abs().mean(-1))}

    def _new_task_loss(self, hidden: Tensor, batch: Windows) -> Tensor:
        outputs = self.network.read_out(hidden)
        teachers = self.teacher.hidden_states(self.teacher.tokens(*batch.inputs()))
        taught = soft_actions(self.actions, self.teacher.read_out(teachers))
        return batch.mean(
            self.actions.cloning_loss(outputs, batch.actions)
            + self.config.distillation_weight * self.actions.cloning_loss(outputs, taught)
            + self.config.hidden_weight * (hidden @ self.projection - teachers).float().square().mean(-1)
        )


class MHDT(TransformerStrategy):
    Config = MHDTConfig
    keeps_rows = needs_state = True
    uses_selector = False
    takes_differing_spaces = takes_differing_images = True

    def learn_task(self, state: State, lesson: Lesson) -> State:
        earlier: HeadedTransformers | None = state.network
        teacher, budget = transformer_learner(earlier, lesson), lesson.config.replay_rows
        if budget < teacher.settings.context:
            raise ConfigError(
                f"mhdt stores whole windows, and one of {lesson.data.transitions.name!r} has "
                f"{teacher.settings.context} steps. Raise replay_rows from {budget}, or lower context."
            )
        others = _other_tasks(state, lesson)
        lesson.train(teacher)
        student = teacher.model.eval()
        if earlier:
            student = _best_start(earlier, teacher, lesson).train()
            rehearsal = Rehearsal(others, student, lesson.pack.device) if others else None
            steps = self.config.student_steps or lesson.config.steps
            sampler = teacher.sampler(lesson.data, lesson.config.engine)
            lesson.trainer.fit(
                Student(student, teacher, rehearsal, self.config, steps), sampler, steps, "student"
            )
        network = HeadedTransformers(
            placed(earlier.tasks if earlier else (), lesson.index, teacher.settings),
            placed(earlier.heads if earlier else (), lesson.index, head_of(student)),
            student.transformer,
        )
        return _remember(teacher, lesson).added_to(replace(state, network=network), lesson.index)


def _other_tasks(state: State, lesson: Lesson) -> list[EarlierTask]:
    """A known task's own windows are left out: its new data supersedes them."""
    return [
        EarlierTask(
            state.network.heads[task], WindowMemory.of_state(state, task, scalers), scalers.actions.continuous
        )
        for task, scalers in enumerate(lesson.scalers)
        if task != lesson.index
    ]


def _best_start(earlier: HeadedTransformers, teacher: DecisionTransformer, lesson: Lesson) -> DecisionNetwork:
    """The shared backbone under the earlier head that fits the new data best, or else the teacher's head."""
    sampler, student = teacher.sampler(lesson.data, lesson.config.engine), copy.deepcopy(teacher.model)
    student.transformer.load_state_dict(earlier.backbone.state_dict())
    draws = sampler.draw(lesson.pack.streams("heads")[0], _TRIAL_BATCHES)
    batch = sampler.gather(
        {name: lesson.data.tensor(each).flatten(0, 1)[None] for name, each in draws.items()}
    )

    def with_head(task: int) -> DecisionNetwork:
        network = copy.deepcopy(student)
        network.take_weights(earlier.heads[task].state_dict())
        return network

    def error(task: int) -> float:
        outputs = with_head(task)(*batch.inputs())
        return batch.mean(teacher.problem.actions.cloning_loss(outputs, batch.actions)).item()

    if lesson.index < len(earlier.tasks):
        return with_head(lesson.index)
    errors = {
        task: error(task)
        for task, head in enumerate(earlier.heads)
        if lesson.scalers[task].actions.continuous == teacher.problem.actions.continuous
        and _fits(head, student)
    }
    if not errors:
        return student
    best = min(errors, key=errors.__getitem__)
    lesson.trainer.note("head", {"copied_from": [float(best)], "error": [errors[best]]})
    return with_head(best)


def _fits(head: nn.Module, network: DecisionNetwork) -> bool:
    ours, theirs = (
        {name: each.shape for name, each in module.state_dict().items() if name != "step_embedding.weight"}
        for module in (head, head_of(network))
    )
    return ours == theirs


def _remember(teacher: DecisionTransformer, lesson: Lesson) -> WindowMemory:
    """Random windows, labelled by the teacher."""
    data, context = lesson.data, teacher.settings.context
    stream = lesson.pack.streams("selection")[0]
    starts, lengths = choose_windows(data, context, lesson.config.replay_rows, lesson.config.engine, stream)
    memory = WindowMemory.of_windows(data, lesson.index, starts, lengths)
    windows = memory.padded(context)
    batches = zip(*(each.split(teacher.config.batch_size) for each in windows.inputs()), strict=True)
    outputs = torch.cat([teacher.model(*batch) for batch in batches])
    actions = soft_actions(data.scalers.actions, outputs[windows.real[0]])
    return replace(memory, rows=replace(memory.rows, actions=actions))
