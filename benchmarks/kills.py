"""Kills every command that writes at seeded moments, and checks that nothing is lost and the rerun finishes.

    python -m benchmarks.kills [--kills 300] [--only NAME...] [--folder DIR]

A kill is a SIGKILL to the command and all that it started. It falls just before or after one of the command's
writes, or at a share of its running time. Then all that the project held must be intact, and the same
command must end with what an undisturbed run leaves. Each command is a fork of this process, which saves
its imports. Results are kept in the folder, so a second call carries on; delete it after changing the code.
"""

import argparse
import gc
import json
import os
import random
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

State = dict[str, str]

SECONDS = 900  # for one command
SMALL = "--steps 20 --set hidden=[8] --set batch_size=8 --set checkpoint_seconds=0.001 --workers 1"
PENDULUM = "--env Pendulum-v1 --time-limit 10"
SETTINGS = {"hidden": [8], "batch_size": 8}
PARAMS = {
    "imports": {"plant": {"paths": ["logs/*.npz"], "env": "Pendulum-v1", "time_limit": 10}},
    "training": {"tasks": ["plant"], "learner": "bc", "seeds": [0], "steps": 20, "settings": SETTINGS},
    "evaluation": {"episodes": 2},
    "registry": {"model": "plant"},
    "nightly": {"settle": 0, "gate": {"episodes": 10}},
    "flywheel": {"data": "d", "model": "wheel", "rounds": 2, "episodes": 2, "steps": 10, "learner": "bc"}
    | {"settings": SETTINGS, "gate": {"episodes": 10}},
    "compare": {"grid": {"learner": ["bc"]}},
}
SETUP = [
    *(f"import logs/{number}.npz --into d {PENDULUM}" for number in (0, 1)),
    "dataset tag d v1",
    f"import logs/2.npz --into d {PENDULUM}",
    f"import logs/3.npz --into e {PENDULUM}",
    "import camera.npz --into camera",
    f"import logs/4.npz --into spare {PENDULUM}",
    "dataset merge e --into spare",
    "dataset snapshot e out/snapshot",
    f"train d --learner bc --register m {SMALL}",
    f"train d --learner bc --seeds 1 --register m {SMALL}",
    f"continual d e --learner bc --strategy replay --replay-rows 8 --score-episodes 1 --register c {SMALL}",
    f"train e --learner bc --seeds 2 {SMALL}",
    "model register POLICY m",
]


@dataclass(frozen=True)
class Case:
    command: str  # POLICY stands for the folder of a trained policy
    kills: int  # of 300
    start: str = "used"  # or "new", for a first run; or "lake", with datasets and no other state
    repeats: bool = True  # whether running it again, once it has taken effect, changes nothing


CASES = {
    "init": Case("init fresh", 4, "new"),
    "first import": Case(f"import logs/0.npz --into d {PENDULUM}", 12, "new"),
    "first collect": Case("collect Pendulum-v1 --into d --episodes 3 --time-limit 10 --workers 1", 6, "new"),
    "first train": Case(f"train d --learner bc --register m {SMALL}", 14, "lake"),
    "first nightly": Case("nightly --no-prefect --workers 1", 8, "new"),
    "first run": Case("run --workers 1", 6, "new"),
    "import": Case(f"import logs/4.npz --into d {PENDULUM}", 16),
    "collect": Case("collect Pendulum-v1 --into d --episodes 3 --time-limit 10 --workers 1", 10),
    "export minari": Case("export d --format minari --out out/d-v0", 6),
    "export csv": Case("export d --format csv --out out/d.csv", 5),
    "export d4rl": Case("export d --format d4rl --out out/d.hdf5", 5),
    "transform": Case("transform relabel d --into paid --set reward=reward+1", 10),
    "show": Case("dataset show d --out out/d.html", 3),
    "episodes": Case("dataset episodes d --out out/episodes.csv", 4),
    "frames": Case("dataset frames camera --episode 0 --out out/frames", 4),
    "select": Case("dataset select d --top 0.5 --into e", 10),
    "merge": Case("dataset merge d e --into d", 10),
    "split": Case("dataset split d --holdout 0.4", 10),
    "from-memory": Case("dataset from-memory models:/c@champion --into memory", 5),
    "snapshot": Case("dataset snapshot d out/snapshot", 12),
    "tag": Case("dataset tag d v2", 5),
    "compact": Case("dataset compact", 12),
    "gc": Case("dataset gc --grace 0", 12),
    "maintain": Case("maintain --grace 0 --budget 1", 12),
    "train": Case(f"train d --learner iql --seeds 3,4 --register m {SMALL}", 16),
    "continual": Case(f"continual d e --learner bc --strategy ewc --score-episodes 1 {SMALL}", 10),
    "evaluate": Case("evaluate POLICY --episodes 2", 6),
    "gate": Case("gate m --set episodes=10", 6),
    "report": Case("report POLICY/.. --out out/report.html", 3),
    "register": Case("model register POLICY c", 10),
    "promote": Case("model promote m 1", 6),
    "rollback": Case("model rollback m", 6, repeats=False),
    "model export": Case("model export POLICY --no-onnx --out out/policy", 5),
    "stage": Case("stage import plant", 5),
    "nightly": Case("nightly --no-prefect --workers 1", 10),
    "flywheel": Case("flywheel --no-prefect --workers 1", 10),
    "run": Case("run --workers 1", 3),
    "compare": Case("compare --workers 1", 3),
}
_MLFLOW_PLACES = ("MLFLOW_TRACKING", "MLFLOW_REGISTRY")
_WRITES = {"os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir"}


