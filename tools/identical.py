"""Checks that this checkout trains exactly what another one does.

    python tools/identical.py ../release/.venv/bin/python              # every case
    python tools/identical.py ../release/.venv/bin/python iql strategy/  # the cases with these in their names

Each side runs the cases in one process, through the public interface, on the CPU in single precision.
Weights, replay memories, actions, generated episodes and off-policy estimates must agree bit for bit.
The other side's results are cached under build/ for as long as its commit and this file are unchanged.
"""

import argparse
import contextlib
import hashlib
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
SURFACE = json.loads((REPOSITORY / "tests/frozen/release-1/surface.json").read_text())
KEYS = {name: keys for names, keys in SURFACE["settings"].items() for name in names.split(", ")}

Hashes = dict[str, str]

LEARNERS = (
    "adt awac bc cfgrl cfpi cql dt dtr fdvl gcbc gcpc iql mamba modt mtm ota pldm rebrac recoil td3bc tt"
)
CONTINUOUS_ONLY = "awac cfpi rebrac td3bc"
STRATEGIES = (
    "agem derpp ewc finetune finetune-model gem generative graft hypercrl ider joint loradt losse mhdt oer "
    "packnet replay separate si"
)
SELECTORS = "coverage match mbes model online random reservoir reward surprise"
OWN_LEARNER = {"finetune-model": None, "hypercrl": None, "losse": None, "loradt": "dt", "mhdt": "dt"}

ENGINE = {"device": "cpu", "precision": "fp32", "threads": 1}
# Each case takes those of these settings that it has.
SMALL: dict[str, Any] = {
    **dict.fromkeys(
        ["hidden", "critic_hidden", "dynamics_hidden", "generator_hidden", "hyper_hidden"], (16, 16)
    ),
    **dict.fromkeys(["batch_size", "value_batch_size", "width", "fisher_samples", "generated_rows"], 16),
    **dict.fromkeys(["steps", "dynamics_steps", "generator_steps"], 8),
    **dict.fromkeys(["context", "chains", "samples", "beam_width", "grids"], 4),
    "layers": 2,
    "top_fraction": 0.5,
}
DATASETS = {
    "light": "Pendulum-v1 --env-arg g=2 --time-limit 20 --episodes 6",
    "heavy": "Pendulum-v1 --env-arg g=12 --time-limit 20 --episodes 6",
    "medium": "Pendulum-v1 --env-arg g=7 --time-limit 20 --episodes 6",
    "pole": "CartPole-v1 --episodes 12",
    "paths": "Stitch-v0 --env-arg elsewhere=0.5 --behaviour replaylake.envs.stitch:HalfPaths --episodes 20",
}
UNFILTERED = {"rivals": 1, "max_disagreement": 1e6, "max_novelty": 1e6, "episodes": 3, "attempts": 200}
TRANSFORMS: dict[str, tuple[str, dict[str, Any]]] = {
    "inverse-dynamics": ("unlabelled", {"labelled": "light", "keep_labelled": False}),
    "otr": ("light", {"demonstrations": "heavy", "cost": "squared"}),
    "preferences": ("light", {"labels": "pairs.csv", "holdout": 0}),
    "relabel": ("light", {"reward": "reward - ABS(action)", "return_range": 10}),
    "relabel/goals": ("paths", {"goals": 2, "goal_radius": 0.2, "random_goals": 0.3}),
    "stitch": ("paths", UNFILTERED | {"steps": 100}),
    "stitch/terminating": ("pole", UNFILTERED | {"steps": 300, "batch_size": 64}),
    "synther": ("light", {"samples": 50}),
    "synther/discrete": ("pole", {"samples": 50}),
    "trajectory-labels": ("light", {"labels": "scores.csv"}),
}
_SAC = "--set steps=60 --set warm_up_steps=30 --set hidden=[8] --set batch_size=8"
_SEARCH = "--set iterations=3 --set directions=2"
BEHAVIOURS = {
    "search": f"Pendulum-v1 --behaviour search {_SEARCH} --quality medium-expert",
    "oscillator": f"Hopper-v5 --behaviour oscillator {_SEARCH}",
    "sac": f"Pendulum-v1 --behaviour sac {_SAC} --quality medium-replay",
    "sac/discrete": f"CartPole-v1 --behaviour sac {_SAC} --noise 0.1",
    "sequence-rl": f"Pendulum-v1 --behaviour sequence-rl {_SAC} --set length=3",
    "jump-start": f"Pendulum-v1 --behaviour jump-start {_SAC} --set guide=GUIDE",
}


