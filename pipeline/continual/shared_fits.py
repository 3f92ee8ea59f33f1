"""Finished fits that a comparison's cells share, such as the learners of `oer` under two selectors."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from torch import Tensor

from ..core.cache import ResultCache
from ..core.code import code_digest
from ..engine.checkpoints import restore_checkpoint, save_checkpoint
from ..engine.logs import Log
from ..engine.objective import Objective
from ..engine.trainer import Trainer

_FILE = "fit.safetensors"


@dataclass(frozen=True)
class SharedFits:
    """Caches a checkpoint per seed, under its starting weights and all else that decides its result."""

    cache: ResultCache
    scoring: str = ""  # all that decides the returns in a fit's logs

    def fit(
        self,
        objective: Objective,
        trainer: Trainer,
        recipe: str,
        plug_ins: Sequence[str],
        fit: Callable[[], list[Log]],
    ) -> None:
        """Restore `objective` from the cache, or `fit` it. A second process that wants the same waits."""
        pack, code = trainer.pack, code_digest(type(objective), plug_ins)
        states = [_of_seed(objective.state(), index, len(pack)) for index in range(len(pack))]
        common = [recipe, plug_ins, trainer.task, pack.task, trainer.runtime.arithmetic()]
        slots = [
            self.cache.slot("fit", [*common, seed, _digest(state)], code)
            for seed, state in zip(pack.seeds, states, strict=True)
        ]
        with ExitStack() as locks:
            for slot in sorted(slots, key=lambda slot: slot.folder):
                locks.enter_context(slot.lock)
            if all(slot.read() is not None for slot in slots):
                paths = (slot.folder / _FILE for slot in slots)
                by_seed = [restore_checkpoint(*pair)[1] for pair in zip(paths, states, strict=True)]
                for logs in zip(*by_seed, strict=True):
                    values = {name: [log.values[name][0] for log in logs] for name in logs[0].values}
                    trainer.report(replace(logs[0], seeds=list(pack.seeds), values=values))
                return
            fitted = fit()
            for index, (slot, state) in enumerate(zip(slots, states, strict=True)):
                with slot.writing({}) as draft:
                    own = [_log_of_seed(log, index) for log in fitted]
                    save_checkpoint(draft / _FILE, state, fitted[-1].step, own)


def _digest(state: dict[str, Tensor]) -> str:
    return hashlib.sha256(b"".join(tensor.cpu().numpy().tobytes() for tensor in state.values())).hexdigest()


def _of_seed(state: dict[str, Tensor], index: int, seeds: int) -> dict[str, Tensor]:
    """Views, so that filling them fills the objective."""
    return {name: tensor.chunk(seeds)[index] if tensor.dim() else tensor for name, tensor in state.items()}


def _log_of_seed(log: Log, index: int) -> Log:
    values = {name: [by_seed[index]] for name, by_seed in log.values.items()}
    return replace(log, seeds=[log.seeds[index]], values=values)
