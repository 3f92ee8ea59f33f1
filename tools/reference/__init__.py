"""The pages under docs/reference, made from the code. `python -m tools.reference` writes them."""

import re
from pathlib import Path

from replaylake.cli.app import app

from .api import api_page
from .config import config_page

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
_NOTICE = "<!-- Written by `make docs` from the code. -->\n\n"


def commands_page() -> str:
    """Without what cyclopts repeats: a table of contents above the list of commands, and `--json`."""
    page = app.generate_docs()
    # Under `python -m MODULE`, cyclopts leaves the last two words of that in each usage line.
    page = re.sub(r"^(replaylake [a-z -]+?) -m \S+", r"\1", page, flags=re.MULTILINE)
    page = page[page.index("**Pipeline**") :]
    lines = [line for line in page.splitlines() if not line.startswith("* `--json`")]
    page = "\n".join(lines).replace("**Parameters**:\n\n\n", "").removesuffix("**Parameters**:\n")
    return (
        "# Commands\n\nEvery command takes `--json`, which prints one JSON object on stdout and everything "
        f"else on stderr.\n\n{page}"
    )


def pages() -> dict[Path, str]:
    made = {"commands.md": commands_page(), "config.md": config_page(), "python.md": api_page()}
    return {FOLDER / name: f"{_NOTICE}{text.strip()}\n" for name, text in made.items()}
