"""Which behaviour plays which episodes of a collection."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import ConfigError
from ..core.resolve import resolve
from ..core.schema import Schema
from ..envs.actions import check_fit
from ..envs.suites import scripted_behaviour
from .behaviours import BehaviourMaker, FunctionBehaviour, NetworkBehaviour, PolicyBehaviour, RandomBehaviour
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
    name, settings = config.behaviour, config.settings
    behaviour = scripted_behaviour(config.env) if name == "scripted" else resolve(name, {}, "behaviour")
    make: BehaviourMaker
    if hasattr(behaviour, "reset") and hasattr(behaviour, "act"):
        _check_call(behaviour, settings, f"build {name}(env, **settings)")
        make = partial(behaviour, **settings)
    elif callable(behaviour) and not isinstance(behaviour, type):
        offered = dict.fromkeys(FunctionBehaviour.wanted_by(behaviour))
        _check_call(behaviour, offered | settings, f"call {name}(observation, **settings)")
        make = partial(FunctionBehaviour, function=behaviour, settings=settings)
    else:
        raise ConfigError(
            f"{name} needs the methods reset(rng) and act(observation, reward), "
            "or must be a function of the observation."
        )
    source = "" if name == "scripted" else source_of(behaviour)  # origins outlast an edit of this package
    identity = digest(source, json.dumps(settings, sort_keys=True))
    return PlayedPart(name, identity, config.episodes, make, config.noise or 0.0)


def _check_call(behaviour: Callable[..., Any], arguments: Mapping[str, Any], call: str) -> None:
    try:
        inspect.signature(behaviour).bind("first", **arguments)
    except TypeError as error:
        raise ConfigError(f"Cannot {call}: {error}.") from None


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
