"""Acting. Evaluation, collection and serving all wrap the one batched, stateless `step`."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import ValidationError

from ..core.errors import ConfigError, DataError, suggest
from ..core.spaces import Box, Columns, Discrete, Space, flatten, leaves
from ..core.transitions import instructions_among
from ..engine.data import Scalers
from ..engine.data.goals import DESIRED
from ..engine.data.scalers import ObservationScaler
from ..engine.layout import Layout
from .actors import SEEDS, NoNetwork, NumpyMLP, build_actor
from .building import check_constraints, familiar_region, ranges_of
from .chain import STATUSES, Chain, ClonedIncumbent, Outcome, plain_mlp
from .config import PID, ChainConfig, Limits, LoggedRanges
from .critics import q_values
from .folder import (
    EXPERT_FOLDER,
    INCUMBENT_FOLDER,
    PolicySpec,
    TaskSpec,
    Tensors,
    encode_files,
    read_critics,
    read_folder,
    write_folder,
)
from .formulas import State
from .inference import Belief, comparable_models, record_action, update_belief
from .inputs import GoalReader, as_columns, check_observations, checked_actions, checked_rewards, with_gaps
from .instructions import instructed_task, instructions_of
from .predictions import Prediction, predict, recover_actions
from .regimes import Expert, Switch

AUTO = "auto"


class PolicyState(NamedTuple):
    task: int
    batch: int
    memory: Any
    belief: Belief | None = None  # where the task is being inferred; `memory` then holds each task's
    observes_goal: bool = False  # none was given, so each observation's `desired_goal` counts
    chain: State | None = None
    outcome: Outcome | None = None  # of the chain's last step

    @property
    def status(self) -> np.ndarray:
        """How each episode's last action came about, as one of `STATUSES`."""
        return np.array(STATUSES)[self.outcome.status(np) if self.outcome else np.zeros(self.batch, int)]


