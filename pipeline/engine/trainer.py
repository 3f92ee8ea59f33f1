"""The one training loop."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..core.events import emit
from .checkpoints import restore_checkpoint, save_checkpoint
from .config import EngineConfig
from .logs import Log
from .objective import Objective, Sampler
from .pack import Pack
from .runtime import Runtime
from .selection import SCORE, CheckpointSelection
from .updates import BLOCK, CpuGraphUpdater, CudaGraphUpdater, Draws, Updater, is_built_in

_WORTH_COMPILING = 1000  # updates


@dataclass(frozen=True)
class Probe:
    """More values for the logs of some steps. Measuring must leave the objective as it is."""

    steps: Collection[int]
    measure: Callable[[], dict[str, list[float]]]
    keep_best: bool = False  # the fit ends on each seed's checkpoint with the highest `score`
    patience: int | None = None  # a seed stops after so many scores in a row that are no new best


@dataclass
class Trainer:
    """Fits objectives for one pack of seeds, and keeps their logs and timings."""

    pack: Pack
    runtime: Runtime
    config: EngineConfig
    checkpoints: Path | None = None
    task: str = ""
    logs: list[Log] = field(default_factory=list)
    updates: int = 0
    seconds: float = 0.0

    @property
    def updates_per_second(self) -> float:
        """Summed over seeds, counting sampling but neither logging nor checkpoints."""
        return self.updates * len(self.pack) / self.seconds if self.seconds else 0.0

    def begin_task(self, index: int, name: str) -> None:
        self.pack, self.task = replace(self.pack, task=index), name

    def fit(
        self, objective: Objective, sampler: Sampler, steps: int, phase: str, probe: Probe | None = None
    ) -> list[Log]:
        """Train in place. `phase` keys the random streams and the checkpoint, so a task uses each once."""
        compiled = steps >= _WORTH_COMPILING if self.config.compile == "auto" else self.config.compile
        updater = self._updater(objective, sampler, steps, compiled)
        path = self.checkpoints and self.checkpoints / f"{self.pack.task}-{phase}.safetensors"
        selection, state = None, updater.state
        if probe and (probe.keep_best or probe.patience):
            selection = CheckpointSelection(
                objective.state(), len(self.pack), probe.keep_best, probe.patience
            )
            state = partial(_joined, updater, selection)
        step, logs = restore_checkpoint(path, state()) if path and path.exists() else (0, [])
        for log in logs:
            self.report(log)
        saved_at = time.monotonic()
        with self.runtime.active(compiled):
            while step < steps:
                step = self._run_block(updater, step, steps, phase, logs, probe, selection)
                if selection and step == steps:
                    selection.restore(logs)
                if path and (step == steps or time.monotonic() - saved_at >= self.config.checkpoint_seconds):
                    save_checkpoint(path, state(), step, logs)
                    saved_at = time.monotonic()
        return logs

    def _updater(self, objective: Objective, sampler: Sampler, steps: int, compiled: bool) -> Updater:
        parts, graph = (objective, sampler, self.runtime, len(self.pack)), self.config.cuda_graph
        # A capture and its check cost about a dozen updates.
        if self.runtime.device.type == "cuda" and (steps >= BLOCK if graph == "auto" else graph):
            return CudaGraphUpdater(*parts, required=graph is True)
        asked = self.config.compile is True
        if self.runtime.device.type == "cpu" and compiled and (asked or is_built_in(objective, sampler)):
            return CpuGraphUpdater(*parts)
        return Updater(*parts)

    def _run_block(
        self, updater: Updater, first: int, steps: int, phase: str, logs: list[Log],
        probe: Probe | None = None, selection: CheckpointSelection | None = None,
    ) -> int:  # fmt: skip
        """Take one block's updates. Return the step reached, which is `steps` after an early stop."""
        started = time.perf_counter()
        block = self._draw_block(updater, phase, first // BLOCK)
        step, last, every = first, min(first + BLOCK, steps), self.config.log_every
        probed = probe.steps if probe else ()
        while step < last:
            stop = min(last, (step // every + 1) * every, *(at for at in probed if at > step))
            updater.run(step, block, step - first, stop - first)
            logged = stop % every == 0 or stop == steps or stop in probed
            if logged:  # until then the host runs ahead of a GPU, and draws the next block while it works
                self.runtime.synchronise()
            self.updates += stop - step
            self.seconds += time.perf_counter() - started
            step = stop
            if logged:
                draws = {name: values[step - first - 1] for name, values in block.items()}
                values = _measure(updater, draws, logs[-1].step if logs else 0, step)
                if probe and step in probed:
                    with self.runtime.fork_rng():  # building a policy draws from dropout's generator
                        values |= probe.measure()
                logs.append(Log(self.task, phase, step, steps, list(self.pack.seeds), values))
                has_stopped = selection and SCORE in values and selection.observe(logs)
                self.report(logs[-1])
                if has_stopped:
                    return steps
            started = time.perf_counter()
        return step

    def _draw_block(self, updater: Updater, phase: str, number: int) -> Draws:
        """Draw the rows and the noise of a block of updates, each `[BLOCK, S, ...]`."""
        device, streams = self.pack.device, self.pack.streams(f"fit {phase}", number)
        choices = [updater.sampler.draw(stream, BLOCK) for stream in streams]
        block = {name: _stack_on(device, [each[name] for each in choices]) for name in choices[0]}
        block |= draw_noise(streams, updater.objective.noise(), device)
        self.runtime.seed_dropout(int(streams[-1].integers(2**62)))
        return block

    def note(self, phase: str, values: dict[str, list[float]]) -> None:
        """Log figures that come from no fit."""
        self.report(Log(self.task, phase, 1, 1, list(self.pack.seeds), values))

    def report(self, log: Log) -> None:
        self.logs.append(log)
        emit(log)


def _joined(updater: Updater, selection: CheckpointSelection) -> dict[str, torch.Tensor]:
    return updater.state() | selection.state()


def draw_noise(
    streams: Sequence[np.random.Generator], shapes: dict[str, tuple[int, ...]], device: torch.device
) -> Draws:
    """Draw a block's standard normal arrays. A GPU draws its own, from a seed that each stream gives it."""
    if device.type != "cuda":
        return {
            name: _stack_on(
                device, [stream.standard_normal((BLOCK, *shape), np.float32) for stream in streams]
            )
            for name, shape in shapes.items()
        }
    generators = [
        torch.Generator(device).manual_seed(int(each.integers(2**62))) for each in streams if shapes
    ]
    return {
        name: torch.stack(
            [torch.randn(BLOCK, *shape, generator=each, device=device) for each in generators], 1
        )
        for name, shape in shapes.items()
    }


def _stack_on(device: torch.device, by_seed: Sequence[np.ndarray]) -> torch.Tensor:
    """Stack along the seed axis. From pinned memory, the copy to a GPU does not wait for its queue."""
    first = torch.from_numpy(by_seed[0])
    shape = (len(first), len(by_seed), *first.shape[1:])
    stacked = torch.empty(shape, dtype=first.dtype, pin_memory=device.type == "cuda")
    np.stack(by_seed, 1, out=stacked.numpy())
    return stacked.to(device, non_blocking=True)


def _measure(updater: Updater, draws: Draws, since: int, step: int) -> dict[str, list[float]]:
    """Each phase's mean loss since the last log, and the objective's diagnostics on one batch."""
    values = {}
    for phase in updater.phases:
        if runs := step // phase.every - since // phase.every:
            values[f"{phase.name}_loss"] = updater.losses[phase.name] / runs
        updater.losses[phase.name].zero_()
    with torch.no_grad(), updater.runtime.fork_rng():
        values |= updater.objective.diagnostics(updater.sampler.gather(draws))
    return {name: value.tolist() for name, value in values.items()}
