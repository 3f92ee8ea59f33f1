"""Training SAC online: play, and every so often let the engine take a block of updates on the buffer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gymnasium
import numpy as np
import torch

from ..core.episodes import EpisodeBatch
from ..core.errors import DataError
from ..core.schema import Schema
from ..core.spaces import Columns, Discrete
from ..engine.config import EngineConfig
from ..engine.pack import Pack
from ..engine.runtime import Runtime
from ..engine.trainer import Trainer
from ..envs.factory import EnvMaker
from .behaviours import Behaviour, NetworkBehaviour, RandomBehaviour
from .config import SacSettings
from .history import OnStep, TrainingHistory
from .network import ActionHead, NumpyNetwork, vector_layout
from .online import OnlineLoop
from .playing import EnvStep, Player
from .sac_objective import Sac, SacBatch

# Acting alternates with small updates, so neither a GPU nor more threads would pay for their hand-offs.
ENGINE = EngineConfig(device="cpu", precision="fp32", threads=1)

Play = Callable[[Behaviour], EpisodeBatch]  # plays the next training episode, learning as it goes


class OnlineSac(OnlineLoop):
    """A `BehaviourTrainer` that counts env steps. It ends its episode, even past a checkpoint."""

    objective: type[Sac] = Sac

    def __init__(self, make: EnvMaker, schema: Schema, settings: SacSettings) -> None:
        self._make, self._settings = make, settings
        self._layout, self._head = vector_layout(schema.observation_space), ActionHead(schema.action_space)
        runtime = Runtime.choose(ENGINE, max(settings.hidden))
        trainer = Trainer(Pack((settings.seed,), runtime.device), runtime, ENGINE)
        discrete = isinstance(self._head.space, Discrete)
        self._sac = self.objective(settings, trainer.pack, self._layout, self._head.size, discrete)
        super().__init__("sac", trainer, self._sac)
        self._buffer = ReplayBuffer(self._layout.vector_size, self._head.size, settings.batch_size)
        self.done, self.total = 0, settings.steps
        self.history = TrainingHistory([self._network()], buffered=[0])

    def advance(self, until: int, on_step: OnStep) -> None:
        with self._make() as env:
            player, actor = Player(env, "sac"), NetworkBehaviour(env, [self._network()])

            def play(number: int, seed: int) -> EpisodeBatch:
                behaviour = RandomBehaviour(env) if self.done < self._settings.warm_up_steps else actor
                origin, learn = f"#{number} of SAC's training", partial(self._learn, actor)
                return self._episode(
                    env, behaviour, partial(player.play, seed=seed, origin=origin, on_step=learn)
                )

            for episode in self._episodes(len(self.history.buffer), until, play):
                self.history.buffer.append(episode)
                on_step(min(self.done, self.total), self.total)
        self.history.networks.append(self._network())
        self.history.buffered.append(len(self.history.buffer))

    def state(self) -> dict[str, np.ndarray]:
        weights = {name: tensor.numpy() for name, tensor in self._sac.state().items()}
        return weights | self._buffer.state() | {"updates": np.array([self._trainer.updates])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for name, tensor in self._sac.state().items():
            tensor.copy_(torch.from_numpy(state[name]).view_as(tensor))
        self._buffer.restore(state)
        self.done, self._trainer.updates = self._buffer.size, state["updates"].item()

    def _episode(self, env: gymnasium.Env, learner: Behaviour, play: Play) -> EpisodeBatch:
        return play(learner)

    def _learn(self, actor: NetworkBehaviour, step: EnvStep) -> None:
        self._keep(step)
        if self._catch_up():
            actor.networks = [self._network()]

    def _earned(self) -> float:
        return (self.done - self._settings.warm_up_steps) * self._settings.updates_per_step

    def _keep(self, step: EnvStep) -> None:
        before, after = self._vector(step.observation), self._vector(step.next_observation)
        action = self._head.encode(step.action[""][None])[0]
        self._buffer.add(np.concatenate([before, action, [step.reward], after, [not step.terminated]]))
        self.done += 1

    def _network(self) -> NumpyNetwork:
        """A copy of the actor that reads raw observations."""
        stacked = self._sac.actor_layers
        (weights, biases), *later = [(w[0].numpy().copy(), b[0, 0].numpy().copy()) for w, b in stacked]
        weights /= self._buffer.scale[:, None]
        return NumpyNetwork([(weights, biases - self._buffer.centre @ weights), *later], stochastic=True)

    def _sampler(self) -> "ReplayBuffer":
        if not self._trainer.updates:
            self._buffer.standardise()
        return self._buffer

    def _vector(self, observation: Columns) -> np.ndarray:
        return self._layout.vector({path: values[None] for path, values in observation.items()}, 1)[0]


@dataclass
class ReplayBuffer:
    """Every step so far, one a row with the fields of a `Batch` side by side. It is the engine's sampler."""

    observation_size: int
    action_size: int
    batch_size: int
    size: int = 0

    def __post_init__(self) -> None:
        self._widths = [self.observation_size, self.action_size, 1, self.observation_size, 1]
        self._rows = np.empty((1024, sum(self._widths)), np.float32)
        self.centre = np.zeros(self.observation_size, np.float32)
        self.scale = np.ones(self.observation_size, np.float32)

    def add(self, row: np.ndarray) -> None:
        if not np.isfinite(row).all():
            raise DataError("The env gave a NaN or an infinity.")
        if self.size == len(self._rows):
            self._rows = np.concatenate([self._rows, np.empty_like(self._rows)])
        self._rows[self.size] = row
        self.size += 1

    def standardise(self) -> None:
        """Fix the scale by the steps so far. It only shrinks: random play understates most variances."""
        observations = self._rows[: self.size, : self.observation_size]
        self.centre, self.scale = observations.mean(0), np.maximum(observations.std(0), 1)

    def state(self) -> dict[str, np.ndarray]:
        return {"rows": self._rows[: self.size], "centre": self.centre, "scale": self.scale}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._rows, self.centre, self.scale = state["rows"], state["centre"], state["scale"]
        self.size = len(self._rows)

    def draw(self, stream: np.random.Generator, updates: int) -> dict[str, np.ndarray]:
        return {"rows": stream.integers(self.size, size=(updates, self.batch_size))}

    def gather(self, draws: dict[str, torch.Tensor]) -> SacBatch:
        rows = torch.from_numpy(self._rows)[draws["rows"]]
        before, actions, rewards, after, continues = rows.split(self._widths, dim=-1)
        centre, scale = torch.from_numpy(self.centre), torch.from_numpy(self.scale)
        before, after = (before - centre) / scale, (after - centre) / scale
        return SacBatch(before, actions, rewards[..., 0], after, continues[..., 0])
