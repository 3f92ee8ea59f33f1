"""Whether a policy can act in an env."""

from ..core.errors import ConfigError
from ..core.schema import Schema, part_read
from ..core.spaces import Space, difference


def check_fit(observation_space: Space, action_space: Space, env: Schema) -> None:
    """Shapes and choices must agree. Float types and bounds need not; files often differ in those."""
    pairs = {
        "observations": (observation_space, part_read(env.observation_space, observation_space)),
        "actions": (action_space, env.action_space),
    }
    for what, (ours, theirs) in pairs.items():
        assert theirs is not None
        if problem := difference(ours, theirs):
            raise ConfigError(f"The policy's {what} do not fit those of {env.env}: {problem}.")
