"""`d4rl:NAME` and `minari:ID`: fetched once into a cache, and resumed where a connection drops."""

import json
import os
import re
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from filelock import FileLock

from ..core.errors import ConfigError, DataError, suggest
from ..core.files import sync
from . import d4rl_catalogue
from .base import Source
from .errors import MalformedError, errors_at

OnProgress = Callable[[str, int, int | None], None]

_D4RL_URL = "http://rail.eecs.berkeley.edu/datasets/offline_rl"
_MINARI_URL = "https://huggingface.co/datasets/farama-minari"
_ATTEMPTS = 5
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 20


def is_remote(name: str) -> bool:
    return name.startswith(("d4rl:", "minari:"))


def download(name: str, cache: Path, on_progress: OnProgress) -> Source:
    kind, _, dataset_id = name.partition(":")
    fetch_dataset = _d4rl if kind == "d4rl" else _minari
    return Source(fetch_dataset(dataset_id, cache / kind, on_progress), name)


def _d4rl(name: str, cache: Path, on_progress: OnProgress) -> Path:
    if name not in d4rl_catalogue.FILES:
        raise ConfigError(f"Unknown D4RL dataset {name!r}. {suggest(name, d4rl_catalogue.FILES)}")
    file = d4rl_catalogue.FILES[name]
    _fetch(f"{_base_url('REPLAYLAKE_D4RL_URL', _D4RL_URL)}/{quote(file)}", cache / file, on_progress)
    return cache / file


def _minari(dataset_id: str, cache: Path, on_progress: OnProgress) -> Path:
    if not re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", dataset_id, re.ASCII):
        raise ConfigError(f"{dataset_id!r} is not a Minari id, which looks like mujoco/hopper/medium-v0.")
    repository, *inside = dataset_id.split("/")
    base = _base_url("REPLAYLAKE_MINARI_URL", _MINARI_URL)
    url, data = "/".join([base, repository, "resolve/main", *inside, "data"]), cache / dataset_id / "data"
    _fetch(f"{url}/metadata.json", data / "metadata.json", on_progress)
    with errors_at(str(data / "metadata.json")):
        metadata = json.loads((data / "metadata.json").read_bytes())
        kind, episodes = metadata.get("data_format", "hdf5"), int(metadata["total_episodes"])
        if kind not in ("hdf5", "arrow", "parquet"):
            raise MalformedError(f"the storage {kind!r} is unknown.")
    if kind == "hdf5":
        _fetch(f"{url}/main_data.hdf5", data / "main_data.hdf5", on_progress)
        return data.parent
    for episode in range(episodes):
        for file in (f"{episode}/part-0.{kind}", f"{episode}/metadata.json"):
            _fetch(f"{url}/{file}", data / file, lambda *_: None)
        on_progress("Downloading episodes", episode + 1, episodes)
    return data.parent


def _base_url(variable: str, default: str) -> str:
    url = (os.environ.get(variable) or default).rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise ConfigError(f"{variable} must be an http or https address, not {url!r}.")
    return url


def _fetch(url: str, target: Path, on_progress: OnProgress) -> None:
    """`target` exists only once it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        for attempts_left in reversed(range(_ATTEMPTS)):
            if target.exists():
                return
            try:
                _continue_download(url, target, on_progress)
            except (OSError, HTTPException) as error:
                is_refusal = isinstance(error, HTTPError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR
                if is_refusal or not attempts_left:
                    raise DataError(
                        f"Cannot download {url}: {error}. The same command carries on from here."
                    ) from None


def _continue_download(url: str, target: Path, on_progress: OnProgress) -> None:
    part, version = (target.with_name(f".{target.name}.{end}") for end in ("part", "version"))
    with _request(url, part, version) as response:
        if response.headers.get_content_type() == "text/html":
            raise DataError(f"Cannot download {url}: the server sent a web page in place of the data.")
        with part.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
            version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "", "utf-8")
            total = None if response.length is None else file.tell() + response.length
            while chunk := response.read1(_CHUNK_BYTES):
                file.write(chunk)
                on_progress(f"Downloading {target.name}", file.tell(), total)
    if total is not None and (size := part.stat().st_size) != total:
        raise ConnectionError(f"the connection closed after {size:,} of {total:,} bytes")
    sync(part)
    part.replace(target)
    version.unlink()


def _request(url: str, part: Path, version: Path) -> HTTPResponse:
    """Asks for the rest. With If-Range, a server whose file has changed sends all of it instead."""
    headers = {}
    if part.exists() and version.exists():
        headers["Range"] = f"bytes={part.stat().st_size}-"
        if known_version := version.read_text("utf-8"):
            headers["If-Range"] = known_version
    try:
        return urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if not headers or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        return urlopen(url, timeout=_TIMEOUT_SECONDS)
