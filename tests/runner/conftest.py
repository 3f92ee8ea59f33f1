from tests.stages.support import cli, project

__all__ = ["cli", "project"]
