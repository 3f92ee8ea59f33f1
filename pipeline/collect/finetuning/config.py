"""The config of one online fine-tuning, and the policies that it can start from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...core.errors import ConfigError
from ...core.settings import Settings
from ...core.trust import require_trusted
from ...learners.config import TrainConfig, ValidationConfig
from ...learners.encoder_config import EncoderConfig
from ...policy.config import ChainConfig

if TYPE_CHECKING:
    from ...policy import Policy

_FIXED = {"hidden", "discount", "observation_keys", *ChainConfig.model_fields, *EncoderConfig.model_fields}


class OnlineSettings(Settings):
    logged_share: float = Field(0.5, ge=0, lt=1)  # of each batch; the rest comes from the new episodes
    exploration_noise: NonNegativeFloat = 0.2  # in half-ranges of an action, or the chance of a random choice
    replay_ratio: PositiveFloat = 1.0  # updates for each env step
    settled_replay_ratio: PositiveFloat | None = None  # takes over once the critics' active units settle
    settling_steps: PositiveInt = 1000  # env steps between two looks at the share of active units
    settling_tolerance: NonNegativeFloat = 0.001  # the change between two looks that counts as settled
    logged_starts: float = Field(0.0, ge=0, le=1)  # the share of episodes that start from a logged state


class FinetuneConfig(TrainConfig):
    """`steps`, `eval_every` and `log_every` count env steps."""

    @classmethod
    def following(cls, policy: "Policy", steps: int, settings: Mapping[str, Any]) -> Self:
        """Lay `settings` over the policy's own, and refuse a policy that cannot be fine-tuned."""
        spec = policy.spec
        if not (policy.critics or hasattr(policy.actor.network, "critics")):  # those of qc help it act
            raise ConfigError(
                f"finetune carries on with a policy's critics, and this {spec.learner} policy has none. "
                "Learners such as iql, td3bc and fql keep them when they train on one task, and an export "
                "leaves them out. To give an MLP policy critics: "
                "replaylake train REF --from POLICY --learner iql"
            )
        if spec.divergence:
            raise ConfigError(f"Cannot fine-tune a policy that diverged: {spec.divergence}.")
        if spec.chain and any(each.terminate for each in spec.chain.limits.constraints):
            raise ConfigError(
                "Cannot fine-tune this policy: constraints that terminate shift the rewards by the logs' "
                "lowest, so its values do not hold for new episodes. Train it with a penalty instead."
            )
        if fixed := [key for key in settings if key in _FIXED]:
            raise ConfigError(
                f"{fixed[0]} cannot change in finetune, since the policy's weights depend on it."
            )
        if ":" in spec.learner:
            require_trusted(spec.learner, "The learner of this policy")
        bare = cls.parse({"learner": spec.learner, "steps": steps}, "finetune")
        kinds = (kind for kind in bare.part_kinds() if kind not in (ValidationConfig, OnlineSettings))
        known = {key for kind in kinds for key in kind.model_fields}
        own = {key: value for key, value in spec.settings.items() if key in known}
        return cls.parse(bare.model_dump() | {"settings": own | dict(settings)}, "finetune")

    @property
    def online(self) -> OnlineSettings:
        return self.part(OnlineSettings)

    @property
    def logged_rows(self) -> int:
        """How many rows of each batch come from the logs. At least one is left for the new episodes."""
        size = self.learner_config.batch_size
        return min(round(self.online.logged_share * size), size - 1)

    def part_kinds(self) -> list[type[Settings]]:
        return [*super().part_kinds(), OnlineSettings]

    def check_settings(self) -> None:
        super().check_settings()
        if self.validation.keep == "best" or self.validation.patience:
            raise ConfigError("finetune keeps its last checkpoint, so it takes neither keep nor patience.")
