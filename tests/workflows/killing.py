"""Plays the nightly flow again and again, and kills it one moment later each time.

Each run is a fork of this process, which saves importing torch, MLflow and Prefect for each.
"""

import json
import os
import signal
import sys
import traceback

from replaylake.core.events import Progress, listening
from replaylake.flows.server import prefect_server
from replaylake.project import Project
from replaylake.runner.journal import Journal

# Just before or after the journal first records this, so that every step dies with its work done.
MOMENTS = [
    ("before", lambda entry: entry.data),
    ("before", lambda entry: entry.basis),
    ("training", None),
    ("before", lambda entry: entry.trained),
    ("after", lambda entry: entry.decision),
    ("before", lambda entry: entry.version),
    ("before", lambda entry: entry.outcome == "promoted"),
    ("after", lambda entry: entry.outcome == "promoted"),
    ("never", None),
]


def play(when, condition):
    save = Journal.save

    def die_if(now):
        if now:
            os.kill(os.getpid(), signal.SIGKILL)

    def save_and_die(journal, entry, **changes):
        entry = entry.model_copy(update=changes)
        die_if(when == "before" and condition(entry))
        save(journal, entry)
        die_if(when == "after" and condition(entry))
        return entry

    def hear(event):
        die_if(
            when == "training"
            and isinstance(event, Progress)
            and event.subject.startswith("valve")
            and event.done == 100
        )

    Journal.save = save_and_die
    with listening(hear):
        nightly_flow(workers=1)


if __name__ == "__main__":
    with prefect_server(Project.current()) as wait_for_server:
        import mlflow.pyfunc
        import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

        import replaylake.stages.train  # noqa: F401
        from replaylake.flows.nightly import nightly_flow

        wait_for_server()
        codes = []
        for moment in MOMENTS:
            if (child := os.fork()) == 0:
                try:
                    play(*moment)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    json.dump(codes, sys.stdout)
