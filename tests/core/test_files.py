import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from replaylake.core.errors import ReplaylakeError
from replaylake.core.files import publishing

KILLED = """
import os, sys
from pathlib import Path
from replaylake.core.files import publishing

Path.replace = lambda *_: os._exit(9)
with publishing(Path(sys.argv[1])) as draft:
    draft.mkdir()
    (draft / "file").write_text("new")
    if sys.argv[2] == "writing":
        os._exit(9)
"""


def publish(path):
    with publishing(path) as draft:
        draft.write_text("text")


@pytest.mark.parametrize("moment", ["writing", "between the renames"])
def test_the_next_to_publish_clears_up_after_a_kill(tmp_path, moment):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/file").write_text("old")
    (tmp_path / ".mine.tmp").touch()
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "out", moment]).returncode == 9
    publish(tmp_path / "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".mine.tmp", "other", "out"]
    assert (tmp_path / "out/file").read_text() == "old"


def test_a_draft_of_a_running_process_or_of_another_machine_stays(tmp_path):
    foreign = tmp_path / ".out.00000000-999999999.0123abcd.tmp"
    foreign.touch()
    with publishing(tmp_path / "slow") as draft:
        draft.write_text("slow")
        publish(tmp_path / "quick")
    assert (tmp_path / "slow").read_text() == "slow"
    assert foreign.exists()


@pytest.mark.parametrize(
    "failure",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        RuntimeError("I/O error: No space left on device (os error 28)"),
    ],
)
def test_a_full_disk_names_the_target_and_leaves_no_draft(tmp_path, failure):
    with pytest.raises(ReplaylakeError) as raised, publishing(tmp_path / "out") as draft:
        draft.write_text("half")
        raise failure
    assert (
        str(pickle.loads(pickle.dumps(raised.value)))
        == f"Cannot write {tmp_path / 'out'}: No space left on device."
    )
    assert list(tmp_path.iterdir()) == []


def test_an_input_that_may_not_be_read_is_not_blamed_on_the_target(tmp_path):
    with pytest.raises(PermissionError, match="source"), publishing(tmp_path / "target"):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(Path("/data/source")))


def test_a_full_disk_inside_a_draft_names_the_target(tmp_path):
    with pytest.raises(OSError) as raised, publishing(tmp_path / "out") as draft, publishing(draft):
        raise OSError(errno.ENOSPC, "full")
    assert str(raised.value).startswith(f"Cannot write {tmp_path / 'out'}:")
