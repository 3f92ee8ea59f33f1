"""Giving a policy its chain: measuring the logs, and rewriting them as its network will see them."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import ConfigError, DataError
from ..core.schema import Schema, part_read
from ..core.spaces import Box, difference, leaves
from ..core.transitions import Transitions
from ..engine.data.scalers import Actions, BoxActions, without_glitches
from .chain import Chain, network_schema
from .config import ChainConfig, FamiliarRegion, Limits, LoggedRanges
from .formulas import Compiled, Formulas, Program, State
from .names import Names

_MOST_SENSORS_FOR_AXES = 64
_LEAST_WIDTH = 0.01  # of a familiar range, in standard deviations


class ChainedData(NamedTuple):
    """Logs in the spaces of a chain's network, and what the chain keeps of them."""

    data: Transitions
    ranges: LoggedRanges | None


def check_chain(config: ChainConfig, schema: Schema, name: str) -> Schema:
    """Refuse settings that do not fit a dataset, and return the spaces that its network would have."""
    if not config.declared:
        return schema
    Chain(config, schema, LoggedRanges(), name=name)
    check_constraints(config, schema, name)
    return network_schema(config, schema, LoggedRanges())


def check_constraints(config: ChainConfig, schema: Schema, name: str) -> None:
    compile_constraints(config, Names(schema, name), Program(np))
    if schema.reward_dtype is None and any(
        each.penalty or each.terminate for each in config.limits.constraints
    ):
        raise DataError(f"{name!r} has no rewards, which limits.constraints would change.")


def ranges_of(actions: Actions, logged: np.ndarray | None = None) -> LoggedRanges:
    """Return the ranges of a network that gives whole actions."""
    if not isinstance(actions, BoxActions):
        return LoggedRanges()
    usual = None if logged is None else logged.clip(actions.low, actions.high).mean(0).tolist()
    return LoggedRanges(low=actions.low.tolist(), high=actions.high.tolist(), usual=usual)


def chain_data(data: Transitions, config: ChainConfig, known: LoggedRanges | None = None) -> ChainedData:
    """Rewrite logs for the network. Weights that were trained already keep their `known` ranges.

    Steps with a reading that is bad even after filling are masked like manual ones, and so are the steps
    before them. With changes or corrections, so is an episode's first step, which follows an unknown action.
    """
    if not config.declared:
        return ChainedData(data, None)
    names = Names(data.schema, data.name)
    actions, space = _action_rows(data), names.space
    ranges = known or (
        ranges_of(BoxActions.fit(space, actions), actions) if isinstance(space, Box) else LoggedRanges()
    )
    chain = Chain(config, data.schema, ranges, name=data.name)
    inputs = _inputs_along(chain, data, actions)

    usable = np.isfinite(inputs).all(1)
    if not usable[: data.steps].any():
        raise DataError(
            f"No step of {data.name!r} has readings within limits.inputs and finite derived inputs."
        )
    is_seen = np.append(np.ones(data.steps, bool), data.has_final_observation)
    spoiled = ~usable & is_seen
    masked = spoiled[: data.steps] | spoiled[data.next_rows()]
    if masked.any():
        warnings.warn(
            f"{int(masked.sum()):,} steps of {data.name!r} are masked, because they or the next have a "
            "reading outside limits.inputs or a derived input that is not finite.",
            stacklevel=2,
        )
    typical = inputs[: data.steps][usable[: data.steps]]
    inputs = np.where(np.isfinite(inputs), inputs, typical.mean(0))
    masked |= False if data.manual is None else data.manual

    logged = data.actions
    if config.action_mode != "absolute":
        masked[data.offsets[:-1]] = True
        outputs = actions - inputs[: data.steps, -names.action_size :]
        logged = {"": outputs.reshape(-1, *names.space.shape)}
        if not known:
            ranges = ranges.model_copy(
                update={"largest_output": _largest_output(config, names, outputs[~masked])}
            )
    if config.limits.familiar_margin is not None:
        ranges = ranges.model_copy(update={"familiar": familiar_region(config.limits, data.schema, data)})
    schema = network_schema(config, data.schema, ranges)
    rewritten = replace(
        data,
        schema=schema,
        observations=_columns(data, names, schema, inputs),
        actions=logged,
        manual=masked if masked.any() else None,
    )
    return ChainedData(_shaped(rewritten, config, violations(config, data)), ranges)


