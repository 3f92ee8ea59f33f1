"""Running updates: one at a time, or a whole cycle of them as a captured graph."""

import logging
import math
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from ..core.errors import ConfigError
from .cpu_graph import CpuGraph
from .kernels import fused_kernels
from .kernels.cpu_small import stand_in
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


class GraphUpdater(Updater, ABC):
    """Replays one captured cycle, after which every phase has come round; odd ends run uncaptured.

    The capture is checked against plain updates, and training carries on with those if it fails.
    """

    def __init__(self, objective: Objective, sampler: Sampler, runtime: Runtime, seeds: int) -> None:
        super().__init__(objective, sampler, runtime, seeds)
        # Each replay costs the host some copies and a launch, so a cycle is never a single update.
        self._cycle = math.lcm(2, *(phase.every for phase in self.phases))
        self._tried = 2 * self._cycle > BLOCK
        self._graph: Callable[[], None] | None = None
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

    @abstractmethod
    def _capture(self, cycle: Callable[[], None]) -> Callable[[], None]:
        """Return a function that replays `cycle`, or raise RuntimeError."""

    @abstractmethod
    def _agree(self, before: Tensor, plain: Tensor, replayed: Tensor) -> bool:
        """Tell whether the replays left a tensor as plain updates do."""

    @abstractmethod
    def _cannot_capture(self, error: RuntimeError) -> None:
        """Report that training carries on with plain updates, or refuse to."""

    def _replay(self, graph: Callable[[], None], block: Draws, start: int) -> None:
        for name, values in block.items():
            self._inputs[name].copy_(values[start : start + self._cycle])
        graph()

    def _try_to_capture(self, block: Draws) -> None:
        before = self._copy_of_state()
        # This also fills caches and compiles kernels, which a capture must not see. Its errors are real ones.
        with self._undone(before):
            super().run(0, block, 0, 2 * self._cycle)
            plain = self._copy_of_state()
        self._inputs = {name: values[: self._cycle].clone() for name, values in block.items()}
        try:
            with self._undone(before):
                graph = self._capture(partial(super().run, 0, self._inputs, 0, self._cycle))
            with self._undone(before):
                for start in (0, self._cycle):
                    self._replay(graph, block, start)
                for name, replayed in self.state().items():
                    if not self._agree(before[name], plain[name], replayed):
                        raise RuntimeError(f"the captured updates leave {name} other than plain ones do")
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._cannot_capture(error)
        else:
            self._graph = graph

    def _copy_of_state(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.state().items()}

    @contextmanager
    def _undone(self, before: dict[str, Tensor]) -> Iterator[None]:
        """Put everything back as it was `before`, whatever updates were taken inside."""
        try:
            with self.runtime.fork_rng():
                yield
        finally:
            for name, tensor in self.state().items():
                tensor.copy_(before[name])
            for group in (group for phase in self.phases for group in phase.groups):
                group.track_gradient(False)
                group.gradient.zero_()


class CudaGraphUpdater(GraphUpdater):
    """Captures a CUDA graph. A failure is an error if the graph is `required`, and otherwise a warning."""

    def __init__(
        self, objective: Objective, sampler: Sampler, runtime: Runtime, seeds: int, required: bool
    ) -> None:
        super().__init__(objective, sampler, runtime, seeds)
        self._required = required

    def _capture(self, cycle: Callable[[], None]) -> Callable[[], None]:
        # A capture that fails can leave CUDA unusable, so waits for the host are looked for beforehand.
        with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
            torch.cuda.set_sync_debug_mode("error")
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(side):
                cycle()
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            cycle()
        return graph.replay

    def _agree(self, before: Tensor, plain: Tensor, replayed: Tensor) -> bool:
        """Some kernels add in any order, so the two may differ by a small part of the way that they moved."""
        before, plain, replayed = (each.float().nan_to_num(0, 0, 0) for each in (before, plain, replayed))
        return bool((replayed - plain).abs().sum() <= 0.02 * (plain - before).abs().sum())

    def _cannot_capture(self, error: RuntimeError) -> None:
        cause = f"{type(self.objective).__name__} cannot run as a CUDA graph: {str(error).splitlines()[0]}"
        if self._required:
            raise ConfigError(f"{cause}. Use cuda_graph=auto.") from error
        warnings.warn(f"{cause}. It trains with plain updates, which are slower.", stacklevel=2)


class CpuGraphUpdater(GraphUpdater):
    """Records a `CpuGraph`, and uses it only if it gives the very bits of plain updates."""

    def _capture(self, cycle: Callable[[], None]) -> Callable[[], None]:
        graph = CpuGraph(stand_in) if fused_kernels.get() else CpuGraph()
        graph.capture(cycle)
        return graph.replay

    def _agree(self, before: Tensor, plain: Tensor, replayed: Tensor) -> bool:
        return torch.equal(plain, replayed)

    def _cannot_capture(self, error: RuntimeError) -> None:
        # Memory-mapped data always ends here, and little is lost, so this is no warning.
        logging.getLogger(__name__).debug("%s takes plain updates: %s", type(self.objective).__name__, error)


def is_built_in(objective: Objective, sampler: Sampler) -> bool:
    """Tell whether a fit runs none of the user's code, which may count in Python what a replay would miss."""
    parts = [objective, sampler, *vars(objective).values()]
    for phase in objective.phases():
        parts += [module for group in phase.groups for module in group.network.modules()]
    packages = {getattr(part, "__module__", type(part).__module__).partition(".")[0] for part in parts}
    return packages <= {__name__.partition(".")[0], "torch", "numpy", *sys.stdlib_module_names}
