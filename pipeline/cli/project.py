"""The commands on a whole project: init, run, stage and report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import ConfigError, suggest
from ..core.secrets import redact
from ..project import Project
from .options import Force, Workers
from .output import Output, short, showing_events
from .tables import methods_table

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ..runner.stage import Outcome
    from ..workflows.pipeline import Pipeline


def init(folder: Path = Path(), /) -> Output:
    """Make a folder a project: params.yaml, dvc.yaml, prefect.yaml, an example spec, git and DVC.

    Args:
        folder: Made if absent. Files that it already has are kept.
    """
    from ..workflows.scaffold import init_project

    files = init_project(folder)
    data = {
        "project": folder.resolve(),
        "written": [name for name, is_new in files.items() if is_new],
        "kept": [name for name, is_new in files.items() if not is_new],
    }
    lines = [f"{'Wrote' if is_new else 'Kept '} {folder / name}" for name, is_new in files.items()]
    return Output(data, *lines, "Edit params.yaml, then run `replaylake run` or `dvc repro` in that folder.")


def run(config: Path | None = None, /, *, workers: Workers = None, force: Force = False) -> Output:
    """Run the whole pipeline as a Prefect flow. Finished stages are skipped.

    Args:
        config: By default, the project's params.yaml.
    """
    from ..config import CONFIG_FILE, read_config
    from ..flows.server import run_flow
    from ..runner.run import worker_count
    from ..stages.report import MethodFolders
    from ..tracking.store import tracking_uri
    from ..workflows.pipeline import Pipeline

    project = Project.current()
    with showing_events():
        config = config or project.root / CONFIG_FILE
        Pipeline(project, read_config(config), worker_count(workers)).check()  # a mistake waits for no server
        result = run_flow(
            project, "pipeline", str(config.resolve()), workers, force, meanwhile=project.tracking
        )
    return Output(
        result | {"tracking_uri": redact(tracking_uri(project.state))},
        methods_table([MethodFolders.named(project, name).summary() for name in result["methods"]]),
        "",
        f"Model:  {result['model']} (version {result['version']}: {result['method']}, seed {result['seed']})",
        f"Report: {short(result['report'])}",
        then=["ui"],
    )


def stage(kind: str, name: str | None = None, /, *, workers: Workers = None) -> Output:
    """Run one stage of params.yaml without Prefect. This is what dvc.yaml calls.

    Args:
        kind: import, collect, transform, train, evaluate, report or register.
        name: A dataset or method. By default, all of them.
    """
    from ..config import CONFIG_FILE, read_config
    from ..runner.run import worker_count
    from ..workflows.pipeline import Pipeline
    from ..workflows.plan import DATA_KINDS, plan

    project = Project.current()
    config = read_config(project.root / CONFIG_FILE)
    waves = {wave.step.kind: wave.names for wave in plan(config)}
    if kind not in waves:
        raise ConfigError(f"{CONFIG_FILE} has no stage {kind!r}. {suggest(kind, waves)}")
    if name is not None and name not in waves[kind]:
        raise ConfigError(f"{CONFIG_FILE} has no stage `{kind} {name}`. {suggest(name, waves[kind])}")
    with showing_events(), config.running(project):
        is_parallel = kind in (*DATA_KINDS, "train")  # for the others, no cluster is joined
        pipeline = Pipeline(
            project, config, worker_count(workers) if is_parallel or workers is not None else 1
        )
        if kind in DATA_KINDS:  # they come first, so no work is done for a config that must fail
            pipeline.check()
        pipeline.catch_up([name] if name and kind == "transform" else [])
        outcomes = pipeline.run(kind, [name] if name else waves[kind])
    text = [part for outcome in outcomes for part in _told(pipeline, outcome)]
    return Output({"stages": [outcome.record() for outcome in outcomes]}, *text)


def _told(pipeline: "Pipeline", outcome: "Outcome[Any]") -> list["RenderableType"]:
    from ..stages.collect import DatasetResult
    from ..stages.report import Registered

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
    *folders: Path, out: Path | None = None, baseline: str | None = None, tables: Path | None = None
) -> Output:
    """Draw the HTML report from stored results. Needs no tracking server.

    Args:
        folders: Results of `train` or `continual` on the same data. By default, the pipeline's methods.
        out: The page to write. By default, report.html in the project.
        baseline: The method that the others' gains are measured from. By default, the first.
        tables: A folder to write the tables into as well, as Markdown, LaTeX and CSV.
    """
    from ..config import CONFIG_FILE, read_config
    from ..report.ranking import Comparison
    from ..report.results_page import write_page, write_tables
    from ..stages.report import MethodFolders

    project = Project.current()
    if folders:
        methods = [MethodFolders.of(project, folder) for folder in folders]
    else:
        methods = [
            MethodFolders.named(project, name) for name in read_config(project.root / CONFIG_FILE).methods
        ]
    comparison = Comparison.of([method.summary() for method in methods], baseline)
    if out and out.is_dir():
        raise ConfigError(f"--out takes a file, and {out} is a folder.")
    if tables and tables.exists() and not tables.is_dir():
        raise ConfigError(f"--tables takes a folder, and {tables} is a file.")
    page = write_page(comparison, (out or project.root / "report.html").resolve())
    files = write_tables(comparison, tables.resolve()) if tables else []
    summaries = comparison.summaries
    bar = next(summary for summary in summaries if summary.name == comparison.baseline)
    data = {"report": page, "files": files, "methods": [{"method": s.name} | s.metrics() for s in summaries]}
    written = [f"Tables: {', '.join(str(short(file)) for file in files)}"] if files else []
    return Output(data, methods_table(summaries, bar), "", f"Report: {short(page)}", *written)
