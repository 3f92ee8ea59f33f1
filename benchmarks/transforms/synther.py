"""Pendulum, a few steps drawn at random from random play, as the paper thins its datasets.

TD3+BC takes the same updates on those steps, and on those plus the samples. Errors are root mean squares
against Pendulum's equations. Which steps are drawn decides much, so each seed averages several draws.
"""

from dataclasses import replace

import numpy as np

from benchmarks.measuring import Figures
from benchmarks.score_data import dataset
from benchmarks.transforms.generated import scratch_lake, store, td3bc_score
from replaylake.core.transitions import Transitions
from replaylake.transforms.apply import apply_transform

LOGGED_STEPS, DRAWS, SAMPLES = (300, 500), 3, 20_000


def thinned(data: Transitions, count: int, seed: int) -> Transitions:
    """Random steps, each as an episode of its own."""
    assert data.actions
    rows = np.random.default_rng(seed).choice(data.steps, count, replace=False)
    return replace(
        data,
        lengths=np.ones(count, np.int64),
        observations={"": data.observations[""][np.append(rows, data.next_rows()[rows])]},
        actions={"": data.actions[""][rows]},
        rewards=data.logged_rewards()[rows],
        terminated=np.zeros(count, bool),
        has_final_observation=np.ones(count, bool),
        episode_filter=None,
    )


def true_outcomes(observations: np.ndarray, torques: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    angles, speeds = np.arctan2(observations[:, 1], observations[:, 0]), observations[:, 2]
    next_speeds = (speeds + 0.05 * (15 * np.sin(angles) + 3 * torques)).clip(-8, 8)
    next_angles = angles + 0.05 * next_speeds
    following = np.column_stack([np.cos(next_angles), np.sin(next_angles), next_speeds])
    return following, -(angles**2 + 0.1 * speeds**2 + 0.001 * torques**2)


def errors(data: Transitions) -> Figures:
    assert data.actions
    observations, following = data.observations[""][: data.steps], data.observations[""][data.next_rows()]
    true_following, true_rewards = true_outcomes(observations, data.actions[""][:, 0])
    differences = {
        "next observation's error": following - true_following,
        "next observation's error, if nothing moved": observations - true_following,
        "reward's error": data.logged_rewards() - true_rewards,
    }
    return {name: np.sqrt(np.square(values).mean()) for name, values in differences.items()}


def measure(seed: int) -> Figures:
    figures = {}
    for count in LOGGED_STEPS:
        draws = [measure_draw(count, DRAWS * seed + draw) for draw in range(DRAWS)]
        figures |= {f"{count} steps: {name}": np.mean([each[name] for each in draws]) for name in draws[0]}
    return figures


def measure_draw(count: int, seed: int) -> Figures:
    few = thinned(dataset("pendulum-random").transitions(), count, seed)
    with scratch_lake() as lake:
        result = apply_transform(lake, "synther", store(lake, "few", few), "more", seed=seed, samples=SAMPLES)
        more = result.dataset.transitions()
    assert more.isolated is not None
    shown = ("marginal_score", "correlation_score", "distance_to_nearest_logged", "distance_among_logged")
    return {
        **{name.replace("_", " "): result.report[name] for name in shown},
        **errors(more.subset(more.isolated)),
        "td3bc with the samples": td3bc_score(more, seed),
        "td3bc without": td3bc_score(few, seed),
    }
