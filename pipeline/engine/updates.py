"""Running updates: one at a time, or a whole cycle of them as a captured CUDA graph."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from ..core.errors import ConfigError
from .objective import Objective, Sampler
from .runtime import Runtime

Draws = dict[str, Tensor]

# Random numbers are drawn this many updates at a time, keyed by the block's number, so a resume is exact.
BLOCK = 60


class Updater:
    """Takes updates one at a time. `losses` sums each phase's loss on the device until a log reads it."""

    def __init__(self, objective: Objective, sampler: Sampler, runtime: Runtime, seeds: int) -> None:
        self.objective, self.sampler, self.runtime = objective, sampler, runtime
        self.phases = objective.phases()
        self.losses = {phase.name: torch.zeros(seeds, device=runtime.device) for phase in self.phases}

    def state(self) -> dict[str, Tensor]:
        return self.objective.state() | {f"loss/{name}": total for name, total in self.losses.items()}

    def run(self, step: int, block: Draws, start: int, stop: int) -> None:
        """Take the updates `start:stop` of a block; `step` counts those taken before them."""
        for index in range(start, stop):
            self.update(step + index - start, {name: values[index] for name, values in block.items()})

    def update(self, step: int, draws: Draws) -> None:
        batch = self.sampler.gather(draws)
        for phase in self.phases:
            if (step + 1) % phase.every:
                continue
            for group in phase.groups:
                group.track_gradient(True)
            if self.runtime.precision == "bf16":
                with self.runtime.autocast():
                    loss = phase.loss(batch, draws)
            else:
                loss = phase.loss(batch, draws)
            if loss.shape != self.losses[phase.name].shape:
                raise RuntimeError(
                    f"The {phase.name} loss has shape {list(loss.shape)}, not a value per seed."
                )
            loss.sum().backward()  # given a gradient to start from, torch would first import SymPy
            if phase.before_step:
                phase.before_step(draws)
            for group in phase.groups:
                group.track_gradient(False)
                group.step()
            if phase.after_step:
                phase.after_step()
            for target in phase.targets:
                target.follow()
            self.losses[phase.name] += loss.detach()


class GraphUpdater(Updater):
    """Replays one captured cycle, after which every phase has come round; odd ends run uncaptured.

    The capture is checked against plain updates. If it fails, that is an error where it is `required`,
    and otherwise training carries on with plain updates.
    """

    def __init__(
        self, objective: Objective, sampler: Sampler, runtime: Runtime, seeds: int, required: bool
    ) -> None:
        super().__init__(objective, sampler, runtime, seeds)
        # Each replay costs the host some copies and a launch, so a cycle is never a single update.
        self._cycle = math.lcm(2, *(phase.every for phase in self.phases))
        self._required, self._tried = required, False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: Draws = {}

    def run(self, step: int, block: Draws, start: int, stop: int) -> None:
        if not self._tried:
            self._tried = True
            self._try_to_capture(block)
        while start < stop:
            if self._graph and step % self._cycle == 0 and start + self._cycle <= stop:
                self._replay(self._graph, block, start)
                count = self._cycle
            else:
                super().run(step, block, start, start + 1)
                count = 1
            step, start = step + count, start + count

    def _replay(self, graph: torch.cuda.CUDAGraph, block: Draws, start: int) -> None:
        for name, values in block.items():
            self._inputs[name].copy_(values[start : start + self._cycle])
        graph.replay()

    def _try_to_capture(self, block: Draws) -> None:
        if 2 * self._cycle > BLOCK:
            return
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        # This also fills caches and compiles kernels, which a capture must not see. Its errors are real ones.
        plain = self._trial(before, lambda: Updater.run(self, 0, block, 0, 2 * self._cycle))
        self._inputs = {name: values[: self._cycle].clone() for name, values in block.items()}
        graph = torch.cuda.CUDAGraph()
        try:
            self._trial(before, lambda: self._capture(graph))
            replayed = self._trial(
                before, lambda: [self._replay(graph, block, at) for at in (0, self._cycle)]
            )
            for name, expected in plain.items():
                if not _took_the_same_step(before[name], expected, replayed[name]):
                    raise RuntimeError(f"the captured updates leave {name} other than plain ones do")
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = (
                f"{type(self.objective).__name__} cannot run as a CUDA graph: {str(error).splitlines()[0]}"
            )
            if self._required:
                raise ConfigError(f"{cause}. Use cuda_graph=auto.") from error
            warnings.warn(f"{cause}. It trains with plain updates, which are slower.", stacklevel=2)
        else:
            self._graph = graph

    def _capture(self, graph: torch.cuda.CUDAGraph) -> None:
        # A capture that fails can leave CUDA unusable, so waits for the host are looked for beforehand.
        with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
            torch.cuda.set_sync_debug_mode("error")
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(side):
                super().run(0, self._inputs, 0, self._cycle)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            super().run(0, self._inputs, 0, self._cycle)

    def _trial(self, before: dict[str, Tensor], run: Callable[[], object]) -> dict[str, Tensor]:
        """Return the state that `run` reaches, and put everything back as it was `before`."""
        try:
            with self.runtime.fork_rng():
                run()
            return {name: tensor.clone() for name, tensor in self.state().items()}
        finally:
            for name, tensor in self.state().items():
                tensor.copy_(before[name])
            for group in (group for phase in self.phases for group in phase.groups):
                group.track_gradient(False)
                group.gradient.zero_()


def _took_the_same_step(before: Tensor, expected: Tensor, found: Tensor) -> bool:
    """Some kernels add in any order, so the two may differ by a small part of the way that they moved."""
    before, expected, found = (tensor.float().nan_to_num(0, 0, 0) for tensor in (before, expected, found))
    return bool((found - expected).abs().sum() <= 0.02 * (expected - before).abs().sum())
