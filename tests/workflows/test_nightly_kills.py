import json
import os
import sys
from pathlib import Path

import pytest

from replaylake.registry import promote as releasing
from replaylake.tracking.registry import list_versions
from replaylake.workflows.nightly import nightly_journal
from tests.stages.support import migrated_prefect, runs_of, shell, write_params
from tests.workflows.plant import first_data, make_plant, plant_params, right_answers


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_flow_killed_at_each_step_ends_with_each_stage_done_once(project, tmp_path_factory):
    migrated_prefect(project.root, tmp_path_factory)
    make_plant(project.root)
    params = plant_params(update="warm-start")  # whose training would change with the champion
    params["training"]["settings"]["checkpoint_seconds"] = 0
    write_params(project.root, params)
    first_data(project.root)

    done = shell(project.root, sys.executable, Path(__file__).with_name("killing.py"))

    assert json.loads(done.stdout) == [-9] * 8 + [0], done.stderr
    outcomes = [entry.outcome for entry in nightly_journal(project, "valve").records()][::-1]
    assert outcomes == ["failed"] * 7 + ["promoted", "no-new-data"]
    assert [(run.data.tags["stage"], run.info.status) for run in runs_of(project)] == [
        ("import", "FINISHED"),
        ("train", "KILLED"),
        ("train", "FINISHED"),
        ("gate", "FINISHED"),
        ("register", "FINISHED"),
        ("register", "FINISHED"),  # finds its version there
    ]
    assert [version.aliases for version in list_versions(project.tracking())] == [["champion"]]
    assert right_answers(releasing.champion(project, "valve")) == 2
    assert "promoted" in (project.root / "outputs/nightly/valve/index.html").read_text()
