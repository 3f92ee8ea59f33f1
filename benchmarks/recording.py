"""Result files: the tables that benchmark commands write, from which the docs' results page is made."""

import json
import platform
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent / "results"

Entries = dict[tuple[str, str], str]  # by row and column


def markdown(title: str, entries: Entries) -> str:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*entries, strict=True))
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(entries.get((row, column), "") for column in columns)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def record(name: str, title: str, entries: Entries) -> None:
    """Print a table, and write it to `results/<name>.json` with the command, the commit and the CPU."""
    print(f"\n{markdown(title, entries)}", flush=True)
    module = sys.modules["__main__"].__spec__
    assert module, "Run benchmarks with python -m."
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=FOLDER.parent, text=True)
    result = {
        "command": " ".join(["python -m", module.name.removesuffix(".__main__"), *sys.argv[1:]]),
        "commit": commit.strip(),
        "cpu": _cpu(),
        "title": title,
        "rows": {
            row: {column: value for (its_row, column), value in entries.items() if its_row == row}
            for row, _ in entries
        },
    }
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n")


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()