class Trials:
    """Every project lies at one path, because MLflow's store holds absolute ones."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.root, self.log = folder, folder / "project", folder / "command.log"
        self._imported: set[str] = set()

    def faults(self, name: str, number: int) -> tuple[bool, list[str]]:
        """Return whether the command died, and what was wrong afterwards."""
        case, whole, draws = CASES[name], self.undisturbed(name), random.Random(f"{name} {number}")
        self.restore(case.start)
        moment, is_timed = draws.random(), number % 4 == 3
        if is_timed:
            code = self.run(case.command, seconds=moment * whole["seconds"])["code"]
        else:
            code = self.run(case.command, int(moment * whole["writes"]), after=draws.random() < 0.5)["code"]
        return code == -signal.SIGKILL, self.aftermath(name)

    def aftermath(self, name: str) -> list[str]:
        """Return what a disturbed command has harmed, and how its rerun differs from an undisturbed run."""
        case, whole = CASES[name], self.undisturbed(name)
        # A first run's half-made stores are left for the rerun itself to find.
        before, after, left = whole["before"], whole["after"], self._state(with_models=case.start == "used")
        faults = [
            f"before the rerun, {key} is {left.get(key)}"
            for key in before.keys() & after.keys() | left.keys() & {"error"}
            if left.get(key) not in (before.get(key, ""), after.get(key, ""))
        ]
        was_done = _lasting(left) == _lasting(after)
        if case.repeats or not was_done:
            rerun = self.run(case.command)["code"]
            if rerun != whole["code"] and not (was_done and rerun == 2):  # as when its output now exists
                faults.append(f"the rerun exits with {rerun}: {self.log.read_text()[-600:]}")
            elif rerun != 2:
                left = self._state()
                faults += [
                    f"after the rerun, {key} is {left.get(key)}, not {after.get(key)}"
                    for key in sorted(left.keys() | after.keys())
                    if left.get(key) != after.get(key)
                ]
        return faults

    def undisturbed(self, name: str) -> dict[str, Any]:
        path = self.folder / f"{name}.json"
        if not path.exists():
            self.restore(CASES[name].start)
            before = self._state()
            result = self.run(CASES[name].command)
            assert result["code"] in (0, 1) and "writes" in result, f"{name}: {self.log.read_text()}"
            result |= {"before": before, "after": self._state()}
            assert "error" not in result["after"], result["after"]
            path.write_text(json.dumps(result))
        result = json.loads(path.read_text())
        self._preload(result["modules"])
        return result

    def restore(self, start: str) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        if (saved := self.folder / start).exists():
            shutil.copytree(saved, self.root, symlinks=True, dirs_exist_ok=True)
            return
        _write_inputs(self.root)
        for command in {"new": [], "lake": SETUP[:1], "used": SETUP}[start]:
            result = self.run(command)
            assert result["code"] == 0, f"{command}: {self.log.read_text()}"
            self._preload(result["modules"])
        if start == "lake":
            shutil.rmtree(self.root / ".replaylake", ignore_errors=True)
        shutil.copytree(self.root, draft := self.folder / f"{os.getpid()}", symlinks=True)
        draft.rename(saved)

    def _preload(self, modules: list[str]) -> None:
        """Prefect reads its settings as it is imported, so each command imports it for itself."""
        if "prefect" in modules:
            return
        with warnings.catch_warnings(action="ignore"):
            for module in sorted(set(modules) - self._imported, key=lambda name: "replaylake" not in name):
                with suppress(Exception):
                    import_module(module)
        self._imported.update(modules)
        gc.freeze()

    def run(self, command: str, write: int = -1, after: bool = False, seconds: float = SECONDS) -> Any:
        policy = next(self.root.glob("policies/e-*/seed-2"), "")
        words = [word.replace("POLICY", str(policy)) for word in command.split()]
        return self._in_fork(partial(_command, words, write, after), seconds)

    def _state(self, with_models: bool = True) -> State:
        found = self._in_fork(
            lambda: {"state": dict(_state(with_models)), "modules": list(sys.modules)}, SECONDS
        )
        self._preload(found.get("modules", []))
        return found.get("state", {"error": self.log.read_text()[-600:]})

    def _in_fork(self, function: Callable[[], dict[str, Any]], seconds: float) -> dict[str, Any]:
        answer, began = self.folder / "answer.json", time.monotonic()
        answer.unlink(missing_ok=True)
        if (child := os.fork()) == 0:
            self._as_child(function, answer)
        with suppress(OSError):
            os.setpgid(child, child)
        try:
            while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if time.monotonic() - began > seconds:
                    break
                time.sleep(0.005)
        finally:
            os.killpg(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        found = json.loads(answer.read_text()) if code == 0 else {}
        return {"code": code, "seconds": time.monotonic() - began} | found

    def _as_child(self, function: Callable[[], dict[str, Any]], answer: Path) -> NoReturn:
        try:
            os.setpgid(0, 0)
            os.chdir(self.root)
            for stream in (1, 2):
                os.dup2(os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), stream)
            answer.write_text(json.dumps(function()))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(70)


def _command(words: list[str], fatal_write: int, after: bool) -> dict[str, Any]:
    """Run a command, counting its changes to the project's files and its commits to databases."""
    from sqlalchemy import Engine, event

    from replaylake.cli import main

    writes, root, pid = 0, str(Path.cwd()), os.getpid()

    def die(*_: object) -> None:
        os.killpg(pid, signal.SIGKILL)

    def count(*_: object) -> None:
        nonlocal writes
        writes += 1
        if writes - 1 == fatal_write:
            sys.setprofile(lambda _, kind, __: kind == "c_call" and die()) if after else die()

    def audit(name: str, arguments: tuple[Any, ...]) -> None:
        if name in _WRITES or (name == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            path = str(arguments[0])
            is_idle = name == "os.mkdir" and os.path.isdir(path)  # noqa: PTH112
            if not is_idle and (path.startswith(root) or not path.startswith("/")):
                count()

    event.listen(Engine, "commit", count)
    sys.addaudithook(audit)
    code = main(words)
    fatal_write = -1
    return {"code": code, "writes": writes, "modules": list(sys.modules)}


def _state(with_models: bool) -> Iterator[tuple[str, str]]:
    """Yield all that a user would miss. Each dataset is verified, and each policy loaded."""
    from replaylake import load_policy
    from replaylake.core.files import files_digest
    from replaylake.project import Project

    project, here = Project.current(), Path()
    lake = project.lake
    yield "damage", str(lake.verify().problems)
    for name in lake.names():
        yield f"dataset {name}", lake.open(name).version
        for version in {*lake.tags(name).values(), *(pin.version for pin in lake.pins(name))}:
            yield f"kept {name}@{version}", lake.open(f"{name}@{version}").version
    for path in here.glob("policies/[!.]*/*/policy.json"):
        yield f"policy {(found := load_policy(path.parent).fingerprint)}", found
    for path in [*here.glob("out/[!.]*"), *here.glob("fresh/[!.]*")]:
        files = [file for file in (path, *path.rglob("*")) if file.is_file()]
        has_clock = path.suffix in (".html", ".hdf5") or path.name == "d-v0"
        yield f"output {path}", f"{len(files)} files" if has_clock else files_digest(files, here)
    for path in here.rglob(".*"):
        if path.suffix in (".tmp", ".old") and path.parts[0] != ".replaylake":
            yield f"draft {path}", "left over"
    if with_models and (project.state / "mlflow.db").exists():
        stored = [*project.state.glob("mlflow.db*"), *project.state.glob("artifacts/**/*")]
        digest = files_digest(filter(Path.is_file, stored), project.state)
        if not (known := project.root.parent / f"models-{digest}").exists():  # the same bytes read the same
            known.write_text(json.dumps(dict(_models(project))))
        yield from json.loads(known.read_text()).items()


def _models(project: Any) -> Iterator[tuple[str, str]]:
    from replaylake import load_policy

    client = project.tracking().client
    for version in client.search_model_versions():
        uri = f"models:/{version.name}/{version.version}"
        yield uri, load_policy(uri).fingerprint
    for model in client.search_registered_models():
        yield from ((f"models:/{model.name}@{alias}", str(to)) for alias, to in model.aliases.items())


def _lasting(state: State) -> State:
    return {key: value for key, value in state.items() if not key.startswith("draft")}


def _write_inputs(root: Path) -> None:
    (root / "logs").mkdir(parents=True)
    (root / "params.yaml").write_text(json.dumps(PARAMS))
    for number in range(5):
        draws = np.random.default_rng(number)
        arrays = {"actions": draws.uniform(-1, 1, (60, 1)).astype("f4"), "rewards": draws.normal(size=60)}
        arrays |= {"terminals": np.zeros(60, bool), "timeouts": np.arange(60) % 10 == 9}
        np.savez(
            root / f"logs/{number}.npz", observations=draws.uniform(-1, 1, (60, 3)).astype("f4"), **arrays
        )
    np.savez(root / "camera.npz", observations=draws.integers(256, size=(60, 8, 8, 3), dtype="u1"), **arrays)


def keep_to(folder: Path) -> None:
    """Make the folder, and see that no command reaches the user's own lake or servers."""
    for name in list(os.environ):
        if name.startswith(
            ("REPLAYLAKE_", "PREFECT_API", "PREFECT_HOME", "PREFECT_PROFILE", *_MLFLOW_PLACES)
        ):
            del os.environ[name]
    os.environ["PREFECT_PROFILES_PATH"] = str(folder.resolve() / "no-profiles.toml")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder.mkdir(parents=True, exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES), metavar="NAME")
    parser.add_argument("--folder", type=Path, default=Path(".replaylake/benchmarks/kills"))
    options = parser.parse_args()
    keep_to(options.folder)
    trials, path = Trials(options.folder.resolve()), options.folder / "results.jsonl"
    path.touch()
    results = [json.loads(line) for line in path.read_text().splitlines()]
    wanted = {name: -(-CASES[name].kills * options.kills // 300) for name in options.only}
    killed = Counter(result["name"] for result in results if result["died"])
    while due := [name for name in wanted if killed[name] < wanted[name]]:
        name = min(due, key=lambda name: killed[name] / wanted[name])
        number = sum(result["name"] == name for result in results)
        died, faults = trials.faults(name, number)  # one that ends before its moment is no kill
        results.append({"name": name, "number": number, "died": died, "faults": faults})
        killed[name] += died
        with path.open("a") as file:
            print(json.dumps(results[-1]), file=file)
        print(f"{killed.total()}: {name} {number}", *faults, sep="\n  ", file=sys.stderr, flush=True)
    failed = Counter(result["name"] for result in results if result["faults"])
    print("| Command | Kills | With a fault |\n| --- | --- | --- |")
    for name in wanted:
        print(f"| {name} | {killed[name]} | {failed[name]} |")
    print(f"| all | {killed.total()} | {failed.total()} |")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
