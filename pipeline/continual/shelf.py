"""Finished fits that a comparison's cells share, such as the learners of `oer` under two selectors."""

import hashlib
import inspect
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from ..engine.checkpoints import restore_checkpoint, save_checkpoint
from ..engine.logs import Log
from ..engine.objective import Objective
from ..engine.trainer import Trainer


@dataclass(frozen=True)
class Shelf:
    """One checkpoint per seed, named by its starting weights and all else that decides its result."""

    folder: Path

    def fit(self, objective: Objective, trainer: Trainer, recipe: str, fit: Callable[[], list[Log]]) -> None:
        """Take `objective` from the shelf, or `fit` it. A second process that wants the same waits."""
        pack = trainer.pack
        states = [_of_seed(objective.state(), index, len(pack)) for index in range(len(pack))]
        common = [recipe, trainer.task, pack.task, torch.__version__, _source(type(objective))]
        paths = [self._path([*common, seed], state) for seed, state in zip(pack.seeds, states, strict=True)]
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as locks:
            for path in sorted(paths):
                locks.enter_context(FileLock(path.with_suffix(".lock")))
            if all(path.exists() for path in paths):
                by_seed = [restore_checkpoint(*pair)[1] for pair in zip(paths, states, strict=True)]
                for logs in zip(*by_seed, strict=True):
                    values = {name: [log.values[name][0] for log in logs] for name in logs[0].values}
                    trainer.report(replace(logs[0], seeds=list(pack.seeds), values=values))
                return
            fitted = fit()
            for index, (path, state) in enumerate(zip(paths, states, strict=True)):
                save_checkpoint(path, state, fitted[-1].step, [_log_of_seed(log, index) for log in fitted])

    def _path(self, description: list[object], state: dict[str, Tensor]) -> Path:
        digest = hashlib.sha256(json.dumps(description).encode())
        for tensor in state.values():
            digest.update(tensor.cpu().numpy().tobytes())
        return self.folder / f"{digest.hexdigest()[:32]}.safetensors"


def _of_seed(state: dict[str, Tensor], index: int, seeds: int) -> dict[str, Tensor]:
    """Views, so that filling them fills the objective."""
    return {name: tensor.chunk(seeds)[index] if tensor.dim() else tensor for name, tensor in state.items()}


def _log_of_seed(log: Log, index: int) -> Log:
    values = {name: [by_seed[index]] for name, by_seed in log.values.items()}
    return replace(log, seeds=[log.seeds[index]], values=values)


@cache
def _source(objective: type) -> str:
    library = Path(__file__).parents[1]
    files = [
        *library.glob("engine/**/*.py"),
        *library.glob("learners/**/*.py"),
        Path(inspect.getfile(objective)),
    ]
    return hashlib.sha256(b"".join(sorted(path.read_bytes() for path in files))).hexdigest()
