"""A policy on disk: `policy.json` and its safetensors files. Reading one runs no code from it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field, JsonValue, SerializerFunctionWrapHandler, model_serializer, model_validator
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ..core.errors import DataError
from ..core.files import publishing
from ..core.schema import Schema
from ..core.settings import Settings
from ..core.spaces import Box, difference
from ..core.trust import require_trusted
from ..engine.data import Scalers, learnable_actions
from ..engine.data.scalers import BoxActions, DiscreteActions, ObservationScaler
from ..engine.layout import Layout
from ..engine.vision import Vision, VisionSpec
from .chain import network_schema
from .config import ChainConfig, LoggedRanges
from .regimes import Regimes

FORMAT = 2  # which only a policy with a chain or an encoder is written in
INCUMBENT_FOLDER = "incumbent"
EXPERT_FOLDER = "regime-{}"
SPEC_FILE = "policy.json"
WEIGHTS_FILE = "weights.safetensors"
STATE_FILE = "state/state.safetensors"
CRITICS_FILE = "state/critics.safetensors"
Tensors = dict[str, Tensor]


class TaskSpec(Settings):
    name: str
    dataset: Schema
    ranges: LoggedRanges | None = None  # of a policy with a chain

    def spaces_differ(self, other: "TaskSpec") -> str | None:
        """Say how the tasks' spaces differ, in words that follow "differ in", or return None."""
        for kind in ("observation", "action"):
            if how := difference(*(getattr(task.dataset, f"{kind}_space") for task in (self, other))):
                return f"their {kind} spaces: {how}"
        return None


class ActorSpec(Settings):
    """A built-in architecture by name, and the settings that rebuild it."""

    kind: str
    settings: dict[str, JsonValue]


class PolicySpec(Settings):
    format: Literal[1, 2] = 1
    tasks: tuple[TaskSpec, ...] = Field(min_length=1)
    network: ActorSpec
    learner: str
    strategy: str | None = None
    selector: str | None = None
    replay_rows: int | None = None
    seed: int
    steps: int
    settings: dict[str, JsonValue] = {}  # the learner's and the strategy's, defaults included
    trained_on: tuple[str, ...] = ()  # name@version of every dataset that it or an ancestor learned from
    divergence: str | None = None  # why this policy must not be used, if training went wrong
    encoder: str | None = None  # the user's module:Class, which is imported only on trust
    vision: VisionSpec | None = None  # a pre-trained image encoder, which all tasks share
    chain: ChainConfig | None = None
    cloned_incumbent: bool = False  # it is a policy of its own, in incumbent/
    regimes: Regimes | None = None  # each has a policy of its own, in regime-N/

    @model_validator(mode="before")
    @classmethod
    def _number_the_format(cls, given: Any) -> Any:
        """An earlier release must refuse a policy with a chain, or it would act without the limits."""
        is_newer = isinstance(given, dict) and (given.get("chain") is not None or given.get("encoder"))
        return given | {"format": 2} if is_newer else given

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Format 1 has none of these keys, and a policy's fingerprint must not change with a release."""
        values = dump(self)
        if self.vision is None:
            values.pop("vision", None)
        if self.encoder is None:
            values.pop("encoder", None)
        if self.regimes is None:
            values.pop("regimes", None)
        if self.chain is None:
            for part in (values, *values.get("tasks", ())):
                for key in ("chain", "cloned_incumbent", "ranges"):
                    part.pop(key, None)
        return values

    @property
    def why(self) -> list[str]:
        """How `auto` or `model-based` came by this policy."""
        sentences = self.settings.get("why")
        return list(map(str, sentences)) if isinstance(sentences, list) else []

    def with_vision(self, vision: Vision | None) -> "PolicySpec":
        return self.model_copy(update={"vision": vision.spec, "format": FORMAT}) if vision else self

    def network_schema(self, task: int) -> Schema:
        """Return the spaces that the network has for a task, which a chain makes unlike the dataset's."""
        own = self.tasks[task]
        if self.chain is None:
            return own.dataset
        return network_schema(self.chain, own.dataset, own.ranges or LoggedRanges())


def encode_files(
    spec: PolicySpec, weights: Tensors, scalers: Sequence[Scalers], task_models: Sequence[Tensors]
) -> dict[str, bytes]:
    tensors = {f"network.{name}": tensor.contiguous() for name, tensor in weights.items()}
    if vision := scalers[0].vision:
        tensors |= {f"vision.{name}": tensor.contiguous() for name, tensor in vision.tensors.items()}
    for task, task_scalers in enumerate(scalers):
        tensors |= scaler_tensors(task_scalers, task)
    for task, model in enumerate(task_models):
        tensors |= {f"tasks.{task}.model.{name}": tensor for name, tensor in model.items()}
    return {SPEC_FILE: spec.model_dump_json(indent=2).encode() + b"\n", WEIGHTS_FILE: save(tensors)}


