"""Model-based improvement: identify the plant, tune a PID with feedforward in it, and correct that."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from ...core.errors import DataError
from ...core.events import emit
from ...core.transitions import Transitions
from ...engine.logs import Log
from ...engine.pack import Pack
from ...engine.plant.model import HORIZON, PlantModel, fit_plant
from ...engine.plant.runs import Windows
from ...engine.runtime import Runtime
from ...policy import Policy
from ...policy.actors import mlp_spec, weights_of_seed
from ...policy.building import compile_constraints
from ...policy.config import PerAction
from ...policy.controllers import pid_policy
from ...policy.formulas import Program
from ...policy.names import Names
from ..base import LearnerConfig, LearnerNeeds
from ..config import TrainConfig
from ..training import Procedure, Trained
from .correction import Correction
from .gains import as_pid, described
from .trials import Caution, Controller, Outcome, Trials
from .tuning import first_guess, tune

_NEARLY_EXACT = 0.05  # the largest error of a model in which a network is trained unasked
_MUST_GAIN = 0.05  # of the logs' shortfall, to prefer another kind of controller
_SAFE_MARGIN = 0.05  # of a sensor's logged range
_BREAKING_COSTS = 100.0  # times the logs' shortfall, for a constraint with no penalty of its own
_CORRECTION_HORIZON, _TEST_WINDOWS = 25, 200


class NoImprovement(DataError):
    """The search found nothing better than the logs, and no PID wrote them that could be kept."""


class ModelBasedConfig(LearnerConfig):
    controller: Literal["auto", "pid", "neural"] = Field(
        "auto",
        description="A PID with feedforward, or a network that corrects it; auto needs a near-exact model.",
    )
    dynamics: Literal["auto", "linear", "neural"] = Field(
        "auto", description="Whether the model has a neural residual; auto keeps one that predicts better."
    )
    members: int = Field(4, ge=2, le=32, description="Models in the ensemble.")
    pessimism: NonNegativeFloat = Field(
        1.0, description="Standard deviations of the members taken off a gain."
    )
    proximity: NonNegativeFloat = Field(0.01, description="The weight on straying from the logged actions.")
    gain_margin: float = Field(
        1.5, ge=1, description="The PID must not lose if the plant's gain is this much more."
    )
    generations: PositiveInt = Field(60, description="Rounds of the search for the PID's gains.")
    horizon: int = Field(200, ge=10, description="Steps in each stretch of the logs that a PID is tried on.")
    batch_size: PositiveInt = Field(24, description="Stretches in each trial.")
    max_correction: PerAction = Field({}, description="By default, four standard deviations of the action.")
    correction_steps: PositiveInt = Field(250, description="Updates of the network, if `steps` is no fewer.")
    hidden: tuple[PositiveInt, ...] = Field((64, 64), min_length=1, description="The network's layers.")
    learning_rate: float = Field(1.5e-3, gt=0, description="The network's first learning rate.")


class ModelBased(Procedure):
    Config = ModelBasedConfig
    needs = LearnerNeeds(rewards=True, images_allowed=False)

    @classmethod
    def train(
        cls, data: Transitions, config: TrainConfig, seeds: Sequence[int], checkpoints: Path | None
    ) -> Trained:
        settings = config.part(ModelBasedConfig)

        def improved(seed: int) -> tuple[Policy, list[Log]]:
            model = identify(data, settings, seed)
            if model.doubt:
                raise DataError(f"{data.name!r}: {model.doubt}")
            improvement = Improvement(data, config, settings, model, seed)
            return improvement.policy(), improvement.logs

        return run_on_cpu(improved, config, seeds)


def identify(data: Transitions, settings: ModelBasedConfig, seed: int) -> PlantModel:
    neural = {"auto": None, "linear": False, "neural": True}[settings.dynamics]
    return fit_plant(data, seed, settings.members, neural)


def run_on_cpu(
    train: Callable[[int], tuple[Policy, list[Log]]], config: TrainConfig, seeds: Sequence[int]
) -> Trained:
    """Train seed after seed on the CPU, where the many small steps of a rollout are quickest."""
    started = time.perf_counter()
    runtime = Runtime.choose(config.engine.model_copy(update={"device": "cpu", "cuda_graph": False}), 0)
    with runtime.active():
        results = [train(seed) for seed in seeds]
    policies, logs = [policy for policy, _ in results], [log for _, own in results for log in own]
    updates = sum(log.step == log.steps and log.steps for log in logs)
    return Trained(policies, logs, updates / (time.perf_counter() - started), runtime.record())


class Improvement:
    """One seed's search in a model that has passed its checks."""

    def __init__(
        self, data: Transitions, config: TrainConfig, settings: ModelBasedConfig, model: PlantModel, seed: int
    ) -> None:
        self._data, self._config, self._settings, self._model, self._seed = (
            data,
            config,
            settings,
            model,
            seed,
        )
        self._stream, self._why = np.random.default_rng([seed, 2]), list[str]()
        self._names, self.logs = Names(data.schema, data.name), list[Log]()
        self.caution = self._cautious()

    def policy(self, why: Sequence[str] = ()) -> Policy:
        """Return the best of the incumbent, the tuned PID and its correction, on held-out runs."""
        model, settings, runs = self._model, self._settings, self._model.runs
        self._why += [*why, *self._findings()]
        windows = Windows.cut(runs, settings.horizon, ~runs.held_out)

        def trials() -> tuple[Trials, Outcome]:
            drawn = Trials(model, windows.sample(self._stream, settings.batch_size), self.caution, cold=1 / 8)
            return drawn, self._baseline(drawn)

        generations = min(settings.generations, self._config.steps)
        start = model.incumbent or first_guess(model)
        tuned = tune(start, trials, self._stream, generations, self._logger("tuning", generations))
        held_out = Windows.cut(runs, settings.horizon, runs.held_out).sample(self._stream, _TEST_WINDOWS)
        test = Trials(model, held_out, self.caution)
        baseline = self._baseline(test)
        # The search ends near the edge of what is stable, which runs that it has not seen may put elsewhere.
        gains = test.scores(test.run(tuned), baseline).nan_to_num(-np.inf)
        loops, self.gain = tuned[int(gains.argmax())], float(gains.max())
        if not (model.incumbent or self.gain > _MUST_GAIN * runs.shortfall):
            raise NoImprovement(
                f"No PID does better in the model of {self._data.name!r} than its logged actions."
            )
        if model.incumbent and not self.gain > 0:
            loops, self.gain = model.incumbent, 0.0
            self._why.append("No other gains did better on the held-out runs, so the incumbent's are kept.")
        else:
            self._why.append(f"Tuned in the model: {described(as_pid(loops, runs))}. {self._promise()}")
        policy = self.pid(loops)
        exact = model.held_out_error < _NEARLY_EXACT
        if settings.controller == "neural" or (settings.controller == "auto" and exact):
            policy = self._corrected(policy, test, baseline)
        return self.finished(policy, self._why)

    def pid(self, loops: Controller) -> Policy:
        """Return these loops with the limits that were asked for, and the incumbent to fall back to."""
        data, model, asked = self._data, self._model, self._config.chain
        incumbent = asked.incumbent or (as_pid(model.incumbent, model.runs) if model.incumbent else None)
        kept = {"limits": asked.limits, "derived": asked.derived, "incumbent": incumbent}
        return pid_policy(data.schema, as_pid(loops, model.runs), name=data.name, data=data, **kept)

    def finished(self, policy: Policy, why: Sequence[str]) -> Policy:
        assert policy.spec.chain
        settings = self._config.recorded_settings() | policy.spec.chain.declared
        changes = {
            "learner": "model-based",
            "seed": self._seed,
            "steps": self._config.steps,
            "settings": settings,
        }
        return explained(policy.with_spec(policy.spec.model_copy(update=changes)), why)

    def _corrected(self, pid: Policy, test: Trials, baseline: Outcome) -> Policy:
        model, settings, runs = self._model, self._settings, self._model.runs
        asked, ranges = self._config.chain, pid.spec.tasks[0].ranges
        assert pid.spec.chain and ranges
        usual = np.minimum(4 * runs.actions.std(0), runs.high - runs.low)
        largest = self._names.per_action(settings.max_correction, usual, "max_correction")
        ranges = ranges.model_copy(update={"largest_output": tuple(largest.tolist())})
        history = asked.history or min(model.dynamics.history.lags, 4)
        chain = pid.spec.chain.model_copy(update={"history": history})
        windows = Windows.cut(runs, _CORRECTION_HORIZON, ~runs.held_out)

        def draw() -> Trials:
            # A handover in the middle of an episode would hide a jump of the set point in the integral.
            drawn = windows.sample(self._stream, 4 * settings.batch_size)
            return Trials(model, drawn, self.caution, cold=float(runs.episodic))

        pack = Pack((self._seed,), torch.device("cpu"))
        correction = Correction(chain, self._data.schema, ranges, settings.hidden, pack, draw())
        updates = min(settings.correction_steps, self._config.steps)
        correction.train(draw, updates, settings.learning_rate, self._logger("correction", updates))
        gain = float(test.scores(correction.run(test), baseline))
        if settings.controller == "auto" and not gain > self.gain + _MUST_GAIN * runs.shortfall:
            self._why.append("A neural correction added too little to be kept.")
            return pid
        self.gain, bounds = gain, ", ".join(f"{size:.3g}" for size in largest)
        self._why.append(f"A network corrects that PID by at most {bounds}. {self._promise()}")
        task = pid.spec.tasks[0].model_copy(update={"ranges": ranges})
        changes = {"tasks": (task,), "chain": chain, "network": mlp_spec(correction.network)}
        return Policy(
            pid.spec.model_copy(update=changes), weights_of_seed(correction.network, 0), [correction.scalers]
        )

    def _baseline(self, trials: Trials) -> Outcome:
        return trials.run([self._model.incumbent]) if self._model.incumbent else trials.logged()

    def _promise(self) -> str:
        share = self.gain / self._model.runs.shortfall
        return (
            f"On held-out runs the model gives it {self.gain:+.3g} of reward a step, "
            f"which is {share:.0%} of what the logs fall short of their best steps."
        )

    def _findings(self) -> list[str]:
        model, runs = self._model, self._model.runs
        outside = ", ".join(np.array(runs.sensors)[model.outside]) or "none"
        kind = "linear model with a neural residual" if model.dynamics.neural else "linear model"
        found = [f"The incumbent: {described(as_pid(model.incumbent, runs))}."] if model.incumbent else []
        return [
            *found,
            f"A {kind} on {model.dynamics.history.lags} steps of history predicts held-out runs {HORIZON} "
            f"steps ahead, with {model.held_out_error:.0%} of the error of predicting no change. "
            f"Outside inputs: {outside}.",
            f"The reward is {model.reward}, which explains {model.reward.explained:.1%} of it.",
        ]

    def _cautious(self) -> Caution:
        runs, settings, limits = self._model.runs, self._settings, self._config.chain.limits
        seen = runs.outcomes[~runs.spiked]
        margin = _SAFE_MARGIN * np.ptp(seen, axis=0)
        low, high = np.clip([runs.low, runs.high], *self._names.action_ranges(limits.actions))
        rate = self._names.per_action(limits.rate, np.inf, "limits.rate") if limits.rate else None
        return Caution(
            settings.pessimism, settings.proximity, settings.gain_margin, seen.min(0) - margin,
            seen.max(0) + margin, low, high, rate, self._constraint_costs if limits.constraints else None,
        )  # fmt: skip

    def _constraint_costs(self, table: Tensor) -> Tensor:
        chain, program = self._config.chain, Program(torch)
        conditions, shortfall = compile_constraints(chain, self._names, program), self._model.runs.shortfall
        costs = {each.when: each.penalty or _BREAKING_COSTS * shortfall for each in chain.limits.constraints}
        state = program.start(table.shape[1])
        parts = table.double() if program.widths else [table.flatten(0, 1).double()]
        found = [sum(cost * conditions[when](rows, state) for when, cost in costs.items()) for rows in parts]
        return torch.cat(found)  # type: ignore[arg-type]

    def _logger(self, phase: str, steps: int) -> Callable[[int, float], None]:
        def log(step: int, worth: float) -> None:
            if step % max(1, steps // 10) == 0 or step == steps:
                self.logs.append(Log(self._data.name, phase, step, steps, [self._seed], {"worth": [worth]}))
                emit(self.logs[-1])

        return log


def explained(policy: Policy, why: Sequence[str]) -> Policy:
    """Keep with a policy the sentences that say how it came about."""
    settings = policy.spec.settings | {"why": list(why)}
    return policy.with_spec(policy.spec.model_copy(update={"settings": settings}))
