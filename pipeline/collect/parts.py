"""Which behaviour plays which episodes of a collection."""

import inspect
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.resolve import resolve
from ..core.schema import Schema
from ..envs.actions import check_fit
from .behaviours import BehaviourMaker, NetworkBehaviour, PolicyBehaviour, RandomBehaviour
from .config import TRAINER_SETTINGS, CollectConfig, PolicySettings, SacSettings
from .identity import digest, source_of
from .trained import TrainedBehaviour

if TYPE_CHECKING:
    from ..policy import Policy

SEARCH_NOISE = 0.1  # its policies are deterministic, and a learner needs to see other actions too


@dataclass(frozen=True)
class PlayedPart:
    """Episodes to play. `identity` tells this behaviour from any other that has the same `label`."""

    label: str
    identity: str
    episodes: int
    make_behaviour: BehaviourMaker
    noise: float = 0.0


@dataclass(frozen=True)
class BufferedPart:
    """Episodes to take from the first `available` of a training buffer."""

    label: str
    identity: str
    episodes: int
    buffer: Path
    available: int


Part = PlayedPart | BufferedPart


def random_part(config: CollectConfig) -> PlayedPart:
    return PlayedPart("random", "uniform", config.episodes, RandomBehaviour)


def check_policy(config: CollectConfig, policy: "Policy", schema: Schema) -> None:
    """Raise if the config's saved policy cannot play its env as told."""
    settings = config.policy_settings
    check_fit(*policy.spaces(settings.task), schema)
    if settings.goal is not None or not policy.needs_goal:
        policy.initial_state(1, settings.task, settings.target, settings.goal)


def policy_part(config: CollectConfig, policy: "Policy") -> PlayedPart:
    settings: PolicySettings = config.policy_settings
    make = partial(PolicyBehaviour, policy=policy, settings=settings)
    told = settings.model_dump_json(exclude={"goal"} if settings.goal is None else None)
    identity = digest(policy.fingerprint, told)
    return PlayedPart(
        f"policy:{policy.fingerprint[:12]}", identity, config.episodes, make, config.noise or 0.0
    )


def class_part(config: CollectConfig) -> PlayedPart:
    behaviour = resolve(config.behaviour, {}, "behaviour")
    try:
        inspect.signature(behaviour).bind("env", **config.settings)
    except TypeError as error:
        raise ConfigError(f"Cannot build {config.behaviour}(env, **settings): {error}.") from None
    if not (hasattr(behaviour, "reset") and hasattr(behaviour, "act")):
        raise ConfigError(f"{config.behaviour} needs the methods reset(rng) and act(observation, reward).")
    identity = digest(source_of(behaviour), json.dumps(config.settings, sort_keys=True))
    make = partial(behaviour, **config.settings)
    return PlayedPart(config.behaviour, identity, config.episodes, make, config.noise or 0.0)


def trained_parts(config: CollectConfig, trained: TrainedBehaviour, guide: "Policy | None") -> list[Part]:
    guided = f"+guide:{guide.fingerprint[:12]}" if guide else ""
    medium, episodes = trained.medium(config.medium_level), config.episodes
    default_noise = 0.0 if issubclass(TRAINER_SETTINGS[config.behaviour], SacSettings) else SEARCH_NOISE
    noise = default_noise if config.noise is None else config.noise

    def played(quality: str, first: int, last: int, count: int) -> PlayedPart:
        make = partial(NetworkBehaviour, networks=trained.networks[first : last + 1])
        identity = digest(trained.fingerprint, f"{first}-{last}") + guided
        return PlayedPart(f"{config.behaviour}-{quality}", identity, count, make, noise)

    match config.quality:
        case "random":
            return [random_part(config)]
        case "medium":
            return [played("medium", medium, medium, episodes)]
        case "medium-expert":
            return [
                played("medium", medium, medium, episodes - episodes // 2),
                played("expert", trained.expert, trained.expert, episodes // 2),
            ]
        case "medium-replay" if trained.record.buffered:
            available = trained.record.buffered[medium]
            label, identity = f"{config.behaviour}-medium-replay", trained.fingerprint + guided
            return [BufferedPart(label, identity, min(episodes, available), trained.buffer, available)]
        case "medium-replay":
            return [played("medium-replay", 0, medium, episodes)]
    return [played("expert", trained.expert, trained.expert, episodes)]
