"""`dvc.yaml`, generated from the plan. It loops over `params.yaml`, so one file serves every config."""

import io
from typing import Any

from ruamel.yaml import YAML

from ..workflows.plan import STEPS, Step

_HEADER = "# Written by `replaylake init`. Tasks and methods are set in params.yaml, not here.\n"


def dvc_yaml() -> str:
    # DVC merges these empty sections with those of params.yaml, which may then leave any out.
    document = {
        "vars": [{"imports": {}, "collect": {}, "transforms": {}}],
        "stages": {step.kind: _stage(step) for step in STEPS},
    }
    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return _HEADER + text.getvalue()


def _stage(step: Step) -> dict[str, Any]:
    def named(templates: tuple[str, ...]) -> list[str]:
        return [template.format(name="${key}", source="${item.source}") for template in templates]

    fields = {
        "cmd": f"replaylake stage {step.kind}{' ${key}' if step.each else ''}",
        "params": named(step.keys),
        "deps": named(step.inputs),
        "outs": [{path: {"persist": True}} if step.kept else path for path in named(step.outputs)],
        "metrics": named(step.metrics),
        "plots": [{path: {"x": "tasks_learned", "y": "mean_score"}} for path in named(step.plots)],
        "always_changed": step.always,
    }
    stage = {key: value for key, value in fields.items() if value}
    return {"foreach": f"${{{step.each}}}", "do": stage} if step.each else stage
