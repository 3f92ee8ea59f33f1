"""From a decoded dataset and a config to trained policies."""

import hashlib
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn

from ..core.errors import ConfigError
from ..core.events import note
from ..core.spaces import difference
from ..core.transitions import Transitions
from ..engine.data import Scalers, TrainingData, learnable_actions
from ..engine.data.scalers import DiscreteActions
from ..engine.groups import Group, Target
from ..engine.logs import Log
from ..engine.nets.mlp import StackedMLP
from ..engine.nets.user_encoder import UserEncoder
from ..engine.pack import Pack
from ..engine.plant.variation import Variation
from ..engine.runtime import Runtime
from ..engine.selection import kept_steps
from ..engine.trainer import Trainer
from ..policy import Policy
from ..policy.actors import weights_of_seed
from ..policy.building import chain_data, require_sensor_goals
from ..policy.config import ChainConfig
from ..policy.folder import ActorSpec, PolicySpec, TaskSpec
from .base import Learner, Problem
from .cameras import require_same_image_encoder, with_image_encoder
from .config import TrainConfig
from .validation import Validate, validation_probe

# Function approximation overshoots a little, and penalties shift values on purpose.
_BOUND_MARGIN = 1.5


@dataclass(frozen=True)
class Trained:
    policies: list[Policy]  # one per seed
    logs: list[Log]
    updates_per_second: float
    runtime: dict[str, str | int]

    @property
    def divergence(self) -> list[str | None]:
        return [policy.spec.divergence for policy in self.policies]


class Procedure(Learner):
    """A learner that runs several stages itself, such as fitting a model and then searching in it."""

    @classmethod
    def train(
        cls, data: Transitions, config: TrainConfig, seeds: Sequence[int], checkpoints: Path | None
    ) -> Trained:
        """Return a policy for each seed. Its setting `why` holds the sentences that explain it."""
        raise NotImplementedError


def plan_packs(config: TrainConfig, seeds: Sequence[int], workers: int) -> list[list[int]]:
    """Split seeds into packs that each train in one pass, one for each worker."""
    if len(set(seeds)) != len(seeds) or min(seeds, default=-1) < 0:
        raise ConfigError(f"Seeds must be different whole numbers from 0 up, got {list(seeds)}.")
    if not config.learner_class.needs.seeds_can_share_a_pack:
        return [[seed] for seed in seeds]
    packs = min(max(workers, 1), len(seeds))
    return [pack.tolist() for pack in np.array_split(np.array(seeds), packs)]


def train_pack(
    data: Transitions,
    config: TrainConfig,
    seeds: Sequence[int],
    *,
    checkpoints: Path | None = None,
    warm_start: Policy | None = None,
    advise: bool = True,
    validate: Validate | None = None,
    scalers: Scalers | None = None,
) -> Trained:
    """Train one policy per seed. A second call with the same `checkpoints` resumes the first.

    With `advise`, a note points to `auto` where the logs are too narrow for the learner.
    """
    config.check(data.schema, data.name)
    data = usable_episodes(data, config)
    if issubclass(config.learner_class, Procedure):
        if warm_start:
            note(f"{config.learner} learns from the data alone, so it does not start from the given policy.")
        return config.learner_class.train(data, config, seeds, checkpoints)
    if (
        advise
        and config.learner_class.needs.rewards
        and (variation := Variation.of(data))
        and variation.narrow
    ):
        note(
            f"The logs of {data.name!r} are narrow: the last few steps all but fix each action, so "
            f"they hardly show {config.learner} what other actions would do. Try `--learner auto`."
        )
    inputs = [data.version, warm_start.start_key if warm_start else None]
    trainer = make_trainer(config, seeds, checkpoints, inputs)
    trainer.begin_task(0, data.name)
    if warm_start:
        check_warm_start(warm_start, data, config)
    task, data = chained_task(data, config.chain, warm_start.spec.tasks[0] if warm_start else None)
    fitted = scalers or (
        warm_start.scalers[0] if warm_start else Scalers.fit(data).with_encoder(config.encoder)
    )
    fitted = with_image_encoder(fitted, data, config.encoders, trainer.pack.device)
    prepared = prepare(data, fitted, trainer)
    learner = build_learner(config, prepared, trainer.pack, warm_start.spec.network if warm_start else None)
    sampler = learner.sampler(prepared, config.engine)
    if warm_start:
        start_from(warm_start, learner, config.learner)
    ancestry = warm_start.spec.trained_on if warm_start else ()

    def policy_now(index: int, steps: int = config.steps, divergence: str | None = None) -> Policy:
        spec = PolicySpec(
            tasks=(task,),
            chain=config.chain if config.chain.declared else None,
            network=learner.actor_spec(),
            encoder=config.encoder,
            learner=config.learner,
            seed=seeds[index],
            steps=steps,
            settings=config.recorded_settings(),
            trained_on=tuple(dict.fromkeys([*ancestry, f"{data.name}@{data.version}"])),
            divergence=divergence,
        )
        return Policy(
            spec,
            weights_of_seed(learner.actor.network, index),
            [fitted],
            critics=learner.kept_critics(index),
        )

    probe = validation_probe(
        config.validation, config.steps, validate, lambda: list(map(policy_now, range(len(seeds))))
    )
    logs = trainer.fit(learner, sampler, config.steps, "learner", probe)
    policies = [
        policy_now(index, max(kept_steps(logs, index).values(), default=config.steps), sign)
        for index, sign in enumerate(find_divergence(logs, learner.value_bound(data)))
    ]
    return Trained(policies, logs, trainer.updates_per_second, trainer.runtime.record())


