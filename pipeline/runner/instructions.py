"""Datasets whose episodes carry several instructions, as LeRobot's, RLDS's and LIBERO's may."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import DataError
from ..core.events import note
from ..core.transitions import instructions_among
from ..evaluation.results import logged_successes, paid_return
from ..project import Project
from .tasks import PinnedTask

_MOST_INSTRUCTIONS = 500  # of one dataset


def split_by_instruction(project: Project, tasks: Sequence[PinnedTask]) -> list[PinnedTask]:
    """Return a task for each instruction, in alphabetical order. Each is a selection in the lake."""
    parts = []
    for task in tasks:
        labels, name = task.dataset.table()["task"], task.about.name
        if len(texts := instructions_among(labels.unique())) < 2:
            parts.append(task)
            continue
        if len(texts) > _MOST_INSTRUCTIONS:
            raise DataError(
                f"{name!r} has {len(texts):,} instructions, and at most {_MOST_INSTRUCTIONS} can each be a "
                "task. Choose some with `dataset select --where`, or give --no-by-instruction."
            )
        if without := len(labels) - int(labels.is_in(texts).sum()):
            raise DataError(
                f"{without:,} episodes of {name!r} have no instruction, so they would be in no task. Leave "
                "them out with `dataset select --where \"task LIKE '% %'\"`, or give --no-by-instruction."
            )
        parts += [_part(project, task, text) for text in texts]
    return parts


def note_mixed_instructions(tasks: Sequence[PinnedTask]) -> None:
    for task in tasks:
        if len(texts := instructions_among(task.dataset.table()["task"].unique())) > 1:
            note(
                f"{task.about.name!r} has {len(texts):,} instructions, such as {texts[0]!r}, and is learned "
                "as one task. `pretrain` and `continual --by-instruction` learn each by itself."
            )


def _part(project: Project, task: PinnedTask, text: str) -> PinnedTask:
    # The name must stay the same as the dataset grows, so that later data updates the same task.
    words, digest = "-".join(re.findall("[a-z0-9]+", text.lower())), hashlib.sha256(text.encode()).hexdigest()
    quoted = text.replace("'", "''")
    dataset = project.lake.select(
        task.dataset, into=f"{task.about.name[:50]}-{words[:40]}-{digest[:6]}", where=f"task = '{quoted}'"
    )
    mean = paid_return(dataset)
    if task.about.metric != "return":
        mean = None if (logged := logged_successes(dataset)) is None else float(logged.mean())
    own = {"name": dataset.name, "ref": dataset.ref, "episodes": len(dataset), "steps": dataset.steps}
    return replace(task, dataset=dataset, about=task.about.model_copy(update=own | {"mean_return": mean}))
