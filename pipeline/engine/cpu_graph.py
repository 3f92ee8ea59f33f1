"""A CUDA graph's counterpart on a CPU: operations recorded once, then run again on the same memory.

A replay has no autograd, no views to build and nothing to allocate, and gives the same bits.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
Call = Callable[[], object]

_ALLOCATIONS = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided}
_ARITHMETIC = {aten.add, aten.sub, aten.mul, aten.div, aten.add_, aten.sub_, aten.mul_, aten.div_}
_ARITHMETIC |= {aten.lt, aten.le, aten.gt, aten.ge}
_READING_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Step(NamedTuple):
    bind: Callable[..., Call]  # from the arguments, once they have their final memory, to the call
    arguments: tuple[Any, ...]
    reads: frozenset[int] | None = None  # addresses; None unless its results depend on these alone
    writes: frozenset[int] = frozenset()


_recording: ContextVar[list[_Step] | None] = ContextVar("recording", default=None)


def launch(bind: Callable[..., Call], *arguments: Any) -> None:
    """Run a kernel that is not torch's, so that a capture records it too. It may write to any argument."""
    bind(*arguments)()
    if (steps := _recording.get()) is not None:
        steps.append(_Step(bind, arguments, writes=_addresses(arguments)))


class CpuGraph(TorchDispatchMode):
    """Records what one function does to tensors, and does it again.

    `stand_in` is offered each operation with its arguments and result, and may return a quicker call.
    """

    def __init__(self, stand_in: Callable[..., Call | None] = lambda *_: None) -> None:
        super().__init__()
        self._stand_in = stand_in
        self._steps: list[_Step] = []
        self._calls: list[Call] = []
        self._temporary: dict[int, torch.UntypedStorage] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import torch's compiler, which takes seconds

    def capture(self, run: Callable[[], object]) -> None:
        """Call `run` and record it. Raises RuntimeError if what it does depends on a tensor's values."""
        token = _recording.set(self._steps)
        try:
            with self:
                run()
        finally:
            _recording.reset(token)
        steps, constants = _without_constants(self._steps)
        varying = {address: each for address, each in self._temporary.items() if address not in constants}
        self._steps = _sharing_memory(steps, varying)
        self._calls = [step.bind(*step.arguments) for step in self._steps]
        self._temporary = {}

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = _tensors((args, kwargs))
        indexes_by_number = operation is aten.index.Tensor and all(each.dtype != torch.bool for each in given)
        if _READING_VALUES.intersection(operation.tags) and not indexes_by_number:
            raise RuntimeError(f"{operation} depends on a tensor's values")
        result = operation(*args, **(kwargs or {}))
        known = set(map(_address, given))
        made = [each for each in _tensors(result) if _address(each) not in known]
        self._temporary |= {_address(each): each.untyped_storage() for each in made}
        writes = operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags
        if (made or writes) and operation.overloadpacket not in _ALLOCATIONS:
            # Detached, since a tensor's shape can be changed in place later.
            arguments = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result if made else None))
            reads = frozenset() if operation is aten.ones_like.default else _addresses(given)
            is_pure = not writes and torch.Tag.nondeterministic_seeded not in operation.tags
            written = _addresses([made, given if writes else []])
            bind = partial(self._bind, operation)
            self._steps.append(_Step(bind, arguments, reads if is_pure else None, written))
        return result

    def _bind(self, *recorded: Any) -> Call:
        return self._stand_in(*recorded) or _bind_operation(*recorded)


def _bind_operation(operation: OpOverload, args: Any, kwargs: dict[str, Any], result: Any) -> Call:
    arithmetic = operation.overloadpacket in _ARITHMETIC and operation._overloadname in ("Tensor", "Scalar")
    if arithmetic and isinstance(args[1], float | int) and args[0].dtype == torch.float32:
        # torch would turn the number into a tensor at every call.
        operation, args = operation.overloadpacket.Tensor, (args[0], torch.tensor(float(args[1])), *args[2:])
    if result is None:
        return partial(operation._op, *args, **kwargs)
    if operation in (aten._to_copy.default, aten.clone.default):
        return partial(result.copy_, args[0])
    if operation is aten.ones_like.default:
        return partial(result.fill_, 1)
    if operation is aten.mean.dim and args[0].dtype == torch.float32:  # as torch does it, but set up once
        count = torch.tensor(float(args[0].numel() // result.numel()))
        add_up = _bind_operation(aten.sum.dim_IntList, args, kwargs, result)
        return lambda: (add_up(), result.div_(count))
    if (writer := _out_variant(operation)) and isinstance(result, Tensor):
        return partial(writer._op, *args, **kwargs, **{writer._schema.arguments[-1].name: result})

    def compute_and_copy() -> None:
        with torch.enable_grad():  # or an LSTM would not return what its backward pass reads
            computed = operation(*args, **kwargs)
        for old, new in zip(tree_leaves(result), tree_leaves(computed), strict=True):
            if old is not None:
                old.copy_(new)

    return compute_and_copy


@cache
def _out_variant(operation: OpOverload) -> OpOverload | None:
    """Find the overload that takes the same arguments, and one more to write its result to."""

    def signature(arguments: list[Any]) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in arguments]

    packet = operation.overloadpacket
    for other in (getattr(packet, name) for name in packet.overloads()):
        *inputs, last = other._schema.arguments
        if last.is_out and signature(inputs) == signature(operation._schema.arguments):
            return other
    return None


def _without_constants(steps: list[_Step]) -> tuple[list[_Step], set[int]]:
    """Drop the steps that always give what the capture left, such as the start of a backward pass."""
    writers = Counter(address for step in steps for address in step.writes)
    kept: list[_Step] = []
    constants: set[int] = set()
    for step in steps:
        if step.reads is not None and step.reads <= constants and all(writers[at] == 1 for at in step.writes):
            constants |= step.writes
        else:
            kept.append(step)
    return kept, constants


def _sharing_memory(steps: list[_Step], temporary: dict[int, torch.UntypedStorage]) -> list[_Step]:
    """Let a later result use the memory of one that is no longer needed, which is then still in the cache."""
    used = [{_address(each): None for each in _tensors(step.arguments)} for step in steps]
    last_use = {address: index for index, addresses in enumerate(used) for address in addresses}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    homes: dict[int, torch.UntypedStorage] = {}

    def moved(tensor: Tensor) -> Tensor:
        if (address := _address(tensor)) not in temporary:
            return tensor
        if address not in homes:
            spare = free[temporary[address].nbytes()]
            homes[address] = spare.pop() if spare else temporary[address]
        return tensor.new_empty(0).set_(
            homes[address], tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    shared = []
    for index, step in enumerate(steps):
        shared.append(_Step(step.bind, tree_map_only(Tensor, moved, step.arguments)))
        for address in used[index]:
            if address in homes and last_use[address] == index:
                free[homes[address].nbytes()].append(homes[address])
    return shared


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _addresses(tree: Any) -> frozenset[int]:
    return frozenset(map(_address, _tensors(tree)))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
