import errno
from concurrent.futures import BrokenExecutor
from datetime import timedelta

import numpy as np
import pytest
import torch

from replaylake.cli import main, output
from replaylake.cli.options import parse_duration
from replaylake.config import MaintenanceSection
from replaylake.project import Project


@pytest.mark.parametrize("width", [30, 60, 80, 200])
def test_a_narrow_terminal_never_breaks_a_number_or_a_name(capsys, monkeypatch, width):
    monkeypatch.setattr(output.stdout, "width", width)
    columns = ["method", "final return", "gain", "forgetting", "steps", "trained on"]
    row = [
        "oer with a long name",
        "-1234.56 ± 789.01",
        -0.0001234,
        "12345.67 ± 0.25",
        123456789,
        "tank@1a2b3c4d",
    ]
    output.Output({}, output.table(columns, [row, row])).print(as_json=False)
    shown = capsys.readouterr().out
    for word in ("-1234.56", "789.01", "-0.0001234", "12345.67", "123,456,789", "tank@1a2b3c4d"):
        assert shown.count(word) == 2
    assert max(map(len, shown.splitlines())) <= width


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("0s", 0), ("0d", 0), ("500ms", 0.5), ("2min", 120)])
def test_flags_and_the_config_read_the_same_durations(text, seconds):
    assert parse_duration(text, "--grace") == timedelta(seconds=seconds)
    assert MaintenanceSection.parse({"grace": text}, "file").grace == seconds


def raising(error, cause=None):
    def fail():
        raise error from cause

    return fail


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: np.empty(2**58, np.uint8), "There is not enough memory (Unable to allocate"),
        (lambda: torch.empty(2**58, dtype=torch.uint8), "There is not enough memory"),
        (raising(BrokenExecutor("terminated")), "A worker process died"),
        (raising(OSError(errno.ENOSPC, "No space left on device")), "the folder {root}: No space left"),
        (raising(ValueError("wrapped"), OSError(errno.EROFS, "Read-only", "/a/b")), "/a/b: Read-only."),
    ],
)
def test_a_limit_of_the_machine_is_one_line(project, cli, monkeypatch, fail, message):
    monkeypatch.setattr(Project, "lake", property(lambda self: fail()))
    error = cli("dataset", "ls", fails=True)
    assert message.format(root=project.root) in error and error.count("\n") == 1


def test_a_bug_keeps_its_traceback(project, monkeypatch):
    monkeypatch.setattr(Project, "lake", property(lambda self: {}["key"]))
    with pytest.raises(KeyError):
        main(["dataset", "ls"])
