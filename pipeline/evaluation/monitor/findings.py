"""What new logs say of a policy: its gain, the user's KPIs, its drift and its fallbacks, and the checks."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from ...core.errors import DataError
from ...core.schema import part_read
from ...core.settings import Settings
from ...core.spaces import Box, difference
from ...core.transitions import Transitions
from ...lake import Dataset, Lake
from ...policy import Policy
from ...policy.building import along_logs, violations
from ...policy.config import ChainConfig
from ...policy.formulas import Formulas, Program
from ...policy.names import Names
from ..held_out import real_episodes, unseen_episodes
from ..ope.estimates import ValueEstimate, number
from .config import KPI, MonitorConfig
from .shadow import shadow
from .timeline import SECONDS, Infos, Timeline
from .trends import Trend, by_period, last_periods, mean_of, trend_of

_MATCHING_MOVES, _MATCHING_CHOICES = (
    0.5,
    0.98,
)  # the share of a period's steps by which a policy is recognised


class Check(Settings):
    name: str
    ok: bool | None  # None where the logs cannot tell yet
    finding: str


class SensorDrift(Settings):
    """The sensor whose mean is furthest from the training data's, in that data's standard deviations."""

    sensor: str
    shift: float
    by_period: dict[int, float]


class Findings(Settings):
    data: str
    period: Literal["hour", "day", "group"]
    new_steps: int  # that the policy did not learn from
    steps_in_control: int  # none in shadow mode
    units_in_control: list[str]
    promised_gain: ValueEstimate | None  # by the gate, in the unit of `reward`
    reward: Trend | None  # its `change` is the realised gain
    kpis: list[Trend]
    constraints: list[Trend]
    drift: SensorDrift | None
    statuses: dict[str, float]  # the share of recent steps with each
    differences: dict[str, float]  # the mean distance from each logged action, in recent periods
    checks: list[Check]

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.ok is False]


@dataclass(frozen=True, kw_only=True)
class Monitor:
    """One policy on one dataset."""

    lake: Lake
    dataset: Dataset
    policy: Policy
    task: int
    config: MonitorConfig
    kpis: Mapping[str, KPI]
    promised: ValueEstimate | None = None  # per step
    units: Collection[str] = ()  # with `since`, those that it controls; by default all

    def findings(self) -> Findings:
        self._check_fit()
        new = unseen_episodes(self.lake, self.dataset, self.policy.spec.trained_on)
        old = real_episodes(self.dataset).join(new, on="id", how="anti")
        timeline = Timeline.of(self.dataset, pl.concat([old, new]), self.config.period)
        parts = [*timeline.totals(old, self._figures), *timeline.totals(new, self._figures_of_new)]
        cells = pl.concat(parts, how="diagonal_relaxed").group_by("unit", "period").sum()
        if not len(new):
            cells = cells.with_columns(
                **{f"{total}:{of}": 0 for total in ("sum", "count") for of in ("new", "matches")}
            )
        cells = cells.sort("period", "unit").with_columns(in_control=self._in_control(timeline))
        recent = last_periods(cells.filter(pl.col("count:new") > 0), self.config.recent)

        trend = partial(trend_of, cells, recent=self.config.recent)
        per, scale = f"per {timeline.period.replace('group', 'step')}", timeline.steps_per_period
        found = Findings(
            data=self.dataset.ref,
            period=timeline.period,
            new_steps=int(cells["count:new"].sum()),
            steps_in_control=int(cells.filter("in_control")["count:new"].sum()),
            units_in_control=sorted(set(recent.filter("in_control")["unit"]) - {""}),
            promised_gain=self.promised and self.promised.times(scale),
            reward=trend("reward", "reward", per, scale) if self.dataset.schema.reward_dtype else None,
            kpis=[
                trend(f"kpi:{name}", name, f"{kpi.unit} {per}".strip(), scale)
                if kpi.total
                else trend(f"kpi:{name}", name, kpi.unit, 1)
                for name, kpi in self.kpis.items()
            ],
            constraints=[
                trend(f"broken:{when}", when, "% of steps", 100) for when in _named(cells, "broken")
            ],
            drift=_drift(cells, recent),
            statuses=_means(recent, "status"),
            differences=_means(recent, "difference"),
            checks=[],
        )
        return found.model_copy(update={"checks": list(self._checks(found))})

    def _check_fit(self) -> None:
        schema, name = self.dataset.schema, self.dataset.name
        if schema.action_space is None:
            raise DataError(f"The dataset {name!r} has no actions, so no policy can be compared with it.")
        logged = (schema.observation_space, schema.action_space)
        for kind, ours, theirs in zip(
            ("observations", "actions"), self.policy.spaces(self.task), logged, strict=True
        ):
            if problem := difference(ours, part_read(theirs, ours)):
                raise DataError(f"The policy's {kind} do not fit those of {name!r}: {problem}.")

    def _figures(self, data: Transitions, infos: Infos) -> dict[str, np.ndarray]:
        chain, scaler = self.policy.spec.chain or ChainConfig(), self.policy.sensor_scaler(self.task)
        figures = {} if data.rewards is None else {"reward": data.rewards}
        figures |= {
            f"kpi:{name}": rows for name, rows in self._kpi_values(data, dict(infos) | figures).items()
        }
        if chain.limits.constraints:
            figures |= {f"broken:{when}": rows for when, rows in violations(chain, data).items()}
        if self.policy.spec.trained_on:
            names = Names(self.policy.spec.tasks[self.task].dataset, data.name)
            shifts = scaler.vectors(data.observations, np.arange(data.steps))
            figures |= {f"shift:{names.sensor_name(column)}": shifts[:, column] for column in names.measured}
        return figures

    def _figures_of_new(self, data: Transitions, infos: Infos) -> dict[str, np.ndarray]:
        return (
            self._figures(data, infos) | shadow(self.policy, self.task, data) | {"new": np.ones(data.steps)}
        )

    def _kpi_values(self, data: Transitions, others: Infos) -> dict[str, np.ndarray]:
        if not self.kpis:
            return {}
        assert data.actions is not None
        names, program = Names(data.schema, data.name), Program(np)
        sensors = names.layout.vector(
            {at: rows[: data.steps] for at, rows in data.observations.items()}, data.steps
        )
        columns = np.column_stack([sensors, data.actions[""].reshape(data.steps, -1), *others.values()])
        known = {name: index for index, name in enumerate(others, columns.shape[1] - len(others))}
        formulas = Formulas(program, known | names.sensors_and_actions, {})
        compiled = {name: formulas.either(kpi.formula, f"kpis.{name}") for name, kpi in self.kpis.items()}
        return along_logs(program, compiled, columns, data)

    def _in_control(self, timeline: Timeline) -> pl.Expr:
        """A period that cannot tell, as when the action stood at a bound, is like the unit's one before."""
        if since := self.config.since:
            if timeline.period == "group":
                raise DataError(
                    f"The steps of {self.dataset.name!r} have no times, so `since` cannot divide them."
                )
            start = since.replace(tzinfo=since.tzinfo or UTC).timestamp() / SECONDS[timeline.period]
            chosen = pl.col("unit").is_in(list(self.units)) if self.units else True
            return (pl.col("period") >= round(start)) & (pl.col("count:new") > 0) & chosen
        least = _MATCHING_MOVES if isinstance(self.policy.spaces(self.task)[1], Box) else _MATCHING_CHOICES
        share = (pl.col("sum:matches") / pl.col("count:matches")).fill_nan(None)
        return (share >= least).forward_fill().over("unit").fill_null(False)

    def _checks(self, found: Findings) -> Iterator[Check]:
        config = self.config
        if not found.new_steps:
            yield Check(name="new logs", ok=None, finding="The policy has learned from all of these logs.")
        if found.reward:
            yield self._gain_check(found.reward, found)
        for trend in found.constraints:
            change, text = trend.change, f"{trend.name} holds at {number(trend.latest or 0)}% of steps"
            if change and change.interval:
                finding = f"{text}, a change of {change} percentage points."
                yield Check(name=trend.name, ok=change.interval[0] <= 0, finding=finding)
        for trend, kpi in zip(found.kpis, self.kpis.values(), strict=True):
            bounds = {word: at for word, at in (("least", kpi.min), ("most", kpi.max)) if at is not None}
            if bounds and (value := trend.latest) is not None:
                wanted = " and ".join(f"at {word} {number(at)}" for word, at in bounds.items())
                finding = (
                    f"{trend.name} is {f'{number(value)} {trend.unit}'.strip()}, and should be {wanted}."
                )
                ok = bounds.get("least", value) <= value <= bounds.get("most", value)
                yield Check(name=trend.name, ok=ok, finding=finding)
        if drift := found.drift:
            finding = (
                f"The mean of {drift.sensor} is {drift.shift:+.1f} standard deviations from that of the "
                f"training data, and {config.max_drift:g} are allowed."
            )
            yield Check(name="drift", ok=abs(drift.shift) <= config.max_drift, finding=finding)
        if self.policy.spec.chain and found.statuses:
            share = found.statuses["bad-input"] + found.statuses["unfamiliar"]
            finding = (
                f"Readings are bad or unfamiliar at {share:.1%} of steps, "
                f"and {config.max_fallback:.1%} are allowed."
            )
            yield Check(name="fallback", ok=share <= config.max_fallback, finding=finding)

    def _gain_check(self, reward: Trend, found: Findings) -> Check:
        if reward.change is None or reward.change.interval is None:
            cause = "It needs two periods with the policy and two without."
            cause = cause if found.steps_in_control else "The policy has not been in control."
            return Check(name="gain", ok=None, finding=f"No gain can be measured yet. {cause}")
        promised = found.promised_gain
        least = self.config.min_gain_share * max(promised.estimate, 0) if promised else 0
        finding = f"The realised gain is {reward.change} {reward.unit}, compared with {reward.compared_with}."
        finding += f" The gate promised {promised}." if promised else ""
        return Check(name="gain", ok=reward.change.interval[1] >= least, finding=finding)


def _named(cells: pl.DataFrame, kind: str) -> list[str]:
    return [name.removeprefix(f"sum:{kind}:") for name in cells.columns if name.startswith(f"sum:{kind}:")]


def _means(cells: pl.DataFrame, kind: str) -> dict[str, float]:
    means = {name: mean_of(cells, f"{kind}:{name}") for name in _named(cells, kind)}
    return {name: mean for name, mean in means.items() if mean is not None}


def _drift(cells: pl.DataFrame, recent: pl.DataFrame) -> SensorDrift | None:
    if not (shifts := _means(recent, "shift")):
        return None
    sensor = max(shifts, key=lambda name: abs(shifts[name]))
    return SensorDrift(sensor=sensor, shift=shifts[sensor], by_period=by_period(cells, f"shift:{sensor}"))
