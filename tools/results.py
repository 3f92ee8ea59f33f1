"""The results page. `python -m tools.results` joins the parts in docs/results into docs/results.md.

In a part, a line `<!-- table: NAME -->` stands for the table that a benchmark wrote to its result file.
"""

import json
import re
from pathlib import Path

from benchmarks.recording import FOLDER, markdown

DOCS = Path(__file__).parents[1] / "docs"
PAGE, PARTS = DOCS / "results.md", DOCS / "results"
# Other people's benchmarks lead. A part that is not listed comes last.
ORDER = [
    "introduction", "continual-world", "neorl", "flows", "goals", "locomotion", "suites", "no-gain",
    "plants", "regimes", "cameras", "finetune", "learners", "sequence-models", "oer", "strategies",
    "transforms", "speed", "importing", "reliability",
]  # fmt: skip
TABLE = re.compile(r"^<!-- table: (\S+) -->$", re.MULTILINE)
_NOTICE = "<!-- Written by `make docs` from docs/results/ and benchmarks/results/. -->"


def page(parts: Path = PARTS, results: Path = FOLDER) -> str:
    rank = {name: place for place, name in enumerate(ORDER)}
    paths = sorted(parts.glob("*.md"), key=lambda path: (rank.get(path.stem, len(rank)), path.stem))
    text = "\n\n".join([_NOTICE, *(path.read_text("utf-8").strip() for path in paths)])
    # A part's links start from its own folder, which is one level below the page.
    text = text.replace("](../results.md#", "](#").replace("](../", "](")
    return TABLE.sub(lambda line: _table(results / f"{line[1]}.json"), text) + "\n"


def _table(path: Path) -> str:
    result = json.loads(path.read_text("utf-8"))
    entries = {
        (row, column): cell.replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}")
        for row, cells in result["rows"].items()
        for column, cell in cells.items()
    }
    source = f"Measured by `{result['command']}` at commit {result['commit']}, on {result['cpu']}."
    return f"{markdown(result['title'], entries)}\n\n{source}"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
