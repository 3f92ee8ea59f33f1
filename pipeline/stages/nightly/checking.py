"""Finding a config's mistakes now, while somebody is watching, and not in the night."""

from contextlib import chdir
from pathlib import Path

from ...collect.collection import check
from ...config import read_nightly_config
from ...core.errors import ConfigError, suggest
from ...formats.logs.spec import LogSpec
from ...learners.config import TrainConfig
from ...project import Project
from ...runner.run import worker_count
from ...workflows.nightly import Night
from ..chains import check_entries


def checked_night(project: Project, path: Path, workers: int | None, force: bool = False) -> Night:
    """Checks all that needs no data."""
    config = read_nightly_config(path)
    config.check_runner()
    worker_count(workers)
    with chdir(project.root):
        for files in config.imports.values():
            if files.spec:
                LogSpec.load(files.spec)
        for entry in config.collect.values():
            check(entry)
        check_entries(config.transforms)
    for name in config.nightly_methods:
        _check_settings(config.method_config(name), f"methods.{name}")
    if not config.nightly_methods:
        _check_settings(config.learner_config(), "training")
    return Night(project, config, workers, force)


def _check_settings(method: TrainConfig, where: str) -> None:
    known = {key for kind in method.part_kinds() for key in kind.model_fields}
    for key in method.settings:
        if key not in known:
            raise ConfigError(f"{where}: unknown setting {key!r}. {suggest(key, known)}")
    method.recorded_settings()
