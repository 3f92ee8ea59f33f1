"""The one training loop."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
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
from .updates import Draws, GraphUpdater, Updater

# Random numbers are drawn this many updates at a time, keyed by the block's number, so a resume is exact.
BLOCK = 60


@dataclass(frozen=True)
class Probe:
    """More values for the logs of some steps. Measuring must leave the objective as it is."""

    steps: Collection[int]
    measure: Callable[[], dict[str, list[float]]]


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
        updater = (GraphUpdater if self.config.cuda_graph else Updater)(
            objective, sampler, self.runtime, len(self.pack)
        )
        path = self.checkpoints and self.checkpoints / f"{self.pack.task}-{phase}.safetensors"
        step, logs = restore_checkpoint(path, updater.state()) if path and path.exists() else (0, [])
        for log in logs:
            self.report(log)
        saved_at = time.monotonic()
        with self.runtime.active():
            while step < steps:
                step = self._run_block(updater, step, steps, phase, logs, probe)
                if path and (step == steps or time.monotonic() - saved_at >= self.config.checkpoint_seconds):
                    save_checkpoint(path, updater.state(), step, logs)
                    saved_at = time.monotonic()
        return logs

    def _run_block(
        self, updater: Updater, first: int, steps: int, phase: str, logs: list[Log], probe: Probe | None
    ) -> int:
        started = time.perf_counter()
        block = self._draw_block(updater, phase, first // BLOCK)
        step, last, every = first, min(first + BLOCK, steps), self.config.log_every
        probed = probe.steps if probe else ()
        while step < last:
            stop = min(last, (step // every + 1) * every, *(at for at in probed if at > step))
            updater.run(step, block, step - first, stop - first)
            self.runtime.synchronise()
            self.updates += stop - step
            self.seconds += time.perf_counter() - started
            step = stop
            if step % every == 0 or step == steps or step in probed:
                draws = {name: values[step - first - 1] for name, values in block.items()}
                values = _measure(updater, draws, logs[-1].step if logs else 0, step)
                if probe and step in probed:
                    values |= probe.measure()
                logs.append(Log(self.task, phase, step, steps, list(self.pack.seeds), values))
                self.report(logs[-1])
            started = time.perf_counter()
        return step

    def _draw_block(self, updater: Updater, phase: str, number: int) -> Draws:
        """Indices and noise, each `[BLOCK, S, ...]`."""
        by_seed = []
        for stream in self.pack.streams(f"fit {phase}", number):
            draws = updater.sampler.draw(stream, BLOCK)
            for name, shape in updater.objective.noise().items():
                draws[name] = stream.standard_normal((BLOCK, *shape), np.float32)
            by_seed.append(draws)
        _seed_dropout(self.pack.device, int(stream.integers(2**62)))
        stacked = {name: np.stack([draws[name] for draws in by_seed], axis=1) for name in by_seed[0]}
        return {name: torch.from_numpy(values).to(self.pack.device) for name, values in stacked.items()}

    def note(self, phase: str, values: dict[str, list[float]]) -> None:
        """Log figures that come from no fit."""
        self.report(Log(self.task, phase, 1, 1, list(self.pack.seeds), values))

    def report(self, log: Log) -> None:
        self.logs.append(log)
        emit(log)


def _seed_dropout(device: torch.device, seed: int) -> None:
    """Dropout draws from torch's own generator, which is why models with dropout train one seed a pack."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _measure(updater: Updater, draws: Draws, since: int, step: int) -> dict[str, list[float]]:
    """Each phase's mean loss since the last log, and the objective's diagnostics on one batch."""
    values = {}
    for phase in updater.phases:
        if runs := step // phase.every - since // phase.every:
            values[f"{phase.name}_loss"] = updater.losses[phase.name] / runs
        updater.losses[phase.name].zero_()
    device = updater.runtime.device
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        values |= updater.objective.diagnostics(updater.sampler.gather(draws))
    return {name: value.tolist() for name, value in values.items()}
