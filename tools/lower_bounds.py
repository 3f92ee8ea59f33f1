"""Runs the quick tests with each dependency at the lowest version that pyproject.toml allows.

    python tools/lower_bounds.py [--venv DIR] [PYTEST ARGUMENTS...]

The environment takes about 8 GB, since PyPI's torch comes with CUDA. A second call reuses it.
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


def lowest_versions() -> list[str]:
    """Return each lower bound as a pin. A bound must therefore be a version that exists."""
    extras = [each for extra in EXTRAS.values() for each in extra]
    bounds = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", each) for each in PROJECT["dependencies"] + extras)
    return [f"{bound[1]}=={bound[2]}" for bound in bounds if bound]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--venv", type=Path, default=ROOT / ".replaylake" / "lower-bounds")
    options, chosen = parser.parse_known_args()
    folder = options.venv.resolve()
    python, pins = folder / "bin" / "python", folder / "lowest.txt"
    if not (folder / "bin" / "uv").exists():  # pip takes very long to resolve old versions
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "uv"], check=True)
    pins.write_text("\n".join(lowest_versions()) + "\n")
    install = [python, "-m", "uv", "pip", "install", "--quiet", "--python", python, "--constraint", pins]
    subprocess.run(
        [*install, "--reinstall-package=replaylake", f".[{','.join(EXTRAS)}]"], cwd=ROOT, check=True
    )
    tests = [python, "-m", "pytest", *(f"--ignore=tests/{name}" for name in SLOW), *chosen]
    path = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    sys.exit(subprocess.run(tests, cwd=ROOT, env=os.environ | path).returncode)


if __name__ == "__main__":
    main()
