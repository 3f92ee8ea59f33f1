"""Which files a night reads. The tank waits for more episodes than it ever gets, so nothing is trained."""

import os
import threading

import pytest

from tests.stages.support import runs_of, write_params
from tests.workflows.plant import SPEC, corrupt_file, make_plant, plant_params, write_day

WAITING = {"min_episodes": 1000}


@pytest.fixture
def night(project, cli):
    make_plant(project.root, holdout=WAITING)
    return lambda fails=False: cli("nightly", "--no-prefect", fails=fails)


def add_day(project, day, **more):
    write_day(project.root, day, 2, (0, 1, 2), **more)


def episodes(project):
    return len(project.lake.open("tank"))


def imported_files(project):
    return [run.data.params["paths"] for run in runs_of(project)]


def test_only_new_and_changed_files_are_read(project, night):
    assert night()["outcome"] == "no-new-data" and "tank" not in project.lake
    add_day(project, 1)
    night()
    add_day(project, 2)
    os.utime(project.root / "logs/day-1.csv")
    night()
    (project.root / "logs/day-1.csv").unlink()  # rotated away
    night()
    write_day(project.root, 2, 3, (0, 1, 2))
    night()

    assert imported_files(project) == ['["logs/day-1.csv"]', '["logs/day-2.csv"]', '["logs/day-2.csv"]']
    assert episodes(project) == 5


def test_a_changed_spec_or_another_lake_reads_all_again(project, night, monkeypatch):
    add_day(project, 1)
    night()
    before = project.lake.open("tank").summary().mean_return
    (project.root / "tank.yaml").write_text(SPEC.replace("reward: reward", "reward: {sql: 2 * reward}"))
    night()
    assert project.lake.open("tank").summary().mean_return == 2 * before
    monkeypatch.setenv("REPLAYLAKE_LAKE", str(project.root / "other"))
    night()
    assert episodes(project) == 2


@pytest.mark.parametrize("paths", ["logs/*.csv", "logs"])
def test_a_corrupt_file_fails_one_night_and_holds_up_no_other(project, night, paths):
    params = plant_params(holdout=WAITING)
    params["imports"]["tank"]["paths"] = paths
    write_params(project.root, params)
    (project.root / "logs/README.md").write_text("# Exports\n")
    add_day(project, 1)
    corrupt_file(project.root)
    add_day(project, 9)

    assert "logs/day-4.csv" in night(fails=True) and episodes(project) == 4
    assert [run.info.status for run in runs_of(project)] == ["FAILED"]
    assert "day-4.csv" in (project.root / "outputs/nightly/valve/index.html").read_text()
    night()
    add_day(project, 4)
    night()
    assert episodes(project) == 6


def test_a_file_that_is_being_copied_waits(project, night):
    make_plant(project.root, holdout=WAITING, settle="1s")
    add_day(project, 1)
    add_day(project, 2)
    (project.root / "logs/day-3.csv").touch()
    copied = threading.Event()

    def copy_slowly():
        while not copied.wait(0.02):
            os.utime(project.root / "logs/day-2.csv")

    threading.Thread(target=copy_slowly).start()
    try:
        night()
    finally:
        copied.set()
    assert episodes(project) == 2
    night()
    assert episodes(project) == 4


def test_a_missing_folder_is_a_failure_and_not_a_quiet_night(project, night):
    (project.root / "logs").rmdir()
    assert "logs/*.csv" in night(fails=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nightly": {"updat": "retrain"}}, "Did you mean 'update'"),
        ({"nightly": {"update": "continual"}}, "needs a method"),
        ({"nightly": {"methods": ["oer"]}}, "unknown method"),
        ({"imports": {"tank": {"paths": "logs", "spec": "absent.yaml"}}}, "absent.yaml"),
        ({"imports": {"tank": {"paths": "logs"}, "tank-test": {"paths": "logs"}}}, "name that dataset"),
        (
            {
                "nightly": {"window": "9d"},
                "transforms": {"tank-recent": {"kind": "relabel", "source": "tank"}},
            },
            "name that dataset",
        ),
        ({"imports": {"tank": {"paths": "s3://me:swordfish@bucket/logs"}}}, "has a password"),
        ({"training": {"tasks": ["tank"], "steps": 1, "settings": {"hiden": [8]}}}, "Did you mean 'hidden'"),
    ],
)
def test_a_mistake_is_found_before_anything_is_scheduled(project, cli, change, message):
    make_plant(project.root)
    write_params(project.root, plant_params() | change)
    error = cli("schedule", "--cron", "0 2 * * *", fails=True)
    assert message in error and "swordfish" not in error


def test_an_unknown_time_zone_is_refused(project, cli):
    assert "Europe/Berlin" in cli("schedule", "--cron", "0 2 * * *", "--timezone", "Europe/Berln", fails=True)
