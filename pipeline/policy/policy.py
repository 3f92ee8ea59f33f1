"""Acting. Evaluation, collection and serving all wrap the one batched, stateless `step`."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import ValidationError

from ..core.errors import ConfigError, DataError, suggest
from ..core.spaces import Box, Columns, Discrete, Space, flatten, leaves
from ..engine.data import Scalers
from ..engine.data.goals import DESIRED
from .actors import NumpyMLP, build_actor
from .folder import PolicySpec, Tensors, encode_files, read_folder, write_folder
from .inference import Belief, comparable_models, record_action, update_belief
from .inputs import GoalReader, check_observations
from .predictions import Prediction, predict, recover_actions

AUTO = "auto"


class PolicyState(NamedTuple):
    task: int
    batch: int
    memory: Any
    belief: Belief | None = None  # where the task is being inferred; `memory` then holds each task's
    observes_goal: bool = False  # none was given, so each observation's `desired_goal` counts


class Policy:
    def __init__(
        self,
        spec: PolicySpec,
        weights: Tensors,
        scalers: Sequence[Scalers],
        carried: Tensors | None = None,
        task_models: Sequence[Tensors] = (),
    ) -> None:
        """`carried` is what continual training needs for the next task. Acting never reads it."""
        self.spec, self.scalers, self.carried = spec, tuple(scalers), carried or {}
        self.task_models = tuple(task_models)
        self.actor = build_actor(spec.network, scalers)
        self.actor.network.load_state_dict(weights)
        self.actor.network.requires_grad_(False).eval()
        self._leaves = [leaves(task.dataset.observation_space) for task in spec.tasks]
        self._numpy_mlps: dict[int, NumpyMLP | None] = {}
        self._episode: PolicyState | None = None

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        parts = read_folder(Path(folder))
        try:
            return cls(*parts)
        except (RuntimeError, IndexError, ValidationError, MemoryError) as error:
            cause = " ".join(str(error).split())[:300]
            raise DataError(f"The weights in {folder} do not fit its policy.json: {cause}") from None

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the folder whole or not at all. Equal policies give equal bytes."""
        write_folder(Path(folder), self._files(), self.carried)
        return Path(folder)

    def adjusted(self, **settings: Any) -> Self:
        """Return a policy with the same weights and other settings, such as cfgrl's `guidance`."""
        known, network = self.actor.adjustable, self.spec.network
        if unknown := [key for key in settings if key not in known]:
            hint = suggest(unknown[0], known) if known else "Nor can any other."
            raise ConfigError(f"{unknown[0]!r} cannot change after training this policy. {hint}")
        if not settings:
            return self
        checked = self.actor.settings.parse(network.settings | settings, "settings")
        changed = checked.model_dump(mode="json", include=set(settings))
        spec = self.spec.model_copy(
            update={
                "network": network.model_copy(update={"settings": network.settings | changed}),
                "settings": self.spec.settings | changed,
            }
        )
        return type(self)(spec, self.actor.network.state_dict(), self.scalers, self.carried, self.task_models)

    @property
    def observation_space(self) -> Space:
        """That of the first task."""
        return self.spec.tasks[0].dataset.observation_space

    @property
    def action_space(self) -> Box | Discrete:
        """That of the first task."""
        return self.scalers[0].actions.space

    def spaces(self, task: int | str | None = None) -> tuple[Space, Box | Discrete]:
        """Return a task's observation and action spaces."""
        index = 0 if self._infers(task) else self.task_index(task)
        return self.spec.tasks[index].dataset.observation_space, self.scalers[index].actions.space

    @property
    def inferred_task(self) -> str | None:
        """The task that the latest `act` took this episode for, if it was not told."""
        belief = self._episode and self._episode.belief
        return self.spec.tasks[belief.tasks[0]].name if belief else None

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.actor.network.parameters())

    @property
    def fingerprint(self) -> str:
        """A hash of everything that decides its actions."""
        return hashlib.sha256(b"".join(self._files().values())).hexdigest()

    @property
    def takes_goal(self) -> bool:
        return self.actor.goals is not None

    @property
    def needs_goal(self) -> bool:
        """Whether it must be told its goal, since its observations do not hold one."""
        return self.actor.goals is not None and not self.actor.goals.is_observed

    def reset(self, task: int | str | None = None, *, target: float | None = None, goal: Any = None) -> None:
        """Start an episode. A continual policy needs its `task`: an index or a dataset name.

        One trained with `infer_task` tells the task itself, given none or "auto", from rewards and motion.
        `target` is the return that a Decision Transformer aims for, by default the best in its data.
        `goal` is a raw observation to reach, or just the coordinates named by `goal_coordinates`.
        """
        self._episode = self.initial_state(1, task, target, goal)

    def set_goal(self, goal: Any) -> None:
        """Head for another goal, without forgetting the episode so far."""
        self._episode = self.aimed(self._episode, goal) if self._episode else self.initial_state(1, goal=goal)

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        """Return the action for one raw observation. `reward` is the previous step's.

        A discrete action comes as its label where the dataset has labels, and else as an int.
        """
        state = self._episode or self.initial_state(1)
        scalers = self.scalers[state.task]
        columns = flatten(self.spec.tasks[state.task].dataset.observation_space, observation, "observation")
        rows = {at: value[None] for at, value in columns.items()}
        if numpy_mlp := self._numpy_mlp(state):
            check_observations(self._leaves[state.task], rows, 1)
            actions = self._decoded(numpy_mlp(scalers.observations.features(rows, 1)), scalers)
        else:
            actions, state = self.step(rows, [reward], state)
        self._episode, space = state, scalers.actions.space
        if isinstance(space, Box):
            return actions[0]
        return space.labels[actions[0] - space.start] if space.labels else int(actions[0])

    def predict(
        self,
        observations: Any,
        actions: ArrayLike,
        rewards: ArrayLike | None = None,
        *,
        target: float | None = None,
    ) -> Prediction:
        """Predict the observation and the return to go after each action, with mtm, modt or mamba.

        The arguments are one episode from its start, a row per step. modt and mamba also read its `rewards`,
        and `target` as the whole episode's return.
        """
        return predict(
            self.actor, self.observation_space, self.scalers[0], observations, actions, rewards, target
        )

    def recover_actions(self, observations: Any) -> np.ndarray:
        """Return the actions that an mtm policy thinks led from each observation to the next."""
        return recover_actions(self.actor, self.observation_space, self.scalers[0], observations)

    def initial_state(
        self, batch: int, task: int | str | None = None, target: float | None = None, goal: Any = None
    ) -> PolicyState:
        """Return what `step` takes at the start of `batch` episodes. The rest is as for `reset`."""
        if self._infers(task):
            each = [self.actor.initial_memory(batch, index, target) for index in range(len(self.scalers))]
            state = PolicyState(0, batch, each, Belief(torch.zeros(len(each), batch)))
        else:
            index = self.task_index(task)
            state = PolicyState(index, batch, self.actor.initial_memory(batch, index, target))
        if goal is not None:
            return self.aimed(state, goal)
        if self.needs_goal:
            raise ConfigError(f"This policy needs a goal, as in reset(goal=...): {self.goal_reader}.")
        return state._replace(observes_goal=self.takes_goal)

    def aimed(self, state: PolicyState, goal: Any) -> PolicyState:
        goals = torch.from_numpy(self.goal_reader.read(goal, state.batch))
        return state._replace(memory=self.actor.aim(state.memory, goals), observes_goal=False)

    def step(
        self, observations: Columns, rewards: ArrayLike, state: PolicyState
    ) -> tuple[np.ndarray, PolicyState]:
        """Return raw actions for a batch of raw observations, and the state to pass in next."""
        check_observations(self._leaves[state.task], observations, state.batch)
        rewards = np.array(rewards, np.float32)
        if (self.actor.reads_history or state.belief) and not np.isfinite(rewards).all():
            raise DataError("The reward is NaN or infinite.")
        if state.belief:
            return self._step_inferring(observations, rewards, state, state.belief)
        scalers = self.scalers[state.task]
        features = torch.from_numpy(scalers.observations.features(observations, state.batch))
        memory = state.memory
        if state.observes_goal:
            goals = self.goal_reader.standardised(observations[DESIRED])
            memory = self.actor.aim(memory, torch.from_numpy(goals))
        actions, memory = self.actor.step(features, torch.from_numpy(rewards), memory)
        return self._decoded(actions.numpy(), scalers), state._replace(memory=memory)

    def task_index(self, task: int | str | None) -> int:
        names = [known.name for known in self.spec.tasks]
        if task is None:
            if len(names) > 1:
                raise ConfigError(
                    f"This policy knows several tasks. Say which, as in reset(task=0): {names}."
                )
            return 0
        if task == AUTO and AUTO not in names and not self.task_models:
            raise ConfigError("This policy cannot infer its task: it was trained without infer_task=true.")
        if isinstance(task, str):
            if task not in names:
                raise ConfigError(f"This policy has not learned the task {task!r}. {suggest(task, names)}")
            return names.index(task)
        if not 0 <= task < len(names):
            raise ConfigError(f"This policy has tasks 0 to {len(names) - 1}, not {task}: {names}.")
        return int(task)

    def _decoded(self, scaled: np.ndarray, scalers: Scalers) -> np.ndarray:
        if not np.isfinite(scaled).all():
            cause = self.spec.divergence or "its weights are not finite"
            raise DataError(f"This policy cannot act: {cause}.")
        return scalers.actions.decode(scaled)

    def _numpy_mlp(self, state: PolicyState) -> NumpyMLP | None:
        if state.belief:
            return None
        if state.task not in self._numpy_mlps:
            plain, scalers = self.actor.plain_network(state.memory), self.scalers[state.task]
            has_images = scalers.observations.layout.images
            self._numpy_mlps[state.task] = (
                NumpyMLP(*plain, scalers.actions) if plain and not has_images else None
            )
        return self._numpy_mlps[state.task]

    def _infers(self, task: int | str | None) -> bool:
        is_known = any(known.name == task for known in self.spec.tasks)
        return bool(self.task_models) and task in (None, AUTO) and not is_known

    @cached_property
    def goal_reader(self) -> GoalReader:
        if self.actor.goals is None:
            raise ConfigError(f"This {self.spec.learner} policy takes no goal; one learned by gcbc does.")
        return GoalReader(self.actor.goals, self.observation_space, self.scalers[0].observations)

    @cached_property
    def _models(self) -> list[Tensors]:
        return comparable_models(self.task_models, self.scalers)

    def _step_inferring(
        self, observations: Columns, rewards: np.ndarray, state: PolicyState, belief: Belief
    ) -> tuple[np.ndarray, PolicyState]:
        by_task = [each.observations.features(observations, state.batch) for each in self.scalers]
        features = torch.from_numpy(np.stack(by_task))
        belief = update_belief(belief, self._models, features, torch.from_numpy(rewards))
        likeliest, rows = np.unique(belief.tasks, return_inverse=True)
        proposals = [
            self.step(observations, rewards, PolicyState(task, state.batch, state.memory[task]))[0]
            for task in likeliest.tolist()
        ]
        actions = np.stack(proposals)[rows, np.arange(state.batch)]
        return actions, state._replace(belief=record_action(belief, self.scalers, features, actions))

    def _files(self) -> dict[str, bytes]:
        return encode_files(self.spec, self.actor.network.state_dict(), self.scalers, self.task_models)
