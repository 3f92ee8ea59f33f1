"""Follows a tutorial's page as a user would, in an empty folder.

A fenced `sh` block is run line by line. Any other is saved under the name in its first line, `# NAME`.
TUTORIAL_BIN names the folder of `replaylake`, `dvc` and `python`, such as that of a virtualenv with only the
wheel. With TUTORIAL_SIZE=full, nothing is shrunk. `pytest -s` shows each command and what it printed.
With neither variable, the commands that only inspect or move what others made run in this process.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from replaylake.cli import main

PAGES = Path(__file__).parents[2] / "docs" / "tutorials"
BIN = Path(os.environ.get("TUTORIAL_BIN") or Path(sys.executable).parent).absolute()
FULL_SIZE = os.environ.get("TUTORIAL_SIZE") == "full"
TAKES_SHORTCUTS = not (FULL_SIZE or os.environ.get("TUTORIAL_BIN"))

_QUICK = ("dataset", "model", "report") if TAKES_SHORTCUTS else ()
_NOISE = re.compile(r"Traceback|Warning|\b(?:DEBUG|INFO|WARNING|ERROR)\b|site-packages|\x1b\[")
_MOST_LINES = 50  # of each replaylake command
_OTHER_STATE = ("REPLAYLAKE_", "MLFLOW_", "PREFECT_", "GIT_", "PYTHONDONTWRITEBYTECODE")


class Reader:
    def __init__(self, folder):
        self.folder, self.printed = folder, {}
        own = {name: value for name, value in os.environ.items() if not name.startswith(_OTHER_STATE)}
        self.environment = own | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": "80",
            "DVC_SITE_CACHE_DIR": str(folder / ".dvc-site-cache"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            **{f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
        }
        if not FULL_SIZE:  # on so little data, a worker's start would be all of its work
            self.environment["LOKY_MAX_CPU_COUNT"] = "1"

    def follow(self, page, smaller, not_run=()):
        """`smaller` maps texts of the page to what replaces them. `not_run` holds the starts of commands."""
        text = (PAGES / page).read_text()
        for old, new in {} if FULL_SIZE else smaller.items():
            assert old in text, old
            text = text.replace(old, new)
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language != "sh":
                (self.folder / block.partition("\n")[0].removeprefix("# ")).write_text(block)
                continue
            for command in block.replace("\\\n", "").splitlines():
                if command.startswith("cd "):
                    self.folder = (self.folder / command.removeprefix("cd ")).resolve()
                elif not command.startswith(tuple(not_run)):
                    self.printed.setdefault(command, []).append(self.run(command))
        return self

    def run(self, command):
        is_quick = command.startswith(tuple(f"replaylake {name} " for name in _QUICK))
        code, printed = self._in_this_process(command) if is_quick else self._in_a_shell(command)
        print(f"$ {command}\n{printed}", flush=True)
        assert code == 0, printed
        assert not _NOISE.search(printed), printed
        for part in printed.split("> replaylake "):
            assert part.count("\n") <= _MOST_LINES, part
        return printed

    def _in_a_shell(self, command):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        return done.returncode, done.stdout

    def _in_this_process(self, command):
        with (
            chdir(self.folder),
            patch.dict(os.environ, self.environment, clear=True),
            redirect_stdout(io.StringIO()) as printed,
            redirect_stderr(printed),
        ):
            return main(shlex.split(command)[1:]), printed.getvalue()

    def saw(self, start):
        """What each command that begins so printed."""
        found = [
            text for command, texts in self.printed.items() if command.startswith(start) for text in texts
        ]
        assert found, start
        return found
