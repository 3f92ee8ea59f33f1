"""`d4rl:NAME` and `minari:ID`, fetched once into a cache. `d4rl:NAME#sha256=HEX` also checks the file."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from ..core.errors import ConfigError, DataError, suggest
from ..core.events import progress
from ..core.files import writing_to
from . import d4rl_catalogue
from .base import Source
from .errors import MalformedError, errors_at

D4RL_URL = "https://rail.eecs.berkeley.edu/datasets/offline_rl"
MINARI_URL = "https://huggingface.co/datasets/farama-minari"
RETRIES = 3  # after pauses of 1, 2 and 3 seconds


def is_remote(name: str) -> bool:
    return name.startswith(("d4rl:", "minari:"))


def download(name: str, cache: Path) -> Source:
    kind, _, dataset_id = name.partition(":")
    return Source((_d4rl if kind == "d4rl" else _minari)(dataset_id, cache / kind), name)


def _d4rl(name: str, cache: Path) -> Path:
    name, _, checksum = name.partition("#sha256=")
    if name not in d4rl_catalogue.FILES:
        raise ConfigError(f"Unknown D4RL dataset {name!r}. {suggest(name, d4rl_catalogue.FILES)}")
    file, url = d4rl_catalogue.FILES[name], _base_url("REPLAYLAKE_D4RL_URL", D4RL_URL)
    flat = url.replace("{file}", quote(PurePosixPath(file).name)).replace("{name}", name)
    return _fetch(f"{url}/{quote(file)}" if flat == url else flat, cache / file, checksum or None)


def _minari(dataset_id: str, cache: Path) -> Path:
    if not re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", dataset_id, re.ASCII):
        raise ConfigError(f"{dataset_id!r} is not a Minari id, which looks like mujoco/hopper/medium-v0.")
    repository, *inside = dataset_id.split("/")
    base = _base_url("REPLAYLAKE_MINARI_URL", MINARI_URL)
    url, data = "/".join([base, repository, "resolve/main", *inside, "data"]), cache / dataset_id / "data"
    with errors_at(str(described := _fetch(f"{url}/metadata.json", data / "metadata.json"))):
        metadata = json.loads(described.read_bytes())
        kind, episodes = metadata.get("data_format", "hdf5"), int(metadata["total_episodes"])
        if kind not in ("hdf5", "arrow", "parquet"):
            raise MalformedError(f"the storage {kind!r} is unknown.")
    tables = (
        f"{number}/{name}" for number in range(episodes) for name in (f"part-0.{kind}", "metadata.json")
    )
    for file in ["main_data.hdf5"] if kind == "hdf5" else tables:
        _fetch(f"{url}/{file}", data / file)
    return data.parent


def _base_url(variable: str, default: str) -> str:
    url = (os.environ.get(variable) or default).rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise ConfigError(f"{variable} must be an http or https address, not {url!r}.")
    return url


@dataclass
class _Bar:
    """What pooch reports its progress to."""

    label: str
    total: int = 0
    done: int = 0

    def update(self, size: int) -> None:
        self.done = min(self.done + size, self.total or self.done + size)
        progress(self.label, self.done, self.total or None)

    def reset(self) -> None:
        self.done = 0

    close = reset


def _fetch(url: str, target: Path, checksum: str | None = None) -> Path:
    import pooch
    from requests import RequestException

    pooch.get_logger().setLevel("WARNING")
    files = pooch.Pooch(target.parent, "", {target.name: checksum}, {target.name: url}, RETRIES)
    downloader = pooch.HTTPDownloader(_Bar(f"Downloading {target.name}"), chunk_size=1 << 20)
    try:
        with writing_to(target.parent):
            files.fetch(target.name, downloader=downloader)
    except (RequestException, ValueError) as error:
        raise DataError(f"Cannot download {url}: {str(error).rstrip('.')}.") from None
    if re.match(rb"(?i)\s*<(!doctype|html)", Source(target, url).first_bytes()):
        target.unlink()
        raise DataError(f"Cannot download {url}: the server sent a web page in place of the data.")
    return target
