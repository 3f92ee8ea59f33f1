"""Feeds damaged files to the readers: `python -m benchmarks.fuzz [--seconds 60] [--only d4rl]`.

A file must either read or be refused with one paragraph. Any other error, a crash or a hang is a finding.
The file being read lies in the printed folder, so the one that stops a run is still there.
"""

import argparse
import base64
import faulthandler
import gzip
import json
import pickle
import random
import shutil
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from replaylake.core.errors import ReplaylakeError
from replaylake.formats.writers import ExportConfig, export_dataset
from replaylake.lake import Lake
from replaylake.stages.import_ import FilesConfig, ImportConfig, import_files, rehearse_import

HANG_SECONDS = 30
TOKENS = [
    b"\0",
    b"\xff" * 4,
    b"\x7f",
    b"-1",
    b"1e999",
    b"NaN",
    b"null",
    b'"',
    b"[",
    b"{",
    b"\n",
    b",",
    b";",
    b"",
]

SEEN, ACTED = np.arange(14, dtype=np.float32).reshape(7, 2), np.array([0, 1, 1, 0, 2, 1])
STEPS: dict[str, Any] = {"observations": SEEN[:-1], "actions": ACTED, "rewards": ACTED / 2}
ENDS = np.arange(6) % 3 == 2
D4RL = STEPS | {"next_observations": SEEN[1:], "terminals": ENDS}
ROWS = [
    {
        "episode": step // 3,
        "obs_0": step / 4,
        "obs_1": -1.5,
        "action": 0.5,
        "reward": 1,
        "done": step % 3 == 2,
    }
    for step in range(6)
]


def hdf5(path: Path, arrays: dict[str, Any]) -> None:
    with h5py.File(path, "w") as file:
        file.update(arrays)


def npz(path: Path, arrays: dict[str, Any]) -> None:
    with path.open("wb") as file:
        np.savez(file, **arrays)


def rllib(path: Path) -> None:
    packed = base64.b64encode(pa.compress(pickle.dumps(SEEN[:-1]), "lz4", asbytes=True)).decode()
    batch = {"obs": packed, "new_obs": SEEN[1:].tolist(), "actions": ACTED.tolist(), "rewards": [1.0] * 6}
    path.write_text(json.dumps(batch | {"eps_id": [4] * 6, "t": [*range(6)], "dones": ENDS.tolist()}))


