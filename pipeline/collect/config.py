"""What to collect. Light to import, since every command that reads a config needs it."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ..core.settings import Settings, check_sizes

Quality = Literal["random", "medium", "medium-replay", "medium-expert", "expert"]
Share = Annotated[float, Field(gt=0, le=1)]


class TrainerSettings(Settings):
    seed: NonNegativeInt = 0  # apart from the collection's, so that more data needs no new training
    checkpoints: PositiveInt = 20  # evenly spaced; medium and expert are chosen among them
    scoring_episodes: PositiveInt = 5  # per checkpoint
    reference_episodes: PositiveInt = 20  # for each of the random and expert scores


class SearchSettings(TrainerSettings):
    iterations: PositiveInt = 80  # the rounds of the search
    directions: PositiveInt = 8  # each is tried both ways
    kept_share: Share = 0.5  # of the directions, those with the best return
    spread: PositiveFloat = 0.04  # the size of each trial change to the weights
    step_size: PositiveFloat = 0.025  # the size of each step of the search
    step_cost: float = 0.0  # cancels a bonus for staying alive, which would teach standing still
    horizon: PositiveInt | None = None  # the search's own episodes stop after this many steps
    action_noise: NonNegativeFloat = 0.0  # during the search, so that the gait survives the collection's


class OscillatorSettings(SearchSettings):
    spread: PositiveFloat = 0.15  # the size of each trial change to the weights
    step_size: PositiveFloat = 0.06  # the size of each step of the search
    period: float = Field(14.0, gt=2)  # in steps
    stiffness: PositiveFloat = 0.3  # action per radian between a joint and its goal
    damping: NonNegativeFloat = 0.02  # action per radian a second


class SacSettings(TrainerSettings):
    steps: PositiveInt = 20_000  # in the env
    warm_up_steps: NonNegativeInt = 1000  # of random play
    updates_per_step: PositiveFloat = 1.0  # for each step played
    hidden: tuple[PositiveInt, ...] = Field((64, 64), min_length=1)  # the width of each hidden layer
    batch_size: PositiveInt = 128  # the samples in each update
    learning_rate: PositiveFloat = 1e-3  # the optimiser's step size
    discount: Share = 0.99  # what a reward one step later counts for
    target_rate: Share = 0.01  # how fast target networks follow, per update

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.steps <= self.warm_up_steps:
            raise ValueError(f"SAC learns nothing unless steps exceeds warm_up_steps, {self.warm_up_steps}")
        return self


class PolicySettings(Settings):
    """What a saved policy is told at the start of each episode."""

    task: NonNegativeInt | str | None = None  # the policy's task to act for
    target: float | None = None  # the return asked of a return-conditioned policy
    goal: JsonValue = None  # by default, the one that the env sets


class JumpStartSettings(SacSettings, PolicySettings):
    guide: str = Field(min_length=1, exclude=True)  # a folder or URI; keys hold its fingerprint instead
    schedule: Literal["curriculum", "random"] = "curriculum"  # how the guide's share of an episode is set
    guide_steps: PositiveInt | None = None  # the most in an episode; by default, its longest episode alone
    stages: PositiveInt = 10  # equal cuts, from `guide_steps` down to none
    window: PositiveInt = 5  # the latest episodes, whose mean return judges a stage
    tolerance: NonNegativeFloat = 0.05  # the share of the best such mean that a stage may fall short by
    handover_share: Share = 0.7  # of the learning steps; by then the curriculum has ended, come what may


class SequenceRlSettings(SacSettings):
    length: PositiveInt = 8  # actions per observation read


TRAINER_SETTINGS: dict[str, type[TrainerSettings]] = {
    "search": SearchSettings,
    "oscillator": OscillatorSettings,
    "sac": SacSettings,
    "jump-start": JumpStartSettings,
    "sequence-rl": SequenceRlSettings,
}


BEHAVIOURS = ("random", "scripted", *TRAINER_SETTINGS)


class CollectConfig(Settings):
    env: str  # a Gymnasium id, or module:Class
    env_args: dict[str, JsonValue] = {}  # keyword arguments for the env
    time_limit: PositiveInt | None = None  # replaces the env's own
    episodes: PositiveInt  # how many the dataset holds
    behaviour: str = "random"  # or scripted, a trained one, module:Name, or a policy's folder or URI
    quality: Quality | None = None  # of a trained behaviour; expert unless given
    medium_level: Share = 0.5  # the normalised score that counts as medium
    noise: NonNegativeFloat | None = None  # 0.1 for search and oscillator, otherwise none
    seed: NonNegativeInt = 0  # fixes all random draws
    settings: dict[str, JsonValue] = {}  # of the behaviour

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.behaviour in TRAINER_SETTINGS:
            check_sizes(TRAINER_SETTINGS[self.behaviour].model_validate(self.settings))
        elif self.quality is not None and not self.quality == self.behaviour == "random":
            trained = ", ".join(TRAINER_SETTINGS)
            raise ValueError(f"the quality {self.quality!r} needs a trained behaviour: {trained}")
        elif self.behaviour == "random" and self.settings:
            raise ValueError(f"the behaviour 'random' has no settings, got {', '.join(self.settings)}")
        return self

    @property
    def names_class(self) -> bool:
        """Whether the behaviour is code to call: the user's class or function, or a suite's expert."""
        return self.behaviour == "scripted" or re.fullmatch(r"[\w.]+:\w+", self.behaviour) is not None

    @property
    def names_policy(self) -> bool:
        """Whether the caller has to load `behaviour` as a saved policy."""
        return self.behaviour not in BEHAVIOURS and not self.names_class

    @property
    def saved_policy(self) -> str | None:
        """The folder or URI that the caller has to load: the behaviour itself, or its guide."""
        if self.behaviour == "jump-start":
            return str(self.settings["guide"])
        return self.behaviour if self.names_policy else None

    @property
    def policy_settings(self) -> PolicySettings:
        kind = JumpStartSettings if self.behaviour == "jump-start" else PolicySettings
        return kind.parse(self.settings, "The settings of the policy")
