import numpy as np
import pytest
import yaml

from replaylake.envs.plants import PID, PLANTS, logged_transitions, simulate, write_logs
from replaylake.lake import Lake
from replaylake.stages.import_ import ImportConfig, import_files


@pytest.mark.parametrize(
    ("name", "inputs", "published", "tolerance"),
    [
        ("reactor", [0, 350, 1], [324.5], 0.1),
        ("neutraliser", [0, 16.6, 0.55], [7.0], 0.05),
        ("tanks", [0, 0, 0, 0], [12.4, 12.7], 0.2),
        ("column", [0, 0, 2.45, 0], [96.25, 2.0], 1e-9),
    ],
)
def test_a_plant_rests_at_its_published_operating_point(name, inputs, published, tolerance):
    plant = PLANTS[name]
    state, action, inputs = (
        np.array(v, float)[:, None] for v in (plant.start_state, plant.start_action, inputs)
    )
    for _ in range(400):
        state = plant.advance(state, action, inputs)
    measured = np.concatenate(plant.read(state, inputs))[: 2 * len(published) : 2]
    assert measured == pytest.approx(published, abs=tolerance)


def test_an_action_shows_only_after_the_dead_time():
    plant, options = PLANTS["heater"], {"units": 1, "steps": 6, "seed": 0}
    low, high = (simulate(plant, lambda _, applied, to=to: 0 * applied + to, **options) for to in (40, 60))
    assert (low.readings != high.readings)[:, 0, 0].tolist() == [False] * 3 + [True] * 4


def test_copies_share_their_disturbances_and_differ_in_gains():
    plant = PLANTS["heater"]
    gains = np.array([plant.gains, plant.gains, np.multiply(plant.gains, 3)])
    costs = -simulate(plant, PID(plant, gains), units=1, copies=3, steps=600, seed=0).rewards.mean(0)
    assert costs[0] == costs[1] > 1.5 * costs[2]


@pytest.mark.parametrize("name", PLANTS)
def test_imported_logs_hold_the_simulated_steps_and_rewards(name, tmp_path):
    plant, options = PLANTS[name], {"seed": 3, "units": 2, "steps": 500}
    write_logs(plant, tmp_path / "log.csv", **options)
    assert "Bad" in (tmp_path / "log.csv").read_text()
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(plant.spec()))
    lake = Lake(tmp_path / "lake")
    config = ImportConfig(paths=["log.csv"], spec="spec.yaml", into="plant")
    dataset = import_files(lake, config, cache_dir=tmp_path, root=tmp_path).dataset
    imported, simulated = dataset.transitions(), logged_transitions(plant, **options)
    assert imported.lengths.tolist() == simulated.lengths.tolist()
    assert imported.observations[""] == pytest.approx(simulated.observations[""], abs=1e-3)
    later = simulated.step_of_row() > 0  # SQL knows no earlier action at an episode's first row
    assert imported.rewards[later] == pytest.approx(simulated.rewards[later], rel=0.01, abs=0.005)
