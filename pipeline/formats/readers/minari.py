"""Minari datasets in HDF5, Arrow or Parquet, read without building their env or importing what they name."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from ...core.episodes import EpisodeBatch
from ...core.schema import EnvSpec, ReferenceScores, Schema
from ...core.spaces import Box, Columns, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from .. import arrays, exports
from ..base import Notes, Request, Source
from ..containers import arrow, hdf5
from ..errors import MalformedError, check_depth, errors_at
from ..images import decode_images
from ..named_arrays import NamedArrays, to_batches

HDF5_FILE, METADATA_FILE = "main_data.hdf5", "metadata.json"
_STEP_COLUMNS = ("actions", "rewards", "terminations", "truncations")


def detect(source: Source) -> bool:
    if not source.is_folder:  # people name their own groups so too, but only Minari declares the spaces
        with suppress(ValueError, TypeError):
            return hdf5.has(source, "episode_0") and bool(_metadata(source).get("observation_space"))
        return False
    data = _data_folder(source)
    first_table = (data / METADATA_FILE).is_file() and any(data.glob("0/part-*"))
    return first_table or (data / HDF5_FILE).is_file()


def _data_folder(source: Source) -> Path:
    if not source.is_folder:
        return source.path.parent
    return source.path / "data" if (source.path / "data").is_dir() else source.path


def _hdf5_path(source: Source) -> Path:
    return _data_folder(source) / HDF5_FILE if source.is_folder else source.path


def _metadata(source: Source) -> dict[str, Any]:
    if (path := _data_folder(source) / METADATA_FILE).is_file():
        return dict(json.loads(path.read_bytes()))
    with hdf5.open_file(_hdf5_path(source)) as root:  # where releases before 0.5 kept it
        names = ("observation_space", "action_space", "env_spec", "ref_min_score", "ref_max_score")
        return {name: root.attribute(name) for name in (*names, "total_episodes")}


def declared_schema(source: Source, notes: Notes) -> Schema:
    metadata = _metadata(source)
    if exports.KEY in metadata:
        return exports.decode_schema(metadata[exports.KEY], source)
    observations, actions = (
        _space(json.loads(arrays.required(metadata, name)), notes)
        for name in ("observation_space", "action_space")
    )
    env = _env(metadata.get("env_spec"), notes)
    low, high, references = metadata.get("ref_min_score"), metadata.get("ref_max_score"), None
    if low is not None and high is not None and low != high:
        limit = env.time_limit if env else None
        references = ReferenceScores(random=low, expert=high, time_limit=limit, source="Minari")
    return Schema(observation_space=observations, action_space=actions, env=env, references=references)


def _env(text: str | None, notes: Notes) -> EnvSpec | None:
    if not text:
        return None
    spec = json.loads(text)
    if wrappers := spec.get("additional_wrappers"):
        names = ", ".join(str(wrapper.get("name")) for wrapper in wrappers)
        notes.say(f"The data came through wrappers ({names}), which evaluation does not rebuild.")
    try:
        return EnvSpec(
            id=spec["id"], kwargs=spec.get("kwargs") or {}, time_limit=spec.get("max_episode_steps")
        )
    except ValidationError:
        notes.say("The env's description cannot be stored. Name an env with --env to evaluate in it.")
        return None


def read_file(source: Source, request: Request) -> Iterator[EpisodeBatch]:
    return to_batches(_episodes(source, request.notes), request)


def _episodes(source: Source, notes: Notes) -> Iterator[NamedArrays]:
    schema, count = declared_schema(source, notes), 0
    stored = _in_hdf5(_hdf5_path(source)) if _hdf5_path(source).is_file() else _in_tables(source)
    for number, fields, seed in stored:
        with errors_at(f"{source.name}, episode {number}"):
            named, tags = _named(fields, schema, notes)
        seed = seed if isinstance(seed, int) and 0 <= seed < 2**64 else None
        yield NamedArrays(named, source, number, seed=seed, tags=tags)
        count += 1
    if count < (promised := _metadata(source).get("total_episodes") or 0):
        raise MalformedError(f"its metadata promises {promised} episodes, but {count} are there.")


def _in_hdf5(path: Path) -> Iterator[tuple[int, Mapping[str, Any], Any]]:
    with hdf5.open_file(path) as root:
        for number in root.numbered("episode_"):
            group = root[f"episode_{number}"]
            yield number, group, group.attribute("seed")


def _in_tables(source: Source) -> Iterator[tuple[int, Mapping[str, Any], Any]]:
    folders = {int(path.name): path for path in _data_folder(source).iterdir() if path.name.isdecimal()}
    for number, folder in sorted(folders.items()):
        with errors_at(f"{source.name}, episode {number}"):
            table = pa.concat_tables(
                piece for path in sorted(folder.glob("part-*")) for piece in _pieces(path)
            )
            # Every column is as long as the observations, so the others end in a row of padding.
            fields = {name: arrow.values(table[name][:-1], name) for name in _STEP_COLUMNS}
            fields["observations"] = arrow.values(table["observations"], "observations")
            if "infos" in table.column_names:
                fields["infos"] = _table_infos(table["infos"].combine_chunks())
            seed = json.loads((folder / METADATA_FILE).read_bytes()).get("seed")
        yield number, fields, seed


def _pieces(path: Path) -> Iterator[pa.Table]:
    if path.suffix == ".parquet":
        yield from arrow.parquet_pieces(path)
        return
    with pa.OSFile(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
    table.validate(full=True)  # Arrow trusts a file's offsets otherwise
    yield table


def _table_infos(struct: pa.StructArray) -> dict[str, Any]:
    """Tensors are stored flat, with their shape in the field's metadata."""
    infos = arrow.usable_values(pa.Table.from_struct_array(struct), struct.type.names)
    for field in struct.type:
        if pa.types.is_struct(field.type):
            infos[field.name] = _table_infos(struct.field(field.name))
        elif (shape := (field.metadata or {}).get(b"shape")) is not None and infos[field.name].size:
            sides = [int(side) for side in shape.split(b",") if side]
            infos[field.name] = infos[field.name].reshape(len(struct), *sides)
    return infos


