"""The commands on the model registry."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter
from rich.filesize import decimal

from ..core.errors import ConfigError
from ..project import Project
from ..registry.loading import open_policy, reading
from .options import Sets, parse_pairs
from .output import Output, fields, short, showing_events, table

if TYPE_CHECKING:
    from ..policy import Policy
    from ..registry.lineage import DatasetLineage
    from ..tracking.registry import RegisteredVersion

app = App(name="model", help="List, promote, roll back, trace and export registered models.")

Model = Annotated[
    str, Parameter(help="A model's name, for its champion; NAME@ALIAS; NAME/VERSION; or a URI.")
]
Reason = Annotated[str, Parameter(help="Why; it is kept with the version.", show_default=False)]

_LONGEST_VALUE = 60
_HISTORY = ("verdict", "promoted_at", "promoted_because", "rolled_back_at", "rolled_back_because")


@app.command(name="ls")
def list_models(model: str | None = None) -> Output:
    """List registered versions, with their aliases, verdicts and data.

    Args:
        model: Only this model's.
    """
    from ..tracking.registry import known_versions, list_versions

    with reading(Project.current()) as store:
        versions = list_versions(store) if model is None else known_versions(store, model)
    rows = [
        (v.model, v.version, ", ".join(v.aliases), _status(v), v.tags.get("learner"), v.score, _data(v))
        for v in versions
    ]
    text = table(["model", "version", "aliases", "status", "learner", "score", "trained on"], rows)
    return Output({"models": list(map(_record, versions))}, text if versions else "No model is registered.")


@app.command
def register(policy: Path, model: str) -> Output:
    """Add a policy as the challenger. The champion stays, and a policy is only ever one version.

    Args:
        policy: Its folder.
        model: The model's name.
    """
    from ..registry.promote import register_challenger

    with showing_events():
        version = register_challenger(Project.current(), model, policy)
    uri = f"models:/{model}/{version}"
    return Output(
        {"model": model, "version": version, "uri": uri}, f"Registered as {uri}.", then=["gate", model]
    )


@app.command
def promote(model: str, number: int | None = None, *, reason: Reason = "") -> Output:
    """Make a version the champion, whatever the gate said of it.

    Args:
        model: A model's name, for its challenger; NAME@ALIAS; NAME/VERSION; or a URI.
        number: The version, after a model's name.
    """
    from ..registry import promote as releasing
    from ..tracking.registry import resolve

    project = Project.current()
    if not _is_name(model):
        if number is not None:
            raise ConfigError(f"{model} names a version already, so {number} is one too many.")
        with reading(project) as store:
            found = resolve(store, _uri(model))
        model, number = found.model, found.version
    move = releasing.promote(project, model, number, reason or "promoted by hand")
    before = "" if move.previous in (None, move.version) else f", after version {move.previous}"
    return Output(asdict(move), f"Version {move.version} is the champion of {model}{before}.")


@app.command
def rollout(
    model: str,
    number: int | None = None,
    *,
    units: Annotated[list[str], Parameter(negative=(), consume_multiple=True)],
    reason: Reason = "",
) -> Output:
    """Try a version on some units first. `promote` then gives it to all, and `rollback` ends the trial.

    Args:
        model: The model's name.
        number: The version. By default the one on trial, or else the challenger.
        units: Their names, as in the logs and in a request's param `unit`.
    """
    from ..registry import promote as releasing

    names = [name.strip() for given in units for name in given.split(",")]
    version = releasing.roll_out(Project.current(), model, number, names, reason or "rolled out by hand")
    text = f"Version {version} of {model} is on trial on {', '.join(names)}."
    return Output({"model": model, "version": version, "units": names}, text, then=["monitor", model])


@app.command
def rollback(model: str, *, to: Literal["previous", "incumbent"] = "previous", reason: Reason = "") -> Output:
    """End a roll-out, or else restore the previous champion. The gate never promotes what gave way again.

    Args:
        model: The model's name.
        to: The previous champion, which after the first is the incumbent; or the incumbent at once.
    """
    from ..registry import promote as releasing

    name = model.removeprefix("models:/").removesuffix("@champion")
    move = releasing.rollback(
        Project.current(), name, reason or "rolled back by hand", to_incumbent=to == "incumbent"
    )
    now = (
        f"Version {move.version} is the champion of {name} again"
        if move.version
        else f"{name} has no champion"
    )
    return Output(asdict(move), f"{now}; {move.previous} is rolled back.")


@app.command
def incumbent(
    model: str, *, data: str | None = None, pid: Path | None = None, policy: Path | None = None
) -> Output:
    """Register the controller that wrote the logs. Challengers must beat it, and `rollback` can return to it.

    Args:
        model: The model's name.
        data: Its logs. Without --pid, the controller is cloned from them, as a PID if one explains them.
        pid: A YAML file with its gains, as the section `incumbent` of params.yaml has them.
        policy: The folder of a policy that is the incumbent already, in place of --data.
    """
    from ..core.settings import read_yaml
    from ..policy.config import PID, Limits
    from ..registry import promote as releasing
    from ..workflows.incumbent import register_incumbent

    project = Project.current()
    with showing_events():
        if policy and not (data or pid):
            version = releasing.register_incumbent(project, model, policy)
        elif data and not policy:
            declared = PID.parse(read_yaml(pid), str(pid)) if pid else None
            version = register_incumbent(project, model, declared or "clone", data, Limits())
        else:
            raise ConfigError("Give the incumbent's logs with --data, or else its folder with --policy.")
    uri = f"models:/{model}/{version}"
    return Output({"model": model, "version": version, "uri": uri}, f"The incumbent of {model} is {uri}.")


@app.command
def lineage(model: Model) -> Output:
    """Trace a version back to its config, commit, dataset versions, source files and ancestors."""
    from ..registry.lineage import ancestors, stored_lineage
    from ..registry.register import stored_decision
    from ..tracking.registry import resolve

    with reading(project := Project.current()) as store:
        version = resolve(store, _uri(model))
        traced, decision = stored_lineage(project, store, version), stored_decision(store, version)
        parents = [{"fingerprint": at, "uri": found and found.uri} for at, found in ancestors(store, version)]
    facts = {"version": version.uri, "aliases": ", ".join(version.aliases) or None}
    facts |= {key.replace("_", " "): version.tags[key] for key in _HISTORY if key in version.tags}
    facts |= {
        "commit": traced.commit,
        "training run": traced.training_run,
        "ancestors": ", ".join(str(parent["uri"] or parent["fingerprint"]) for parent in parents) or None,
        "config": " ".join(_config_pairs(traced.config)),
    }
    data = _record(version) | traced.model_dump(mode="json", exclude={"format", "parent"})
    data |= {"ancestors": parents, "decision": decision}
    fingerprint = f"Fingerprint: {traced.fingerprint}"  # too wide for the table, at 80 columns
    datasets = (line for dataset in traced.datasets for line in _dataset(dataset))
    return Output(data, fields(facts), fingerprint, *datasets)


@app.command
def card(model: Model) -> Output:
    """Print a version's model card, as Markdown."""
    from ..registry.register import draw_card
    from ..tracking.registry import resolve

    with reading(project := Project.current()) as store:
        version = resolve(store, _uri(model))
        text = draw_card(project, store, version, open_policy(project, version.uri))
    return Output({"model": version.model, "version": version.version, "card": text}, text.rstrip())