class Policy:
    """Acts on raw observations. `load_policy` opens one, and `act` runs it."""

    def __init__(
        self,
        spec: PolicySpec,
        weights: Tensors,
        scalers: Sequence[Scalers],
        carried: Tensors | None = None,
        task_models: Sequence[Tensors] = (),
        incumbent: "Policy | None" = None,
        critics: Tensors | None = None,
        experts: "Mapping[int, Policy] | None" = None,
    ) -> None:
        """`carried` is what continual training needs next. Acting reads neither that nor `critics`."""
        self.critics, spec = critics or {}, spec.with_vision(scalers[0].vision)
        self.spec, self.scalers, self.carried = spec, tuple(scalers), carried or {}
        self.task_models, self.incumbent, self.experts = tuple(task_models), incumbent, dict(experts or {})
        self.actor = build_actor(spec.network, scalers)
        self.actor.network.load_state_dict(weights)
        self.actor.network.requires_grad_(False).eval()
        self._leaves = [leaves(task.dataset.observation_space) for task in spec.tasks]
        self._numpy_mlps: dict[int, NumpyMLP | None] = {}
        self._episode: PolicyState | None = None
        self._next_seed = 0
        self._chains = [self.chain(task, np) for task in range(len(spec.tasks))] if spec.chain else []

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Open a policy's folder."""
        spec, *parts = read_folder(_as_path(folder))
        incumbent = cls.load(Path(folder, INCUMBENT_FOLDER)) if spec.cloned_incumbent else None
        numbers = {each.number for each in spec.regimes.models} if spec.regimes else ()
        experts = {number: cls.load(Path(folder, EXPERT_FOLDER.format(number))) for number in numbers}
        try:
            return cls(spec, *parts, incumbent, read_critics(Path(folder)), experts)  # type: ignore[arg-type, call-arg]
        except (RuntimeError, IndexError, ValidationError, MemoryError) as error:
            cause = " ".join(str(error).split())[:300]
            raise DataError(f"The weights in {folder} do not fit its policy.json: {cause}") from None

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the folder whole or not at all. Equal policies give equal bytes."""
        write_folder(_as_path(folder), self._files(), self.carried, self.critics)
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
        return self.with_spec(spec)

    def with_limits(
        self, limits: Limits | Mapping[str, Any], *, incumbent: "PID | Policy | None" = None, data: Any = None
    ) -> Self:
        """Return a policy with the same weights and these limits, in place of any that it had.

        `incumbent` is the controller to stay near and to fall back to: a PID, or a policy that clones it.
        `familiar_margin` needs the dataset that is familiar, as `data`, unless training had that setting.
        """
        limits, old = Limits.parse(limits, "limits"), self.spec.chain or ChainConfig()
        if self.task_models:
            raise ConfigError("A policy that infers its task cannot take limits.")
        cloned, changes = self.incumbent, dict[str, Any](limits=limits)
        if incumbent is not None:
            cloned, pid = incumbent._as_incumbent() if isinstance(incumbent, Policy) else (None, incumbent)
            changes |= {"incumbent": pid and PID.parse(pid, "incumbent"), "base": old.corrected}
        config, tasks = old.model_copy(update=changes), []
        if data is not None and len(self.spec.tasks) > 1:
            raise ConfigError("This policy has several tasks, so set familiar_margin when it is trained.")
        for task, scalers in zip(self.spec.tasks, self.scalers, strict=True):
            check_constraints(config, task.dataset, task.name)
            ranges = task.ranges or ranges_of(scalers.actions)
            if limits.familiar_margin is not None and data is not None:
                ranges = ranges.model_copy(update={"familiar": familiar_region(limits, task.dataset, data)})
            if limits.familiar_margin is not None and ranges.familiar is None:
                raise ConfigError("limits.familiar_margin needs the dataset that is familiar, as data=...")
            tasks.append(task.model_copy(update={"ranges": ranges}))
        settings = {
            key: value for key, value in self.spec.settings.items() if key not in ChainConfig.model_fields
        }
        changes = {"chain": config, "tasks": tuple(tasks), "settings": settings | config.declared}
        spec = self.spec.model_copy(update=changes | {"format": 2, "cloned_incumbent": bool(cloned)})
        return type(self)(
            spec,
            self.actor.network.state_dict(),
            self.scalers,
            self.carried,
            (),
            cloned,
            self.critics,
            self.experts,
        )

    def with_spec(self, spec: PolicySpec) -> Self:
        """Return a policy with the same weights under another spec."""
        weights = self.actor.network.state_dict()
        return type(self)(
            spec,
            weights,
            self.scalers,
            self.carried,
            self.task_models,
            self.incumbent,
            self.critics,
            self.experts,
        )

    def chain(self, task: int, xp: Any) -> Chain:
        """Build a task's chain on the module `numpy` or `torch`."""
        assert self.spec.chain
        own, cloned = self.spec.tasks[task], None
        if incumbent := self.incumbent:
            if how := own.spaces_differ(incumbent.spec.tasks[0]):
                raise ConfigError(f"The policy and its incumbent differ in {how}.")
            if not (network := incumbent._numpy_mlp(incumbent.initial_state(1))):
                raise ConfigError(
                    "An incumbent must be a PID or a plain MLP without images, such as bc learns."
                )
            ranges = incumbent.spec.tasks[0].ranges or LoggedRanges()
            cloned = ClonedIncumbent(
                incumbent.spec.chain or ChainConfig(), ranges, incumbent.scalers[0], network.layers
            )
        chain = Chain(self.spec.chain, own.dataset, own.ranges or LoggedRanges(), xp, cloned, own.name)
        if regimes := self.spec.regimes:
            experts = {number: each._as_expert(own, xp) for number, each in sorted(self.experts.items())}
            chain.switch = Switch(chain, regimes, experts)
        return chain

    @property
    def observation_space(self) -> Space:
        """That of the first task."""
        return self.spec.tasks[0].dataset.observation_space

    @property
    def action_space(self) -> Box | Discrete:
        """That of the first task."""
        return self.spaces(0)[1]

    def spaces(self, task: int | str | None = None) -> tuple[Space, Box | Discrete]:
        """Return a task's observation and action spaces."""
        index = 0 if self._infers(task) else self.task_index(task)
        return self.spec.tasks[index].dataset.observation_space, self._action_space(index)

    def sensor_scaler(self, task: int) -> ObservationScaler:
        """Return the scaler of a task's raw observations, without the inputs that a chain adds."""
        layout = Layout.of(self.spec.tasks[task].dataset.observation_space)
        scaler, own = self.scalers[task].observations, slice(layout.vector_size)
        layout = replace(layout, vision=scaler.layout.vision)
        return ObservationScaler(layout, scaler.mean[own], scaler.deviation[own])

    @property
    def reads_history(self) -> bool:
        """Whether an action can depend on the episode's earlier steps."""
        return self.actor.reads_history or any(chain.remembers for chain in self._chains)

    @property
    def samples(self) -> bool:
        """Whether its actions are random, and so depend on the episode's seed."""
        return self.actor.samples

    @property
    def has_packed_state(self) -> bool:
        """Whether `pack_state` holds all that an episode remembers."""
        return self.actor.packs_memory or not self.actor.reads_history

    @property
    def handles_bad_inputs(self) -> bool:
        """Whether it judges missing readings itself, and then fills them, falls back or raises an error."""
        return bool(self._chains)

    @property
    def status(self) -> str:
        """How the latest `act` came by its action: ok, filled, limited, unfamiliar, bad-input or override."""
        return str(self._episode.status[0]) if self._episode else STATUSES[0]

    @property
    def inferred_task(self) -> str | None:
        """The task that the latest `act` took this episode for, if it was not told."""
        belief = self._episode and self._episode.belief
        return self.spec.tasks[belief.tasks[0]].name if belief else None

    @property
    def instructions(self) -> dict[str, list[str]]:
        """By task, the sentences that its episodes carried. Those or other words can stand for a task."""
        return instructions_of(self.spec)

    @property
    def regime(self) -> int | None:
        """The number of the regime whose expert gave the latest `act`, if the policy has regimes."""
        switch = self._chains[0].switch if self._chains else None
        slots = self._episode.chain if self._episode else None
        return int(switch.numbers(slots)[0]) if switch and slots else None

    @property
    def parameter_count(self) -> int:
        own = sum(parameter.numel() for parameter in self.actor.network.parameters())
        return own + sum(each.parameter_count for each in self.experts.values())

    @property
    def fingerprint(self) -> str:
        """A hash of everything that decides its actions."""
        return hashlib.sha256(b"".join(self._files().values())).hexdigest()

    @property
    def start_key(self) -> str:
        """What tells warm starts apart. An export acts the same, and yet lacks the critics."""
        return self.fingerprint + ("+critics" if self.critics else "")

    @property
    def takes_goal(self) -> bool:
        return self.actor.goals is not None

    @property
    def needs_goal(self) -> bool:
        """Whether it must be told its goal, since its observations do not hold one."""
        return self.actor.goals is not None and not self.actor.goals.is_observed

    def reset(
        self,
        task: int | str | None = None,
        *,
        target: float | None = None,
        goal: Any = None,
        seed: int | None = None,
    ) -> None:
        """Start an episode. A continual policy needs its `task`: an index, a dataset name or an instruction.

        One trained with `infer_task` tells the task itself, given none or "auto", from rewards and motion.
        `target` is the return that a Decision Transformer aims for, by default the best in its data.
        `goal` is a raw observation to reach, or just the coordinates named by `goal_coordinates`.
        `seed` decides the samples of a policy such as flow's. By default it counts on from the last.
        """
        seed = self._next_seed if seed is None else seed
        self._episode = self.initial_state(1, task, target, goal, seed=seed)
        self._next_seed = int(np.ravel(seed)[0]) + 1

    def set_goal(self, goal: Any) -> None:
        """Head for another goal, without forgetting the episode so far."""
        self._episode = self.aimed(self._episode, goal) if self._episode else self.initial_state(1, goal=goal)

    def act(self, observation: Any, reward: float = 0.0, *, applied: Any = None) -> Any:
        """Return the action for one raw observation. `reward` is the previous step's.

        `applied` is the action that was really in force since the previous step, as at a handover or after an
        operator's override. By default it is the one that the policy gave.
        A discrete action comes as its label where the dataset has labels, and else as an int.
        """
        if self._episode is None:
            self.reset()
        state = self._episode
        assert state
        columns = flatten(self.spec.tasks[state.task].dataset.observation_space, observation, "observation")
        rows = {at: value[None] for at, value in columns.items()}
        actions, self._episode = self._step(rows, reward, state, applied, self._numpy_mlp(state))
        space = self._action_space(state.task)
        if isinstance(space, Box):
            return actions[0]
        return space.labels[actions[0] - space.start] if space.labels else int(actions[0])

    def act_batch(
        self, observations: Any, task: int | str | None = None, *, goal: Any = None, seed: ArrayLike = 0
    ) -> np.ndarray:
        """Return an action for each of a batch of raw observations, without touching the episode of `act`.

        A policy that reads the history takes each for the first of an episode. `step` runs whole episodes.
        """
        index = self.task_index(task)
        (columns, rows), space = self._rows(observations, index), self._action_space(index)
        actions, _ = self.step(columns, 0.0, self.initial_state(rows, index, goal=goal, seed=seed))
        if isinstance(space, Discrete) and space.labels:
            return np.array(space.labels)[actions - space.start]
        return actions

    def value(self, observations: Any, actions: ArrayLike | None = None) -> np.ndarray:
        """Return the critics' Q-value of each raw observation and action, by default the policy's own.

        It is a discounted return in the data's reward units, and as pessimistic as the learner made it.
        """
        if self.actor.chunk > 1:
            raise ConfigError(
                f"This policy plans {self.actor.chunk} steps at once, so one action has no value."
            )
        if not self.critics:
            raise ConfigError(
                f"This {self.spec.learner} policy has no critics. A learner such as iql keeps them when it "
                "trains on one task, and an export leaves them out."
            )
        self._require_plain_spaces("give values")
        if self.spec.chain and any(each.terminate for each in self.spec.chain.limits.constraints):
            raise ConfigError("Constraints that terminate shift the rewards, so its values are in no unit.")
        (columns, rows), scalers = self._rows(observations, 0), self.scalers[0]
        check_observations(self._leaves[0], columns, rows)
        given = self.act_batch(columns) if actions is None else actions
        if not np.isfinite(taken := checked_actions(self.action_space, given, rows, "actions")).all():
            raise DataError("An action is NaN or infinite.")
        features = scalers.observations.features(columns, rows)
        return q_values(self.critics, scalers, features, scalers.actions.encode(taken))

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
        self._require_plain_spaces("predict")
        return predict(
            self.actor, self.observation_space, self.scalers[0], observations, actions, rewards, target
        )

    def recover_actions(self, observations: Any) -> np.ndarray:
        """Return the actions that an mtm policy thinks led from each observation to the next."""
        self._require_plain_spaces("recover actions")
        return recover_actions(self.actor, self.observation_space, self.scalers[0], observations)

    def initial_state(
        self, batch: int, task: int | str | None = None, target: float | None = None, goal: Any = None,
        *, packed: ArrayLike | None = None, seed: ArrayLike = 0,
    ) -> PolicyState:  # fmt: skip
        """Return what `step` takes at the start of `batch` episodes. The rest is as for `reset`.

        With `packed`, from `pack_state`, the episodes carry on from there.
        `seed` has a number for each episode, or one for the first, from which the others count on.
        """
        if not isinstance(batch, Integral) or batch < 0:
            raise ConfigError(f"batch is the number of episodes, got {batch!r:.60}.")
        if self._infers(task):
            each = [self.actor.initial_memory(batch, index, target) for index in range(len(self.scalers))]
            state = PolicyState(0, batch, each, Belief(torch.zeros(len(each), batch)))
        else:
            index = self.task_index(task)
            chain = self._chains[index].program.start(batch) if self._chains else None
            memory = self.actor.seeded(self.actor.initial_memory(batch, index, target), _seeds(seed, batch))
            state = PolicyState(index, batch, memory, chain=chain)
        if packed is not None:
            state = self._unpacked(state, packed)
        if goal is not None:
            return self.aimed(state, goal)
        if self.needs_goal:
            raise ConfigError(f"This policy needs a goal, as in reset(goal=...): {self.goal_reader}.")
        return state._replace(observes_goal=self.takes_goal)

    def pack_state(self, state: PolicyState) -> np.ndarray:
        """Return the state as finite numbers `[B, S]`, for a client to keep between calls to a server."""
        if not self.has_packed_state or state.belief:
            raise ConfigError(
                f"This {self.spec.learner} policy has no packed state. Send the episode so far."
            )
        parts = [self._chains[state.task].program.pack(state.chain)] if state.chain else []
        parts += [state.memory.state.numpy()] if self.actor.packs_memory else []
        return np.hstack([np.zeros((state.batch, 0)), *parts])

    def aimed(self, state: PolicyState, goal: Any) -> PolicyState:
        """Return the state with another goal."""
        goals = torch.from_numpy(self.goal_reader.read(goal, state.batch))
        return state._replace(memory=self.actor.aim(state.memory, goals), observes_goal=False)

    def step(
        self, observations: Any, rewards: ArrayLike, state: PolicyState, applied: ArrayLike | None = None
    ) -> tuple[np.ndarray, PolicyState]:
        """Return raw actions for a batch of raw observations, and the state to pass in next.

        The observations have a row per episode: an array, or a dict of them for a Dict space. `rewards` and
        `applied` are as for `act`, with a row each. NaN in `applied` means that the policy's action was.
        """
        if not isinstance(state, PolicyState):
            raise ConfigError(f"state must come from initial_state or the last step, got {state!r:.60}.")
        space = self.spec.tasks[state.task].dataset.observation_space
        return self._step(as_columns(space, self._leaves[state.task], observations), rewards, state, applied)

    def task_index(self, task: int | str | None) -> int:
        """Return the index of a task that is given by index, by its dataset's name or by an instruction."""
        names = [known.name for known in self.spec.tasks]
        if task is None:
            if len(names) > 1:
                raise ConfigError(
                    f"This policy knows several tasks. Say which, as in reset(task=0): {names}."
                )
            return 0
        if isinstance(task, str) and task == AUTO and AUTO not in names and not self.task_models:
            raise ConfigError("This policy cannot infer its task: it was trained without infer_task=true.")
        if isinstance(task, str):
            if task not in names and instructions_among([task]) and (known := self.instructions):
                task = instructed_task(known, task)
            if task not in names:
                raise ConfigError(f"This policy has not learned the task {task!r}. {suggest(task, names)}")
            return names.index(task)
        if not isinstance(task, Integral):
            raise ConfigError(f"A task is an index or a dataset's name, not {task!r:.60}: {names}.")
        if not 0 <= task < len(names):
            raise ConfigError(f"This policy has tasks 0 to {len(names) - 1}, not {task}: {names}.")
        return int(task)

    def _step(
        self, columns: Columns, rewards: Any, state: PolicyState, applied: Any, mlp: NumpyMLP | None = None
    ) -> tuple[np.ndarray, PolicyState]:
        """With `mlp`, the network runs in NumPy, which is quicker for one row."""
        if self._chains:
            columns = {path: with_gaps(values) for path, values in columns.items()}
        check_observations(self._leaves[state.task], columns, state.batch, finite=not self._chains)
        if not (mlp and isinstance(rewards, float)):
            rewards = checked_rewards(rewards, state.batch)
            if (self.actor.reads_history or state.belief) and not np.isfinite(rewards).all():
                raise DataError("The reward is NaN or infinite.")
        if applied is not None:
            applied = checked_actions(self._action_space(state.task), applied, state.batch)
        if state.belief:
            return self._step_inferring(columns, rewards, state, state.belief, applied)
        if self._chains:
            return self._step_chain(columns, rewards, state, applied, mlp)
        features = self.scalers[state.task].observations.features(columns, state.batch)
        actions, memory = self._respond(features, columns, rewards, state, applied, mlp)
        return actions, state if mlp else state._replace(memory=memory)

    def _respond(
        self, features: np.ndarray, columns: Columns, rewards: Any, state: PolicyState,
        applied: np.ndarray | None, mlp: NumpyMLP | None,
    ) -> tuple[np.ndarray, Any]:  # fmt: skip
        """The network's output in raw units, and its next memory."""
        scalers, memory = self.scalers[state.task], state.memory
        if mlp:
            return self._decoded(mlp(features), scalers), memory
        if applied is not None and self.actor.reads_history:
            memory = self.actor.applied(memory, _encoded(scalers, applied))
        if state.observes_goal:
            goals = self.goal_reader.standardised(columns[DESIRED])
            memory = self.actor.aim(memory, torch.from_numpy(goals))
        actions, memory = self.actor.step(torch.from_numpy(features), torch.from_numpy(rewards), memory)
        return self._decoded(actions.numpy(), scalers), memory

    def _step_chain(
        self,
        columns: Columns,
        rewards: Any,
        state: PolicyState,
        applied: np.ndarray | None,
        mlp: NumpyMLP | None,
    ) -> tuple[np.ndarray, PolicyState]:
        chain, memory, slots = self._chains[state.task], state.memory, list(state.chain or ())
        layout, scaler, space = chain.names.layout, self.scalers[state.task].observations, chain.names.space

        def respond(inputs: np.ndarray, last_output: np.ndarray) -> np.ndarray:
            nonlocal memory
            features, seen = scaler.layout.with_pixels(scaler.standardise(inputs), columns), columns
            if state.observes_goal:
                seen = {DESIRED: inputs[:, layout.columns_by_name()[DESIRED]]}
            outputs, memory = self._respond(features, seen, rewards, state, last_output, mlp)
            return outputs.reshape(state.batch, -1).astype(np.float64, copy=False)

        with np.errstate(all="ignore"):
            raw = layout.vector(columns, state.batch)
            outcome = chain.step(raw, applied, slots, None if isinstance(self.actor, NoNetwork) else respond)
        if np.count_nonzero(np.isnan(outcome.action)):
            raise DataError(chain.refusal(outcome))
        actions = outcome.action.astype(space.dtype).reshape(-1, *space.shape)
        return actions, PolicyState(
            state.task, state.batch, memory, None, state.observes_goal, slots, outcome
        )

    def _rows(self, observations: Any, task: int) -> tuple[Columns, int]:
        columns = as_columns(
            self.spec.tasks[task].dataset.observation_space, self._leaves[task], observations
        )
        first = next(iter(columns.values()))
        if not first.ndim or not len(first):
            raise DataError("The observations must have a row each, and at least one.")
        return columns, len(first)

    def _action_space(self, task: int) -> Box | Discrete:
        return self._chains[task].names.space if self._chains else self.scalers[task].actions.space

    def _as_incumbent(self) -> "tuple[Policy | None, PID | None]":
        if self.experts:
            raise ConfigError("A policy with regimes cannot be an incumbent. Name one of its experts.")
        if isinstance(self.actor, NoNetwork) and self.spec.chain:
            return None, self.spec.chain.corrected
        if len(self.spec.tasks) > 1 or self.incumbent:
            raise ConfigError("An incumbent must have one task, and no cloned incumbent of its own.")
        return self, None

    def _as_expert(self, whole: TaskSpec, xp: Any) -> Expert:
        own, config = self.spec.tasks[0], self.spec.chain or ChainConfig()
        network = self._numpy_mlp(self.initial_state(1))
        if self.experts or whole.spaces_differ(own) or not (network or isinstance(self.actor, NoNetwork)):
            raise ConfigError("A regime's expert must be a PID or a plain MLP, with the policy's own spaces.")
        bare = config.model_copy(update={"limits": Limits(), "base": config.corrected, "incumbent": None})
        chain = Chain(bare, own.dataset, own.ranges or LoggedRanges(), xp, name=own.name)
        return Expert(chain, plain_mlp(chain.program, self.scalers[0], network.layers) if network else None)

    def _unpacked(self, state: PolicyState, packed: ArrayLike) -> PolicyState:
        shape, numbers = self.pack_state(state).shape, flatten(Box(shape=()), packed, "The state")[""]
        if (
            numbers.dtype.kind not in "iuf"
            or numbers.size != math.prod(shape)
            or not np.isfinite(numbers).all()
        ):
            raise DataError(
                f"The state must be {math.prod(shape)} finite numbers from this policy's last answer."
            )
        numbers = numbers.reshape(shape).astype(float)
        if self.actor.packs_memory:
            numbers, own = np.split(numbers, [-state.memory.state.shape[1]], axis=1)
            state = state._replace(memory=state.memory._replace(state=torch.from_numpy(own).float()))
        if not self._chains:
            return state
        return state._replace(chain=self._chains[state.task].program.unpack(numbers))

    def _require_plain_spaces(self, what: str) -> None:
        if self.spec.chain and self.spec.chain.adds_inputs:
            raise ConfigError(f"A policy with history, derived inputs or an action_mode cannot {what}.")

    def _decoded(self, scaled: np.ndarray, scalers: Scalers) -> np.ndarray:
        if np.count_nonzero(np.isfinite(scaled)) < scaled.size:  # quicker than all(), for one row
            cause = self.spec.divergence or "its weights are not finite"
            raise DataError(f"This policy cannot act: {cause}.")
        return scalers.actions.decode(scaled)

    def _numpy_mlp(self, state: PolicyState) -> NumpyMLP | None:
        if state.belief:
            return None
        if state.task not in self._numpy_mlps:
            plain, scalers = self.actor.plain_network(state.memory), self.scalers[state.task]
            encodes = scalers.observations.layout.images or self.spec.encoder
            self._numpy_mlps[state.task] = (
                NumpyMLP(*plain, scalers.actions) if plain and not encodes else None
            )
        return self._numpy_mlps[state.task]

    def _infers(self, task: int | str | None) -> bool:
        is_auto = (
            isinstance(task, str) and task == AUTO and all(known.name != AUTO for known in self.spec.tasks)
        )
        return bool(self.task_models) and (task is None or is_auto)

    @cached_property
    def goal_reader(self) -> GoalReader:
        if self.actor.goals is None:
            raise ConfigError(f"This {self.spec.learner} policy takes no goal; one learned by gcbc does.")
        return GoalReader(self.actor.goals, self.observation_space, self.sensor_scaler(0))

    @cached_property
    def _models(self) -> list[Tensors]:
        return comparable_models(self.task_models, self.scalers)

    def _step_inferring(
        self,
        observations: Columns,
        rewards: np.ndarray,
        state: PolicyState,
        belief: Belief,
        applied: np.ndarray | None,
    ) -> tuple[np.ndarray, PolicyState]:
        if applied is not None and belief.actions is not None:
            taken = torch.stack([_encoded(each, applied) for each in self.scalers])
            belief = belief._replace(actions=torch.where(taken.isnan(), belief.actions, taken))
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
        files = encode_files(self.spec, self.actor.network.state_dict(), self.scalers, self.task_models)
        nested = {EXPERT_FOLDER.format(number): self.experts[number] for number in sorted(self.experts)}
        nested |= {INCUMBENT_FOLDER: self.incumbent} if self.incumbent else {}
        for folder, policy in nested.items():
            files |= {f"{folder}/{name}": content for name, content in policy._files().items()}
        return files


def _encoded(scalers: Scalers, actions: np.ndarray) -> torch.Tensor:
    """A row with an unknown action becomes NaN."""
    known = np.isfinite(actions).all(1, keepdims=True)
    return torch.from_numpy(np.where(known, scalers.actions.encode(actions), np.float32("nan")))


def _seeds(seed: ArrayLike, batch: int) -> torch.Tensor:
    given = np.asarray(seed)
    if given.dtype.kind not in "iu" or given.shape not in ((), (batch,)) or (given < 0).any():
        raise ConfigError(f"A seed is a whole number from 0 up, alone or for each episode; got {seed!r:.60}.")
    seeds = (given.astype(np.uint64) % SEEDS).astype(np.int64)
    return torch.from_numpy((seeds if given.ndim else seeds + np.arange(batch)) % SEEDS)


def _as_path(folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise ConfigError(f"A policy's folder is a path, not {folder!r:.60}.")
    return Path(folder)
