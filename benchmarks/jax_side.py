"""TD3+BC and IQL in plain JAX, as the speed to beat: `jit` over a `scan` of updates, with `vmap` over seeds.

The networks, batch and losses are replaylake's defaults. It needs JAX and NumPy, and no replaylake.
"""

import time
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workers import serve

OBSERVATION, ACTION, BATCH = 17, 6, 256
DISCOUNT, TARGET_RATE, LEARNING_RATE = 0.99, 0.005, 3e-4
UPDATES_PER_CALL = 100


def new_mlp(key: Any, sizes: list[int]) -> Any:
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.uniform(each, (inputs, outputs), minval=-1) / inputs**0.5, jnp.zeros(outputs))
        for each, (inputs, outputs) in zip(keys, pairwise(sizes), strict=True)
    ]


def mlp(layers: Any, x: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def twin_values(critics: Any, observations: Any, actions: Any) -> Any:
    return jax.vmap(mlp, (0, None))(critics, jnp.concatenate([observations, actions], -1))[..., 0]


def with_adam(weights: Any) -> Any:
    zeros = partial(jax.tree.map, jnp.zeros_like, weights)
    return weights, zeros(), zeros(), jnp.zeros(())


def minimise(loss: Any, state: Any) -> Any:
    weights, mean, square, count = state
    gradient, count = jax.grad(loss)(weights), count + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
    rate, unbias = LEARNING_RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v * unbias) + 1e-8), weights, mean, square
    )
    return weights, mean, square, count


def follow(target: Any, source: Any) -> Any:
    return jax.tree.map(lambda old, new: old + TARGET_RATE * (new - old), target, source)


def sample(table: Any, key: Any) -> Any:
    rows = table[jax.random.randint(key, (BATCH,), 0, len(table))]
    now, actions, later, outcome = jnp.split(rows, np.cumsum([OBSERVATION, ACTION, OBSERVATION]), -1)
    return now, actions, later, outcome[:, 0], outcome[:, 1]


def two_td3bc_updates(table: Any, state: Any, key: Any) -> Any:
    """The actor's delay is unrolled, so that there is no branch."""
    actor, critics, actor_target, critics_target = state
    for rows_key, noise_key in jax.random.split(key, (2, 2)):
        now, actions, later, rewards, continues = sample(table, rows_key)
        noise = jnp.clip(0.2 * jax.random.normal(noise_key, actions.shape), -0.5, 0.5)
        next_actions = jnp.clip(jnp.tanh(mlp(actor_target, later)) + noise, -1, 1)
        target = rewards + DISCOUNT * continues * twin_values(critics_target, later, next_actions).min(0)
        critics = minimise(partial(td_loss, now=now, actions=actions, target=target), critics)
    first_critic = jax.tree.map(lambda both: both[0], critics[0])

    def actor_loss(weights: Any) -> Any:
        chosen = jnp.tanh(mlp(weights, now))
        values = mlp(first_critic, jnp.concatenate([now, chosen], -1))
        return ((chosen - actions) ** 2).mean() - 2.5 * values.mean() / jax.lax.stop_gradient(
            abs(values).mean()
        )

    actor = minimise(actor_loss, actor)
    return actor, critics, follow(actor_target, actor[0]), follow(critics_target, critics[0])


def td_loss(critics: Any, now: Any, actions: Any, target: Any) -> Any:
    return ((twin_values(critics, now, actions) - target) ** 2).mean(1).sum()


def iql_update(table: Any, state: Any, key: Any) -> Any:
    networks, critics_target = state
    now, actions, later, rewards, continues = sample(table, key)
    logged = twin_values(critics_target, now, actions).min(0)
    target = rewards + DISCOUNT * continues * mlp(networks[0]["value"], later)[:, 0]

    def loss(weights: Any) -> Any:
        advantages = logged - mlp(weights["value"], now)[:, 0]
        errors = (actions - jnp.tanh(mlp(weights["actor"], now))) * jnp.exp(-weights["log_std"])
        nll = (0.5 * errors**2 + weights["log_std"]).sum(-1)
        emphasis = jnp.minimum(jnp.exp(3 * jax.lax.stop_gradient(advantages)), 100)
        expectile = jnp.where(advantages < 0, 0.3, 0.7) * advantages**2
        return (expectile + emphasis * nll).mean() + td_loss(weights["critics"], now, actions, target)

    networks = minimise(loss, networks)
    return networks, follow(critics_target, networks[0]["critics"])


def first_state(learner: str, hidden: list[int], key: Any) -> Any:
    keys = jax.random.split(key, 4)
    actor, value = (
        new_mlp(keys[0], [OBSERVATION, *hidden, ACTION]),
        new_mlp(keys[1], [OBSERVATION, *hidden, 1]),
    )
    critics = jax.vmap(lambda each: new_mlp(each, [OBSERVATION + ACTION, *hidden, 1]))(keys[2:])
    if learner == "td3bc":
        return with_adam(actor), with_adam(critics), actor, critics
    return with_adam(
        {"actor": actor, "value": value, "critics": critics, "log_std": jnp.zeros(ACTION)}
    ), critics


class Jax:
    def load(self, episodes: int) -> str:
        """Return the name of the device that JAX chose."""
        table = np.random.default_rng(0).standard_normal((1000 * episodes, 2 * OBSERVATION + ACTION + 2))
        table[:, -1] = 1
        self.table, self.key = jnp.asarray(table, jnp.float32), jax.random.key(0)
        return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"

    def build(self, learner: str, settings: dict[str, Any], seeds: int = 1) -> None:
        update, updates = {"td3bc": (two_td3bc_updates, 2), "iql": (iql_update, 1)}[learner]
        start = partial(first_state, learner, settings.get("hidden", [256, 256]))

        def advance(table: Any, state: Any, key: Any) -> Any:
            keys = jax.random.split(key, (1 + UPDATES_PER_CALL // updates, seeds))
            step = jax.vmap(partial(update, table))
            return jax.lax.scan(lambda now, each: (step(now, each), None), state, keys[1:])[0], keys[0, 0]

        self.seeds, self.advance = seeds, jax.jit(advance)
        self.state = jax.jit(jax.vmap(start))(jax.random.split(self.key, seeds))
        self.train(UPDATES_PER_CALL)  # compiles

    def train(self, steps: int) -> float:
        """Return the updates per second, summed over the seeds."""
        started, calls = time.perf_counter(), max(1, steps // UPDATES_PER_CALL)
        for _ in range(calls):
            self.state, self.key = self.advance(self.table, self.state, self.key)
        jax.block_until_ready(self.state)
        seconds = time.perf_counter() - started
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.state)), "training diverged"
        return calls * UPDATES_PER_CALL * self.seeds / seconds


if __name__ == "__main__":
    serve(Jax)