def cases() -> dict[str, Callable[[], Hashes]]:
    """Return every case by its name."""
    found: dict[str, Callable[[], Hashes]] = {}
    for name in LEARNERS.split():
        found[f"learner/{name}"] = partial(_learner, name, "light")
        if name not in CONTINUOUS_ONLY.split():
            found[f"learner/{name}/discrete"] = partial(_learner, name, "pole")
    found |= {f"strategy/{name}": partial(_strategy, name, "random") for name in STRATEGIES.split()}
    found["strategy/graft/inferring"] = partial(
        _strategy, "graft", "random", infer_task=True, inference_steps=8
    )
    found |= {f"selector/{name}": partial(_strategy, "oer", name) for name in SELECTORS.split()}
    found |= {f"transform/{name}": partial(_transform, name) for name in TRANSFORMS}
    found |= {f"behaviour/{name}": partial(_behaviour, name) for name in BEHAVIOURS}
    return found | {f"estimate/{name}": partial(_estimate, name) for name in ("light", "pole")}


def _learner(name: str, dataset: str) -> Hashes:
    import replaylake

    settings = _small(name)
    result = replaylake.train(
        _dataset(dataset), learner=name, steps=6, seeds=[0, 1], settings=settings, workers=1
    )
    return _of_policies(result.policies, dataset, None)


def _strategy(name: str, selector: str, **more: Any) -> Hashes:
    import replaylake

    learner = OWN_LEARNER.get(name, "td3bc")
    has_memory = name in ("agem", "derpp", "gem", "ider", "mhdt", "oer", "replay")
    result = replaylake.continual_train(
        [_dataset(task) for task in ("light", "heavy", "medium")], strategy=name, learner=learner, steps=6,
        settings=_small(name, learner, selector if has_memory else None) | more, score_episodes=1, workers=1,
        **({"selector": selector, "replay_rows": 24} if has_memory else {}),
    )  # fmt: skip
    return _of_policies(result.policies, "light", 0) | {"scores": _hash(result.scores)}


def _transform(name: str) -> Hashes:
    import replaylake

    kind, (source, given) = name.partition("/")[0], TRANSFORMS[name]
    ids = _lake().open(_dataset("light")).table()["id"].sort().to_list()
    pairs = [f"{a},{b},{'ab'[at % 2]}" for at, (a, b) in enumerate(pairwise(ids))]
    Path("pairs.csv").write_text("\n".join(["a,b,preferred", *pairs]))
    Path("scores.csv").write_text("\n".join(["episode,score", *(f"{e},{at}" for at, e in enumerate(ids))]))
    _dataset("heavy")
    result = replaylake.transform(
        kind, _dataset(source), into=name.replace("/", "-"), settings=_small(kind) | given
    )
    return _of_dataset(result.ref) | {f"report {key}": _hash(value) for key, value in result.report.items()}


def _behaviour(name: str) -> Hashes:
    arguments = (
        BEHAVIOURS[name].replace("GUIDE", _cloned("light")) if name == "jump-start" else BEHAVIOURS[name]
    )
    scoring = "--set checkpoints=3 --set scoring_episodes=1 --set reference_episodes=2"
    into = name.replace("/", "-")
    _command(f"collect {arguments} {scoring} --time-limit 10 --episodes 2 --into {into} --workers 1")
    return _of_dataset(into)


def _estimate(dataset: str) -> Hashes:
    settings = "--set steps=20 --set hidden=[16] --set refits=2 --set batch_size=16 --set device=cpu"
    printed = _command(f"evaluate {_cloned(dataset)} --data {dataset} {settings}")
    return {key: _hash(value) for key, value in _numbers(printed, "").items()}


@cache
def _cloned(dataset: str) -> str:
    import replaylake

    result = replaylake.train(_dataset(dataset), learner="bc", steps=30, settings=_small("bc"), workers=1)
    return os.path.relpath(result.policies[0])


@cache
def _dataset(name: str) -> str:
    if name in DATASETS:
        _command(f"collect {DATASETS[name]} --into {name} --workers 1")
        return name
    from dataclasses import replace

    full = _lake().open(_dataset("heavy"))
    batches = [replace(batch, actions=None) for batch in full.batches()]
    _lake().append(name, full.schema.model_copy(update={"action_space": None}), batches)
    return name


