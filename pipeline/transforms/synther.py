"""More transitions, drawn from a diffusion model of the logged ones (SynthER, Lu et al. 2023)."""

from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.stats import ks_2samp
from torch import Tensor

from ..continual.selectors.neighbours import FullSearch
from ..core.episodes import EpisodeBatch
from ..core.errors import DataError
from ..core.transitions import ISOLATED
from ..engine.data import learnable_actions
from ..engine.groups import Group, Target, cosine_decay
from ..engine.layout import Layout
from ..engine.nets.diffusion import Denoiser
from ..engine.objective import Noise, Objective, Phase
from ..engine.pack import Pack
from .base import Needs, Transform, TransformSettings
from .best_weights import BestWeights
from .row_encoding import RowEncoding

_FEWEST_STEPS = 20
_HELD_OUT_DRAWS = 2**12
_ROWS_PER_BATCH, _ROWS_PER_PASS = 2**14, 2**10
_BYTES_PER_VALUE = 32  # the table's copies while its scales are fitted
_QUERIES = 512


class SynthERConfig(TransformSettings):
    samples: PositiveInt = 100_000  # the steps to generate
    keep_source: bool = True  # the source's episodes are part of the result
    holdout: float = Field(0.1, ge=0, lt=1)  # the share of steps that picks the checkpoint; with 0, all do
    steps: PositiveInt = 4000  # the updates of the fit
    hidden: tuple[PositiveInt, ...] = Field((128, 128, 128), min_length=1)  # the width of each hidden layer
    batch_size: PositiveInt = 256  # the samples in each update
    learning_rate: PositiveFloat = 3e-3  # the optimiser's step size
    sampling_steps: PositiveInt = 16  # the denoising steps of a sample


class RowModel(Objective):
    """It is its own sampler, of the rows of `codes`. Samples come from an average of recent weights."""

    def __init__(self, pack: Pack, codes: Tensor, config: SynthERConfig) -> None:
        self._codes, self._batch_size = codes, config.batch_size
        self._denoiser = Denoiser(pack.streams("denoiser"), codes.shape[1], 0, config.hidden)
        self.model = Group(self._denoiser, pack, config.learning_rate, schedule=cosine_decay(config.steps))
        self.average = Target(self.model, min(1.0, 80 / config.steps))
        self.best = BestWeights(self.average.weights)

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        return {"rows": stream.integers(len(self._codes), size=(updates, self._batch_size))}

    def gather(self, draws: dict[str, Tensor]) -> Tensor:
        return torch.embedding(self._codes, draws["rows"])

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"level": (self._batch_size, 1), "corruption": (self._batch_size, self._denoiser.size)}

    def phases(self) -> list[Phase]:
        return [Phase("diffusion", [self.model], self.diffusion_loss, targets=[self.average])]

    def diffusion_loss(self, codes: Tensor, noise: Noise) -> Tensor:
        return self._denoiser.loss(codes, codes[..., :0], noise["level"], noise["corruption"])

    def state(self) -> dict[str, Tensor]:
        return super().state() | self.best.state()

    @property
    def averaged(self) -> Denoiser:
        assert isinstance(self.average.network, Denoiser)
        return self.average.network


