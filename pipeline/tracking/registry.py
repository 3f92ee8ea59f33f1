"""MLflow's model registry: versions, the files that go with one, and their aliases.

MLflow keeps no history of an alias and has no transactions. So the tag `reign` numbers the champions in their
order, and the writes of each move are ordered so that repeating an interrupted one completes it.
"""

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from ..core.errors import ConfigError, suggest
from ..core.secrets import redact
from .outbox import artifact_error, first_line, using_artifacts
from .runs import Run
from .store import TrackingStore

CHAMPION, CHALLENGER = "champion", "challenger"
INCUMBENT, ROLLOUT = "incumbent", "rollout"  # the controller that wrote the logs; a version on trial
POLICY_PATH = "data/policy"  # inside a logged model
FORMAT = "1"  # of a version's tags; the first release wrote none

_MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/@]+)|/(?P<version>\d+|latest))")
_LONGEST_DESCRIPTION = 4900  # MLflow's column holds 5,000 characters
_LONGEST_REASON = 2000
_NO_SUCH_MODEL = ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND", "INVALID_PARAMETER_VALUE")


@dataclass(frozen=True)
class RegisteredVersion:
    """One version of a registered model, with its aliases and tags as they were when it was read."""

    model: str
    version: int
    aliases: list[str]
    run_id: str | None
    tags: Mapping[str, str]

    @property
    def uri(self) -> str:
        return f"models:/{self.model}/{self.version}"

    @property
    def fingerprint(self) -> str | None:
        return self.tags.get("fingerprint")

    @property
    def score(self) -> float | None:
        return float(self.tags["score"]) if "score" in self.tags else None

    @property
    def trained_on(self) -> list[str]:
        return json.loads(self.tags.get("trained_on", "[]"))

    @property
    def rolled_back(self) -> bool:
        return "rolled_back_at" in self.tags

    @property
    def units(self) -> list[str]:
        """The units that it was last rolled out to."""
        return json.loads(self.tags.get("units", "[]"))


def list_versions(store: TrackingStore, model: str | None = None) -> list[RegisteredVersion]:
    """Return the versions of one model or of all, oldest first. An unknown model has none."""
    if model is None:
        names = [found.name for found in _all_pages(store.client.search_registered_models)]
        return [version for name in names for version in list_versions(store, name)]
    try:
        registered = store.client.get_registered_model(model)  # a search's results may lack the aliases
    except MlflowException as error:
        if error.error_code not in _NO_SUCH_MODEL:
            raise
        return []
    stored = _all_pages(partial(store.client.search_model_versions, f"name = {registered.name!r}"))
    return sorted((_version(store, registered, each) for each in stored), key=lambda found: found.version)


def known_versions(store: TrackingStore, model: str) -> list[RegisteredVersion]:
    """Return a model's versions, oldest first, and refuse a name that has none."""
    if not (versions := list_versions(store, model)):
        names = {found.name for found in store.client.search_registered_models()} - {model}  # one page
        raise ConfigError(f"Unknown model {model!r}. {suggest(model, names)}")
    return versions


def find_version(store: TrackingStore, model: str, fingerprint: str) -> RegisteredVersion | None:
    """Return the version of `model` that holds the policy with this fingerprint, if there is one."""
    return next((found for found in list_versions(store, model) if found.fingerprint == fingerprint), None)


def find_in_any_model(store: TrackingStore, fingerprint: str) -> RegisteredVersion | None:
    """Return a version of any model that holds this policy, if the registry can search by tag and has one."""
    try:
        found = store.client.search_model_versions(f"tags.fingerprint = {fingerprint!r}", max_results=1)
    except MlflowException as error:
        if error.error_code != "INVALID_PARAMETER_VALUE":
            raise
        return None
    return find_version(store, found[0].name, fingerprint) if found else None