@app.command
def memory(policy: str) -> Output:
    """Show what a continual policy's replay memory holds of each task.

    Args:
        policy: Its folder, a models:/ URI, or a model's name, for its champion.
    """
    from ..registry.export import memory_contents

    held = memory_contents(_opened(policy))
    rows = ((t.task, t.steps, decimal(t.bytes), t.source_episodes, t.median_step) for t in held)
    source = policy if Path(policy).exists() else _uri(policy)
    return Output(
        {"tasks": list(map(asdict, held))},
        table(["task", "steps", "size", "from episodes", "median step"], rows),
        then=["dataset", "from-memory", source, "--into", "memory"],
    )


@app.command
def export(
    policy: str,
    *,
    out: Path,
    onnx: bool = True,
    task: str | None = None,
    target: float | None = None,
    sets: Sets = None,
) -> Output:
    """Write a policy for another machine: its folder without the replay memory, and ONNX models.

    Args:
        policy: Its folder, a models:/ URI, or a model's name, for its champion.
        out: The folder to write. A name that ends in .onnx gets just the ONNX model.
        onnx: Write an ONNX model per task, with the scalers inside. Needs the extra `onnx`.
        task: Only this task's ONNX model: a dataset's name, or an index.
        target: The return that a Decision Transformer's ONNX model aims for; by default its data's best.
        sets: KEY=VALUE for a setting of how it acts, such as guidance=3. Repeat it for more.
    """
    from ..registry.export import export_policy

    loaded = _opened(policy)
    if settings := parse_pairs(sets, "--set"):
        loaded = loaded.adjusted(**settings)
    is_index = task and task.isdecimal() and all(task != known.name for known in loaded.spec.tasks)
    shipped = export_policy(
        loaded, out, onnx=onnx, task=int(task) if task and is_index else task, target=target
    )
    lines = (f"  {name}: {path.name}" for name, path in shipped.onnx.items())
    return Output(asdict(shipped), f"Wrote {short(shipped.path)}.", *lines)


