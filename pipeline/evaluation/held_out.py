"""From datasets to evidence: which task each is for, which of its episodes are unseen, and reading those."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from ..core.errors import ConfigError, ReplaylakeError, suggest
from ..core.spaces import Columns
from ..core.transitions import Transitions
from ..formats.logs.steps import PROBABILITY
from ..lake import Dataset, Lake
from ..lake.lineage import ancestor_commits
from ..lake.query.provenance import (
    FITTED_ON,
    GENERATED,
    RELABELLED,
    has_provenance,
    is_generated,
    logged_ids,
    provenance_values,
)
from ..lake.recorder import START_TIME
from ..lake.storage.blocks import step_layout
from ..lake.versions.commits import TRANSFORM
from .config import EstimateConfig
from .ope.episodes import CannotEstimate, LoggedEpisodes

_MOST_BYTES = 2**30
_FEWEST_EPISODES = 10  # a sample keeps these, however long they are


def datasets_by_task(lake: Lake, refs: Sequence[str], tasks: Sequence[str]) -> list[tuple[str, Dataset]]:
    """Match each ref to a task: by `TASK=REF`, by a shared name or source, or else by position."""
    found = []
    for position, ref in enumerate(refs):
        named, equals, rest = ref.partition("=")
        if equals and "/" not in named:
            if named not in tasks:
                raise ConfigError(f"{ref}: the policy has no task {named!r}. {suggest(named, tasks)}")
            found.append((named, lake.open(rest)))
            continue
        dataset = lake.open(ref)
        related = [task for task in tasks if _family(lake, task) & _family(lake, dataset.name)]
        if dataset.name in tasks or len(related) == 1:
            found.append((dataset.name if dataset.name in tasks else related[0], dataset))
        elif len(tasks) in (1, len(refs)):
            found.append((tasks[position % len(tasks)], dataset))
        else:
            raise ConfigError(
                f"Which of the tasks {list(tasks)} is {ref} for? Say so, as in {tasks[0]}={ref}."
            )
    return found


def _family(lake: Lake, name: str) -> set[str]:
    """The dataset, and those that its head was split, selected or merged from."""
    parents = lake.log(name)[-1].parents if name in lake else ()
    return {name, *(parent.partition("@")[0] for parent in parents)}


def real_episodes(dataset: Dataset) -> pl.DataFrame:
    """Return the rows of `dataset.table()` that may serve as evidence."""
    table = dataset.table()
    if (made_up := is_generated(table)).all():
        raise CannotEstimate(
            f"Every episode of {dataset.name!r} is model-labelled or synthetic, so none is evidence. "
            "Use logged episodes."
        )
    return table.filter(~made_up)


def logged_returns(lake: Lake, ref: str) -> np.ndarray:
    """Return what the env paid. Where a transform changed that, its source answers for it."""
    table = lake.open(ref).table()
    changed = has_provenance(table, RELABELLED, *GENERATED)
    transforms = (commit for _, commit in ancestor_commits(lake, ref) if TRANSFORM in commit.details)
    if changed.any() and (latest := next(transforms, None)):
        with suppress(ReplaylakeError):  # the source is gone
            return logged_returns(lake, latest.parents[0])
    return table.filter(~changed)["episode_return"].drop_nulls().to_numpy()


def unseen_episodes(
    lake: Lake, dataset: Dataset, trained_on: Iterable[str], at_hand: Iterable[Dataset] = ()
) -> pl.DataFrame:
    """Return the real episodes that are in none of the versions `trained_on`, in any form.

    What a transform's model was fitted on counts as seen too. The lake may lack the versions `at_hand`.
    """
    episodes, refs = real_episodes(dataset), list(dict.fromkeys(trained_on))
    known = {each.version: each for each in (dataset, *at_hand)}
    for ref in refs:
        try:
            seen = (known.get(ref.partition("@")[2]) or lake.open(ref)).table()
        except ReplaylakeError:
            raise CannotEstimate(
                f"A policy trained on {ref}, which is not in the lake, so no episode is known to be unseen."
            ) from None
        refs += [fitted for fitted in provenance_values(seen, FITTED_ON) if fitted not in refs]
        episodes = episodes.join(seen, on="id", how="anti")
        episodes = episodes.filter(~logged_ids(episodes).is_in(logged_ids(seen).implode()))
        episodes = episodes.join(_re_imported(episodes, seen), on="id", how="anti")
    return episodes


def _re_imported(episodes: pl.DataFrame, seen: pl.DataFrame) -> pl.DataFrame:
    """A logged episode that grew or was corrected has a new id, but keeps its unit, start and a file."""
    if any({START_TIME, "log_files"} - set(table.columns) for table in (episodes, seen)):
        return episodes.clear()
    dated = seen.drop_nulls(START_TIME).select("origin", old_source="source", old_files="log_files")
    shared = pl.col("log_files").str.split(" ").list.set_intersection(pl.col("old_files").str.split(" "))
    return episodes.join(dated, on="origin").filter(
        (pl.col("source") == pl.col("old_source")) | (shared.list.len() > 0)
    )


def read_logs(dataset: Dataset, episodes: pl.DataFrame, config: EstimateConfig) -> LoggedEpisodes:
    """Read the episodes, or of too many steps those with the first ids, which are a fair sample."""
    step_bytes = sum(column.nbytes for column in step_layout(dataset.schema).values())
    ordered = episodes.sort("id")
    fits = ordered["length"].cum_sum() <= min(config.max_rows, _MOST_BYTES // step_bytes)
    batches = list(dataset.batches(ordered["id"].head(max(int(fits.sum()), _FEWEST_EPISODES))))

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(batch, field) for batch in batches])

    def columns(*fields: str) -> Columns:
        parts = [getattr(batch, field) for field in fields for batch in batches]
        return {path: np.concatenate([part[path] for part in parts]) for path in parts[0]}

    is_relabelled = has_provenance(episodes, RELABELLED).any()  # then the reference scores are in other units
    data = Transitions(
        schema=dataset.schema.model_copy(update={"references": None} if is_relabelled else {}),
        lengths=joined("lengths"),
        observations=columns("observations", "final_observations"),
        actions=columns("actions"),
        rewards=joined("rewards"),
        terminated=joined("terminated"),
        has_final_observation=joined("has_final_observation"),
        name=dataset.name,
        version=dataset.version,
    )
    chances = [batch.infos[PROBABILITY] for batch in batches if PROBABILITY in batch.infos]
    if not chances or chances[0].dtype.kind not in "iuf" or chances[0].ndim > 1:
        return LoggedEpisodes(data, config)
    return LoggedEpisodes(data, config, np.ma.concatenate(chances).astype(np.float64).filled(np.nan))
