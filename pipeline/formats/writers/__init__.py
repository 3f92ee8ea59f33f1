"""Exporting a dataset version. Each format is a module here with `write(dataset, path, notes)`."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from ...core.errors import ConfigError
from ...core.files import publishing
from ...core.resolve import resolve_built_in
from ...core.settings import Settings
from ...lake import Dataset, Lake
from ...lake.query.provenance import is_generated as is_made_up
from ..base import Notes

WRITERS = {name: f"formats.writers.{name}:write" for name in ("d4rl", "minari", "lerobot", "parquet", "csv")}


class ExportConfig(Settings):
    ref: str
    format: str
    out: Path


@dataclass(frozen=True)
class Exported:
    dataset: Dataset
    path: Path
    notes: Notes


def export_dataset(lake: Lake, config: ExportConfig) -> Exported:
    """Write a dataset in another tool's format. What lies at `out` is replaced once the export is whole."""
    write, dataset = resolve_built_in(config.format, WRITERS, "export format"), lake.open(config.ref)
    path, notes = config.out.expanduser().resolve(), Notes()
    if path.exists():
        _check_replaceable(path, config.format)
    with publishing(path) as draft:
        write(dataset, draft, notes)
    made_up = int(is_made_up(dataset.table()).sum())
    notes.count("model-labelled or synthetic episodes, marked as such", made_up)
    return Exported(dataset, path, notes)


def _check_replaceable(path: Path, format_name: str) -> None:
    is_export = getattr(
        import_module(f".{format_name}", __name__), "is_export", None
    )  # a folder's writer has it
    is_folder = is_export is not None
    if not (path.is_dir() if is_folder else path.is_file()):
        raise ConfigError(f"This export is a {'folder' if is_folder else 'file'}, but {path} is not one.")
    if is_export and any(path.iterdir()) and not is_export(path):
        raise ConfigError(f"The folder {path} holds other files. Name a new or empty one.")
