"""The names that the field gives to observations, actions, rewards and ends, in tables and arrays alike."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

_OBSERVATION = r"(obs|obse?s|observations?|states?)"
_MEMBER = r"(\d+|[_./\[].+)?"
_EPISODE = r"(episodes?|eps?|traj|trajectory|mdp)"
_PROBABILITY = r"(all_)?(action_)?(probabilit(y|ies)|probs?|propensity)"
_ABOUT_ACTIONS = r"actions?_(prob|log|mask|dist|name|space).*"
USUAL_NAMES = {
    "episode": rf"{_EPISODE}(_?(ids?|index|idx|number|num|no))?",
    "unit": r"(unit|env|machine|device)(_?(ids?|index))?",
    "step": r"(time_?)?step(_?(id|index|idx|number|num))?|iteration|(sequence|transition)_number",
    "time": r"t|time|time_?stamp|date_?time",
    "next_observation": rf"(next|new|final)[_./]?{_OBSERVATION}{_MEMBER}"
    rf"|{_OBSERVATION}{_MEMBER}_?((?<=_)(next|new|prime|tp1)|')([_./\[]?\d+]?)?|{_OBSERVATION}_next{_MEMBER}",
    "observation": rf"{_OBSERVATION}{_MEMBER}",
    "action": rf"(?!{_ABOUT_ACTIONS})(acts?|acs|actions?){_MEMBER}",
    "action_probability": rf"{_PROBABILITY}(\.\d+)?",
    "reward": r"rewards?|rews?",
    "terminated": r"(is_)?(terminated|terminations?|terminals?)|terminateds",
    "truncated": r"(is_)?(truncated|truncations?|time_?outs?)|truncateds",
    "done": r"(is_)?dones?|dones_float",
    "episode_start": rf"({_EPISODE}_starts?|start_of_episode)(_(idx|index|indices))?|starts|is_first",
    "episode_end": rf"({_EPISODE}_ends?|end_of_episode)(_(idx|index|indices))?|ends|done_idxs",
    "episode_length": rf"({_EPISODE}|path|seq)_?len(gth)?s?|lengths",
    "counter": r"time_?steps",
    "final_row": r"is_last",
    "continues": r"masks|discounts?|not_dones?",
    "valid": r"valids?|mask|filled|attention_mask",
    "has_next_observation": r"has_next_observation",
}
VECTORS = ("observation", "next_observation", "action")
# These names have their meaning only beside each other.
_SHORT = {"s": "observation", "a": "action", "r": "reward", "d": "done", "first": "episode_start"}
_SHORT |= {"ob": "observation", "ac": "action", "next_ob": "next_observation"}
_SHORT |= dict.fromkeys(("s'", "s2", "s_", "sp", "ns", "s_next", "next_s", "s_prime"), "next_observation")
# A name that ends so describes its namesake, as `obs_valid` does `obs`, and is no part of it.
_DESCRIPTION = r".*_(masks?|valid|is_pad|quality|space|dim|shape|names?|prev|previous%s)([_.]?\d+)?"
_DESCRIBES = {role: _DESCRIPTION % ("|mean|std|noise|source|label" * (role == "action")) for role in VECTORS}


def normal_name(name: str) -> str:
    """Return the form in which names are compared: without case, accents' encoding or kind of space."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def role_of(name: str) -> str | None:
    normal = normal_name(name)
    return next((role for role, pattern in USUAL_NAMES.items() if re.fullmatch(pattern, normal)), None)


@lru_cache(maxsize=64)  # the episodes of a file have the same names
def by_role(names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Group the names that have a usual meaning by that meaning."""
    roles = {name: role_of(name) for name in in_number_order(names)}
    short = {_SHORT.get(normal_name(name)) for name in names}
    if {"observation", "action"} <= short and "observation" not in roles.values():
        roles = {name: _SHORT.get(normal_name(name), role) for name, role in roles.items()}
    found = {role: tuple(name for name in roles if roles[name] == role) for role in roles.values() if role}
    for role in found.keys() & _DESCRIBES:
        own = tuple(name for name in found[role] if not re.fullmatch(_DESCRIBES[role], normal_name(name)))
        found[role] = own or found[role]
    return found


@lru_cache(maxsize=64)
def array_roles(names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Choose the arrays for each role. One such as `obs` holds all of it, and wins over `states`."""
    found = {}
    for role, options in by_role(names).items():
        whole = [name for name in options if role not in VECTORS or _is_whole(normal_name(name))]
        found[role] = (min(whole, key=lambda name: ("state" in name, -len(name))),) if whole else options
    if len(found.get("next_observation", ())) != len(found.get("observation", ())):
        found.pop("next_observation", None)
    return found


def _is_whole(name: str) -> bool:
    return bool(re.fullmatch(rf"(next_?|new_?)?({_OBSERVATION}|acts?|acs|actions?)(_next|_tp1)?", name))


def match(name: str, columns: Sequence[str]) -> list[str]:
    """Return the columns that `name` means: itself, a vector's elements, or those that fit its wildcards."""
    if name in columns:
        return [name]
    wanted = normal_name(name)
    if same := [column for column in columns if normal_name(column) == wanted]:
        return same
    pattern = wanted.replace("[", "[[]")  # brackets hold units, as in "flow [l/s]"
    return in_number_order(
        column
        for column in columns
        if fnmatchcase(normal_name(column), pattern) or fnmatchcase(normal_name(column), f"{pattern}.*")
    )


def in_number_order(names: Iterable[str]) -> list[str]:
    """Keep the order, but sort names that differ only in their numbers, 2 before 10."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(re.sub(r"[0-9]+", "0", normal_name(name)), []).append(name)
    return [name for family in families.values() for name in sorted(family, key=_numbers)]


def natural(name: str) -> list[str | int]:
    """Return a key that sorts part-2 before part-10."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _numbers(name: str) -> list[str | int]:
    return natural(name)[1::2]
