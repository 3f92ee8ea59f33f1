"""Trainers in processes of their own, asked and answering in lines of JSON. The peers are among them."""

import json
import os
import select
import subprocess
import sys
import venv
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).parents[1]
PEER, JAX = "d3rlpy==2.8.1", "jax==0.10.2"


class Worker:
    def __init__(self, module: str, threads: int, python: str = sys.executable, cap: float = 900) -> None:
        """`cap` is the longest that one answer may take, in seconds."""
        limits = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        self._cap = cap
        self._process = subprocess.Popen(
            [python, "-W", "ignore", "-m", module],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=os.environ | limits,
        )  # fmt: skip

    def __enter__(self) -> Self:
        return self

    def pin(self, core: int) -> None:
        """Keep the worker to one core, since XLA starts a thread for each core that it may use."""
        os.sched_setaffinity(self._process.pid, {sorted(os.sched_getaffinity(0))[core]})

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def send(self, method: str, **arguments: Any) -> None:
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)

    def receive(self) -> Any:
        answers = self._process.stdout
        assert answers
        if not select.select([answers], [], [], self._cap)[0]:
            raise TimeoutError(f"{self._process.args} took over {self._cap} s.")
        return json.loads(answers.readline())

    def ask(self, method: str, **arguments: Any) -> Any:
        self.send(method, **arguments)
        return self.receive()


def serve(make: Callable[[], object]) -> None:
    """The other end of a `Worker`. Whatever the libraries print is dropped."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    served = make()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(served, method)(**arguments)), file=answers, flush=True)


def d3rlpy_worker(threads: int, cap: float = 900) -> Worker:
    """d3rlpy pins an old Gymnasium, so it gets a virtualenv of its own, with the same torch."""
    python = _python_with("d3rlpy", f"torch=={version('torch').partition('+')[0]}", PEER)
    return Worker("benchmarks.d3rlpy_side", threads, python, cap)


def jax_worker(threads: int, cap: float = 900) -> Worker:
    return Worker("benchmarks.jax_side", threads, _python_with("jax", JAX), cap)


def _python_with(package: str, *requirements: str) -> str:
    """Return the Python that `<PACKAGE>_PYTHON` names, or that of a virtualenv made on first use."""
    if named := os.environ.get(f"{package.upper()}_PYTHON"):
        return named
    folder = ROOT / ".replaylake" / package
    python = folder / "bin" / "python"
    if not any(folder.glob(f"lib/*/site-packages/{package}")):
        venv.create(folder, with_pip=True)
        for requirement in requirements:
            subprocess.run([python, "-m", "pip", "install", "-q", requirement], check=True, timeout=1800)
    return str(python)
