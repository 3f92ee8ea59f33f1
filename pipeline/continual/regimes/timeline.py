"""Cutting a dated log into stretches, and giving each to a regime by the loss of the regimes' models.

As in TAME (Zhu et al. 2022), a loss that stays high marks a change. The stretches then go to a known regime
whose model explains them, or else found a new one.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import groupby, takewhile
from operator import add
from typing import NamedTuple

import numpy as np

from ...core.errors import DataError
from ...core.settings import Settings
from ...core.transitions import Transitions
from ...engine.plant.runs import Runs, unsuitable
from .config import RegimeConfig
from .models import Moments, Regressors

_BLOCK = 2  # stretches that are sampled and held out together, so that runs stay joined across them
_ROWS_PER_FEATURE = 3


class Stretch(Settings):
    """The episodes that start from `start` to `stop`, which are in seconds."""

    start: float
    stop: float
    began: str  # `start`, as the logs give it
    episodes: int
    steps: int
    regime: int | None = None  # from 1; None while it fits no regime
    loss: float | None = None  # the excess loss of the best model that was known then

    @property
    def span(self) -> tuple[float, float, int]:
        return self.start, self.stop, self.episodes


Read = Callable[[Sequence[Stretch]], Transitions]


class Timeline(Settings):
    """All that is kept from one search to the next. It can be made again from the logs."""

    config: RegimeConfig
    regressors: Regressors | None = None
    stretches: list[Stretch] = []

    @property
    def regimes(self) -> list[int]:
        return sorted({each.regime for each in self.stretches if each.regime})

    def spells(self) -> list[tuple[int | None, list[Stretch]]]:
        """Return the stretches in unbroken runs of one regime."""
        return [(regime, list(run)) for regime, run in groupby(self.stretches, lambda each: each.regime)]

    def sides(self, regime: int, share: float, since: float = math.inf) -> list[list[Stretch]]:
        """Return a regime's stretches to learn from and those held out: a sample, and all from `since` on.

        A stretch never changes sides, so an old expert can be judged on any later holdout.
        """
        sides: list[list[list[Stretch]]] = [[], []]
        for at, block in enumerate(_blocks(self.stretches, regime)):
            sides[math.ceil(at * share) > math.ceil((at - 1) * share)].append(block)
        sizes = (self.config.sample_steps * part for part in (1 - share, share))
        return [
            _sample(blocks, size) + [each for block in blocks for each in block if each.stop > since]
            for blocks, size in zip(sides, sizes, strict=True)
        ]


def cut(seconds: np.ndarray, labels: Sequence[object], lengths: np.ndarray, least: int) -> Iterator[Stretch]:
    """Cut episodes, in the order of their start times, into stretches of `least` steps. The rest waits."""
    first, totals = 0, np.append(0, lengths.cumsum())
    while (enough := int(np.searchsorted(totals, totals[first] + least))) <= len(lengths):
        end = int(np.searchsorted(seconds, seconds[enough - 1], "right"))
        yield Stretch(
            start=seconds[first], stop=seconds[end - 1], began=str(labels[first]), episodes=end - first,
            steps=int(totals[end] - totals[first]),
        )  # fmt: skip
        first = end


def extended(known: Timeline, stretches: Sequence[Stretch], read: Read) -> Timeline:
    """Sort the `stretches` into regimes. Those that begin `known` too are not read again."""
    config, pairs = known.config, zip(known.stretches, stretches, strict=False)
    done = [old for old, _ in takewhile(lambda pair: pair[0].span == pair[1].span, pairs)]
    regressors = known.regressors
    if regressors is None or _steps(done) < config.min_steps:
        if not (first := _enough(stretches, config.min_steps)):
            return Timeline(config=config)
        regressors, done = Regressors.of(Runs.of(read(first)), config.stretch_steps), _given(first, 1)
    detector = _Detector(config, regressors, read, done)
    for stretch in stretches[len(done) :]:
        detector.add(stretch)
    return Timeline(config=config, regressors=regressors, stretches=detector.stretches)


class _Models(NamedTuple):
    linear: Moments  # few weights, so that one stretch can show a surprise
    scheduled: Moments  # tells whether a surprise is another plant, or another operating point


class _Detector:
    def __init__(
        self, config: RegimeConfig, regressors: Regressors, read: Read, stretches: Sequence[Stretch]
    ) -> None:
        self._config, self._regressors, self._read = config, regressors, read
        self.stretches = list(stretches)
        self._models = lru_cache(256)(self._measure)

    def add(self, stretch: Stretch) -> None:
        own, known = self._sum([stretch]), self._references()
        if not own:
            self.stretches.append(stretch)
            return
        losses = {regime: float(own.linear.excess(its.linear.fit()).max()) for regime, its in known.items()}
        best = min(losses, key=losses.__getitem__)
        stretch = stretch.model_copy(update={"loss": losses[best]})
        # One quiet stretch must not end a change, so the unexplained stretches before it have a model too.
        waiting = self._sum(self._unexplained())
        carries_on = waiting and own.linear.excess(waiting.linear.fit()).max() < losses[best]
        if losses[best] < self._config.threshold and not carries_on:
            self._settle(known, may_found=False)
            self.stretches += _given([stretch], best)
        else:
            self.stretches.append(stretch)
            if _steps(self._unexplained()) >= self._config.min_steps:
                self._settle(known, may_found=True)

    def _settle(self, known: dict[int, _Models], may_found: bool) -> None:
        """Give the latest unexplained stretches to a regime that can share a model with them, if any."""
        if not (waiting := self._unexplained()) or not (own := self._sum(waiting)):
            return
        conflicts = {regime: own.scheduled.conflict(its.scheduled) for regime, its in known.items()}
        nearest = sorted(conflicts, key=conflicts.__getitem__)
        variances = {regime: own.scheduled.variance(its.scheduled) for regime, its in known.items()}
        regime = next((at for at in nearest if conflicts[at] < self._tolerated(at, variances[at])), None)
        if regime is None and may_found:
            regime = max(known) + 1 if len(known) < self._config.most else nearest[0]
        self.stretches[-len(waiting) :] = _given(waiting, regime)

    def _tolerated(self, regime: int, variance: float) -> float:
        """The parts of one regime conflict too, the more the smaller they are. A change must exceed that."""
        blocks = _blocks(self._first_of(regime), regime)
        parts = [models.scheduled for models in map(self._sum, blocks) if models]
        if len(parts) < 2:
            return self._config.conflict
        pairs = [(part, reduce(add, parts[:at] + parts[at + 1 :])) for at, part in enumerate(parts)]
        usual = np.median([part.conflict(rest) / part.variance(rest) for part, rest in pairs])
        return self._config.conflict + max(float(usual), 0.0) * variance

    def _unexplained(self) -> list[Stretch]:
        latest = takewhile(lambda each: each.regime is None, reversed(self.stretches))
        return list(latest)[::-1]

    def _first_of(self, regime: int) -> list[Stretch]:
        """A regime's model rests on its first logs. One that took in later logs would follow a slow drift."""
        own = [each for each in self.stretches if each.regime == regime]
        return _enough(own, 2 * self._config.min_steps) or own

    def _references(self) -> dict[int, _Models]:
        regimes = sorted({each.regime for each in self.stretches if each.regime})
        if not (found := {at: total for at in regimes if (total := self._sum(self._first_of(at)))}):
            raise DataError(
                f"Regimes are told apart by steps that follow {self._regressors.lags - 1} others in their "
                "episode, and these logs have too few. Import them with fewer gaps."
            )
        return found

    def _sum(self, stretches: Sequence[Stretch]) -> _Models | None:
        return self._models(tuple(stretches)) if stretches else None

    def _measure(self, stretches: Sequence[Stretch]) -> _Models | None:
        """Logs that gaps or trips have cut to pieces say nothing."""
        if unsuitable(data := self._read(stretches)):
            return None
        scheduled = self._regressors.scheduled_moments(runs := Runs.of(data))
        if scheduled.rows < _ROWS_PER_FEATURE * scheduled.features:
            return None
        return _Models(self._regressors.moments(runs), scheduled)


def _given(stretches: Sequence[Stretch], regime: int | None) -> list[Stretch]:
    return [each.model_copy(update={"regime": regime}) for each in stretches]


def _steps(stretches: Sequence[Stretch]) -> int:
    return sum(each.steps for each in stretches)


def _enough(stretches: Sequence[Stretch], steps: int) -> list[Stretch]:
    """Return the first stretches that hold so many steps, or none if all of them do not."""
    count = int(np.searchsorted(np.cumsum([each.steps for each in stretches]), steps)) + 1
    return list(stretches[:count]) if count <= len(stretches) else []


def _blocks(stretches: Sequence[Stretch], regime: int) -> list[list[Stretch]]:
    own = [each for each in stretches if each.regime == regime]
    return [own[at : at + _BLOCK] for at in range(0, len(own), _BLOCK)]


def _sample(blocks: Sequence[list[Stretch]], steps: float) -> list[Stretch]:
    """Keep the blocks with the lowest hashes: a reservoir sample, which changes ever more rarely."""
    ranked = sorted(blocks, key=lambda block: hashlib.sha256(repr(block[0].start).encode()).digest())
    before = np.cumsum([0, *map(_steps, ranked)])
    return [each for block, total in zip(ranked, before, strict=False) if total < steps for each in block]
