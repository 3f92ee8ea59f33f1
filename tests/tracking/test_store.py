"""The project's own MLflow database: interrupted, on odd paths, on a full disk and read-only."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from sqlalchemy import Engine, event, make_url

from replaylake.core.errors import ReplaylakeError
from replaylake.project import Project
from replaylake.tracking.databases import create_database, database_uri, has_rows
from replaylake.tracking.runs import start_run
from tests.stages.support import environment, migrated_store, runs_of

POLICY = Path(__file__).parents[1] / "frozen" / "policies" / "continual"
ODD_NAME = "My%20Plant? #1 it's :a [b] $HOME Süd"


@contextmanager
def listening(name, listener):
    event.listen(Engine, name, listener)
    try:
        yield
    finally:
        event.remove(Engine, name, listener)


def interrupted_at(start):
    def interrupt(connection, cursor, statement, *_):
        if statement.strip().startswith(start):
            raise KeyboardInterrupt

    return listening("after_cursor_execute", interrupt)


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1))
def test_a_uri_names_exactly_its_file(name):
    path = Path("/plant", name, "mlflow.db")
    assert make_url(database_uri(path)).database == path.as_posix()


def test_a_new_database_takes_nothing_from_an_earlier_attempt(tmp_path):
    def build(draft):
        with closing(sqlite3.connect(draft)) as connection:
            connection.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1)")

    (tmp_path / ".a.db.tmp").mkdir()
    for name in (".a.db.tmp/killed", "a.db", "a.db-wal", "a.db-journal"):
        (tmp_path / name).write_text(name)
    create_database(tmp_path / "a.db", build)

    kept = {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != "a.db"}
    assert kept == {f"a.db.half-made{end}": f"a.db{end}" for end in ("", "-wal", "-journal")}
    assert has_rows(tmp_path / "a.db", "t")


def test_an_interrupted_first_command_leaves_no_database_and_a_half_made_one_is_replaced(
    project, cli, monkeypatch
):
    odd = Project(project.root / "site" / ODD_NAME)
    monkeypatch.setenv("REPLAYLAKE_HOME", str(odd.root))
    with pytest.raises(KeyboardInterrupt), interrupted_at("CREATE TABLE registered_models"):
        odd.tracking()
    assert [path.name for path in odd.state.iterdir() if path.suffix != ".lock"] == []

    in_place = f"sqlite:///{project.root}/half.db"
    with pytest.raises(KeyboardInterrupt), interrupted_at("CREATE TABLE registered_models"):
        MlflowClient(in_place)
    shutil.copy(project.root / "half.db", odd.state / "mlflow.db")

    assert cli("model", "register", POLICY, "m")["version"] == 1
    assert cli("model", "promote", "m")["version"] == 1
    assert "m" in cli("model", "card", "m")["card"] and cli("model", "lineage", "m")["config"]
    assert [path.name for path in odd.root.parent.iterdir()] == [ODD_NAME]


def test_a_database_that_the_first_release_put_outside_the_project_is_taken_in(project, tmp_path_factory):
    odd, stray = Project(project.root / "why? test"), project.root / "why"
    shutil.copy(project.state / "mlflow.db", stray)
    client = MlflowClient(f"sqlite:///{stray}")
    client.create_experiment("replaylake", (odd.state / "artifacts").as_uri())
    client.create_registered_model("m")

    with pytest.warns(match="were copied from"):
        assert odd.tracking().client.get_registered_model("m").name == "m"
    assert has_rows(odd.state / "mlflow.db", "registered_models") and stray.exists()


def test_a_damaged_database_is_named_and_left_alone(project, cli):
    (database := project.state / "mlflow.db").write_bytes(b"not a database" * 100)
    assert f"{database}: it is not an SQLite file" in cli("model", "ls", fails=True)
    assert database.read_bytes() == b"not a database" * 100


@contextmanager
def full_disk():
    """SQLite gives the error of a full disk when a file may have no more pages."""

    def limit(pages):
        return lambda opened: opened.connection.driver_connection.execute(f"PRAGMA max_page_count = {pages}")

    with listening("engine_connect", limit(1)):
        yield
    event.listen(Engine, "engine_connect", limit(2**30), once=True)


def test_a_full_disk_is_named_once_and_a_run_loses_nothing(project, caplog, capfd):
    store, place = project.tracking(), f"{project.state / 'mlflow.db'}: its disk is full"
    values = {f"key-{index}": "x" * 5000 for index in range(50)}
    with full_disk():
        with pytest.raises(ReplaylakeError, match=place), start_run(store, "refused", values):
            pass
        with pytest.warns(match=place), start_run(store, "delayed", {}) as run:
            run.log_params(values)
    assert not caplog.records and capfd.readouterr().err == ""

    (delayed,) = runs_of(project)
    assert (delayed.info.status, delayed.data.params) == ("FINISHED", values)


def test_a_full_disk_leaves_no_first_database(project):
    empty = Project(project.root / "empty")
    with full_disk(), pytest.raises(ReplaylakeError, match=f"{empty.state / 'mlflow.db'}: its disk is full"):
        empty.tracking()
    assert [path.name for path in empty.state.iterdir() if path.suffix != ".lock"] == []


READER = """
import json, sys
from pathlib import Path
from replaylake.project import Project
from replaylake.tracking import registry

for root in sys.argv[1:]:
    store = Project(Path(root)).tracking()
    found = [registry.attachment(store, version, "card.md")[:3] for version in registry.list_versions(store)]
    try:
        store.client.create_registered_model("new")
    except Exception as error:
        print(json.dumps([found, str(error)]))
"""


def test_a_read_only_project_lists_its_models_and_takes_no_change(project, cli, tmp_path_factory):
    # File modes bind root only once it has given up this capability.
    bound = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if bound and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be refused a write")
    site = tmp_path_factory.mktemp("site")
    migrated_store(site / "built", tmp_path_factory)
    with pytest.MonkeyPatch.context() as patch:
        for root in (project.root, site / "built"):
            patch.setenv("REPLAYLAKE_HOME", str(root))
            cli("model", "register", POLICY, "m")
    roots = [project.root, (site / "built").rename(site / "moved"), site / "empty"]
    roots[2].mkdir()

    subprocess.run(["chmod", "-R", "a-w", *roots], check=True)
    command = [*bound, sys.executable, "-c", READER, *roots]
    done = subprocess.run(command, env=environment(site), capture_output=True, text=True, timeout=400)
    subprocess.run(["chmod", "-R", "u+w", *roots], check=True)

    assert "Traceback" not in done.stderr, done.stderr
    cards, refusals = zip(*map(json.loads, done.stdout.splitlines()), strict=True)
    assert [len(found) for found in cards] == [1, 1, 0]
    for root, refusal in zip(roots, refusals, strict=True):
        assert f"{root}/.replaylake/mlflow.db: it or its folder is read-only" in refusal
