"""The commands on a whole project: init, run, stage and report."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

from ..core.errors import ConfigError, suggest
from ..core.secrets import redact
from ..project import Project
from .options import Force, Switch, Workers
from .output import Output, short, showing_events
from .tables import methods_table

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ..runner.stage import Outcome
    from ..workflows.pipeline import Pipeline


def init(
    folder: Path = Path(), /, *, template: Literal["continual", "plant", "robot"] = "continual"
) -> Output:
    """Make a folder a project: params.yaml, dvc.yaml, prefect.yaml, git and DVC.

    Args:
        folder: Made if absent. Files that it already has are kept.
        template: What to start from: a study of continual learning, a nightly job on a plant's logs, or
            imitating a robot's demonstrations.
    """
    from ..workflows.scaffold import TEMPLATES, init_project

    files = init_project(folder, template)
    data = {
        "project": folder.resolve(),
        "written": [name for name, is_new in files.items() if is_new],
        "kept": [name for name, is_new in files.items() if not is_new],
    }
    lines = [f"{'Wrote' if is_new else 'Kept '} {folder / name}" for name, is_new in files.items()]
    if files["params.yaml"]:
        lines += ["To try it as it is, run this in that folder:"]
        lines += [f"  {command}" for command in TEMPLATES[template].commands]
        lines += ["The comments in params.yaml say how to bring in your own data."]
    return Output(data, *lines)


def run(config: Path | None = None, /, *, workers: Workers = None, force: Force = False) -> Output:
    """Run the whole pipeline as a Prefect flow. Finished stages are skipped.

    Args:
        config: By default, the project's params.yaml.
    """
    from ..config import CONFIG_FILE, read_config
    from ..flows.server import run_flow
    from ..runner.run import worker_count
    from ..tracking.store import tracking_uri
    from ..workflows.pipeline import Pipeline

    project = Project.current()
    with showing_events():
        config = config or project.root / CONFIG_FILE
        pipeline = Pipeline(project, read_config(config), worker_count(workers))
        pipeline.check()  # a mistake waits for no server
        result = run_flow(
            project, "pipeline", str(config.resolve()), workers, force, meanwhile=project.tracking
        )
    return Output(
        result | {"tracking_uri": redact(tracking_uri(project.state))},
        methods_table([method.summary() for method in pipeline.methods]),
        "",
        f"Model:  {result['model']} (version {result['version']}: {result['method']}, seed {result['seed']})",
        f"Report: {short(result['report'])}",
        then=["ui"],
    )


def stage(kind: str, name: str | None = None, /, *, workers: Workers = None) -> Output:
    """Run one stage of params.yaml without Prefect. This is what dvc.yaml calls.

    Args:
        kind: import, collect, transform, pretrain, train, evaluate, report or register; or learner, which
            trains and evaluates the plain learner of a config without methods.
        name: A dataset or method. By default, all of them.
    """
    from ..config import CONFIG_FILE, read_config
    from ..runner.run import worker_count
    from ..workflows.pipeline import Pipeline
    from ..workflows.plan import DATA_KINDS

    project = Project.current()
    config = read_config(project.root / CONFIG_FILE)
    plan: dict[str, list[str]] = Pipeline(project, config).plan | {"learner": [], "pretrain": []}
    if kind not in plan:
        raise ConfigError(f"{CONFIG_FILE} has no stage {kind!r}. {suggest(kind, plan)}")
    if name is not None and name not in plan[kind]:
        raise ConfigError(f"{CONFIG_FILE} has no stage `{kind} {name}`. {suggest(name, plan[kind])}")
    with showing_events(), config.running(project):
        # The other stages need no workers, so they join no cluster.
        trains = {"train": True, "learner": not config.methods, "pretrain": config.pretrain}
        is_parallel = kind in DATA_KINDS or trains.get(kind)
        pipeline = Pipeline(
            project, config, worker_count(workers) if is_parallel or workers is not None else 1
        )
        if kind in DATA_KINDS:  # they come first, so no work is done for a config that must fail
            pipeline.check()
        pipeline.catch_up([name] if name and kind == "transform" else [])
        names = [name] if name else plan[kind]
        outcomes = pipeline.run_learner() if kind == "learner" else pipeline.run(kind, names)
    text = [part for outcome in outcomes for part in _told(pipeline, outcome)]
    return Output({"stages": [outcome.record() for outcome in outcomes]}, *text)


def _told(pipeline: "Pipeline", outcome: "Outcome[Any]") -> list["RenderableType"]:
    from ..stages import DatasetResult
    from ..stages.register import Registered

    found, took = outcome.result, f"{outcome.stage}: {outcome.seconds:.1f} s"
    if isinstance(found, DatasetResult):
        return [f"{took}, {found.episodes:,} episodes, {found.steps:,} steps"]
    if isinstance(found, Registered):
        return [f"Model: {found.model} (version {found.version}: {found.method}, seed {found.seed})"]
    if outcome.stage == "report":
        summaries = [method.summary() for method in pipeline.methods]
        return [methods_table(summaries), f"Report: {short(pipeline.report)}"]
    return [] if outcome.skipped else [took]


def report(
    *folders: Path,
    out: Path | None = None,
    baseline: str | None = None,
    tables: Path | None = None,
    video: Switch = False,
) -> Output:
    """Draw the HTML report from stored results. Needs no tracking server.

    Args:
        folders: Results of `train` or `continual` on the same data. By default, the pipeline's methods.
        out: The page to write. By default, report.html in the project.
        baseline: The method that the others' gains are measured from. By default, the first.
        tables: A folder to write the tables into as well, as Markdown, LaTeX and CSV.
        video: Play an episode of each method on each task, and show it in the page.
    """
    from ..config import CONFIG_FILE, EvaluationSection, read_config
    from ..report.ranking import Comparison
    from ..report.results_page import write_page, write_tables
    from ..stages.report import MethodFolders, record_methods
    from ..workflows.pipeline import Pipeline

    project = Project.current()
    if folders:
        methods = [MethodFolders.of(project, folder) for folder in folders]
        evaluation, trusted = EvaluationSection(), set()
    else:
        config = read_config(project.root / CONFIG_FILE)
        methods, evaluation, trusted = Pipeline(project, config).methods, config.evaluation, config.envs
    comparison = Comparison.of([method.summary() for method in methods], baseline)
    if out and out.is_dir():
        raise ConfigError(f"--out takes a file, and {out} is a folder.")
    if tables and tables.exists() and not tables.is_dir():
        raise ConfigError(f"--tables takes a folder, and {tables} is a file.")
    with TemporaryDirectory() as folder, showing_events():
        videos = record_methods(methods, Path(folder), evaluation.seed, trusted) if video else {}
        page = write_page(comparison, (out or project.root / "report.html").resolve(), videos=videos)
    files = write_tables(comparison, tables.resolve()) if tables else []
    summaries = comparison.summaries
    bar = next(summary for summary in summaries if summary.name == comparison.baseline)
    data = {"report": page, "files": files, "methods": [{"method": s.name} | s.metrics() for s in summaries]}
    written = [f"Tables: {', '.join(str(short(file)) for file in files)}"] if files else []
    return Output(data, methods_table(summaries, bar), "", f"Report: {short(page)}", *written)
