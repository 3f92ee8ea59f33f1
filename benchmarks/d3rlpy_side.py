"""Runs in d3rlpy's virtualenv. It takes replaylake's setting names and builds the same networks from them."""

import time
from typing import Any

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos, preprocessing

from benchmarks.workers import serve


class D3rlpy:
    def load(self, path: str) -> None:
        arrays = dict(np.load(path))
        self.bounds = arrays.pop("bounds", None)
        self.data = d3rlpy.dataset.MDPDataset(**arrays)
        self.returns = [episode.compute_return() for episode in self.data.episodes]

    def build(self, learner: str, settings: dict[str, Any], seed: int = 0, scalers: bool = False) -> None:
        d3rlpy.seed(seed)
        self.sequences = learner == "dt"
        options = {"batch_size": settings["batch_size"], **(self._scalers() if scalers else {})}
        config = self._transformer(settings, options) if self.sequences else _mlp(learner, settings, options)
        self.algo = config.create()
        if self.sequences:
            algos.utility.build_scalers_with_trajectory_slicer(self.algo, self.data)
        else:
            algos.utility.build_scalers_with_transition_picker(self.algo, self.data)
        self.algo.build_with_dataset(self.data)

    def train(self, steps: int) -> float:
        """Updates per second. This is the body of its `fit`, less the logging."""
        started = time.perf_counter()
        for _ in range(steps):
            self.algo.update(self._sample())
        return steps / (time.perf_counter() - started)

    def follow(self, layers: dict[str, Any], steps: list[list[list[int]]]) -> None:
        """Take over replaylake's weights, and update on these batches of (episode, step), without noise."""
        impl, modules = self.algo.impl, self.algo.impl.modules
        own = {
            "actor": [modules.policy],
            "critic": modules.q_funcs,
            "value": [getattr(modules, "value_func", None)],
        }
        for name, members in layers.items():
            for network, member in zip(own[name], members, strict=True):
                linears = [each for each in network.modules() if isinstance(each, torch.nn.Linear)]
                for linear, (weight, bias) in zip(linears, member, strict=True):
                    linear.weight.data.copy_(torch.tensor(weight).T)
                    linear.bias.data.copy_(torch.tensor(bias[0]))
        modules.targ_q_funcs.load_state_dict(modules.q_funcs.state_dict())
        if hasattr(modules, "targ_policy"):
            modules.targ_policy.load_state_dict(modules.policy.state_dict())
            impl._target_smoothing_sigma = 0.0
        self.algo.set_grad_step(1)  # its delayed actor moves on the first update, and ours on the second
        pick, episodes = self.data.transition_picker, self.data.episodes
        for batch in steps:
            transitions = [pick(episodes[episode], step) for episode, step in batch]
            self.algo.update(d3rlpy.dataset.TransitionMiniBatch.from_transitions(transitions))

    def values(self, observations: list[list[float]], actions: list[list[float]]) -> Any:
        return self.algo.predict_value(
            np.array(observations, np.float32), np.array(actions, np.float32)
        ).tolist()

    def sample(self, steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            self._sample()
        return steps / (time.perf_counter() - started)

    def draw(self, window: int | None, batch_size: int, batches: int) -> float:
        """Batches per CPU second, of windows or else of transitions."""
        started = time.process_time()
        for _ in range(batches):
            if window:
                self.data.sample_trajectory_batch(batch_size, window)
            else:
                self.data.sample_transition_batch(batch_size)
        return batches / (time.process_time() - started)

    def reset(self, episodes: int) -> None:
        if self.sequences:
            greedy = None if self.bounds is not None else algos.GreedyTransformerActionSampler()
            self.actors = [self.algo.as_stateful_wrapper(max(self.returns), greedy) for _ in range(episodes)]

    def act(self, observations: list[list[float]], rewards: list[float]) -> Any:
        batch = np.array(observations, np.float32)
        if not self.sequences:
            return self.algo.predict(batch).tolist()
        return np.array(
            [actor.predict(*seen) for actor, *seen in zip(self.actors, batch, rewards, strict=True)]
        ).tolist()

    def seconds_per_action(self, calls: int) -> float:
        observations = np.random.default_rng(0).standard_normal((calls, 17), np.float32)
        self.reset(1)
        started = time.perf_counter()
        for observation in observations:
            if self.sequences:
                self.actors[0].predict(observation, 0.0)
            else:
                self.algo.predict(observation[None])
        return (time.perf_counter() - started) / calls

    def _sample(self) -> Any:
        config = self.algo.config
        if self.sequences:
            return self.data.sample_trajectory_batch(config.batch_size, config.context_size)
        return self.data.sample_transition_batch(config.batch_size)

    def _scalers(self) -> dict[str, Any]:
        by_return = preprocessing.MultiplyRewardScaler(1 / float(np.abs(self.returns).max()))
        # Centring rewards would make falling over attractive, so it is done only where nothing terminates.
        by_step = preprocessing.StandardRewardScaler()
        if any(episode.terminated for episode in self.data.episodes):
            rewards = np.concatenate([episode.rewards for episode in self.data.episodes])
            by_step = preprocessing.MultiplyRewardScaler(
                1 / float(max(rewards.std(), np.abs(rewards).mean() / 3))
            )
        return {
            "observation_scaler": preprocessing.StandardObservationScaler(),
            "action_scaler": None if self.bounds is None else preprocessing.MinMaxActionScaler(*self.bounds),
            "reward_scaler": by_return if self.sequences else by_step,
        }

    def _transformer(self, settings: dict[str, Any], options: dict[str, Any]) -> Any:
        kind = (
            algos.DiscreteDecisionTransformerConfig
            if self.bounds is None
            else algos.DecisionTransformerConfig
        )
        return kind(
            encoder_factory=d3rlpy.models.VectorEncoderFactory(
                [settings["width"]], exclude_last_activation=True
            ),
            optim_factory=d3rlpy.optimizers.AdamWFactory(weight_decay=1e-4, clip_grad_norm=0.25),
            num_layers=settings["layers"],
            num_heads=1,
            context_size=settings["context"],
            learning_rate=settings.get("learning_rate", 1e-3),
            max_timestep=max(episode.size() for episode in self.data.episodes) + 1,
            **options,
        )


def _mlp(learner: str, settings: dict[str, Any], options: dict[str, Any]) -> Any:
    parts = ["actor", "critic", "value"] if learner == "iql" else ["actor", "critic"]
    options |= {
        f"{part}_encoder_factory": d3rlpy.models.VectorEncoderFactory(settings["hidden"]) for part in parts
    }
    options |= {f"{part}_learning_rate": settings.get("learning_rate", 3e-4) for part in parts[:2]}
    if learner == "cql":  # a fixed weight, as in replaylake, spares it a second pass over the samples
        return algos.CQLConfig(alpha_learning_rate=0.0, **options)
    return {"td3bc": algos.TD3PlusBCConfig, "iql": algos.IQLConfig}[learner](**options)


if __name__ == "__main__":
    serve(D3rlpy)
