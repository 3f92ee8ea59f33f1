"""The config of one transform. Importing this does not import torch; checking it may."""

from typing import TYPE_CHECKING, TypeVar

from pydantic import JsonValue, NonNegativeInt

from ..core.errors import ConfigError, suggest
from ..core.resolve import resolve_subclass
from ..core.settings import Settings
from ..engine.config import EngineConfig

if TYPE_CHECKING:
    from .base import Transform, TransformJob, TransformSettings

TRANSFORMS = {
    "inverse-dynamics": "transforms.inverse_dynamics:InverseDynamics",
    "otr": "transforms.otr:OTR",
    "preferences": "transforms.preferences:Preferences",
    "relabel": "transforms.relabel:Relabel",
    "stitch": "transforms.stitch:Stitching",
    "synther": "transforms.synther:SynthER",
    "trajectory-labels": "transforms.trajectory_labels:TrajectoryLabels",
}

Part = TypeVar("Part", bound=Settings)


class TransformConfig(Settings):
    kind: str  # a built-in transform's name, or module:Class
    seed: NonNegativeInt = 0  # fixes all random draws
    settings: dict[str, JsonValue] = {}  # any field of the kind, and those of the engine that it reads

    @property
    def transform_class(self) -> "type[Transform]":
        from .base import Transform

        return resolve_subclass(self.kind, TRANSFORMS, Transform)

    @property
    def own(self) -> "TransformSettings":
        kind = self.transform_class.Config
        known = {*kind.model_fields, *self.transform_class.engine_settings}
        if unknown := [key for key in self.settings if key not in known]:
            raise ConfigError(f"{self.kind} has no setting {unknown[0]!r}. {suggest(unknown[0], known)}")
        return self._part(kind)

    @property
    def engine(self) -> EngineConfig:
        return self._part(EngineConfig)

    def build(self, job: "TransformJob") -> "Transform":
        """Build the transform, and refuse every input that cannot work."""
        transform = self.transform_class(self.own, job)
        transform.check_needs()
        transform.check()
        return transform

    def side_datasets(self) -> dict[str, str]:
        """Return the refs among the settings, by key."""
        return self._given(self.transform_class.dataset_settings)

    def side_files(self) -> dict[str, str]:
        return self._given(self.transform_class.file_settings)

    def _given(self, keys: tuple[str, ...]) -> dict[str, str]:
        own = self.own
        return {key: str(value) for key in keys if (value := getattr(own, key)) is not None}

    def _part(self, kind: type[Part]) -> Part:
        given = {key: value for key, value in self.settings.items() if key in kind.model_fields}
        return kind.parse(given, f"The settings of {self.kind}")