def _opened(policy: str) -> "Policy":
    is_registered = _is_name(policy.partition("@")[0]) and not Path(policy).exists()
    return open_policy(Project.current(), _uri(policy) if is_registered else policy)


def _is_name(model: str) -> bool:
    return not {"/", "@"} & set(model)


def _uri(model: str) -> str:
    return f"models:/{model}@champion" if _is_name(model) else f"models:/{model.removeprefix('models:/')}"


def _record(version: "RegisteredVersion") -> dict[str, Any]:
    return {
        "model": version.model,
        "version": version.version,
        "aliases": version.aliases,
        "learner": version.tags.get("learner"),
        "score": version.score,
        "trained_on": version.trained_on,
        "fingerprint": version.fingerprint,
        "rolled_back": version.rolled_back,
    } | {key: version.tags.get(key) for key in _HISTORY}


def _status(version: "RegisteredVersion") -> str | None:
    if version.rolled_back:
        return "rolled back"
    return "promoted" if "promoted_at" in version.tags else version.tags.get("verdict")


def _data(version: "RegisteredVersion") -> str:
    """The latest version of each dataset: a policy that is warm-started nightly has hundreds."""
    latest = dict(ref.partition("@")[::2] for ref in version.trained_on)
    return ", ".join(f"{name}@{at[:8]}" for name, at in latest.items())


def _config_pairs(config: Mapping[str, Any]) -> Iterator[str]:
    """What was asked of the training. What it made of that, such as a PID's gains, is left to `--json`."""
    network, settings = config["network"], config.get("settings", {})
    asked = {key: value for key, value in config.items() if not isinstance(value, dict | bool)}
    asked |= {"kind": network["kind"], **network.get("settings", {}), **settings}
    return _pairs({key: value for key, value in asked.items() if key not in ("base", "incumbent", "why")})


def _pairs(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """As `--set` takes them. A long value is cut short, since `--json` has it whole."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _pairs(value, f"{prefix}{key}.")
        elif value is not None:
            text = (
                value
                if isinstance(value, str)
                else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            )
            yield f"{prefix}{key}={text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '...'}"


def _dataset(data: "DatasetLineage") -> Iterator[str]:
    size = f"{data.episodes:,} episodes, {data.steps:,} steps" if data.episodes else "it was not in the lake"
    yield f"\n{data.ref}: {size}"
    for step in data.made_by:
        yield f"  {step.operation} -> {step.ref} {' '.join(_pairs(step.details))}"
    for kind, counts in (("marked", data.made_up), ("file", data.sources), ("behaviour", data.behaviours)):
        yield from (f"  {kind} {name}: {count:,} episodes" for name, count in counts.items())
