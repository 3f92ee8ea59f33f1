import sys
from functools import partial

import pytest

from replaylake.core.errors import ReplaylakeError
from replaylake.core.events import Metrics, Progress, emit, listening, progress
from replaylake.core.settings import Settings
from replaylake.runner.run import run_stage, run_stages
from replaylake.runner.stage import Stage
from tests.stages.support import runs_of


class Words(Settings):
    text: str


class Attempts(Settings):
    count: int


class Write(Stage):
    """Writes its text, and counts in `pending` how often it has been started."""

    kind, result_type = "write", Attempts

    def __init__(self, project, text="hello", name="note", error=None):
        self.name, self.config, self.error = name, Words(text=text), error
        self.folder = project.root / name

    def datasets(self):
        return [f"source@{'a' * 64}"]

    def output(self, key):
        return self.folder

    def jobs(self, pending, draft):
        return [partial(self.write, pending, draft)]

    def write(self, pending, draft):
        with (pending / "attempts").open("a") as file:
            file.write("x")
        (draft / "text").write_text(self.config.text)
        progress("writing", 1, 1)
        emit(Metrics({"letters [all]": len(self.config.text)}, step=7))
        if self.error:
            raise self.error
        return (pending / "attempts").stat().st_size

    def finish(self, done, draft, run):
        return Attempts(count=done[0])


def test_a_run_records_params_metrics_and_whole_input_versions(project):
    outcome = run_stage(project, Write(project))

    (run,) = runs_of(project)
    assert (run.info.run_id, run.info.run_name, run.info.status) == (outcome.run_id, "write note", "FINISHED")
    assert run.data.params == {"text": "hello"}
    assert run.data.metrics == {"letters _all_": 5}
    (source,) = project.tracking().client.get_run(outcome.run_id).inputs.dataset_inputs
    assert {tag.key: tag.value for tag in source.tags}["version"] == "a" * 64


def test_finished_work_is_skipped_until_its_config_or_output_changes(project):
    def skipped(text, force=False):
        return run_stage(project, Write(project, text), force=force).skipped

    assert [skipped("a"), skipped("a"), skipped("a", force=True)] == [False, True, False]
    assert [skipped("b"), skipped("a")] == [False, False]  # b replaced a's output
    (project.root / "note" / "text").write_text("edited")
    assert not skipped("a")
    assert (project.root / "note" / "text").read_text() == "a"
    assert len(runs_of(project)) == 5


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "KILLED"), (RuntimeError, "FAILED")])
def test_stopped_work_keeps_the_old_output_and_resumes(project, error, status):
    run_stage(project, Write(project, "old"))
    with pytest.raises(error):
        run_stage(project, Write(project, "new", error=error()))
    assert (project.root / "note" / "text").read_text() == "old"
    assert runs_of(project)[-1].info.status == status

    outcome = run_stage(project, Write(project, "new"))
    assert outcome.result.count == 2
    assert (project.root / "note" / "text").read_text() == "new"
    assert not (project.state / "pending" / outcome.key).exists()


def test_force_discards_unfinished_work(project):
    with pytest.raises(RuntimeError):
        run_stage(project, Write(project, error=RuntimeError()))
    assert run_stage(project, Write(project), force=True).result.count == 1


def test_stages_side_by_side_keep_their_own_events_and_end_states(project):
    stages = [Write(project, "abc", "first"), Write(project, "abcd", "second", error=RuntimeError())]
    heard = []
    with listening(heard.append), pytest.raises(RuntimeError):
        run_stages(project, stages, workers=2)

    assert {event.subject for event in heard if isinstance(event, Progress)} == {"first", "second"}
    ends = {run.info.run_name: (run.info.status, *run.data.metrics.values()) for run in runs_of(project)}
    assert ends == {"write first": ("FINISHED", 3), "write second": ("FAILED", 4)}


def test_the_same_work_does_not_run_twice_at_once(project):
    with pytest.raises(ReplaylakeError, match="Another process is running `write note`"):
        run_stages(project, [Write(project), Write(project)])


def test_editing_a_plug_in_changes_the_key(project, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(project.root), *sys.path])
    stage = Write(project, "my_plug_in:Learner")
    keys = []
    for source in ("RATE = 1", "RATE = 2", "RATE = 1"):
        (project.root / "my_plug_in.py").write_text(source)
        keys.append(stage.key())
    assert keys[0] == keys[2] != keys[1]