def chained_task(
    data: Transitions, chain: ChainConfig, known: TaskSpec | None = None
) -> tuple[TaskSpec, Transitions]:
    """Return a dataset's task, and its data as the network sees it. Weights may exist for a `known` task."""
    rewritten, ranges = chain_data(data, chain, known.ranges if known else None)
    return TaskSpec(name=data.name, dataset=data.schema, ranges=ranges), rewritten


def usable_episodes(data: Transitions, config: TrainConfig) -> Transitions:
    """Leave out isolated steps if the learner, or the weighting, would mistake them for episodes."""
    if not config.learner_class.needs.isolated_steps_allowed:
        return without_isolated_steps(data, config.learner)
    if config.chain.adds_inputs:
        return without_isolated_steps(data, "A policy with history or derived inputs")
    if config.engine.weighting != "uniform":
        return without_isolated_steps(data, f"Weighting by {config.engine.weighting}")
    return data


def without_isolated_steps(data: Transitions, user: str) -> Transitions:
    whole = data.whole_episodes(user)
    if skipped := data.steps - whole.steps:
        warnings.warn(
            f"{user} needs whole episodes, so it skips the {skipped:,} isolated steps of {data.name!r}.",
            stacklevel=2,
        )
    return whole


def make_trainer(
    config: TrainConfig, seeds: Sequence[int], checkpoints: Path | None, inputs: Sequence[str | None]
) -> Trainer:
    """Build a trainer whose checkpoints are keyed by the config, seeds and `inputs`, so runs never mix."""
    if len(seeds) > 1 and not config.learner_class.needs.seeds_can_share_a_pack:
        raise ConfigError(f"{config.learner} trains one seed per pack, got {list(seeds)}.")
    runtime = Runtime.choose(config.engine, config.learner_config.widest_layer)
    key = hashlib.sha256(f"{config.model_dump_json()} {list(seeds)} {list(inputs)}".encode()).hexdigest()
    folder = checkpoints / key[:16] if checkpoints else None
    return Trainer(Pack(tuple(seeds), runtime.device), runtime, config.engine, folder)


def prepare(data: Transitions, scalers: Scalers, trainer: Trainer) -> TrainingData:
    actions = scalers.actions
    if (
        isinstance(actions, DiscreteActions)
        and data.actions
        and (missing := actions.never_logged(data.actions[""]))
    ):
        warnings.warn(f"{data.name!r} never takes the actions {missing}: they have no support.", stacklevel=2)
    prepared = TrainingData(data, scalers, trainer.pack.device)
    if trainer.config.cuda_graph is True and prepared.mapped:
        raise ConfigError(f"cuda_graph needs the data on the device, but {data.name!r} is over data_budget.")
    return prepared


def problem_of(
    config: TrainConfig, data: TrainingData, pack: Pack, start: ActorSpec | None = None
) -> Problem:
    return Problem(pack, data.layout, data.scalers.actions, config.steps, data.transitions, start)


