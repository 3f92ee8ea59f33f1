"""Runs every command that writes on a full disk and on a read-only one, and checks what it says and leaves.

    unshare -rm python -m benchmarks.disks [--only NAME...] [--folder DIR]

The project lies on a small tmpfs, which `unshare` lets any Linux user mount for one process. A command must
finish, or stop with one message that names a place on that disk. All that the project held must be intact
and no draft left over. With room again, the command must end as an undisturbed run does.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.kills import CASES, Trials, keep_to

FREE_BYTES = {"full": 0, "nearly full": 2**16, "read-only": None}


@contextmanager
def limited(disk: Path, free: int | None) -> Iterator[None]:
    """Leave only `free` bytes on the disk, or with None make it read-only."""
    space = os.statvfs(disk)
    size = (space.f_blocks - space.f_bfree) * space.f_frsize + (free or 0)
    subprocess.run(
        ["mount", "-o", "remount,ro" if free is None else f"remount,size={size}", disk], check=True
    )
    try:
        yield
    finally:
        subprocess.run(["mount", "-o", "remount,rw,size=1g", disk], check=True)


def faults(trials: Trials, name: str, free: int | None) -> tuple[str, list[str]]:
    """Return the command's last line, and what was wrong."""
    case, whole = CASES[name], trials.undisturbed(name)
    trials.restore(case.start)
    with limited(trials.root, free):
        code = trials.run(case.command)["code"]
    said = trials.log.read_text()
    errors = [line for line in said.splitlines() if line.startswith("Error:")]
    is_clear = (
        code == 2 and len(errors) == 1 and any(place in errors[0] for place in (str(trials.root), "out/"))
    )
    found = [] if "Traceback" not in said and (is_clear or code == whole["code"]) else [said[-1500:]]
    found += [f"{path} is left over" for path in trials.root.rglob(".*.tmp")]
    return errors[0] if errors else "", found + trials.aftermath(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES), metavar="NAME")
    parser.add_argument("--disks", nargs="+", choices=list(FREE_BYTES), default=list(FREE_BYTES))
    parser.add_argument("--folder", type=Path, default=Path(".replaylake/benchmarks/disks"))
    options = parser.parse_args()
    keep_to(options.folder)
    trials, failed = Trials(options.folder.resolve()), 0
    trials.root.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", trials.root], check=True)
    for disk in options.disks:
        for name in options.only:
            said, found = faults(trials, name, FREE_BYTES[disk])
            failed += bool(found)
            print(f"{name}, {disk}: {said or 'no error'}", *found, sep="\n  FAULT ", flush=True)
    print(f"{failed} of {len(options.disks) * len(options.only)} trials had a fault.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
