"""The command table, and what holds for every command: `--json`, errors, interruptions and exit codes."""

import atexit
import errno
import gc
import inspect
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Group, Parameter

from ..core.errors import ReplaylakeError
from ..core.files import NO_ROOM
from ..project import Project
from . import compare, dataset, files, finetune, judge, learn, model, operate, project, transform, ui
from .output import Output, note

_MISTAKE, _INTERRUPTED = 2, 130

# As torch, CUDA, the system and its loader say it. None of them raises MemoryError.
_NO_MEMORY = re.compile(
    "(can't|cannot) allocate memory|out of memory|bad_alloc|failed to map segment|can't start new thread",
    re.I,
)
_LESS_MEMORY = "What was finished is kept. Try fewer --workers or seeds, or a smaller network or batch_size."

app = App(
    name="replaylake",
    help="Turns logged trajectories into policies that keep learning without forgetting.",
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.meta.suppress_keyboard_interrupt = False


def completion(shell: Literal["bash", "zsh", "fish"], /) -> Output:
    """Print the script that completes commands and flags. Use: source <(replaylake completion bash)"""
    script = app.generate_completion(shell=shell)
    return Output({"script": script}, script)


_COMMANDS: dict[str, dict[str, Any]] = {
    "Pipeline": {
        "init": project.init,
        "run": project.run,
        "stage": project.stage,
        "compare": compare.compare,
    },
    "Data": {
        "collect": learn.collect,
        "import": files.import_files,
        "export": files.export,
        "transform": transform.transform,
        "dataset": dataset.app,
    },
    "Policies": {
        "train": learn.train,
        "pretrain": learn.pretrain,
        "continual": learn.continual,
        "finetune": finetune.finetune,
        "evaluate": judge.evaluate,
        "gate": judge.gate,
    },
    "Results": {"report": project.report, "model": model.app, "ui": ui.ui},
    "Operations": {
        "nightly": operate.nightly,
        "serve": operate.serve,
        "monitor": operate.monitor,
        "flywheel": operate.flywheel,
        "schedule": operate.schedule,
        "maintain": operate.maintain,
        "completion": completion,
    },
}
for _title, _commands in _COMMANDS.items():
    _group = Group.create_ordered(_title)
    for _position, (_name, _command) in enumerate(_commands.items()):
        app.command(_command, name=_name)
        app[_name].group, app[_name].sort_key = _group, _position


def _unwrap_help(command: App) -> None:
    """Join the lines of each paragraph and argument, or help would keep the source's line breaks."""
    if function := command.default_command:
        function.__doc__ = re.sub(r"(?<=\S)\n( {8})?(?=\S)", " ", inspect.getdoc(function) or "")
    for name in command:
        if not name.startswith("-"):
            _unwrap_help(command[name])


_unwrap_help(app)


@app.meta.default
def _dispatch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    json: Annotated[
        bool,
        Parameter(negative=(), show_default=False, help="Print one JSON object; all else goes to stderr."),
    ] = False,
) -> int:
    with _stdout_to_stderr() if json else nullcontext():
        result = app(tokens, exit_on_error=False, print_error=False)
    exit_code = 0
    # A command that goes on running after it has its result yields it.
    for output in [result] if isinstance(result, Output) else result or ():
        output.print(json)
        exit_code = output.exit_code
    return exit_code


def main(arguments: list[str] | None = None) -> int:
    # torch, MLflow and Prefect load millions of lasting objects. Sweeping them slows the start and the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        with _as_a_program():
            return app.meta(arguments, exit_on_error=False, print_error=False) or 0
    except BrokenPipeError:  # as in `replaylake dataset ls | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0
    except Exception as error:
        if (message := _explained(error)) is None:
            raise
        note(f"Error: {message}")
        return _MISTAKE
    except KeyboardInterrupt:
        note("Interrupted. What was finished is kept, and the same command carries on from there.")
        return _INTERRUPTED


def _explained(error: BaseException) -> str | None:
    """Return the message for a user's mistake or a machine's limit, and None for a bug."""
    if isinstance(error, ReplaylakeError | CycloptsError):
        return str(error)
    said = str(error).strip().partition("\n")[0]
    if isinstance(error, BrokenExecutor):
        return f"A worker process died, most likely for lack of memory. {_LESS_MEMORY}"
    if isinstance(error, MemoryError) or _NO_MEMORY.search(said):
        return f"There is not enough memory{f' ({said:.200})' if said else ''}. {_LESS_MEMORY}"
    if isinstance(error, OSError) and error.errno:
        if not error.filename and error.errno not in NO_ROOM:
            return said
        # A failed write names no file, and all that a command does not name itself lies in the project.
        return f"Cannot use {error.filename or f'the folder {Project.current().root}'}: {error.strerror}."
    cause = error.__cause__ or error.__context__
    if isinstance(error, OSError):
        return said
    return _explained(cause) if isinstance(cause, MemoryError | OSError) and _is_a_limit(cause) else None


def _is_a_limit(error: MemoryError | OSError) -> bool:
    return isinstance(error, MemoryError) or error.errno in (*NO_ROOM, errno.EROFS, errno.EACCES)


@contextmanager
def _as_a_program() -> Iterator[None]:
    """A request to terminate counts as Ctrl-C, warnings are one line, and the project's modules import."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        undo.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        for folder in Project.current().import_path:
            if folder not in sys.path:
                sys.path.append(folder)
                undo.callback(sys.path.remove, folder)
        yield


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also what simulators and worker processes write."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
