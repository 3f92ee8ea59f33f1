"""A plant with no simulator: CSV logs of a tank whose valve should be shut, half or open by its level."""

from datetime import datetime, timedelta

import numpy as np

from tests.stages.support import write_params

SETTINGS = ("shut", "half", "open")
LEVELS = (-1.0, 0.0, 1.0)  # the right setting is the one at the same position
STEPS = 5

SPEC = """
time: {column: time, max_gap: 90s}
observation: [level]
action: {columns: valve, labels: [shut, half, open]}
reward: reward
terminated: end
"""


def plant_params(**nightly):
    gate = {"steps": 150, "refits": 6, "hidden": [16], "learning_rate": 0.01}
    return {
        "imports": {"tank": {"paths": ["logs/*.csv"], "spec": "tank.yaml"}},
        "training": {
            "tasks": ["tank"],
            "learner": "bc",
            "steps": 150,
            "settings": {"hidden": [16], "batch_size": 128, "learning_rate": 0.02, "log_every": 50},
        },
        "registry": {"model": "valve"},
        "nightly": {"settle": 0, "holdout": {"share": 0.3}}
        | nightly
        | {"gate": gate | nightly.get("gate", {})},
    }


def make_plant(root, **nightly):
    (root / "logs").mkdir(exist_ok=True)
    (root / "tank.yaml").write_text(SPEC)
    write_params(root, plant_params(**nightly))


def write_day(root, day, episodes, habits, folder="logs", best=(0, 1, 2)):
    """At each level the operator picks the setting in `habits` 60% of the time, and else another."""
    stream, lines = np.random.default_rng(day), ["time,level,valve,reward,end"]
    for episode in range(episodes):
        start = datetime(2026, 1, 1) + timedelta(days=10 * day, minutes=10 * episode)
        for step in range(STEPS):
            right = stream.integers(3)
            setting = (habits[right] + stream.choice(3, p=[0.6, 0.2, 0.2])) % 3
            cells = (
                start + timedelta(minutes=step),
                LEVELS[right],
                SETTINGS[setting],
                int(setting == best[right]),
            )
            lines.append(",".join(map(str, (*cells, int(step == STEPS - 1)))))
    (root / folder / f"day-{day}.csv").write_text("\n".join(lines) + "\n")


def first_data(root):
    write_day(root, 1, 600, habits=(0, 1, 0))


def better_data(root):
    write_day(root, 3, 1800, habits=(0, 1, 2))


def corrupt_file(root):
    (root / "logs" / "day-4.csv").write_bytes(np.random.default_rng(4).bytes(2000))


def worse_data(root):
    write_day(root, 5, 6000, habits=(1, 2, 0))


def right_answers(policy):
    return sum(policy.act([level]) in (index, SETTINGS[index]) for index, level in enumerate(LEVELS))