def violations(config: ChainConfig | Limits, data: Transitions) -> dict[str, np.ndarray]:
    """Flag the steps that break each constraint, by its condition.

    A condition reads a step's action and the observation that followed it. A reading outside `limits.inputs`
    is unknown, and breaks nothing.
    """
    config = config if isinstance(config, ChainConfig) else ChainConfig(limits=config)
    names, program = Names(data.schema, data.name), Program(np)
    conditions = compile_constraints(config, names, program)
    if not conditions:
        return {}
    columns = np.hstack([_readings(data, names, config.limits)[data.next_rows()], _action_rows(data)])
    return {when: rows == 1 for when, rows in along_logs(program, conditions, columns, data).items()}


def along_logs(
    program: Program, formulas: Mapping[str, Compiled], columns: np.ndarray, data: Transitions
) -> dict[str, np.ndarray]:
    """Work out each formula at every step of `columns` `[N, V]`. Its memory lasts for an episode."""
    values = {name: np.zeros(data.steps) for name in formulas}
    all_at_once: list[Any] = [(slice(None), None, [])]
    with np.errstate(all="ignore"):
        for rows, _, state in _in_step(program, data, finals=False) if program.widths else all_at_once:
            for name, formula in formulas.items():
                values[name][rows] = formula(columns[rows], state)[:, 0]
    return values


def compile_constraints(config: ChainConfig, names: Names, program: Program) -> dict[str, Compiled]:
    """Compile each constraint's condition, to read the sensors followed by the actions."""
    formulas = Formulas(program, names.sensors_and_actions, config.derived)
    return {
        each.when: formulas.condition(each.when, "limits.constraints") for each in config.limits.constraints
    }


def _sensor_rows(data: Transitions, names: Names) -> np.ndarray:
    rows = names.layout.vector(data.observations, data.steps + len(data.lengths))
    rows[data.steps :][~data.has_final_observation] = np.nan
    return rows


def _readings(data: Transitions, names: Names, limits: Limits) -> np.ndarray:
    rows, (low, high) = _sensor_rows(data, names), names.sensor_ranges(limits.inputs)
    return np.where((rows >= low) & (rows <= high), rows, np.nan)


def _action_rows(data: Transitions) -> np.ndarray:
    if data.actions is None or not data.steps:
        raise DataError(f"The dataset {data.name!r} is empty, so there is nothing to learn from.")
    return np.array(data.actions[""], np.float64).reshape(data.steps, -1)


def _in_step(
    program: Program, data: Transitions, finals: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, State]]:
    """Go through all episodes side by side. Yield each step's rows, the rows before them, and the state."""
    order = np.argsort(-data.lengths, kind="stable")
    lengths, starts, state = data.lengths[order], data.offsets[order], program.start(len(order))
    running = np.searchsorted(-lengths - finals, -np.arange(lengths[0] + finals))
    for step, count in enumerate(running.tolist()):
        rows = starts[:count] + step
        if state and count < len(state[0]):
            state = [values[:count] for values in state]
        yield np.where(lengths[:count] > step, rows, data.steps + order[:count]), rows - (step > 0), state


def _inputs_along(chain: Chain, data: Transitions, actions: np.ndarray) -> np.ndarray:
    sensors = _sensor_rows(data, chain.names)
    manual = np.zeros(data.steps, bool) if data.manual is None else data.manual
    inputs = np.empty((len(sensors), sensors.shape[1] + chain.inputs.size))
    actions = actions.clip(*chain.names.action_ranges(chain.config.limits.actions))
    with np.errstate(all="ignore"):
        for step, (rows, before, state) in enumerate(_in_step(chain.program, data, finals=True)):
            previous = actions[before]
            if step == 0 and chain.config.action_mode == "absolute":  # else that step is masked
                previous = np.full_like(previous, np.nan)
            inputs[rows] = chain.follow(sensors[rows], previous, manual[before, None], state)
    return inputs


