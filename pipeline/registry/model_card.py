"""A version's model card, in Markdown. Whatever a user wrote stands in a code span, where it stays text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..core.spaces import Box, Discrete, Space, describe, label, leaves
from .lineage import DatasetLineage, Lineage

if TYPE_CHECKING:
    from ..policy import Policy
    from ..tracking.registry import RegisteredVersion

CARD_FILE = "card.md"
_MOST_LISTED = 10  # of datasets, and of each one's files; the lineage has them all


def model_card(
    version: "RegisteredVersion", policy: "Policy", lineage: Lineage, decision: Mapping[str, Any] | None
) -> str:
    sections = {
        "Policy": _policy(policy, lineage),
        "Evidence": _evidence(version, decision),
        "Inputs and outputs": _interface(policy),
        "Data": _data(lineage.datasets),
        "Settings": _items({key: value for key, value in policy.spec.settings.items() if key != "why"}),
    }
    lines = [f"# {code(version.model)}, version {version.version}"]
    for title, items in sections.items():
        lines += ["", f"## {title}", "", *items]
    return "\n".join(lines) + "\n"


def code(value: Any) -> str:
    """One line, in a fence longer than any that it holds."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = "".join(letter if letter.isprintable() else " " for letter in text).strip() or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def _policy(policy: "Policy", lineage: Lineage) -> Iterator[str]:
    spec = policy.spec
    yield from _items(
        {
            "learner": spec.learner,
            "strategy": spec.strategy,
            "selector": spec.selector,
            "network": f"{spec.network.kind}, {policy.parameter_count:,} parameters",
            "updates": spec.steps,
            "seed": spec.seed,
            "fingerprint": lineage.fingerprint,
            "started from": lineage.parent,
            "commit": lineage.commit,
            "training run": lineage.training_run,
        }
    )
    yield from (f"- {code(sentence)}" for sentence in spec.why)


def _evidence(version: "RegisteredVersion", decision: Mapping[str, Any] | None) -> Iterator[str]:
    if version.score is not None:
        yield f"- Score in the simulator when it was registered: {version.score:.4g}"
    if decision is None:
        yield "- No gate has judged this version."
        return
    yield f"- The gate's latest verdict: {code(decision.get('verdict'))}"
    yield from (f"  - {code(reason)}" for reason in decision.get("reasons", ()))
    for figures in decision.get("tasks", ()):
        yield "- Figures"
        yield from (f"  {item}" for item in _items(figures))


def _interface(policy: "Policy") -> Iterator[str]:
    yield "All values are in the data's own units."
    if not policy.has_packed_state:
        yield "The policy reads the episode so far, with its rewards."
    elif policy.reads_history:
        yield "The policy remembers earlier steps, so it must be called once at every step."
    if policy.samples:
        yield "It samples its actions: `reset(seed=...)`, or the param `seed`, makes them repeatable."
    if policy.takes_goal:
        yield "It takes a goal: `reset(goal=...)`, or the param `goal`."
    yield ""
    for index, task in enumerate(policy.spec.tasks):
        yield f"- Task {index}, {code(task.name)}"
        yield from _space("observation", task.dataset.observation_space)
        yield from _space("action", policy.spaces(index)[1])


def _space(field: str, space: Space) -> Iterator[str]:
    for path, leaf in leaves(space).items():
        names = leaf.names if isinstance(leaf, Box) else leaf.labels if isinstance(leaf, Discrete) else None
        yield f"  - {code(label(field, path))}: {code(describe(leaf))}{f', {_list(names)}' if names else ''}"


def _data(datasets: list[DatasetLineage]) -> Iterator[str]:
    if len(datasets) > _MOST_LISTED:
        yield f"- {len(datasets) - _MOST_LISTED:,} earlier versions, and:"
    for data in datasets[-_MOST_LISTED:]:
        size = f"{data.episodes:,} episodes, {data.steps:,} steps" if data.episodes else "not in the lake"
        yield f"- {code(data.ref)}: {size}"
        yield from (
            f"  - {mark.replace('_', '-')}: {count:,} episodes" for mark, count in data.made_up.items()
        )
        for title, counts in (("files", data.sources), ("behaviours", data.behaviours)):
            if counts:
                more = f" and {len(counts) - _MOST_LISTED:,} more" if len(counts) > _MOST_LISTED else ""
                yield f"  - {title}: {_list(list(counts)[:_MOST_LISTED])}{more}"


def _items(values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if value is not None:
            name = key if re.fullmatch("[a-z]+([ _][a-z]+)*", key) else code(key)
            yield f"- {name}: {code(value)}"


def _list(names: Iterable[str]) -> str:
    return ", ".join(map(code, names))
