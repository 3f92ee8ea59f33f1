"""The pipeline's kinds of stage, with what each reads and writes, and the `dvc.yaml` made from them."""

import io
from dataclasses import dataclass
from typing import Any

DATA, POLICIES, SCORES, REPORT = (f"outputs/{name}" for name in ("data", "policies", "scores", "report"))
DATA_KINDS = ("import", "collect", "transform")
# The plain learner's folder. dvc.yaml cannot know the learner's name, and no method can have this one.
PLAIN = "_learner"
BASE = "_base"  # likewise, for the section `pretrain`

_HEADER = "# Written by `replaylake init`. Tasks and methods are set in params.yaml, not here.\n"
_ANY_KEY = {"params.yaml": None}  # DVC refuses a named key that the file leaves out


@dataclass(frozen=True)
class StageKind:
    """In its paths and config keys, `{name}` stands for each name in the section `each`.

    `{source}` stands for that entry's source.
    """

    kind: str
    each: str | None = None
    keys: tuple[str, ...] | None = None  # by default, the whole config
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    plots: tuple[str, ...] = ()
    always: bool = False  # it reads or writes what DVC cannot see, and is idempotent
    kept: bool = False  # DVC leaves its outputs in place, so that the runner can skip it


KINDS = (
    StageKind("import", "imports", ("imports.{name}",), outputs=(f"{DATA}/{{name}}",), always=True),
    StageKind("collect", "collect", ("collect.{name}",), outputs=(f"{DATA}/{{name}}",)),
    StageKind(
        "transform",
        "transforms",
        ("transforms.{name}",),
        inputs=(f"{DATA}/{{source}}",),
        outputs=(f"{DATA}/{{name}}",),
        always=True,
        kept=True,
    ),
    # DVC has no optional stage, so these two always run, and leave empty outputs where they have no work.
    StageKind("pretrain", inputs=(DATA,), outputs=(f"{POLICIES}/{BASE}",), kept=True),
    StageKind(
        "learner",
        inputs=(DATA,),
        outputs=(f"{POLICIES}/{PLAIN}", f"{SCORES}/{PLAIN}/evaluation.json", f"{SCORES}/{PLAIN}/scores.csv"),
        metrics=(f"{SCORES}/{PLAIN}/metrics.json",),
        kept=True,
    ),
    # Sections that may be absent cannot be keys, so the stage above hands the limits on in its folder.
    StageKind(
        "train",
        "methods",
        ("training", "methods.{name}"),
        inputs=(DATA, f"{POLICIES}/{BASE}", f"{POLICIES}/{PLAIN}"),
        outputs=(f"{POLICIES}/{{name}}",),
    ),
    StageKind(
        "evaluate",
        "methods",
        ("evaluation",),
        inputs=(f"{POLICIES}/{{name}}",),
        outputs=(f"{SCORES}/{{name}}/evaluation.json",),
        metrics=(f"{SCORES}/{{name}}/metrics.json",),
        plots=(f"{SCORES}/{{name}}/scores.csv",),
    ),
    StageKind("report", inputs=(POLICIES, SCORES), outputs=(REPORT,), kept=True),
    StageKind("register", keys=("registry",), inputs=(POLICIES, SCORES), always=True),
)


def dvc_yaml() -> str:
    """Return the text of `dvc.yaml`. It loops over `params.yaml`, so one file serves every config."""
    from ruamel.yaml import YAML

    # DVC merges these empty sections with those of params.yaml, which may then leave any out.
    document = {
        "vars": [{kind.each: {} for kind in KINDS if kind.each}],
        "stages": {kind.kind: _dvc_stage(kind) for kind in KINDS},
    }
    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return _HEADER + text.getvalue()


def _dvc_stage(kind: StageKind) -> dict[str, Any]:
    def named(templates: tuple[str, ...], **options: Any) -> list[Any]:
        paths = (template.format(name="${key}", source="${item.source}") for template in templates)
        return [{path: dict(options)} if any(options.values()) else path for path in paths]

    fields = {
        "cmd": f"replaylake stage {kind.kind}{' ${key}' if kind.each else ''}",
        "params": [dict(_ANY_KEY)] if kind.keys is None else named(kind.keys),
        "deps": named(kind.inputs),
        "outs": named(kind.outputs, persist=kind.kept),
        "metrics": named(kind.metrics, persist=kind.kept),
        "plots": named(kind.plots, x="tasks_learned", y="mean_score"),
        "always_changed": kind.always,
    }
    stage = {key: value for key, value in fields.items() if value}
    return {"foreach": f"${{{kind.each}}}", "do": stage} if kind.each else stage