def _largest_output(config: ChainConfig, names: Names, outputs: np.ndarray) -> tuple[float, ...]:
    if not len(outputs):
        raise DataError(
            f"action_mode={config.action_mode} needs episodes of two steps or more in automatic mode."
        )
    logged = np.array([np.abs(without_glitches(column)).max() for column in outputs.T])
    if config.action_mode == "change":
        return tuple(np.minimum(logged, names.per_action(config.limits.rate, np.inf, "limits.rate")).tolist())
    return tuple(names.per_action(config.max_correction, logged, "max_correction").tolist())


def familiar_region(limits: Limits, schema: Schema, data: Any) -> FamiliarRegion:
    """Measure the readings of a dataset. The principal axes catch those that were never seen together."""
    data = data.transitions() if hasattr(data, "transitions") else data
    if not isinstance(data, Transitions):
        raise ConfigError(f"data must be a dataset, as from Lake.open, not {data!r:.60}.")
    if how := difference(
        schema.observation_space, part_read(data.schema.observation_space, schema.observation_space)
    ):
        raise DataError(f"The observations of the policy and of {data.name!r} differ: {how}.")
    readings = _readings(data, Names(schema, data.name), limits)[: data.steps]
    readings = readings[~np.isnan(readings).any(1)]
    if not len(readings):
        raise DataError(f"No step of {data.name!r} has all its readings within limits.inputs.")
    ends = np.array([(kept.min(), kept.max()) for kept in map(without_glitches, readings.T)]).T
    readings = readings[((readings >= ends[0]) & (readings <= ends[1])).all(1)]
    size = np.abs(readings).max(0)
    std = np.maximum(readings.std(0), 1e-4 * np.where(size > 0, size, 1))  # float32 rounding is no novelty
    axes = np.diag(1 / std)
    if 1 < len(std) <= _MOST_SENSORS_FOR_AXES:
        centred = (readings - readings.mean(0)) / std
        axes = np.hstack([axes, axes @ np.linalg.eigh(centred.T @ centred)[1]])
    position = readings @ axes
    low, high = position.min(0) - _LEAST_WIDTH, position.max(0) + _LEAST_WIDTH
    return FamiliarRegion(
        axes=axes.tolist(), low=low.tolist(), high=high.tolist(), width=(high - low).tolist()
    )


def _columns(data: Transitions, names: Names, schema: Schema, inputs: np.ndarray) -> dict[str, np.ndarray]:
    """The network's leaves are the dataset's in order, and then perhaps the added inputs."""
    own = {path: np.asarray(data.observations[path]) for path in leaves(data.schema.observation_space)}
    for path, box, columns in names.layout.boxes():
        own[path] = inputs[:, columns.start : columns.stop].reshape(len(inputs), *box.shape)
    arrays = [*own.values(), inputs[:, names.layout.vector_size :]]
    return dict(zip(leaves(schema.observation_space), arrays, strict=False))


def _shaped(data: Transitions, config: ChainConfig, broken: dict[str, np.ndarray]) -> Transitions:
    """Take the penalties from the rewards, and end an episode wherever a constraint says so.

    As in CaT (constraints as terminations), rewards are then made positive, or ending would be worth seeking.
    """
    constraints = [each for each in config.limits.constraints if each.penalty or each.terminate]
    if not constraints:
        return data
    rewards = data.logged_rewards() - sum(each.penalty * broken[each.when] for each in constraints)
    if not (ending := [broken[each.when] for each in constraints if each.terminate]):
        return replace(data, rewards=rewards)
    ends = np.any(ending, 0)
    return replace(data, rewards=np.where(ends, 0, rewards - rewards.min())).terminated_at(ends)


def require_sensor_goals(config: ChainConfig, learner: object) -> None:
    """Refuse a goal that would include the added inputs, since a caller could not give it."""
    goals = getattr(learner, "goals", None)
    reads_goal = getattr(getattr(learner, "settings", None), "reads_goal", True)
    if config.adds_inputs and goals and reads_goal and goals.columns is None:
        raise ConfigError("With history or derived inputs, name the sensors of a goal in goal_coordinates.")
