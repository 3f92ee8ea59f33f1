"""Peak memory of `replaylake.train` in one process, with torch and MLflow loaded.

    python -m benchmarks.memory

It needs about 4 GB in the temporary folder.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import replaylake
from benchmarks.isolated import isolated, peak_megabytes
from benchmarks.recording import record
from benchmarks.scale import write_frames
from benchmarks.storage import SCHEMA, noise

ON_FRAMES = {"learner": "bc", "steps": 400, "settings": {"data_budget": "512MB", "batch_size": 64}}


def write_steps(folder: Path) -> None:
    replaylake.Lake(folder).append(
        "steps", SCHEMA, (noise(100, 1000, first) for first in range(0, 1000, 100))
    )


def peak_of_training(folder: Path, dataset: str, arguments: dict[str, Any]) -> float:
    os.environ["REPLAYLAKE_HOME"] = os.environ["REPLAYLAKE_LAKE"] = str(folder)
    replaylake.train(dataset, workers=1, **arguments)
    return peak_megabytes()


def main() -> None:
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        isolated(write_steps, Path(folder))
        for learner, steps in (("td3bc", 200), ("dt", 10)):
            peak = isolated(
                peak_of_training, Path(folder), "steps", {"learner": learner, "steps": steps}, cap=600
            )
            peaks[f"`{learner}` on 1M steps"] = peak
    for episodes, size in ((2, "21 MB"), (190, "2 GB")):
        with tempfile.TemporaryDirectory() as folder:
            isolated(write_frames, episodes, Path(folder))
            peak = isolated(peak_of_training, Path(folder), "frames", ON_FRAMES, cap=600)
            peaks[f"`bc` on {size} of 84x84x3 frames, `data_budget=512MB`"] = peak
    record("memory", "Training", {(name, "Peak"): f"{peak:,.0f} MB" for name, peak in peaks.items()})


if __name__ == "__main__":
    main()
