import json
import re
import sys

from benchmarks.recording import FOLDER
from replaylake.catalogue import LEARNERS, PROCEDURES, SELECTORS, STRATEGIES
from replaylake.transforms.config import TRANSFORMS
from tests.stages.support import REPOSITORY, shell
from tools import results
from tools.reference import pages


def test_the_reference_is_current():
    stale = [path.name for path, text in pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run `make docs`"


def test_the_results_page_is_current_and_shows_every_result_file():
    assert results.PAGE.read_text("utf-8") == results.page(), "run `make docs`"
    parts = "\n".join(path.read_text("utf-8") for path in results.PARTS.glob("*.md"))
    assert sorted(results.TABLE.findall(parts)) == sorted(path.stem for path in FOLDER.glob("*.json"))


def test_a_result_file_becomes_a_table_with_its_source(tmp_path):
    (tmp_path / "introduction.md").write_text("# Results\n\nSee [this](../how-to/lake.md).")
    (tmp_path / "another.md").write_text("## Later\n\n<!-- table: laps -->\n")
    source = {"command": "python -m laps", "commit": "abc1234", "cpu": "a CPU"}
    rows = {"a": {"Time": "1 s"}, "b": {"Size": "2 kB"}}
    (tmp_path / "laps.json").write_text(json.dumps(source | {"title": "Runner", "rows": rows}))
    assert results.page(tmp_path, tmp_path).split("\n\n")[1:] == [
        "# Results",
        "See [this](how-to/lake.md).",
        "## Later",
        "| Runner | Time | Size |\n| --- | --- | --- |\n| a | 1 s |  |\n| b |  | 2 kB |",
        "Measured by `python -m laps` at commit abc1234, on a CPU.\n",
    ]


def test_the_manual_builds_with_no_broken_link_or_formula_and_loads_nothing_from_elsewhere(tmp_path):
    shell(REPOSITORY, sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", str(tmp_path))
    built = {
        path.parent.relative_to(tmp_path).as_posix(): path.read_text("utf-8")
        for path in tmp_path.rglob("index.html")
    }
    assert "replaylake train" in built["reference/commands"]
    assert "<mfrac>" in built["methods/learners"]
    for name, page in built.items():
        assert not re.search(r'<(?:script|img|link)\b[^>]*(?:src|href)="(?:https?:)?//', page), name
        prose = re.sub(r"<(code|script)\b.*?</\1>", "", page, flags=re.DOTALL)
        assert not re.findall(r"\\[A-Za-z]+|\$", prose), name  # LaTeX that was not converted


def test_every_method_is_described():
    text = "".join(path.read_text("utf-8") for path in (REPOSITORY / "docs" / "methods").glob("*.md"))
    names = [*LEARNERS, *PROCEDURES, *STRATEGIES, *SELECTORS, *TRANSFORMS]
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_readme_links_every_page_and_no_missing_one():
    linked = set(re.findall(r"\]\((docs/[^)#]+)", (REPOSITORY / "README.md").read_text("utf-8")))
    files = (path for path in (REPOSITORY / "docs").rglob("*.*") if path.parent != results.PARTS)
    present = {path.relative_to(REPOSITORY).as_posix() for path in files}
    assert {name for name in present if name.endswith(".md")} - {"docs/index.md"} <= linked <= present
