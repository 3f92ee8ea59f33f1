"""`replaylake init`: makes a folder a project. It adds what is missing and overwrites nothing."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from ...core.errors import ConfigError
from ..plan import dvc_yaml


class Template(NamedTuple):
    files: tuple[str, ...]  # in the folder that has the template's name
    commands: tuple[str, ...]  # that run it as it is written


TEMPLATES = {
    "continual": Template(("params.yaml", "datasets/example.yaml"), ("replaylake run",)),
    "plant": Template(
        ("params.yaml", "datasets/heater.yaml", "example_logs.py"),
        ("python example_logs.py", "replaylake nightly"),
    ),
    "robot": Template(("params.yaml", "robot.py"), ("replaylake run",)),
}
_IGNORED = {
    ".gitignore": [
        "__pycache__/",
        "/.replaylake/",
        "/datasets/lake/",
        "/outputs/",
        "/policies/",
        "/report.html",
    ],
    ".dvcignore": ["__pycache__/", "/.replaylake/", "/.venv/", "/datasets/lake/", "/policies/"],
    ".dvc/.gitignore": ["/cache", "/config.local", "/tmp"],
}
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def init_project(root: Path, template: str) -> dict[str, bool]:
    """Write a template's files and the shared ones, and return for each whether it is new."""
    try:
        (root / ".dvc").mkdir(parents=True, exist_ok=True)
        (root / "datasets").mkdir(exist_ok=True)
        files = {
            **{name: _read(f"{template}/{name}") for name in TEMPLATES[template].files},
            "dvc.yaml": dvc_yaml(),
            "prefect.yaml": _read("prefect.yaml"),
            ".dvc/config": _DVC_CONFIG if _ensure_git(root) else f"{_DVC_CONFIG}    no_scm = true\n",
        }
        written = {name: _write_if_absent(root / name, text) for name, text in files.items()}
        return written | {name: _add_lines(root / name, lines) for name, lines in _IGNORED.items()}
    except OSError as error:
        raise ConfigError(f"Cannot make a project in {root}: {error.strerror} ({error.filename}).") from None


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


def _ensure_git(root: Path) -> bool:
    """Start a repository, unless the folder is inside one that tracks it. False where that cannot be done."""

    def git(*arguments: str) -> bool:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True).returncode == 0

    if shutil.which("git") is None:
        return False
    is_tracked = git("rev-parse", "--git-dir") and not git("check-ignore", "dvc.yaml")
    return is_tracked or git("init")


def _write_if_absent(path: Path, text: str) -> bool:
    if is_new := not path.exists():
        path.write_text(text, "utf-8")
    return is_new


def _add_lines(path: Path, lines: list[str]) -> bool:
    old = path.read_bytes() if path.exists() else b""
    missing = [line.encode() for line in lines if line.encode() not in old.splitlines()]
    if missing:
        with path.open("ab") as file:
            file.write(b"\n" * (old[-1:] not in (b"", b"\n")) + b"\n".join(missing) + b"\n")
    return bool(missing)
