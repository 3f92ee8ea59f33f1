"""Sizes that no machine could work with are refused at once, before they fill the memory."""

import math
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from .errors import ConfigError

# The most that a setting may be, by how its name ends. Each is far beyond any use; counts of steps have none.
_CEILINGS = {
    "batch_size": 2**20,
    "layers|members|heads|grids|components|threads|workers": 2**10,
    "hidden|width|embedding_size|latent_size|state_size|rank|bins|slots|prompts|context|history|future|chunk"
    "|chains|directions|expansions|action_samples|checkpoints|stages|curve_points|image_shift": 2**16,
    "episodes": 10**7,
    "samples|generated_rows": 10**9,
}


def check_size(name: str, value: object) -> None:
    """Refuse a setting, or a list of layer widths, that is past the ceiling for its name."""
    if (most := _ceiling(name)) is None:
        return
    for number in value if isinstance(value, tuple) else [value]:
        if isinstance(number, int) and number > most:
            raise ConfigError(f"{name} is {number:,}, and {most:,} is the most.")


def check_fits(size: float, what: str) -> None:
    """Refuse `what` if its `size` in bytes is more than all the memory that this process may use."""
    if size > (limit := memory_limit()):
        raise ConfigError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and there is {limit / 1e9:,.1f} GB."
        )


@cache
def memory_limit() -> float:
    """Return the machine's memory in bytes, or its container's if that is less."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


@cache
def _ceiling(name: str) -> int | None:
    return next((most for ends, most in _CEILINGS.items() if re.search(f"(^|[_.])({ends})$", name)), None)
