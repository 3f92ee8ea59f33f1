"""The studies' tables, each a header and then its rows. Every ± is half a 95% interval over seeds."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from replaylake.evaluation.statistics import (
    improvement_interval,
    mean_interval,
    probability_of_improvement,
    ratio_interval,
)
from replaylake.report.ranking import Entry

Families = Mapping[str, Sequence[Entry]]
Rows = Iterator[tuple[str, ...]]
INFERRING = "inferring"


def learners(families: Families) -> Rows:
    yield ("Sequence", "Data", "Learners", "Tasks where they beat the data")
    for entries in families.values():
        for entry in _by_method(entries)["graft"]:
            training, tasks = entry.summary.training, range(len(entry.summary.training.tasks))
            data = [training.score(task, training.tasks[task].mean_return) for task in tasks]
            own = [training.score(task, entry.summary.learner_returns(task).mean) for task in tasks]
            beaten = f"{sum(np.greater(own, data))} of {len(data)}"
            yield (entry.sequence, f"{fmean(data):.2f}", _mean(_scores(entry, "learner_score")), beaten)


def retention(families: Families) -> Rows:
    """Over both qualities of a family's data."""
    yield ("Method", *(f"{family}{kept}" for family in families for kept in ("", ", kB")))
    by_family = [_by_method(entries) for entries in families.values()]
    for method in (method for method in by_family[0] if method != INFERRING):
        cells = (
            cell for methods in by_family for cell in (_retention(methods[method]), _kept(methods[method]))
        )
        yield (method, *cells)


def improvement(families: Families) -> Rows:
    """The probability that a run of graft ends above one of another method on the same sequence."""
    yield ("graft against", *families, "all")
    by_family = [_by_method(entries) for entries in families.values()]
    by_family.append(_by_method([entry for entries in families.values() for entry in entries]))
    for method in (method for method in by_family[0] if method not in ("graft", INFERRING)):
        yield (method, *(_improvement(methods["graft"], methods[method]) for methods in by_family))


def against_first(entries: Sequence[Entry]) -> Rows:
    """Differences are paired by seed."""
    yield "Method", "Final score", f"Difference from {entries[0].method}", "Forgetting", "Retention", "kB"
    first = entries[0].score.by_seed
    for entry in entries:
        gains = [score - first[seed] for seed, score in entry.score.by_seed.items() if seed in first]
        yield (
            entry.method + (f" ({len(entry.diverged)} diverged)" if entry.diverged else ""),
            _mean(_scores(entry)),
            _mean(gains) if entry is not entries[0] else "",
            _mean(_scores(entry, "forgetting")),
            _retention([entry]),
            _kept([entry]),
        )


def inference(families: Families) -> Rows:
    yield ("Sequence", "Steps on the right task", "By task", "kB")
    for entry in (entry for entries in families.values() for entry in entries if entry.method == INFERRING):
        shares = np.array([seed.inference_accuracy for seed in entry.summary.training.healthy])
        by_task = ", ".join(f"{share:.0%}" for share in shares.mean(0))
        yield (entry.sequence, f"{shares.mean():.0%}", by_task, _kept([entry]))


def _by_method(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    methods = dict.fromkeys(entry.method for entry in entries)
    return {method: [entry for entry in entries if entry.method == method] for method in methods}


def _scores(entry: Entry, metric: str = "final_score") -> list[float]:
    return list(entry.summary.estimates[metric].by_seed.values())


def _retention(entries: Sequence[Entry]) -> str:
    final, own = (
        [score for entry in entries for score in _scores(entry, metric)]
        for metric in ("final_score", "learner_score")
    )
    if not (interval := ratio_interval(final, own)):
        return ""
    return f"{100 * sum(final) / sum(own):.1f} ± {50 * (interval[1] - interval[0]):.1f}%"


def _improvement(ours: Sequence[Entry], theirs: Sequence[Entry]) -> str:
    sides = [[_scores(entry) for entry in entries] for entries in (ours, theirs)]
    low, high = improvement_interval(*sides)
    return f"{probability_of_improvement(*sides):.2f} ({low:.2f} to {high:.2f})"


def _mean(values: Sequence[float]) -> str:
    interval = mean_interval(values)
    return f"{fmean(values):z.2f} ± {interval[1] - fmean(values):.2f}" if interval else ""


def _kept(entries: Sequence[Entry]) -> str:
    return f"{max(entry.kept_bytes for entry in entries) / 1000:,.0f}"
