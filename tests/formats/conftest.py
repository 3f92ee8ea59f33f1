import pytest

from replaylake.formats.writers import ExportConfig, export_dataset
from replaylake.lake import Lake
from replaylake.stages.import_ import ImportConfig, import_files

from .logs.helpers import Logs


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture
def load(lake, tmp_path):
    def load(*paths, into="data", **options):
        return import_files(
            lake, ImportConfig(paths=paths, into=into, **options), cache_dir=tmp_path / "cache"
        )

    return load


@pytest.fixture
def save(lake, tmp_path):
    def save(ref, format, name=None):
        return export_dataset(
            lake, ExportConfig(ref=ref, format=format, out=tmp_path / (name or f"{format}-v0"))
        )

    return save


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path)
