"""What a policy computes around its network: inputs, a PID and limits. This does not import torch.

Everything is in the plant's own units, and time is counted in steps.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from ..core.settings import Settings

Formula = Annotated[str, Field(min_length=1, max_length=1000)]
PerAction = PositiveFloat | dict[str, PositiveFloat]  # one number for all actions, or one for each by name
Range = tuple[float | None, float | None]
Setting = float | str  # an action's value, or a discrete action's label


class Loop(Settings):
    """One PID loop with feedforward. Loops that move the same action add up."""

    action: str | NonNegativeInt = Field(0, description="The action that it moves, by name or index.")
    measurement: Formula = Field(description="The sensor, or formula, that it controls.")
    setpoint: float | Formula = Field(description="A sensor, a formula or a number.")
    kp: float = Field(0.0, description="The action per unit of error, which is setpoint minus measurement.")
    ki: float = Field(0.0, description="What each step adds to the integral, per unit of error.")
    kd: float = Field(0.0, description="The action per unit of change in one step.")
    bias: float = Field(0.0, description="The action when all else is zero.")
    feedforward: dict[Formula, float] = Field({}, description="The gain of each sensor or formula.")
    derivative: Literal["error", "measurement"] = Field("error", description="Whose change `kd` acts on.")
    filter: float = Field(0.0, ge=0, lt=1, description="The share of the last derivative that is kept.")
    anti_windup: bool = Field(True, description="Stop integrating while that pushes further past a bound.")


class PID(Settings):
    """A controller of one or more PID loops."""

    loops: tuple[Loop, ...] = Field(min_length=1, description="At least one for each action.")
    tracking: bool = Field(
        True, description="The integrals follow limits and fallbacks, as they do `applied`."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_loops_alone(cls, given: Any) -> Any:
        if isinstance(given, dict) and "loops" not in given:
            return {"loops": [given]}
        return {"loops": given} if isinstance(given, list | tuple) else given


class Override(Settings):
    """Forces actions at a hard limit, whatever the network and the other limits say."""

    when: Formula = Field(description="The condition that starts it, such as `temperature > 82`.")
    set: dict[str, Setting] = Field(min_length=1, description="The value of each action that it forces.")
    until: Formula | None = Field(None, description="What ends it; by default, `when` no longer holding.")


class Constraint(Settings):
    """A condition that should never hold. It shapes training, and does nothing when acting."""

    when: Formula = Field(description="A condition on an action and the observation that followed it.")
    penalty: NonNegativeFloat = Field(0.0, description="Taken from the reward of each step that breaks it.")
    terminate: bool = Field(False, description="Train as if breaking it ended the episode.")


class Limits(Settings):
    """What a policy accepts and what it may do."""

    inputs: dict[str, Range] = Field({}, description="The lowest and highest possible reading of a sensor.")
    fill_gaps: NonNegativeInt = Field(0, description="Steps for which the last good reading stands in.")
    actions: dict[str, Range] = Field({}, description="The lowest and highest value of an action.")
    rate: PerAction = Field({}, description="The largest change of an action in one step.")
    distance: PerAction = Field({}, description="The largest distance from the incumbent's action.")
    overrides: tuple[Override, ...] = Field((), description="Where two set one action, the first wins.")
    familiar_margin: NonNegativeFloat | None = Field(
        None, description="Fall back once readings leave the logged range by this share of its width."
    )
    fallback: Literal["error", "hold", "incumbent"] | dict[str, Setting] | None = Field(
        None, description="What answers bad or unfamiliar readings; by default the incumbent, if any."
    )
    constraints: tuple[Constraint, ...] = Field((), description="Conditions that training should avoid.")

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in [*self.inputs.items(), *self.actions.items()]:
            if low is not None and high is not None and low > high:
                raise ValueError(f"the range of {name!r} runs from {low:g} down to {high:g}")
        return self


class ChainConfig(Settings):
    """The settings that any learner takes for the inputs and limits of its policy."""

    history: int = Field(0, ge=0, le=256, description="Earlier readings and actions that the network reads.")
    derived: dict[str, Formula] = Field({}, description="More inputs by name, such as `setpoint - level`.")
    action_mode: Literal["absolute", "change", "correction"] = Field(
        "absolute", description="The network gives the action, its change, or a correction to `base`."
    )
    base: PID | None = Field(None, description="The PID that is corrected; by default the incumbent.")
    max_correction: PerAction = Field({}, description="By default, the largest correction in the logs.")
    incumbent: PID | None = Field(None, description="The PID that wrote the logs.")
    limits: Limits = Field(Limits(), description="Valid readings, limits on the actions, and the fallback.")

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.action_mode == "correction" and not (self.base or self.incumbent):
            raise ValueError("action_mode=correction needs the PID to correct, as `base` or `incumbent`")
        if self.action_mode != "correction" and (self.base or self.max_correction):
            raise ValueError("`base` and `max_correction` need action_mode=correction")
        return self

    @property
    def declared(self) -> dict[str, Any]:
        """The settings that differ from their defaults. A policy with none has no chain."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def corrected(self) -> PID | None:
        """The PID to whose action the network's is added."""
        return (self.base or self.incumbent) if self.action_mode == "correction" else None

    @property
    def adds_inputs(self) -> bool:
        return bool(self.history or self.derived or self.action_mode != "absolute")

    def network_differs(self, other: "ChainConfig") -> str | None:
        """Name a setting by which weights that were trained for one would mean nothing to the other."""
        pairs = {
            "history": (self.history, other.history),
            "derived": (list(self.derived.items()), list(other.derived.items())),
            "action_mode": (self.action_mode, other.action_mode),
            "base": (self.corrected, other.corrected),
            "max_correction": (self.max_correction, other.max_correction),
        }
        return next((name for name, (ours, theirs) in pairs.items() if ours != theirs), None)


class FamiliarRegion(Settings):
    """The logged range of the readings along each sensor, and then along each of their principal axes."""

    axes: tuple[tuple[float, ...], ...]  # [V, K]
    low: tuple[float, ...]
    high: tuple[float, ...]
    width: tuple[float, ...]  # high - low, but not zero where nothing varied


class LoggedRanges(Settings):
    """What a chain knows of one task's logs. Each tuple has a number per action."""

    low: tuple[float, ...] | None = None  # the space's bounds, or else the logged extremes
    high: tuple[float, ...] | None = None
    usual: tuple[float, ...] | None = None  # stands in for the action before the first
    largest_output: tuple[float, ...] | None = None  # of a network that gives changes or corrections
    familiar: FamiliarRegion | None = None
