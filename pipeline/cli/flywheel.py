"""The command that improves a policy by collecting with it."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ..project import Project
from .options import Sets, Switch, Workers, parse_pairs, parse_seeds
from .output import Output, showing_events, table

_COLUMNS = {
    "round": "round",
    "episodes": "episodes",
    "collected_return": "collected",
    "challenger_return": "challenger",
    "return_to_beat": "to beat",
    "outcome": "outcome",
    "champion": "champion",
}


def flywheel(
    config: Path | None = None,
    /,
    *,
    data: str | None = None,
    model: str | None = None,
    into: str | None = None,
    rounds: int | None = None,
    episodes: int | None = None,
    noise: float | None = None,
    seed: int | None = None,
    learner: str | None = None,
    steps: int | None = None,
    seeds: str | None = None,
    sets: Sets = None,
    warm_start: Annotated[bool | None, Parameter(show_default=False)] = None,
    gate: Annotated[list[str] | None, Parameter(negative=())] = None,
    trust: Annotated[list[str] | None, Parameter(negative=())] = None,
    workers: Workers = None,
    no_prefect: Switch = False,
) -> Output:
    """Round after round: collect with the champion, append, retrain, and promote what the gate passes.

    Args:
        config: Its section `flywheel` gives whatever no flag does. By default, the project's params.yaml.
        data: The dataset to start from. It must name a simulator.
        model: The registered model's name.
        into: The dataset that grows. By default MODEL-flywheel.
        rounds: In all, with those that the model has had. By default 3.
        episodes: Collected per round. By default 20.
        noise: Added to the champion's actions. By default 0.2.
        seed: Fixes the collected episodes.
        learner: By default td3bc.
        steps: Updates per round.
        seeds: Of training, such as 0,1,2. The gate picks the best.
        warm_start: Train from the champion's weights.
        gate: KEY=VALUE for the gate, such as episodes=100. Repeat it for more.
        trust: A module:Class env that the data names, and that may be imported.
        no_prefect: Run the steps directly.
    """
    from ..flows.server import run_flow
    from ..stages.flywheel.config import read_flywheel_config
    from ..workflows.flywheel import Flywheel

    flags: dict[str, Any] = {"data": data, "model": model, "into": into, "rounds": rounds, "trust": trust}
    flags |= {"episodes": episodes, "noise": noise, "seed": seed, "learner": learner, "steps": steps}
    flags |= {"seeds": None if seeds is None else parse_seeds(seeds), "warm_start": warm_start}
    flags |= {"settings": parse_pairs(sets, "--set") or None, "gate": parse_pairs(gate, "--gate") or None}
    given = {key: value for key, value in flags.items() if value is not None}
    project = Project.current()
    with showing_events():
        checked = Flywheel(project, read_flywheel_config(project, config, given), workers)
        if no_prefect:
            with checked.config.running(project):
                result = checked.turn()
        else:
            path = str(config.resolve()) if config else None
            result = run_flow(project, "flywheel", path, given, workers, meanwhile=project.tracking)
    worded = (
        row | {"outcome": (row["outcome"] or "unfinished").replace("-", " ")} for row in result["rounds"]
    )
    rows = [[row[key] for key in _COLUMNS] for row in worded]
    champion = f"version {result['champion']}" if result["champion"] else "none yet"
    last = f"Champion of {result['model']}: {champion}. Data: {result['data']}"
    return Output(result, table(list(_COLUMNS.values()), rows), last)