def _small(*names: str | None) -> dict[str, Any]:
    settings = {key: value for key, value in SMALL.items() if any(key in KEYS.get(n, ()) for n in names)}
    return json.loads(json.dumps(settings | ENGINE))


def _of_policies(folders: list[Path], dataset: str, task: int | None) -> Hashes:
    from safetensors.numpy import load_file

    import replaylake

    assert folders, "every seed diverged"
    observations, hashes = _lake().open(dataset).to_d4rl()["observations"][:5], {}
    for folder in folders:
        for file in sorted(folder.rglob("*.safetensors")):
            hashes |= {f"{folder.name} {key}": _hash(array) for key, array in load_file(file).items()}
        policy = replaylake.load_policy(folder)
        policy.reset(task, goal=observations[-1] if policy.needs_goal else None)
        hashes[f"{folder.name} actions"] = _hash([_hash(policy.act(row, 0.5)) for row in observations])
    return hashes


def _of_dataset(ref: str) -> Hashes:
    dataset = _lake().open(ref)
    return {"version": dataset.version} | {key: _hash(array) for key, array in dataset.to_d4rl().items()}


def _numbers(value: Any, path: str) -> dict[str, float]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: number for key, inner in items for at, number in _numbers(inner, f"{path}/{key}").items()}
    return {path: value} if isinstance(value, float) else {}


def _hash(value: Any) -> str:
    text = repr((value.dtype, value.shape, value.tobytes()) if hasattr(value, "tobytes") else value)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _lake() -> Any:
    import replaylake

    return replaylake.Lake("datasets/lake")


def _command(line: str) -> Any:
    from replaylake.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main([*line.split(), "--json"])
    assert code == 0, err.getvalue()[-500:]
    return json.loads(out.getvalue())


def _work(out: Path, names: list[str]) -> None:
    """Run the cases in this process, and write their hashes, or their errors, to `out`."""
    results: dict[str, Hashes] = {}
    for name in names:
        try:
            results[name] = cases()[name]()
        except Exception as error:
            results[name] = {"error": f"{type(error).__name__}: {error}"}
    out.write_text(json.dumps(results))


def run_side(python: str, names: list[str]) -> dict[str, Hashes]:
    """Run the cases under the given Python, in an empty project."""
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("REPLAYLAKE_", "MLFLOW_", "PYTHONPATH"))
    }
    environment |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with tempfile.TemporaryDirectory() as folder:
        command = [python, str(Path(__file__).resolve()), "--work", "out.json", python, *names]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{python} failed:\n{done.stderr[-3000:]}")
        return json.loads(Path(folder, "out.json").read_text())


def cached_side(python: str, names: list[str], folder: Path) -> dict[str, Hashes]:
    """Like `run_side`, but reuse earlier results if that Python lies in a git checkout without edits."""
    git = ["git", "-C", str(Path(python).parent), "describe", "--always", "--dirty", "--abbrev=40"]
    commit = subprocess.run(git, capture_output=True, text=True).stdout.strip()
    if not commit or commit.endswith("-dirty"):
        return run_side(python, names)
    file = folder / f"{_hash([python, commit, Path(__file__).read_text()])}.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    if missing := [name for name in names if name not in results]:
        results |= run_side(python, missing)
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(results))
    return results


def difference(ours: Hashes, theirs: Hashes) -> str | None:
    """Say how two results differ. Figures that only this checkout gives are no difference."""
    if "error" in ours or "error" in theirs:
        return f"here: {ours.get('error', 'ran')}; there: {theirs.get('error', 'ran')}"
    differing = [key for key, value in theirs.items() if ours.get(key) != value]
    return f"{len(differing)} of {len(theirs)} differ: {', '.join(differing[:4])}" if differing else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="the Python of the other checkout")
    parser.add_argument("only", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument("--cache", type=Path, default=REPOSITORY / "build" / "identical")
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.work:
        _work(given.work, given.only)
        return 0
    names = [name for name in cases() if not given.only or any(part in name for part in given.only)]
    if not names:
        parser.error(f"No case matches. There are: {' '.join(cases())}")
    theirs = cached_side(str(Path(given.python).absolute()), names, given.cache)
    ours = run_side(sys.executable, names)
    differences = {name: how for name in names if (how := difference(ours[name], theirs[name]))}
    for name, how in differences.items():
        print(f"{name}: {how}")
    print(f"{len(names) - len(differences)} of {len(names)} cases are identical.")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