def build_learner(
    config: TrainConfig, data: TrainingData, pack: Pack, start: ActorSpec | None = None
) -> Learner:
    learner = config.learner_class.build(config.learner_config, problem_of(config, data, pack, start))
    require_sensor_goals(config.chain, learner)
    if config.encoder and not any(isinstance(part, UserEncoder) for part in learner.actor.network.modules()):
        raise ConfigError(f"{config.learner} takes no encoder, since it reads each number of an observation.")
    if ":" in config.learner:
        _prepare_plug_in(learner, config.learner)
    return learner


def _prepare_plug_in(learner: Learner, name: str) -> None:
    """Give a user's losses ordinary autograd, and refuse a network that no update would reach."""
    parts = vars(learner)
    networks = [part.network for part in parts.values() if isinstance(part, Group | Target)]
    for module in (module for network in networks for module in network.modules()):
        if isinstance(module, StackedMLP):
            module.plain_autograd = True
    held = {parameter for network in networks for parameter in network.parameters()}
    for attribute, part in parts.items():
        own = (
            part.parameters()
            if isinstance(part, nn.Module)
            else [part]
            if isinstance(part, nn.Parameter)
            else []
        )
        if any(parameter.requires_grad and parameter not in held for parameter in own):
            raise ConfigError(
                f"{name}: self.{attribute} would get no update. Put its module in a Group and list that in a "
                "phase, or freeze it with requires_grad_(False)."
            )


def find_divergence(logs: Sequence[Log], value_bound: float = math.inf) -> list[str | None]:
    """Return, for each seed, the first sign that its training went wrong, if any.

    What came after the checkpoint that was kept does not count.
    """

    def first_sign(index: int) -> str | None:
        kept = kept_steps(logs, index)
        counted = (log for log in logs if log.step <= kept.get((log.task, log.phase), log.step))
        return next(filter(None, (_sign_of_divergence(log, index, value_bound) for log in counted)), None)

    return list(map(first_sign, range(len(logs[0].seeds))))


def _sign_of_divergence(log: Log, index: int, value_bound: float) -> str | None:
    when = f"update {log.step} of the {log.phase} on {log.task!r}"
    for name, values in log.values.items():
        if not math.isfinite(values[index]):
            return f"{name} was not finite by {when}"
        if name == "q" and abs(values[index]) > _BOUND_MARGIN * value_bound + 1:
            return (
                f"the mean Q reached {values[index]:.4g} by {when}, "
                f"though the rewards allow at most {value_bound:.4g} in size"
            )
    return None


def check_warm_start(policy: Policy, data: Transitions, config: TrainConfig) -> None:
    """A warm start keeps the old scalers and inputs, since the weights only make sense with them."""
    key = config.chain.network_differs(policy.spec.chain or ChainConfig())
    if key := key or ("encoder" if config.encoder != policy.spec.encoder else None):
        raise ConfigError(f"Cannot start from this policy: its setting {key} was another.")
    require_same_image_encoder(config.encoders, policy.spec)
    if policy.spec.divergence:
        raise ConfigError(f"Cannot start from a policy that diverged: {policy.spec.divergence}.")
    if len(policy.spec.tasks) > 1:
        raise ConfigError("Cannot start a single-task learner from a continual policy.")
    pairs = {
        "observation": (policy.observation_space, data.schema.observation_space),
        "action": (policy.action_space, learnable_actions(data.schema, data.name)),
    }
    for kind, (old, new) in pairs.items():
        if how := difference(old, new):
            raise ConfigError(f"Cannot start from this policy: the {kind}s differ: {how}.")


def start_from(policy: Policy, learner: Learner, learner_name: str) -> None:
    """The actor takes over the policy's weights. So do the critics, if they stand for the same values."""
    old, new = policy.actor.network.state_dict(), learner.actor.network.state_dict()
    one_seed = weights_of_seed(learner.actor.network, 0)
    if old.keys() != new.keys() or any(old[name].shape != one_seed[name].shape for name in new):
        raise ConfigError(
            f"Cannot start from this policy: its network is {policy.spec.network.settings}, not "
            f"{learner.actor_spec().settings}. Use its learner, {policy.spec.learner}, and its sizes."
        )
    for name, tensor in new.items():
        tensor.copy_(old[name])
    discount = getattr(learner.config, "discount", None)
    if policy.critics and (policy.spec.learner, policy.spec.settings.get("discount")) == (
        learner_name,
        discount,
    ):
        learner.resume_critics(policy.critics)
    learner.reset_targets()
