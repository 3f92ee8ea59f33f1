"""The plan: which stages a config calls, in what order, and what each reads and writes.

The flows execute it, and `dvc.yaml` is generated from it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..config import PipelineConfig

DATA, POLICIES, SCORES, REPORT = (f"outputs/{name}" for name in ("data", "policies", "scores", "report"))
DATA_KINDS = ("import", "collect", "transform")


@dataclass(frozen=True)
class Step:
    """A kind of stage. In its paths and config keys, `{name}` stands for each name in the section `each`.

    `{source}` stands for that entry's source.
    """

    kind: str
    each: str | None = None
    keys: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    plots: tuple[str, ...] = ()
    always: bool = False  # it reads or writes what DVC cannot see, and is idempotent
    kept: bool = False  # DVC leaves its outputs in place, so that the runner can skip it


STEPS = (
    Step("import", each="imports", keys=("imports.{name}",), outputs=(f"{DATA}/{{name}}",), always=True),
    Step("collect", each="collect", keys=("collect.{name}",), outputs=(f"{DATA}/{{name}}",)),
    Step(
        "transform",
        each="transforms",
        keys=("transforms.{name}",),
        inputs=(f"{DATA}/{{source}}",),
        outputs=(f"{DATA}/{{name}}",),
        always=True,
        kept=True,
    ),
    Step(
        "train",
        each="methods",
        keys=("training", "methods.{name}"),
        inputs=(DATA,),
        outputs=(f"{POLICIES}/{{name}}",),
    ),
    Step(
        "evaluate",
        each="methods",
        keys=("evaluation",),
        inputs=(f"{POLICIES}/{{name}}",),
        outputs=(f"{SCORES}/{{name}}/evaluation.json",),
        metrics=(f"{SCORES}/{{name}}/metrics.json",),
        plots=(f"{SCORES}/{{name}}/scores.csv",),
    ),
    Step("report", keys=("methods",), inputs=(POLICIES, SCORES), outputs=(REPORT,)),
    Step("register", keys=("registry",), inputs=(POLICIES, SCORES), always=True),
)


@dataclass(frozen=True)
class Wave:
    """The calls of one step. None depends on another, so they may run side by side."""

    step: Step
    names: list[str]  # empty for a step that runs once


def plan(config: "PipelineConfig") -> list[Wave]:
    waves = (Wave(step, list(getattr(config, step.each)) if step.each else []) for step in STEPS)
    return [wave for wave in waves if wave.names or not wave.step.each]
