import os

import pytest

from replaylake.core.errors import ConfigError
from replaylake.core.secrets import redact, take_login
from replaylake.project import Project


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at postgresql://me:p@ss@db:5432/x.", "at postgresql://me:***@db:5432/x."),
        ("mssql://db/x?user=me&password=abc&ssl=1", "mssql://db/x?user=me&password=***&ssl=1"),
        ("the key 0123456789 was refused", "the key *** was refused"),
        ("http://host:5000/models/a@champion and models:/a@champion", None),
    ],
)
def test_secrets_are_hidden_and_nothing_else(monkeypatch, text, shown):
    monkeypatch.setenv("PREFECT_API_KEY", "0123456789")
    assert redact(text) == (shown or text)


def test_a_login_leaves_its_address(monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "https://me:p%40ss@host/api")
    assert take_login("PREFECT_API_URL") == ("me", "p@ss")
    assert os.environ["PREFECT_API_URL"] == "https://host/api" and take_login("PREFECT_API_URL") is None


def test_a_lake_takes_no_password(monkeypatch, tmp_path):
    monkeypatch.setenv("REPLAYLAKE_LAKE", "s3://key:sec/ret@bucket/lake")
    with pytest.raises(ConfigError, match="AWS_SECRET_ACCESS_KEY"):
        _ = Project(tmp_path).lake
