"""Public files written by the tools themselves, against counts that were taken independently."""

import json

import numpy as np
import pytest

from replaylake.core.schema import EnvSpec
from tests.conftest import SAMPLES

from .helpers import assert_same_episodes, column, write_spec


def entries():
    manifest = SAMPLES / "MANIFEST.json"
    listed = json.loads(manifest.read_text()) if manifest.exists() else []
    return [pytest.param(entry, id=entry["path"]) for entry in listed if " log" not in entry["format"]]


def second_entries():
    manifest = SAMPLES / "MANIFEST-2.json"
    listed = json.loads(manifest.read_text()) if manifest.exists() else []
    return [
        pytest.param(entry, id=entry["path"]) for entry in listed if "steps" in entry.get("ground_truth", ())
    ]


@pytest.mark.parametrize("entry", entries())
def test_a_sample_imports_with_its_true_counts_and_survives_every_export(entry, samples, load, save):
    truth, dataset = entry["ground_truth"], load(samples / entry["path"]).dataset
    summary, lengths = dataset.summary(), column(dataset, "length")
    assert (summary.episodes, summary.steps) == (truth["episodes"], truth["steps"])
    assert (min(lengths), max(lengths)) == (truth["episode_length_min"], truth["episode_length_max"])
    assert (summary.terminated, summary.truncated) == (
        truth["flagged_terminated"],
        truth["flagged_truncated"],
    )
    if truth["reward_sum"] is None:
        assert summary.mean_return is None
    else:
        assert sum(column(dataset, "episode_return")) == pytest.approx(truth["reward_sum"], abs=1e-3)
    assert load(save("data", "parquet").path, into="parquet").dataset.version == dataset.version
    for format in ("d4rl", "minari") if len(dataset) <= 30 else ("d4rl",):
        assert_same_episodes(dataset, load(save("data", format).path, into=format).dataset)


@pytest.mark.parametrize(
    ("path", "normalised"),
    [
        ("agilerl/pendulum_v1.1.0.h5", False),
        ("imitation/pendulum_final.npz", False),
        ("stable-baselines/expert_pendulum.npz", False),
        ("rllib/pendulum/pendulum_expert_sac_50eps.zip", True),
    ],
)
def test_pendulum_rewards_follow_from_the_observation_and_action_on_their_row(
    path, normalised, samples, load
):
    dataset = load(samples / path, env="Pendulum-v1", normalised_actions=normalised).dataset
    data = dataset.transitions()
    cosine, sine, speed = data.observations[""][: data.steps].T
    cost = np.arctan2(sine, cosine) ** 2 + 0.1 * speed**2 + 0.001 * data.actions[""][:, 0] ** 2
    np.testing.assert_allclose(data.rewards, -cost, atol=1e-4)
    assert (dataset.summary().terminated, dataset.summary().truncated) == (0, len(dataset))


def test_actions_that_look_normalised_are_pointed_out(samples, load):
    imported = load(samples / "rllib/pendulum/small.json", env="Pendulum-v1")
    assert "--normalised-actions" in imported.notes.remarks[-1]


def test_an_env_corrects_time_outs_counts_stray_actions_and_brings_reference_scores(samples, load):
    imported = load(samples / "cs285/expert_data_HalfCheetah-v4.pkl", env="HalfCheetah-v4")
    actions, schema = imported.dataset.transitions().actions[""], imported.dataset.schema
    assert imported.notes.counts == {
        "terminal flags at the time limit of 1000 steps corrected to time-outs": 2,
        "steps with an action outside the action space, kept unchanged": (abs(actions) > 1).any(1).sum(),
    }
    assert actions.max() == pytest.approx(2.0263, abs=1e-4)
    assert (schema.action_space.low, schema.action_space.high) == (-1, 1)
    assert schema.references.normalise(4034.8) == pytest.approx(0.3476, abs=1e-4)


@pytest.mark.parametrize("entry", second_entries())
def test_a_file_of_the_second_manifest_imports_with_its_true_counts(entry, samples, load, tmp_path):
    truth, path = entry["ground_truth"], samples / entry["path"]
    spec = path.parent / "spec.yaml" if (path.parent / "spec.yaml").exists() else None
    if "no header" in entry.get("format", ""):
        names = ("episode", "observation", "action", "reward")
        spec = write_spec(tmp_path, **{name: f"column {at}" for at, name in enumerate(names, 1)})
    summary = load(path, spec=spec).dataset.summary()
    assert (summary.episodes, summary.steps) == (truth["episodes"], truth["steps"])
    mean = truth["reward_sum"] / truth["episodes"] if "reward_sum" in truth else truth.get("mean_return")
    assert summary.mean_return == (mean and pytest.approx(mean, rel=1e-4))


def test_lerobot_names_its_tasks_and_the_videos_left_out(samples, load):
    imported = load(samples / "gr00t/robot_sim.PickNPlace")
    assert "observation.images.egoview, observation.images.ego_view" in " ".join(imported.notes.remarks)
    assert column(imported.dataset, "task")[3].startswith("pick the salt")
    assert column(load(samples / "rebot/lerobot_v3", into="v3").dataset, "task") == ["pick and place"]


def test_minari_keeps_large_seeds_and_the_order_of_numbers(samples, load):
    dataset = load(samples / "agilerl/minari").dataset
    assert sum(seed >= 2**63 for seed in column(dataset, "seed")) == 12
    assert column(dataset, "seed")[0] == 8186877464689992278
    assert (dataset.schema.env.id, dataset.schema.references.source) == ("AdroitHandDoor-v1", "Minari")


@pytest.mark.parametrize(
    ("named", "is_kept"),
    [({}, True), ({"kwargs": {"reward_type": "sparse"}}, False), ({"time_limit": 100}, False)],
)
def test_naming_the_env_keeps_the_files_references_where_they_hold(
    samples, load, monkeypatch, named, is_kept
):
    own = load(samples / "agilerl/minari").dataset.schema
    env = EnvSpec(**{"id": "mine:make_door", "time_limit": 200} | named)
    described = own.model_copy(update={"env": env, "references": None})
    monkeypatch.setattr("replaylake.envs.describe_env", lambda *arguments: described)  # needs no simulator
    schema = load(samples / "agilerl/minari", into="named", env=env.id).dataset.schema
    assert (schema.env, schema.references) == (env, own.references if is_kept else None)
