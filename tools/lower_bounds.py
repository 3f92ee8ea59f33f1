"""Runs the quick tests with each dependency at the lowest version that pyproject.toml allows.

    python tools/lower_bounds.py [--venv DIR] [--without EXTRA] [PYTEST ARGUMENTS...]

The environment takes about 8 GB, since PyPI's torch comes with CUDA. A second call reuses it.
The extra onnx needs a newer torch than the rest, so try the lowest with `--without onnx`.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Meta-World pins an old MuJoCo, which would decide that version for all the rest.
EXTRAS = {name: extra for name, extra in PROJECT["optional-dependencies"].items() if name != "metaworld"}
# These mostly repeat what the others check, through a browser, a cluster or many processes.
SLOW = ("tutorials", "docs", "flows/test_ray.py", "cli/test_installation.py", "report/test_browser.py")


def lowest_versions(names: list[str]) -> list[str]:
    """Return each lower bound as a pin, so each must be a version that exists. An extra's bound wins."""
    extras = [each for name in names for each in EXTRAS[name]]
    bounds = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", each) for each in PROJECT["dependencies"] + extras)
    return list({bound[1]: f"{bound[1]}=={bound[2]}" for bound in bounds if bound}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--venv", type=Path, default=ROOT / ".replaylake" / "lower-bounds")
    parser.add_argument("--without", action="append", default=[], choices=list(EXTRAS))
    options, chosen = parser.parse_known_args()
    extras = [name for name in EXTRAS if name not in options.without]
    folder = options.venv.resolve()
    python, pins = folder / "bin" / "python", folder / "lowest.txt"
    if not (folder / "bin" / "uv").exists():  # pip takes very long to resolve old versions
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "uv"], check=True)
    pins.write_text("\n".join(lowest_versions(extras)) + "\n")
    install = [python, "-m", "uv", "pip", "install", "--quiet", "--python", python, "--constraint", pins]
    subprocess.run(
        [*install, "--reinstall-package=replaylake", f".[{','.join(extras)}]"], cwd=ROOT, check=True
    )
    tests = [python, "-m", "pytest", *(f"--ignore=tests/{name}" for name in SLOW), *chosen]
    path = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    sys.exit(subprocess.run(tests, cwd=ROOT, env=os.environ | path).returncode)


if __name__ == "__main__":
    main()