def resolve(store: TrackingStore, uri: str) -> RegisteredVersion:
    """Return the version that a `models:/` URI names."""
    if not (parts := _MODEL_URI.fullmatch(uri)):
        raise ConfigError(f"{uri!r} is neither models:/NAME@ALIAS nor models:/NAME/VERSION.")
    name, alias, number = parts.groups()
    versions = known_versions(store, name)
    if alias is not None:
        holders = {held: version for version in versions for held in version.aliases}
        if alias not in holders:
            raise ConfigError(f"The model {name!r} has no alias {alias!r}. {suggest(alias, holders)}")
        return holders[alias]
    numbered = {str(version.version): version for version in versions}
    if number != "latest" and number not in numbered:
        raise ConfigError(f"The model {name!r} has no version {number}. {suggest(number, numbered)}")
    return numbered.get(number, versions[-1])


def add_version(run: Run, model: str, saved_model: Path, tags: Mapping[str, str]) -> RegisteredVersion:
    """Register a model folder. Its files are uploaded first, so a version that exists is whole."""
    client = run.store.client
    with using_artifacts(client, run.id):
        client.log_artifacts(run.id, str(saved_model), "model")
    try:
        client.create_registered_model(model)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    source = f"{client.get_run(run.id).info.artifact_uri}/model"
    added = client.create_model_version(model, source, run.id, tags={**tags, "format": FORMAT})
    first = find_version(run.store, model, tags["fingerprint"])
    assert first is not None
    if first.version != int(added.version):  # another machine added the same policy meanwhile
        client.delete_model_version(model, added.version)
    else:  # for a server's answers
        attach(run.store, run.id, "model/data/version", str(first.version))
    return first


def set_tags(store: TrackingStore, version: RegisteredVersion, tags: Mapping[str, str]) -> None:
    """Set tags on a version."""
    for key, value in tags.items():
        store.client.set_model_version_tag(version.model, str(version.version), key, value)


def describe(store: TrackingStore, version: RegisteredVersion, markdown: str) -> None:
    """Show as many whole lines as fit on the version's page in MLflow."""
    if len(markdown) > _LONGEST_DESCRIPTION:
        markdown = markdown[:_LONGEST_DESCRIPTION].rpartition("\n")[0] + "\n\nThe run's card.md has the rest."
    store.client.update_model_version(version.model, str(version.version), markdown)


def attach(store: TrackingStore, run_id: str, name: str, text: str) -> None:
    """Store `text` as a file of the run."""
    with using_artifacts(store.client, run_id):
        store.client.log_text(run_id, text, name)


def attachment(store: TrackingStore, version: RegisteredVersion, name: str) -> str | None:
    """Return a text file of the run that registered this version, if it has one of that name."""
    if not version.run_id:
        return None
    with tempfile.TemporaryDirectory() as folder, using_artifacts(store.client, version.run_id):
        if name not in {file.path for file in store.client.list_artifacts(version.run_id)}:
            return None
        return Path(store.client.download_artifacts(version.run_id, name, folder)).read_text("utf-8")


def run_params_and_tags(store: TrackingStore, run_id: str | None) -> dict[str, str] | None:
    """Return a run's params and tags, or None if this store does not have it."""
    if not run_id:
        return None
    try:
        data = store.client.get_run(run_id).data
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return data.params | data.tags


@contextmanager
def downloaded_policy(store: TrackingStore, uri: str) -> Iterator[Path]:
    """Yield a temporary copy of the policy folder of a `models:/` URI. The model's loader is never run."""
    version = resolve(store, uri)
    source = store.client.get_model_version_download_uri(version.model, str(version.version))
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = download_artifacts(f"{source}/{POLICY_PATH}", dst_path=folder, tracking_uri=store.uri)
        except (MlflowException, OSError) as error:
            raise ConfigError(
                f"{uri} holds no policy that can be read at {redact(source)}: {first_line(error)}"
            ) from None
        except Exception as error:  # each cloud's library has errors of its own
            raise artifact_error(source, error) from None
        yield Path(path)


def with_alias(versions: Sequence[RegisteredVersion], alias: str) -> RegisteredVersion | None:
    """Return the version that has this alias, if any does."""
    return next((version for version in versions if alias in version.aliases), None)


def set_challenger(store: TrackingStore, version: RegisteredVersion) -> None:
    """Make `version` the challenger, unless it is the champion."""
    if CHAMPION not in version.aliases:
        _set_alias(store, CHALLENGER, version)


