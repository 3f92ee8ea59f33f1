"""Joining a Ray cluster, or starting a temporary one that contacts no other machine."""

import logging
import os
import secrets
import signal
import site
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..core.errors import ReplaylakeError
from ..core.parallel import cores
from ..core.secrets import redact

# Ray's switch for a cluster that stays on one machine. Without it, Ray binds to every interface and finds
# its own address by routing to a public one. It is read as Ray is imported.
ONE_MACHINE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def is_loopback(address: str) -> bool:
    """Tell whether a host, address or URL means this machine alone."""
    host = urlsplit(address if "//" in address else f"//{address}").hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def cluster_address() -> str | None:
    """Return the address of the cluster that the user named, if any."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def private_head_environment(home: Path) -> dict[str, str]:
    """Return the variables for starting a cluster that contacts no other machine.

    Even with usage statistics and the dashboard off, a head node asks the clouds' metadata services where it
    is, unless its home folder holds a cluster config. So it gets a home of its own, with an empty one.
    """
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return ONE_MACHINE | {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none",  # a head also reports that its reports are off
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }


@contextmanager
def connected(state: Path) -> Iterator[dict[str, str]]:
    """Join the cluster at `RAY_ADDRESS`, or start a temporary one. Yield the variables that jobs must set."""
    address = cluster_address()
    own = ONE_MACHINE if address is None or is_loopback(address) else {}
    with _environment({"RAY_USAGE_STATS_ENABLED": "0"} | own):
        import ray

        if ray.is_initialized():  # by the caller, who then also ends it
            yield {}
            return
        from ray._private import ray_constants

        spans_machines = ray_constants.ENABLE_RAY_CLUSTER
        if own:  # Prefect's plug-ins may have imported Ray before the variable was set
            ray_constants.ENABLE_RAY_CLUSTER = False
        try:
            with _keeping_sigterm():
                variables = _join(address) if address else _start(state / "ray")
            yield variables
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = spans_machines


def _join(address: str) -> dict[str, str]:
    import ray

    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            place = urlsplit(address if "//" in address else f"//{address}")
            socket.create_connection((place.hostname or "", place.port or 6379), timeout=20).close()
        ray.init(address, **_QUIET)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ReplaylakeError(
            redact(f"Cannot join the Ray cluster at {address} (RAY_ADDRESS): {str(error).rstrip('.')}.")
        ) from None
    return {}


def _start(home: Path) -> dict[str, str]:
    import ray

    real_home = {name: str(Path.home()) for name in ("HOME", "USERPROFILE")}
    with _environment(private_head_environment(home)):
        try:
            # TPUs go unused, and Ray would ask a metadata service about any that it found.
            ray.init("local", num_cpus=cores(), resources={"TPU": 0}, include_dashboard=False, **_QUIET)
        except Exception as error:  # Ray raises the bare class
            raise ReplaylakeError(f"A temporary Ray cluster did not start: {error}") from error
    return real_home


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray puts in a handler of its own, which exits without a word."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        with suppress(ValueError, TypeError):  # not the main thread, or not a handler of Python's
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