def lerobot(path: Path) -> None:
    for name in ("meta", "data"):
        (path / name).mkdir(parents=True)
    info = {"codebase_version": "v2.1", "features": {"action": {"dtype": "int64"}}, "total_frames": 6}
    (path / "meta/info.json").write_text(json.dumps(info))
    (path / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": "push"}))
    table = {"observation.state": list(SEEN[:-1]), "action": ACTED, "next.done": ENDS, "task_index": [0] * 6}
    pq.write_table(pa.table(table | {"episode_index": np.arange(6) // 3}), path / "data/0.parquet")


def upstream(name: str, path: Path) -> None:
    shutil.copytree(Path(__file__).parents[1] / "tests/formats/upstream" / name, path)


def zarr_buffer(path: Path) -> None:
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=2)
    for name, values in {"data/state": SEEN[:-1], "data/action": ACTED, "meta/episode_ends": [3, 6]}.items():
        group.create_array(name, data=np.asarray(values))


def torch_file(path: Path) -> None:
    import torch

    torch.save({name: torch.tensor(values) for name, values in D4RL.items()}, path)


def exported(format_name: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lake, file = Lake(Path(folder, "lake")), Path(folder, "seed.hdf5")
        hdf5(file, D4RL | {"infos/pose": SEEN[1:]})
        import_files(lake, ImportConfig(paths=(str(file),), into="seed"), cache_dir=Path(folder))
        export_dataset(lake, ExportConfig(ref="seed", format=format_name, out=path))


def csv_log(path: Path) -> None:
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [ROWS[0], *map(dict.values, ROWS)]))


def xlsx_log(path: Path) -> None:
    with path.open("wb") as file:
        pl.DataFrame(ROWS).write_excel(file)


def tar_of_gzip(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.gz").write_bytes(gzip.compress(pickle.dumps([D4RL]), mtime=0))
        shutil.move(shutil.make_archive(str(path), "tar", folder), path)


# Each writes a sound file or folder for the mutations to start from. A new reader adds a line.
SEEDS: dict[str, Callable[[Path], object]] = {
    "d4rl": lambda path: exported("d4rl", path),
    "minari": lambda path: exported("minari", path),
    "parquet": lambda path: exported("parquet", path),
    "d3rlpy": lambda path: hdf5(
        path,
        {f"{name}_0": values for name, values in STEPS.items()}
        | {"terminated_0": True, "num_episodes": 1, "columns": [*STEPS]},
    ),
    "robomimic": lambda path: hdf5(
        path, {"data/demo_0/obs/arm": SEEN[:-1], "data/demo_0/actions": ACTED, "mask/train": [b"demo_0"]}
    ),
    "pickle": lambda path: path.write_bytes(
        pickle.dumps([D4RL, D4RL | {"infos": [{"a": np.int8(1)}] * 6}], 4)
    ),
    "stable-baselines": lambda path: npz(
        path, {"obs": SEEN[1:], "actions": ACTED, "rewards": ACTED / 2, "episode_starts": ENDS[::-1]}
    ),
    "imitation": lambda path: npz(path, {"obs": SEEN, "acts": ACTED[1:], "indices": [2], "terminal": [1, 0]}),
    "rllib": rllib,
    "lerobot": lerobot,
    "lerobot-video": partial(upstream, "lerobot"),
    "imitation-arrow": partial(upstream, "imitation"),
    "rllib-episodes": partial(upstream, "rllib"),
    "rlds": partial(upstream, "rlds"),
    "zarr": zarr_buffer,
    "torch": torch_file,
    "archive": tar_of_gzip,
    "csv-log": csv_log,
    "jsonl-log": lambda path: path.write_text("".join(json.dumps(row) + "\n" for row in ROWS)),
    "xlsx-log": xlsx_log,
    "parquet-log": lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path),
}


def mutated(content: bytes, chance: random.Random) -> bytes:
    data = bytearray(content)
    meaningful = [at for at, byte in enumerate(content) if byte]  # HDF5 and tar are mostly padding
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = min(chance.choice(meaningful) + chance.choice([0, 0, 1]), len(data))
        match chance.randrange(10):
            case 0:
                del data[at:]
            case 1:
                data[at:at] = data[at : at + chance.randrange(40)]
            case 2 | 3:
                data[at : at + 1] = chance.choice(TOKENS)
            case 4:
                token = chance.choice(TOKENS)
                data[at : at + len(token)] = token
            case _:
                data[at : at + 1] = chance.randbytes(1)
    return bytes(data)


def outcome(path: Path) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            rehearse_import(FilesConfig(paths=(str(path),)), None, cache_dir=path.parent)
    except ReplaylakeError as refusal:
        assert "\n" not in str(refusal), refusal
        return "refused"
    return "read"


def fuzz(name: str, folder: Path, seed: int = 0) -> Iterator[str]:
    """The outcome of one mutation after another."""
    SEEDS[name](path := folder / name)
    assert outcome(path) == "read", f"the sound {name} file was refused"
    sound = {file: file.read_bytes() for file in sorted([path, *path.rglob("*")]) if file.is_file()}
    for case in count():
        chance = random.Random(f"{seed}/{case}")
        file = chance.choice([*sound])
        file.write_bytes(mutated(sound[file], chance))
        yield outcome(path)
        file.write_bytes(sound[file])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each format")
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=[*SEEDS])
    parser.add_argument("--seed", type=int, default=0)
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="fuzz-"))
    faulthandler.enable()
    print(f"Working in {folder}\n\n| Format | Read | Refused |\n| --- | ---: | ---: |", flush=True)
    for name in options.only:
        outcomes: Counter[str] = Counter()
        cases, deadline = fuzz(name, folder, options.seed), time.process_time() + options.seconds
        while time.process_time() < deadline:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            outcomes[next(cases)] += 1
        print(f"| {name} | {outcomes['read']:,} | {outcomes['refused']:,} |", flush=True)
    faulthandler.cancel_dump_traceback_later()
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
