"""What would stop a round, found before the first one writes anything."""

from typing import Any

from ...collect.collection import check
from ...collect.config import CollectConfig
from ...core.errors import ConfigError
from ...envs import make_env
from ...envs.actions import check_fit
from ...lake import Dataset
from ...lake.versions.commits import appended_schema
from ...lake.versions.history import check_name
from ...learners.training import plan_packs
from ...project import Project
from ...registry import promote as releasing
from .config import FlywheelConfig


def starting_data(project: Project, config: FlywheelConfig) -> Dataset:
    lake, name = project.lake, check_name(config.dataset)
    config.check_runner()
    source = lake.open(config.data)
    if (env := source.schema.env) is None:
        raise ConfigError(
            f"The flywheel collects in a simulator, and {source.name!r} names none. Import it with --env."
        )
    try:
        make_env(env, env.id in config.trust).close()
    except ConfigError as error:
        raise ConfigError(str(error).replace("--env ", "--trust ")) from None
    schema = check(collection(source, episodes=config.episodes, noise=config.noise))
    for held in (source, *([lake.open(name)] if name in lake else [])):
        appended_schema(held.name, held.schema, schema)
    config.training.check(source.schema, source.name)
    plan_packs(config.training, config.seeds, 1)
    if champion := releasing.champion(project, config.model):
        if len(champion.spec.tasks) > 1:
            raise ConfigError(
                f"The champion of {config.model!r} has several tasks, and the flywheel trains for one. "
                "Name another model."
            )
        check_fit(*champion.spaces(), schema)
    return source


def collection(source: Dataset, **fields: Any) -> CollectConfig:
    """In the simulator that `source` came from."""
    env = source.schema.env
    assert env is not None
    return CollectConfig(env=env.id, env_args=env.kwargs, time_limit=env.time_limit, **fields)
