import re
from datetime import datetime, timedelta

import pytest

from replaylake import Lake
from tests.stages.support import migrated_store
from tests.tutorials.following import TAKES_SHORTCUTS, Reader

pytestmark = pytest.mark.slow

SMALLER = {
    "  learner: auto\n": "  learner: auto\n  settings: {dynamics: linear, generations: 30}\n",
    "holdout: {last: 14d}": "holdout: {last: 14d}\n  gate: {steps: 50}\n  settle: 0",
    "window: 90d": "window: 45d",
    "replaylake nightly\n": "replaylake nightly --no-prefect\n",
}
# tests/flows/test_schedule.py and tests/tracking/test_following.py start these servers.
SERVERS = ["replaylake schedule", "replaylake serve", "curl"]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engineer")
    if TAKES_SHORTCUTS:
        migrated_store(folder / "plant", tmp_path_factory)
    return Reader(folder).follow("engineer.md", SMALLER, not_run=SERVERS)


def test_the_dry_run_names_the_bad_rows(reader):
    (listing,) = reader.saw("replaylake import 'logs/*.csv' --spec")
    assert re.search(r"week-0\.csv +502-503 .*Supply", listing)


def test_auto_finds_the_pid_and_feeds_the_load_forward(reader):
    said = " ".join(reader.saw("replaylake nightly")[0].split())
    gains = re.search(r"The incumbent: Valve holds Supply at Setpoint with kp (\S+), ki (\S+),", said)
    assert list(map(float, gains.groups())) == pytest.approx([-2, -0.2], rel=0.01)
    assert "Outside inputs: Setpoint, Load" in said and re.search(r"\+[\d.]+ x Load", said)


def test_the_gate_promotes_over_the_logs_and_not_over_an_equal(reader):
    first, second = reader.saw("replaylake nightly")
    assert "chiller: promoted (version 2)" in first and "The gain over the logged policy" in first
    assert re.search(r"chiller: (rejected|not enough evidence) \(version 3\)", second)
    for shown in (
        "The gain over the champion",
        "The gain over the incumbent",
        "action support",
        "largest drift",
    ):
        assert shown in second


def test_the_champion_is_monitored_in_shadow_mode_with_the_gain_that_was_promised(reader):
    assert "in shadow mode" in reader.saw("replaylake monitor")[0]
    page = (reader.folder / "outputs/monitor/chiller/index.html").read_text()
    assert re.search(r"<b>[\d.]+</b>promised gain, reward per day", page) and "valve travel" in page


def test_the_holdout_is_the_last_fortnight_of_the_window(reader):
    lake = Lake(reader.folder / "datasets/lake")
    every, train, test = (
        sorted(map(datetime.fromisoformat, lake.open(name).table()["start_time"]))
        for name in ("chiller", "chiller-train", "chiller-test")
    )
    window = timedelta(days=int(re.search(r"window: (\d+)d", (reader.folder / "params.yaml").read_text())[1]))
    assert test == [start for start in every if every[-1] - start < timedelta(days=14)]
    assert train + test == [start for start in every if every[-1] - start < window]


def test_the_lineage_reaches_the_files_and_the_rollback_the_first_champion(reader):
    (lineage,) = reader.saw("replaylake model lineage")
    assert "models:/chiller/3" in lineage and "site trial" in lineage and "week-3.csv" in lineage
    assert "limits.rate.Valve=10.0" in lineage and "loops=" not in lineage
    assert "Version 2 is the champion of chiller again" in reader.saw("replaylake model rollback")[0]