def _named(fields: Mapping[str, Any], schema: Schema, notes: Notes) -> tuple[dict[str, Any], dict[str, Any]]:
    """An episode's arrays and tags, without what our own export made up to fill Minari's layout."""
    named = {name: arrays.required(fields, name) for name in ("observations", *_STEP_COLUMNS)}
    named["rewards"] = arrays.vector(named["rewards"], "rewards")
    rows, made_up = len(named["rewards"]), fields.get(exports.KEY, {})
    seen = _by_space(named["observations"], schema.observation_space, "observations")
    presence = arrays.unescaped(arrays.members(made_up.get("has_info", {}), "has_info"))
    named |= {
        "observations": arrays.Leaves(arrays.tensors(seen, "observations", rows + 1)),
        "actions": _by_space(named["actions"], schema.action_space, "actions"),
        "truncations": "unmarked_end" not in made_up and named["truncations"],
        "has_next_observation": "unknown_final" not in made_up,
        "infos": arrays.mask_absent(
            _infos(fields.get("infos", {}), rows, notes), arrays.take(presence, slice(None))
        ),
    }
    if not schema.reward_dtype:
        del named["rewards"]
    return named, dict(exports.decode_tags(made_up) or {})


def _by_space(stored: Any, space: Space | None, what: str) -> Any:
    if isinstance(space, Dict):
        return {
            key: _by_space(arrays.required(stored, key), member, what)
            for key, member in space.members.items()
        }
    if isinstance(space, Tuple):
        return tuple(
            _by_space(arrays.required(stored, f"_index_{index}", str(index)), member, what)
            for index, member in enumerate(space.members)
        )
    return decode_images(stored[:], what) if _is_jpeg(stored, space) else stored


def _is_jpeg(stored: Any, space: Space | None) -> bool:
    """By the stored shape, since older datasets do not say."""
    if not (isinstance(space, Box) and space.dtype == "uint8" and len(space.shape) in (2, 3)):
        return False
    if isinstance(stored, list):
        return True
    return len(stored.shape) == 1 or (len(stored.shape) == 2 and stored.shape[1] != np.prod(space.shape))


def _infos(stored: Any, rows: int, notes: Notes) -> Columns:
    """With a row more than the steps, the first row is the reset's."""
    per_observation, others = arrays.per_step(stored, rows + 1)
    infos = arrays.take(per_observation, slice(1, None))
    if others:
        infos |= arrays.take(arrays.per_step(stored, rows)[0], slice(None))
    if left_out := [name for name in others if name not in infos]:
        notes.say(f"Left out, as they have no value per step: infos {', '.join(left_out)}.")
    return infos


def _space(space: dict[str, Any], notes: Notes, depth: int = 0) -> Space:
    check_depth("a space", depth)
    match space["type"]:
        case "Box":
            return Box.of(space["shape"], space["dtype"], space["low"], space["high"])
        case "Discrete":
            return Discrete(n=space["n"], start=space.get("start", 0))
        case "MultiDiscrete":
            nvec = np.array(space["nvec"])
            start = np.ravel(space.get("start", np.zeros_like(nvec))).tolist()
            return MultiDiscrete(
                shape=nvec.shape, nvec=nvec.ravel().tolist(), start=start, dtype=space["dtype"]
            )
        case "MultiBinary":
            return MultiBinary(shape=np.ravel(space["n"]).tolist())
        case "Tuple":
            return Tuple(members=tuple(_space(member, notes, depth + 1) for member in space["subspaces"]))
        case "Dict":
            return Dict(members=_subspaces(space["subspaces"], notes, depth + 1))
    raise MalformedError(f"it has a {space['type']!s:.40} space, and only spaces of numbers can be stored.")


def _subspaces(subspaces: dict[str, Any], notes: Notes, depth: int) -> dict[str, Space]:
    text = [key for key, member in subspaces.items() if member["type"] == "Text"]
    if text:
        notes.say(f"Left out, as spaces hold only numbers: the text in {', '.join(text)}.")
    return {key: _space(member, notes, depth) for key, member in subspaces.items() if key not in text}
