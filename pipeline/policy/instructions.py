"""Telling a policy its task in words. A sentence stands for the task with the nearest instruction."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from torch import Tensor

from ..core.errors import ConfigError
from ..core.transitions import Transitions
from .folder import PolicySpec

KEY = "instructions"  # in a policy's settings, where the first release too can read past it
ENCODER, ENCODER_VARIABLE = "sentence-transformers/all-MiniLM-L6-v2", "REPLAYLAKE_INSTRUCTION_ENCODER"
LEAST_SIMILARITY = 0.3  # a cosine; a sentence on another subject mostly lies below it


def instructions_of(spec: PolicySpec) -> dict[str, list[str]]:
    """Return the instructions that each task's episodes carried, for the tasks that had any."""
    stored = spec.settings.get(KEY)
    by_task = stored if isinstance(stored, dict) else {}
    found = {task.name: by_task.get(task.name) for task in spec.tasks}
    return {name: list(map(str, texts)) for name, texts in found.items() if texts and isinstance(texts, list)}


def recorded_instructions(tasks: Sequence[Transitions], earlier: PolicySpec | None = None) -> dict[str, Any]:
    """Return what to add to the settings of a policy that has learned these tasks, after `earlier`'s."""
    known = instructions_of(earlier) if earlier else {}
    known |= {task.name: list(task.instructions) for task in tasks if task.instructions}
    return {KEY: known} if known else {}


def instructed_task(instructions: Mapping[str, Sequence[str]], sentence: str) -> str:
    """Return the name of the task that a sentence asks for. The trained words need no encoder."""
    texts = list(dict.fromkeys(text for own in instructions.values() for text in own))
    if sentence not in texts:
        name = os.environ.get(ENCODER_VARIABLE) or ENCODER
        asked = _embedding(name, sentence)
        similarity, nearest = max((float(asked @ _embedding(name, text)), text) for text in texts)
        if not similarity >= LEAST_SIMILARITY:
            raise ConfigError(
                f"This policy has learned nothing like {sentence!r:.200}. The nearest instruction is "
                f"{nearest!r}. Give a task's name, or words closer to its instruction."
            )
        sentence = nearest
    first, *others = (task for task, own in instructions.items() if sentence in own)
    if others:
        raise ConfigError(
            f"The tasks {[first, *others]} share the instruction {sentence!r}. Give one's name."
        )
    return first


@lru_cache(10_000)
def _embedding(encoder: str, sentence: str) -> Tensor:
    from ..engine.nets.text import sentence_encoder

    return sentence_encoder(encoder)(sentence)
