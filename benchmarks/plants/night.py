"""What one night costs: importing 100,000 rows of the reactor's logs, `auto`, the gate and the registry.

python -m benchmarks.plants.night
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.recording import record
from replaylake.envs.plants import PLANTS, write_logs

UNITS, STEPS = 4, 25_000
PARAMS = {
    "imports": {"reactor": {"paths": ["logs.csv"], "spec": "spec.yaml"}},
    "training": {"tasks": ["reactor"], "learner": "auto"},
    "registry": {"model": "reactor"},
    "nightly": {"settle": 0},
}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, plant = Path(name), PLANTS["reactor"]
        write_logs(plant, folder / "logs.csv", seed=100, units=UNITS, steps=STEPS)
        (folder / "spec.yaml").write_text(yaml.safe_dump(plant.spec()))
        (folder / "params.yaml").write_text(yaml.safe_dump(PARAMS))
        command = Path(sys.executable).with_name("replaylake")
        subprocess.run([command, "nightly", "--no-prefect"], cwd=folder, check=True, timeout=3000)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cells = {
        "CPU seconds": f"{used.ru_utime + used.ru_stime:.0f}",
        "Peak of the largest process": f"{used.ru_maxrss / 2**10:,.0f} MiB",
    }
    record("night", "Rows", {(f"{UNITS * STEPS:,}", column): cell for column, cell in cells.items()})


if __name__ == "__main__":
    main()
