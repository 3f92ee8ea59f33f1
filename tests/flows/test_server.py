"""Which Prefect server a project uses, and the database of its own."""

import json
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from replaylake.core.errors import ConfigError
from replaylake.flows.server import named_server
from tests.stages.support import environment, migrated_prefect

ODD_NAME = "My%20Plant? #1 Süd"

HOLD_A_SERVER = """
import os, sys
from replaylake.flows.server import prefect_server
from replaylake.project import Project

with prefect_server(Project.current()) as wait_for_server:
    wait_for_server()
    print(os.environ["PREFECT_API_URL"], flush=True)
    sys.stdin.read()
"""
ADD_A_FLOW = """
from replaylake.flows.server import check_connection, prefect_server
from replaylake.project import Project

with prefect_server(Project.current()):
    from prefect import get_client
    from prefect.settings import get_current_settings

    check_connection()
    with get_client(sync_client=True) as client:
        client.create_flow_from_name(get_current_settings().api.key.get_secret_value())
"""


def rows(root, query, name="prefect.db"):
    with closing(sqlite3.connect(root / ".replaylake" / "prefect" / name)) as database, database:
        return database.execute(query).fetchall()


def write_profile(path, **settings):
    path.parent.mkdir(exist_ok=True)
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    path.write_text("\n".join(['active = "work"', "[profiles.work]", *lines]))


@pytest.fixture(scope="module")
def two_servers(tmp_path_factory):
    """Started together, on an odd path, over tables whose migration was cut off before it was recorded."""
    root = tmp_path_factory.mktemp("site") / ODD_NAME
    migrated_prefect(root, tmp_path_factory)
    rows(root, "delete from alembic_version")
    options = {"cwd": root, "env": environment(root), "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as running:
        command = [sys.executable, "-c", HOLD_A_SERVER]
        holders = [running.enter_context(subprocess.Popen(command, text=True, **options)) for _ in range(2)]
        yield root, [holder.stdout.readline().strip() for holder in holders]


@pytest.mark.slow
def test_two_first_starts_replace_a_half_made_database_inside_the_project(two_servers):
    root, urls = two_servers
    assert all(urls) and len(set(urls)) == 2
    assert len(rows(root, "select * from alembic_version")) == 1
    assert rows(root, "select * from alembic_version", "prefect.db.half-made") == []
    assert [path.name for path in root.parent.iterdir()] == [ODD_NAME]


@pytest.mark.slow
def test_the_active_profile_gives_the_server_and_its_key(two_servers, tmp_path):
    root, urls = two_servers
    write_profile(tmp_path / ".prefect" / "profiles.toml", PREFECT_API_URL=urls[1], PREFECT_API_KEY="my-key")
    variables = environment(tmp_path) | {"HOME": str(tmp_path)}
    del variables["PREFECT_PROFILES_PATH"]

    subprocess.run([sys.executable, "-c", ADD_A_FLOW], cwd=tmp_path, env=variables, check=True, timeout=400)

    assert rows(root, "select name from flow") == [("my-key",)]
    assert not list(tmp_path.rglob("prefect.db"))


def test_an_empty_variable_overrides_the_profile(project, monkeypatch):
    write_profile(profiles := project.root / "profiles.toml", PREFECT_API_URL="http://127.0.0.1:1/api")
    monkeypatch.setenv("PREFECT_PROFILES_PATH", str(profiles))
    monkeypatch.setenv("PREFECT_API_URL", "")
    assert named_server() is None


def test_settings_that_prefect_cannot_read_are_a_mistake(project, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(project.root / "home"))
    (project.root / "prefect.toml").write_text("[api\n")
    with pytest.raises(ConfigError, match="Prefect cannot read its settings"):
        named_server()
