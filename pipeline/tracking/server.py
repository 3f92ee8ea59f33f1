"""MLflow's scoring server, over a model that follows its aliases. It runs no code from the registry."""

import socket
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import uvicorn
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.pyfunc import PyFuncModel, scoring_server
from mlflow.types import ParamSchema, ParamSpec

from ..core.errors import ConfigError, suggest
from ..core.events import listener, listening, note
from ..core.secrets import redact
from ..policy import Policy
from . import registry
from .model_folder import PARAMS
from .outbox import first_line
from .pyfunc import ServedPolicy
from .store import TrackingStore, explaining_outages


class _Assignment(NamedTuple):
    """It is replaced whole, so that a request never sees half of a move."""

    usual: ServedPolicy | None
    on_trial: ServedPolicy | None
    units: frozenset[str]


class FollowedModel:
    """Answers with the version that has an alias now. A unit of a roll-out gets the version on trial."""

    def __init__(self, store: TrackingStore, model: str, alias: str, poll: float) -> None:
        if not 0.05 <= poll <= 86_400:
            raise ConfigError(f"--poll takes from 0.05 to 86,400 seconds, got {poll:g}.")
        self._store, self.model, self._alias, self._poll = store, model, alias, poll
        self._assignment = _Assignment(None, None, frozenset())
        with explaining_outages():
            self.refresh()

    def predict(self, observations: Any, params: dict[str, Any] | None = None) -> Any:
        """Answer as a registered model does. The param `unit` names the unit that asks."""
        usual, on_trial, units = self._assignment
        if (served := on_trial if (params or {}).get("unit") in units else usual) is None:
            raise MlflowException(f"The model {self.model!r} has no version for this unit.", BAD_REQUEST)
        return served.predict(observations, params)

    def refresh(self) -> None:
        """Load the versions that the aliases have moved to. Until there is a champion, the incumbent is."""
        versions = registry.known_versions(self._store, self.model)
        usual, on_trial = registry.with_alias(versions, self._alias), None
        if self._alias == registry.CHAMPION:
            usual = usual or registry.with_alias(versions, registry.INCUMBENT)
            on_trial = registry.with_alias(versions, registry.ROLLOUT)
        if not (usual or on_trial or any(self._assignment)):
            aliases = {alias for version in versions for alias in version.aliases}
            raise ConfigError(
                f"The model {self.model!r} has no alias {self._alias!r}. {suggest(self._alias, aliases)}"
            )
        if not usual and self._alias != registry.CHAMPION:
            return  # such as `challenger`, which its promotion takes away
        units = frozenset(on_trial.units if on_trial else ())
        if (moved := _Assignment(self._served(usual), self._served(on_trial), units)) != self._assignment:
            self._assignment = moved
            trial = f", and version {on_trial.version} to {', '.join(on_trial.units)}" if on_trial else ""
            note(f"Serving {f'version {usual.version}' if usual else 'nothing'}{trial}")

    def follow(self, stop: threading.Event) -> None:
        """Refresh until stopped. Whatever goes wrong meanwhile, the plant keeps the version that it has."""
        last_fault = None
        while not stop.wait(self._poll):
            try:
                self.refresh()
                last_fault = None
            except Exception as error:
                if (fault := redact(first_line(error))) != last_fault:
                    note(f"The registry cannot be followed, so the versions stay as they are: {fault}")
                last_fault = fault

    def _served(self, version: registry.RegisteredVersion | None) -> ServedPolicy | None:
        if version is None:
            return None
        for loaded in self._assignment[:2]:
            if loaded and loaded.version == version.version:
                return loaded
        with registry.downloaded_policy(self._store, version.uri) as folder:
            return ServedPolicy(Policy.load(folder), version.version)


def listen(host: str, port: int) -> socket.socket:
    """Open the server's socket, before anything slow is loaded."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another with --port."
        ) from None


def run_server(model: FollowedModel, socket_: socket.socket) -> None:
    """Answer requests until interrupted."""
    signature = ModelSignature(params=ParamSchema([*PARAMS, ParamSpec("unit", "string", None)]))
    app = scoring_server.init(PyFuncModel(Model(signature=signature), model))
    stop, tell = threading.Event(), listener()

    def follow() -> None:
        with listening(tell):
            model.follow(stop)

    threading.Thread(target=follow, daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket_])
    finally:
        stop.set()