class SynthER(Transform):
    Config = SynthERConfig
    needs = Needs(actions=True)

    def check(self) -> None:
        learnable_actions(self.source.schema, self.source.name)

    def fit(self) -> None:
        config, data = self.config, self.transitions()
        rows = self.stream("rows").permutation(np.flatnonzero(data.complete_rows()))
        if len(rows) < _FEWEST_STEPS:
            raise DataError(
                f"{self.job.kind} needs at least {_FEWEST_STEPS} steps that terminated or whose next "
                f"observation is known, and {data.name!r} has {len(rows)}."
            )
        width = 2 * Layout.of(data.schema.observation_space).vector_size + 8
        affordable = self.job.engine.data_budget // (_BYTES_PER_VALUE * width)
        self.rows = RowEncoding(data, rows[: max(affordable, _ROWS_PER_BATCH)])
        codes = self._tensor(self.rows.encode(self.rows.logged))
        held = min(int(np.ceil(config.holdout * len(codes))), _HELD_OUT_DRAWS, len(codes) - 1)
        self.model = model = RowModel(self.trainer.pack, codes[held:], config)
        judges = (codes[:held] if held else codes)[torch.arange(_HELD_OUT_DRAWS) % (held or len(codes))][None]
        noise = self._noise("held out", 0, _HELD_OUT_DRAWS, 1 + codes.shape[1])
        level, corruption = noise.tensor_split([1], -1)
        probe = model.best.probe(
            config.steps, lambda: model.averaged.loss(judges, judges[..., :0], level, corruption)[0]
        )
        self.trainer.fit(model, model, config.steps, "diffusion", probe)
        model.best.restore()

    def episodes(self) -> Iterator[EpisodeBatch]:
        if self.config.keep_source:
            yield from self.batches()
        for block, first in enumerate(range(0, self.config.samples, _ROWS_PER_BATCH)):
            table = self._sample(block, min(_ROWS_PER_BATCH, self.config.samples - first))
            if not block:
                self._compare(table)
            yield self.synthetic(**self.rows.episodes(table), tags=[{ISOLATED: True}] * len(table))

    def _sample(self, block: int, count: int) -> np.ndarray:
        denoiser = self.model.averaged
        passes = self._noise("samples", block, count, denoiser.size).split(_ROWS_PER_PASS, 1)
        codes = [denoiser.sample(noise[..., :0], noise, self.config.sampling_steps)[0] for noise in passes]
        return self.rows.decode(torch.cat(codes).cpu().numpy())

    def _compare(self, generated: np.ndarray) -> None:
        logged = self.rows.logged
        self.report |= likeness(self.rows.standardise(logged), self.rows.standardise(generated))
        for name, table in (("logged", logged), ("generated", generated)):
            self.report[f"{name}_terminal_share"] = table[:, -1].mean()
            if self.source.schema.reward_dtype:
                self.report[f"{name}_mean_reward"] = table[:, -2].mean()

    def _noise(self, purpose: str, block: int, rows: int, size: int) -> Tensor:
        return self._tensor(self.stream(purpose, block).standard_normal((1, rows, size), np.float32))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.trainer.pack.device)


def likeness(logged: np.ndarray, generated: np.ndarray) -> dict[str, float]:
    """Score how alike two standardised, shuffled tables are, from 0 to 1 for a perfect match."""
    sample = logged[: 2**15]
    varies = np.ptp(sample, axis=0) > 0
    if not varies.any():
        return {}
    marginals = 1 - ks_2samp(sample[:, varies], generated[:, varies], method="asymp").statistic
    gaps = np.abs(_correlations(sample[:, varies]) - _correlations(generated[:, varies]))
    count = min(_QUERIES, max(1, len(logged) // 10))
    return {
        "marginal_score": marginals.mean(),
        "worst_marginal_score": marginals.min(),
        "correlation_score": 1 - gaps.sum() / max(gaps.size - len(gaps), 1) / 2,
        # Far below the second, the first means copying; far above it, rows that are off the data.
        "distance_to_nearest_logged": _median_distance(generated[:_QUERIES], logged),
        "distance_among_logged": _median_distance(logged[:count], logged[count:]),
    }


def _correlations(table: np.ndarray) -> np.ndarray:
    scaled = (table - table.mean(0)) / np.maximum(table.std(0), 1e-12)
    return scaled.T @ scaled / len(table)


def _median_distance(queries: np.ndarray, table: np.ndarray) -> float:
    return float(np.median(FullSearch(torch.from_numpy(table)).nearest(torch.from_numpy(queries))[1]))
