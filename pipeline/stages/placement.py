"""Where parallel work runs: the keys `runner` and `ray`, which several configs share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeFloat, PositiveInt, field_validator

from ..core.errors import ConfigError
from ..core.parallel import spreading
from ..core.settings import Settings
from ..project import Project

if TYPE_CHECKING:
    from .ray_cluster import RayCluster


class RayResources(Settings):
    """What one job reserves."""

    cpus: PositiveInt = 1
    gpus: NonNegativeFloat | None = None  # for training alone; by default 1 if the cluster has any
    autoscaled: bool = False  # wait for nodes that the cluster does not have yet

    @field_validator("gpus")
    @classmethod
    def _at_most_one(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1:
            raise ValueError(f"a job trains on one GPU, so this is 1 or a share of one, got {gpus:g}")
        return gpus


class Placement(Settings):
    runner: Literal["processes", "ray"] = "processes"
    ray: RayResources = RayResources()

    def check_runner(self) -> None:
        if self.runner == "ray" and not (find_spec("ray") and find_spec("prefect_ray")):
            raise ConfigError("`runner: ray` needs prefect-ray: pip install 'replaylake[ray]'.")

    @contextmanager
    def running(self, project: Project, cluster: "type[RayCluster] | None" = None) -> Iterator[None]:
        """Parallel work inside goes where this config says. A cluster is joined only once there is some."""
        self.check_runner()
        if self.runner == "processes":
            yield
            return
        from .ray_cluster import RayCluster

        with (cluster or RayCluster)(project, self.ray) as joined, spreading(joined):
            yield
