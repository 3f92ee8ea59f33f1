"""Making a policy a version of a model: once, with its data pinned, its lineage and its card."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from ..core.errors import ReplaylakeError
from ..core.events import note
from ..lake.lineage import transform_inputs
from ..project import Project
from .lineage import LINEAGE_FILE, stored_lineage, trace
from .loading import reading
from .model_card import CARD_FILE, model_card

if TYPE_CHECKING:
    from ..policy import Policy
    from ..tracking.registry import RegisteredVersion
    from ..tracking.runs import Run
    from ..tracking.store import TrackingStore

DECISION_FILE = "decision.json"


@contextmanager
def changing(project: Project, model: str) -> Iterator["TrackingStore"]:
    """One change to a model at a time in this project, since MLflow has no compare-and-swap."""
    lock = FileLock(project.state / f"model-{sha256(ascii(model).encode()).hexdigest()[:16]}.lock")
    with reading(project) as store, lock:
        yield store


def enrol(
    project: Project, run: "Run", model: str, policy: "Policy", folder: Path, tags: Mapping[str, str]
) -> tuple["RegisteredVersion", bool]:
    """The version that holds `policy`, and whether it is new. A rerun completes an interrupted call."""
    from ..tracking import registry
    from ..tracking.model_folder import saved_model

    if policy.spec.divergence:
        raise ReplaylakeError(f"{folder} was not registered, because {policy.spec.divergence}.")
    _pin_datasets(project, model, policy)
    version = known = registry.find_version(run.store, model, policy.fingerprint)
    if version is None:
        lineage = trace(project, run.store, policy, folder, run.id)
        registry.attach(run.store, run.id, LINEAGE_FILE, lineage.model_dump_json(indent=2))
        own = {
            "fingerprint": policy.fingerprint,
            "learner": policy.spec.learner,
            "seed": str(policy.spec.seed),
            "trained_on": json.dumps(policy.spec.trained_on),
        } | ({"parent": lineage.parent} if lineage.parent else {})
        with saved_model(policy) as saved:
            version = registry.add_version(run, model, saved, own | dict(tags))
    if "card" not in version.tags:
        write_card(project, run.store, version, policy)
    return version, known is None


def stored_decision(store: "TrackingStore", version: "RegisteredVersion") -> dict[str, Any] | None:
    from ..tracking.registry import attachment

    if (text := attachment(store, version, DECISION_FILE)) is None:
        return None
    try:
        return dict(json.loads(text)["decision"])
    except (ValueError, KeyError, TypeError):
        raise ReplaylakeError(f"{DECISION_FILE} of {version.uri} is damaged.") from None


def draw_card(
    project: Project, store: "TrackingStore", version: "RegisteredVersion", policy: "Policy"
) -> str:
    return model_card(
        version, policy, stored_lineage(project, store, version), stored_decision(store, version)
    )


def write_card(
    project: Project, store: "TrackingStore", version: "RegisteredVersion", policy: "Policy"
) -> None:
    from ..tracking import registry

    card = draw_card(project, store, version, policy)
    if version.run_id:
        registry.attach(store, version.run_id, CARD_FILE, card)
    registry.describe(store, version, card)
    registry.set_tags(store, version, {"card": CARD_FILE})


def _pin_datasets(project: Project, model: str, policy: "Policy") -> None:
    """Before the version exists, so that `gc` can never take a registered model's data."""
    lake, holder = project.lake, f"model {model} {policy.fingerprint[:12]}"
    for ref in policy.spec.trained_on:
        try:
            dataset = lake.open(ref)
        except ReplaylakeError:
            note(f"{ref} is not in this lake, so it is not pinned.")
        else:
            for needed in (dataset, *transform_inputs(lake, dataset)):
                lake.pin(needed, holder)