def write_folder(folder: Path, files: dict[str, bytes], state: Tensors, critics: Tensors) -> None:
    if folder.exists() and not (folder / SPEC_FILE).exists() and (folder.is_file() or any(folder.iterdir())):
        raise DataError(f"{folder} exists and is not a policy, so it was left alone. Name another folder.")
    kept = {name: save(part) for name, part in ((STATE_FILE, state), (CRITICS_FILE, critics)) if part}
    with publishing(folder) as draft:
        for name, content in (files | kept).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)


def read_folder(folder: Path) -> tuple[PolicySpec, Tensors, list[Scalers], Tensors, list[Tensors]]:
    """Read the spec, the weights, the tasks' scalers, what training carries on, and the tasks' models."""
    spec = _read_spec(folder / SPEC_FILE)
    if spec.encoder:
        require_trusted(spec.encoder, f"The encoder of the policy in {folder}")
    tensors = _read_tensors(folder / WEIGHTS_FILE)
    try:
        scalers = [
            _scalers_from(tensors, index, spec).with_encoder(spec.encoder) for index in range(len(spec.tasks))
        ]
    except KeyError as name:
        raise DataError(f"{folder / WEIGHTS_FILE} lacks {name}, or holds it in the wrong shape.") from None
    if spec.vision:
        vision = Vision(spec.vision, named_under("vision.", tensors))
        if not vision.fits(scalers[0].observations.layout.image_shapes):
            raise DataError(f"The image encoder in {folder / WEIGHTS_FILE} does not fit its policy.json.")
        scalers = [each.with_vision(vision) for each in scalers]
    models = [named_under(f"tasks.{index}.model.", tensors) for index in range(len(spec.tasks))]
    state = _read_tensors(folder / STATE_FILE) if (folder / STATE_FILE).exists() else {}
    return spec, named_under("network.", tensors), scalers, state, models if all(models) else []


def read_critics(folder: Path) -> Tensors:
    return _read_tensors(folder / CRITICS_FILE) if (folder / CRITICS_FILE).exists() else {}


def named_under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def scaler_tensors(scalers: Scalers, task: int) -> Tensors:
    arrays = {"mean": scalers.observations.mean, "deviation": scalers.observations.deviation}
    if isinstance(scalers.actions, BoxActions):
        arrays |= {"action_low": scalers.actions.low, "action_high": scalers.actions.high}
    return {
        f"tasks.{task}.{name}": torch.tensor(array, dtype=torch.float64) for name, array in arrays.items()
    }


def _scalers_from(tensors: Tensors, index: int, spec: PolicySpec) -> Scalers:
    def arrays(names: Sequence[str], size: int) -> list:
        keys = [f"tasks.{index}.{name}" for name in names]
        for key in keys:
            if tensors[key].shape != (size,):
                raise KeyError(key)
        return [tensors[key].double().numpy() for key in keys]

    schema = spec.network_schema(index)
    layout, space = Layout.of(schema.observation_space), learnable_actions(schema, spec.tasks[index].name)
    observations = ObservationScaler(layout, *arrays(["mean", "deviation"], layout.vector_size))
    if isinstance(space, Box):
        size = space.bounds()[0].size
        return Scalers(observations, BoxActions(space, *arrays(["action_low", "action_high"], size)))
    return Scalers(observations, DiscreteActions(space))


def _read_spec(path: Path) -> PolicySpec:
    try:
        values = json.loads(path.read_bytes())
    except OSError:
        raise DataError(f"{path.parent} is not a policy folder: it has no {path.name}.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(values, dict) and isinstance(found := values.get("format"), int) and found > FORMAT:
        raise DataError(f"{path} has format {found}, and this release reads {FORMAT}. Upgrade replaylake.")
    spec = PolicySpec.parse(values, str(path), DataError)
    if spec.chain is None:
        return spec
    # A PID that was stored without the key `tracking` did not track.
    pids = {key: getattr(spec.chain, key) for key in ("base", "incumbent")}
    earlier = {
        key: pid.model_copy(update={"tracking": False})
        for key, pid in pids.items()
        if pid and "tracking" not in pid.model_fields_set
    }
    return spec.model_copy(update={"chain": spec.chain.model_copy(update=earlier)})


def _read_tensors(path: Path) -> Tensors:
    try:
        return load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise DataError(f"Cannot read {path}: {error}.") from None
