import os

from replaylake.runner.run import working_on
from tests.stages.support import write_log


def put(project, name, size, age):
    path = project.state / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * size)
    os.utime(path, (1e9 - age, 1e9 - age))
    return path


def test_the_least_recently_used_go_until_the_budget_holds(project, cli, tmp_path_factory):
    oldest = put(project, "results/fit-old/seed-0/fit.safetensors", 400, age=5)
    abandoned = put(project, "pending/abandoned/pack-0/0-learner.safetensors", 400, age=4)
    put(project, "cache/decoded-1/version/rewards", 200, age=9)
    kept = [
        put(project, "cache/decoded-1/version/observations", 200, age=2),
        put(project, "results/fit-new/seed-0/fit.safetensors", 400, age=1),
        put(project, "artifacts/model", 5000, age=99),
    ]
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (project.cache / "downloads").symlink_to(elsewhere)
    kept.append(put(project, "cache/downloads/mine.h5", 5000, age=99))
    (project.root / "params.yaml").write_text("maintenance: {budget: 1kB}\ntraining: broken")

    assert cli("maintain", "--dry-run")["dropped_bytes"] == 800 and oldest.exists()
    done = cli("maintain")

    assert done["dropped"] == ["results/fit-old", "pending/abandoned"]
    assert done["cache_bytes"] == 800 and all(path.exists() for path in kept)
    assert not oldest.exists() and not abandoned.parents[1].exists()


def test_a_running_stage_keeps_its_work_and_the_caches(project, cli):
    for name in ("cache/decoded-1/version/rewards", "pending/running/checkpoint", "pending/left/checkpoint"):
        put(project, name, 100, age=1)
    with working_on(project, "running", "train"):
        assert cli("maintain", "--budget", "0")["dropped"] == ["pending/left"]
    assert cli("maintain", "--budget", "0")["cache_bytes"] == 0
    assert list((project.state / "pending").iterdir()) == []


def test_the_lake_is_compacted_and_collected_unless_it_is_damaged(project, cli, capsys):
    from replaylake.cli import main

    for number in range(3):
        write_log(project.root / f"{number}.csv", reward=-number)
        version = cli("import", f"{number}.csv", "--into", "runs")["version"]
    done = cli("maintain", "--grace", "0")
    assert done["episodes_moved"] > 0 and done["gc_bytes"] > 0 and len(done["gc_versions"]) == 2
    assert project.lake.open("runs").version == version and not project.lake.verify().problems

    write_log(project.root / "3.csv", reward=-3)
    cli("import", "3.csv", "--into", "runs")
    lake = project.root / "datasets" / "lake"
    max(lake.rglob("*.parquet"), key=lambda path: path.stat().st_size).write_bytes(b"rot")
    files = sorted(lake.rglob("*"))
    assert main(["maintain", "--grace", "0"]) == 1 and "damaged: " in capsys.readouterr().out
    assert sorted(lake.rglob("*")) == files


def test_a_bad_budget_is_refused(project, cli):
    assert "budget" in cli("maintain", "--budget", "lots", fails=True)
    assert "duration" in cli("maintain", "--grace", "soon", fails=True)
