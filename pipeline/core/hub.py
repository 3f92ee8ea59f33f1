"""The files of a pre-trained model, from a folder or the Hugging Face Hub. None of them is ever run."""

import json
import re
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .errors import ConfigError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def require_extra(module: str, what: str) -> Any:
    """Import a module of the extra `pretrained`, which the setting `what` needs."""
    if find_spec(module) is None:
        raise ConfigError(f"{what} needs {module}: pip install 'replaylake[pretrained]'.")
    return import_module(module)


def model_file(name: str, filename: str, what: str) -> Path:
    """Return one file of the model that the setting `what` names. The Hub is asked only once for it."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / filename).is_file():
            raise ConfigError(f"{what}: the folder {name} has no {filename}.")
        return folder / filename
    if not _HUB_NAME.fullmatch(name):
        raise ConfigError(f"{what}: {name!r} is neither a folder nor a Hugging Face model, as owner/name.")
    download = require_extra("huggingface_hub", what).hf_hub_download
    try:
        with suppress(FileNotFoundError):
            return Path(download(name, filename, local_files_only=True))
        return Path(download(name, filename))
    except Exception as error:  # the Hub's own, or those of whichever HTTP client it uses
        raise ConfigError(
            f"{what}: {name!r} is no folder, and the Hugging Face Hub gave no {filename} for it "
            f"({type(error).__name__}). Check the name and the network, or name a folder with the model."
        ) from error


def model_config(name: str, what: str, filename: str = "config.json") -> dict[str, Any]:
    """Return the settings in one of a model's JSON files."""
    with suppress(ValueError, RecursionError):
        if isinstance(config := json.loads(model_file(name, filename, what).read_bytes()), dict):
            return config
    raise ConfigError(f"{what}: the {filename} of {name!r} is not a JSON object.")