def set_incumbent(store: TrackingStore, version: RegisteredVersion) -> None:
    """Make `version` the incumbent."""
    _set_alias(store, INCUMBENT, version)


def set_rollout(store: TrackingStore, version: RegisteredVersion, units: Sequence[str], reason: str) -> None:
    """Give `version` these units, in place of any other roll-out."""
    set_tags(store, version, {"units": json.dumps(list(units))} | _event_tags("rolled_out", reason))
    _set_alias(store, ROLLOUT, version)


def end_rollout(store: TrackingStore, version: RegisteredVersion, reason: str) -> None:
    """Mark the version on trial as rolled back, and return its units to the champion."""
    set_tags(store, version, _event_tags("rolled_back", reason))
    _drop_aliases(store, version, CHALLENGER, ROLLOUT)


def set_champion(store: TrackingStore, version: RegisteredVersion, reason: str) -> None:
    """Make `version` the champion. It is then no challenger, not on trial, and not marked as rolled back."""
    versions = list_versions(store, version.model)
    if (outgoing := with_alias(versions, CHAMPION)) is None or outgoing.version != version.version:
        if outgoing:  # it may have been made champion by hand, in MLflow
            _number_last(store, outgoing)
        _set_alias(store, CHAMPION, version)
    if _number_last(store, version) or "promoted_at" not in version.tags:
        set_tags(store, version, _event_tags("promoted", reason))
    for key in ("rolled_back_because", "rolled_back_at"):
        if key in version.tags:
            store.client.delete_model_version_tag(version.model, str(version.version), key)
    _drop_aliases(store, version, CHALLENGER, ROLLOUT)


def previous_champion(versions: Sequence[RegisteredVersion]) -> RegisteredVersion | None:
    """Return the latest earlier champion that was not rolled back itself."""
    earlier = (
        v
        for v in versions
        if _champion_number(v) is not None and CHAMPION not in v.aliases and not v.rolled_back
    )
    return max(earlier, key=lambda version: (_champion_number(version), version.version), default=None)


def roll_back(
    store: TrackingStore, champion: RegisteredVersion, restored: RegisteredVersion, reason: str
) -> None:
    """Mark `champion` as rolled back, and make `restored` the champion.

    The alias moves last. Until then a rerun finds the same champion, and cannot go back twice.
    """
    set_tags(store, champion, _event_tags("rolled_back", reason))
    _drop_aliases(store, champion, CHALLENGER)
    _number_last(store, restored)
    _set_alias(store, CHAMPION, restored)


def _champion_number(version: RegisteredVersion) -> int | None:
    """Return its place among the champions. Every version without the tag `format` was one, unnumbered."""
    if "reign" in version.tags:
        return int(version.tags["reign"])
    return 0 if version.fingerprint and "format" not in version.tags else None


def _number_last(store: TrackingStore, version: RegisteredVersion) -> bool:
    """Number `version` as the latest champion. Return False if it is that already."""
    numbers = {found.version: _champion_number(found) or 0 for found in list_versions(store, version.model)}
    last = max(numbers.values())
    if last and numbers[version.version] == last:
        return False
    set_tags(store, version, {"reign": str(last + 1)})
    return True


def _set_alias(store: TrackingStore, alias: str, version: RegisteredVersion) -> None:
    store.client.set_registered_model_alias(version.model, alias, str(version.version))


def _drop_aliases(store: TrackingStore, version: RegisteredVersion, *aliases: str) -> None:
    for alias in aliases:
        if alias in version.aliases:
            store.client.delete_registered_model_alias(version.model, alias)


def _event_tags(name: str, reason: str) -> dict[str, str]:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return {f"{name}_because": reason[:_LONGEST_REASON], f"{name}_at": now}


def _version(store: TrackingStore, model: RegisteredModel, stored: ModelVersion) -> RegisteredVersion:
    if not isinstance(stored.tags, Mapping):  # Unity Catalog's search results have no tags
        stored = store.client.get_model_version(model.name, stored.version)
    number = int(stored.version)
    aliases = sorted(alias for alias, at in model.aliases.items() if int(at) == number)
    return RegisteredVersion(model.name, number, aliases, stored.run_id or None, stored.tags)


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))
