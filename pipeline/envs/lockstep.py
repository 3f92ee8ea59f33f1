"""Many episodes at once, so that a policy runs once per step and not once per episode and step."""

import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ..core.errors import DataError
from ..core.schema import EnvSpec
from ..core.spaces import Columns, Dict, Tuple, as_space, flatten, leaves
from .actions import ActionFitter
from .factory import EnvMaker

# Takes observations [B, ...], the last rewards [B] and which episodes still run [B]; gives actions [B, ...].
BatchActor = Callable[[Columns, np.ndarray, np.ndarray], np.ndarray]

_FLAG = (int, float, np.bool_, np.number)


class Outcomes(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray  # 1 or 0, as the env last reported; NaN if it never did
    ever_succeeded: np.ndarray  # at any step

    def measured(self, metric: str) -> np.ndarray:
        """Return each episode's `return`, its `success` at any step, or its `final-success`."""
        if metric == "return":
            return self.returns
        return np.nan_to_num(self.successes if metric == "final-success" else self.ever_succeeded * 1.0)

    @property
    def success_rate(self) -> float | None:
        """None where the env says nothing of success. Some report it only when it happens."""
        return None if np.isnan(self.successes).all() else float(np.nan_to_num(self.successes).mean())


class Lockstep(ExitStack):
    """`size` copies of an env, closed on leaving the `with` block.

    Gymnasium's vector envs reset an env that ends and go on stepping it; here it rests.
    """

    def __init__(self, make: EnvMaker, size: int) -> None:
        super().__init__()
        self.envs: list[gymnasium.Env] = [self.enter_context(make()) for _ in range(size)]
        self.observation_space = as_space(self.envs[0].observation_space)
        self.action_space = as_space(self.envs[0].action_space)
        self._nested = isinstance(self.observation_space, Dict | Tuple)

    def play(
        self,
        seeds: Sequence[int],
        act: BatchActor,
        most_steps: int | None = None,
        *,
        options: dict[str, Any] | None = None,
        on_reset: Callable[[list[dict[str, Any]]], None] | None = None,
    ) -> Outcomes:
        """Play one episode per seed. One that has ended keeps its row in the batch.

        `options` go to each env's `reset`, and `on_reset` gets the infos that come back.
        """
        size = len(seeds)
        fit = ActionFitter(self.action_space, (size,))
        starts = [self.envs[row].reset(seed=seed, options=options) for row, seed in enumerate(seeds)]
        observations = [observation for observation, _ in starts]
        if on_reset:
            on_reset([info for _, info in starts])
        rewards, running, successes = np.zeros(size), np.ones(size, bool), np.full(size, np.nan)
        returns, lengths, ever = np.zeros(size), np.zeros(size, np.int64), np.zeros(size, bool)
        while running.any() and lengths.max() != most_steps:
            actions = fit(act(self._stack(observations), rewards, running))[0][""]
            lengths += running
            rewards = np.zeros(size)
            for row in np.flatnonzero(running).tolist():
                observations[row], rewards[row], terminated, truncated, info = self.envs[row].step(
                    actions[row]
                )
                if isinstance(success := info.get("success", info.get("is_success")), _FLAG):
                    successes[row] = bool(success)
                    ever[row] |= bool(success)
                if terminated or truncated:
                    running[row] = False
            if not np.isfinite(rewards).all():
                raise DataError(f"The env paid a NaN or infinite reward at step {lengths.max() - 1}.")
            returns += rewards
        return Outcomes(returns, lengths, successes, ever)

    def check_seeding(self, seed: int, env: EnvSpec, consequence: str) -> None:
        """Warn unless two resets with this seed give the same observation."""
        first, second = (self._stack([self.envs[0].reset(seed=seed)[0]]) for _ in range(2))
        if not all(np.allclose(first[at], second[at], rtol=0, atol=1e-7, equal_nan=True) for at in first):
            warnings.warn(
                f"{env} starts differently from the same seed, so {consequence}. Its reset must call "
                "super().reset(seed=seed) and draw from self.np_random.",
                stacklevel=1,
            )

    def _stack(self, observations: list) -> Columns:
        if not self._nested:
            return {"": np.array(observations)}
        rows = [flatten(self.observation_space, observation, "observation") for observation in observations]
        return {path: np.array([row[path] for row in rows]) for path in leaves(self.observation_space)}


def episode_seeds(seed: int, purpose: str, episodes: Iterable[int]) -> list[int]:
    """Derive reset seeds that, unlike `seed + episode`, are unrelated between seeds and purposes."""
    stream = zlib.crc32(purpose.encode())
    return [int(np.random.SeedSequence([stream, episode, seed]).generate_state(1)[0]) for episode in episodes]
