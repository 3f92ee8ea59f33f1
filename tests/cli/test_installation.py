import shutil
import sys
import zipfile

import pytest

from replaylake.learners.training import TrainConfig, train_pack
from tests.stages.support import REPOSITORY, shell, write_log
from tests.toys import Slider

HEAVY = {"gymnasium", "matplotlib", "mlflow", "numpy", "polars", "prefect", "pyarrow", "pydantic", "torch"}


def heavy_imports(root, code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    return HEAVY & set(shell(root, sys.executable, "-c", script).stderr.split())


def test_help_imports_nothing_heavy(tmp_path):
    assert heavy_imports(tmp_path, "from replaylake.cli import main; assert main(['--help']) == 0") == set()


def test_lake_commands_import_no_tracking_flows_or_torch(tmp_path):
    write_log(tmp_path / "log.csv")
    commands = [
        "import log.csv --into log",
        "dataset show log",
        "export log --format parquet --out log.parquet",
    ]
    code = f"from replaylake.cli import main\nassert not any(main(line.split()) for line in {commands})"
    assert not heavy_imports(tmp_path, code) & {"mlflow", "prefect", "torch"}


def test_the_pipeline_imports_torch_and_mlflow_only_for_a_stage_that_needs_them(tmp_path):
    assert not heavy_imports(tmp_path, "import replaylake.workflows.pipeline") & {
        "mlflow",
        "prefect",
        "torch",
    }


def test_a_policy_folder_needs_only_torch(tmp_path):
    config = TrainConfig(learner="bc", steps=1, settings={"hidden": [4]})
    train_pack(Slider().data(episodes=2), config, [0]).policies[0].save(tmp_path / "policy")
    code = "import replaylake; replaylake.load_policy('policy').act([0.5])"
    assert heavy_imports(tmp_path, code) == {"numpy", "pydantic", "torch"}


def test_the_wheel_holds_every_source_file(tmp_path):
    pytest.importorskip("build")
    source = tmp_path / "source"
    for folder in ("pipeline", "flows"):
        shutil.copytree(REPOSITORY / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    expected = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for folder, package in (("pipeline", "replaylake"), ("flows", "replaylake/flows"))
        for path in (source / folder).rglob("*")
        if path.is_file()
    }

    shell(source, sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", str(tmp_path))

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
