"""Gives tensors on the virtual GPU values, for scripts that branch on them.

The real operator always runs, with its empty kernel, so that memory is allocated as on a real card. Beside it,
cheap operators are remembered and repeated on the host when a result is read back. The rest give made-up values.
"""

from __future__ import annotations

import collections
import ctypes
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .. import sites
from ..journal import journal
from . import branches, device, host_weights, offload, skipped_writes
from .contents import (
    MAX_ELEMENTS,
    Computation,
    Contents,
    DeviceOperand,
    Formula,
    PendingUpload,
    host_only,
    layout_of,
)
from .operators import Operator, address_of, device_addresses, map_arguments, tensors_in

SMALL_ELEMENTS = 1 << 16
_MAX_COPIED_ELEMENTS = 1 << 24
_MAX_DEPTH = 48  # of operators waiting on one another, to bound recursion and memory
_MAX_UPLOAD_BYTES = 512 << 20  # of large host tensors kept alive in case they are read back
_MIN_SWAPPED_ELEMENTS = 1 << 20
_FRESH_PAGES_BYTES = 32 << 20  # glibc maps a block of this size afresh, so it is zeros and costs nothing

NEVER, ALWAYS, IF_KNOWN = "never", "always", "if an input is known"  # when a result is worth computing


class _RunningOperator(threading.local):
    operator: Operator | None = None
    read_zeros = False
    read_card = False  # whether it has looked at the card's data, so that its signature does not say what it does


running = _RunningOperator()
_contents: dict[int, Contents] = {}  # by the address of the storage; one that is missing holds made-up values
_uploads: collections.OrderedDict[PendingUpload, int] = collections.OrderedDict()
_upload_bytes = 0
made_up_integers: dict[int, str] = {}  # lately read back, each with the line that read it


def forget(address: int) -> None:
    _contents.pop(address, None)


def is_any_known(addresses: Sequence[int]) -> bool:
    return not _contents.keys().isdisjoint(addresses)


def remembered() -> list[Any]:
    """Returns all that is kept to give values, for its memory to be told from the script's."""
    return [*_contents.values(), *_uploads]


def run(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]) -> Any:
    """Runs an operator on the virtual GPU, and remembers it if its result is worth computing."""
    if operator.is_view:
        return operator.overload(*args, **kwargs)
    if operator.is_copy and not (kwargs.get("non_blocking") or args[2:] == (True,)):
        args = _cast_on_host(args, kwargs)
    seed = _next_random_seed(kwargs.get("generator")) if operator.is_random and not operator.is_heavy else 0
    outer, running.operator = running.operator, operator
    running.read_zeros = running.read_card = False
    try:
        result = operator.overload(*args, **kwargs)
    except (RuntimeError, IndexError, ValueError) as error:
        # A kernel that checks its input has found the device's zeros wanting.
        if not running.read_zeros or operator.written or isinstance(error, torch.cuda.OutOfMemoryError):
            raise
        return _on_host_now(operator, args, kwargs, seed)
    finally:
        running.operator = outer
    # The real operator has taken its usual scratch memory, but its result came from zeros.
    if operator.reads_back and kwargs.get("output_size") is None:
        del result
        return _on_host_now(operator, args, kwargs, seed)
    if operator.leaves_values:
        return result
    outputs = operator.written_tensors(args, kwargs) if operator.written else tensors_in([result])
    if operator.is_copy and _crosses_to_or_from_host(args[-1 if len(args) == 1 else 1], outputs[0]):
        return result
    worth = worth_computing(operator, tensors, outputs)
    if worth is ALWAYS or (worth is IF_KNOWN and is_any_known(device_addresses(tensors))):
        _remember(operator, args, kwargs, outputs, seed)
    elif operator.written:
        for tensor in outputs:
            forget(address_of(tensor))
    return result


def _cast_on_host(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if len(args) == 1:
        return (host_weights.cast_for_upload(args[0], kwargs.get("dtype")),)
    target, source = args[:2]
    return (target, host_weights.cast_for_upload(source, target.dtype)) if isinstance(source, torch.Tensor) else args


def _next_random_seed(generator: Any) -> int:
    """Returns a seed from the state of the script's own generator, so that its seeds give the same draws again."""
    if torch.cuda.is_current_stream_capturing():
        return 0
    generator = generator or torch.cuda.default_generators[torch.cuda.current_device()]
    return hash((generator.initial_seed(), generator.get_offset())) & 0xFFFFFFFF


def worth_computing(operator: Operator, tensors: list[Any], outputs: list[Any]) -> str:
    """Returns when the result of a call with this signature is worth computing."""
    if operator.is_heavy or not outputs:
        return NEVER
    largest, real_valued = 0, True
    for tensor in outputs:
        if not tensor.is_cuda or tensor.layout is not torch.strided:
            return NEVER
        largest, real_valued = max(largest, tensor.numel()), real_valued and tensor.is_floating_point()
    if largest > MAX_ELEMENTS:  # still enough for a NaN check
        return ALWAYS if operator.is_pointwise and not real_valued and not operator.written else NEVER
    largest_input = 0
    for tensor in tensors:
        largest_input = max(largest_input, count := tensor.numel())
        if count > MAX_ELEMENTS and tensor.dtype is not torch.bool:
            return NEVER
    if operator.written and any(layout_of(tensor).extent > MAX_ELEMENTS for tensor in outputs):
        return NEVER
    if operator.base_name == "_to_copy" and real_valued and tensors[0].is_cuda and tensors[0].is_floating_point():
        return IF_KNOWN  # or autocast would change which made-up values are drawn
    if operator.compares and len(tensors) == 2 and tensors[0].shape == tensors[1].shape:
        return ALWAYS
    if not real_valued or not tensors or (operator.written and not operator.is_pointwise):
        return ALWAYS
    return ALWAYS if largest_input <= SMALL_ELEMENTS else IF_KNOWN


def _contents_at(address: int, seed: int) -> Contents:
    # Seeded by its use and not by a counter: a checkpointed block must route alike when it is run again.
    return _contents.get(address) or _contents.setdefault(address, Contents(seed=seed))


def _operand(tensor: Any, position: int = 0) -> DeviceOperand:
    return DeviceOperand(_contents_at(address_of(tensor), tensor.numel() + position), layout_of(tensor))


def _remember(operator: Operator, args: Any, kwargs: dict[str, Any], outputs: list[Any], seed: int) -> None:
    tensors, addresses = tensors_in((*args, *kwargs.values())), device_addresses(outputs)
    for tensor in tensors:
        host_weights.settled(tensor)
    formula = Formula(operator, args, kwargs, outputs)
    end_computation(
        begin_computation(formula, device_addresses(tensors), addresses if operator.written else (), seed), addresses
    )


def begin_computation(formula: Formula, inputs: Sequence[int], in_place: Sequence[int], seed: int = 0) -> Computation:
    """Takes what the tensors at the inputs' addresses now hold, for a call that writes those at `in_place`."""
    computation, operator = Computation(formula, seed), formula.operator
    sources: list[Contents] = []
    if in_place:
        computation.replaced = {address: _contents.get(address) or Contents() for address in in_place}
        # A whole tensor that is overwritten no longer depends on what it held.
        overwrites = not operator.is_pointwise or operator.is_copy or "out" in formula.kwargs
        sources = [old for address, old in computation.replaced.items() if address in _contents or not overwrites]
    for address, count in zip(inputs, formula.input_counts):
        if address in computation.replaced:
            computation.operands.append(address)
        else:
            contents = _contents_at(address, count if operator.compares else count + len(sources))
            contents.readers += 1
            sources.append(contents)
            computation.operands.append(contents)
    for source in sources:
        computation.is_made_up |= source.is_made_up
        computation.depth = max(computation.depth, source.depth + 1)
    return computation


def end_computation(computation: Computation, outputs: Sequence[int]) -> None:
    """Makes its results the contents of the tensors at these addresses."""
    formula, is_made_up, computation.addresses = computation.formula, computation.is_made_up, outputs
    written = {address: Contents(computation, is_made_up, computation.depth) for address in outputs}
    for address, contents in written.items():
        _contents[address], computation.written[address] = contents, weakref.ref(contents)
    if computation.depth <= _MAX_DEPTH:
        return
    # Working out a network's activations from made-up values is slow and gives nothing better than a made-up value.
    if formula.is_real_valued and (is_made_up or formula.output_count > SMALL_ELEMENTS):
        for address in written:
            forget(address)
    else:
        with torch._C.DisableTorchFunction():
            for contents in written.values():
                contents.settle()


def _crosses_to_or_from_host(source: Any, target: Any) -> bool:
    """Handles a download or a large upload, and returns whether it did. Other copies are operators like any other."""
    if not isinstance(source, torch.Tensor) or source.is_meta or target.is_meta or not target.numel():
        return True
    if offload.copy.is_running:
        forget(address_of(target))
        return True
    if not target.is_cuda:
        if address_of(source) not in _contents and _is_swapped_out(target):
            host_weights.put_off_download(target)
        elif target.nbytes < _FRESH_PAGES_BYTES or address_of(source) in _contents:
            with host_only():
                host_weights.settled(target).copy_(_read(source))
            if target.numel() == 1 and _is_made_up(source):
                branches.note_read()
        else:
            skipped_writes.add(target.untyped_storage())
        return True
    if source.is_cuda or source.numel() <= SMALL_ELEMENTS:
        return False
    address = address_of(target)
    if host_weights.is_weight(source) or layout_of(target).extent > MAX_ELEMENTS:
        forget(address)
    elif address in _contents or target.storage_offset():
        return False
    else:
        _contents[address] = contents = Contents(is_made_up=False)
        # Masks and labels are worth a copy, in case the script fills the same buffer again.
        is_branched_on = not source.is_floating_point() and source.numel() <= _MAX_COPIED_ELEMENTS
        kept = source.clone() if is_branched_on else skipped_writes.kept_by_probe(source)
        contents.writer = PendingUpload(kept, DeviceOperand(contents, layout_of(target)))
        _keep(contents.writer, source.nbytes)
    return True


def _is_swapped_out(target: Any) -> bool:
    """Whether a download looks like a block's weights or activations, parked in pinned memory until they go back."""
    is_whole = target.nbytes == target.untyped_storage().nbytes()
    return bool(
        target.is_floating_point() and target.numel() > _MIN_SWAPPED_ELEMENTS and is_whole and target.is_pinned()
    )


def _keep(upload: PendingUpload, size_bytes: int) -> None:
    global _upload_bytes
    _uploads[upload] = size_bytes
    _upload_bytes += size_bytes
    while _upload_bytes > _MAX_UPLOAD_BYTES and len(_uploads) > 1:
        oldest, size_bytes = _uploads.popitem(last=False)
        _upload_bytes -= size_bytes
        oldest.abandon()


def _read(tensor: Any, position: int = 0) -> Any:
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    contents, layout = _operand(tensor, position)
    value = contents.read(layout)
    if contents.is_made_up and not tensor.is_floating_point() and tensor.numel() <= 1024:
        if len(made_up_integers) > 4096:
            made_up_integers.clear()
        made_up_integers.update(dict.fromkeys(value.flatten().tolist(), sites.source_line()))
    return value


def _is_made_up(tensor: Any) -> bool:
    return bool(tensor.numel()) and _operand(tensor).contents.is_made_up


def _on_host_now(operator: Operator, args: Any, kwargs: dict[str, Any], seed: int) -> Any:
    """Computes an operator on the host at once, because its result, or the size of that, must be known now."""
    on_device = [tensor for tensor in tensors_in(args) if tensor.is_cuda]

    def on_host(item: Any) -> Any:
        if not isinstance(item, torch.Tensor) or not item.is_cuda:
            return item
        value = _read(item)
        return value.float() if operator.is_custom and value.is_floating_point() else value.to(item.dtype)

    host_args, host_kwargs = map_arguments(on_host, args, kwargs)
    is_made_up = any(map(_is_made_up, on_device))
    with host_only(seed if operator.is_random else None):
        if operator.base_name in ("_unique", "_unique2") and not any(args[2:]):  # with no inverse and no counts
            host_args[0] = host_args[0].flatten().unique_consecutive()  # it sorts, and a mask has long runs
        result = operator.overload(*host_args, **host_kwargs)
    if not isinstance(result, (torch.Tensor, tuple)):
        # A check that two results agree passes on a real card too.
        if is_made_up and not (operator.compares and result):
            branches.note_read()
        return result
    if is_made_up and operator.reads_back:
        journal.note("stand-in-shape", sites.source_line())

    def on_card(value: Any) -> Any:
        tensor = torch.empty(value.shape, dtype=value.dtype, device=on_device[0].device)
        if tensor.numel():
            _contents[address_of(tensor)] = contents = Contents(is_made_up=is_made_up)
            contents.take(value, layout_of(tensor))
        return tensor

    return tuple(map(on_card, result)) if isinstance(result, tuple) else on_card(result)


def nonzero(mask: Any) -> Any:
    """Takes the place of the CUDA kernel, which would count the zeros that the device really holds."""
    running.read_card = True
    with host_only():
        flags = _read(mask)
        count = int(flags.count_nonzero())
        if _is_made_up(mask):
            journal.note("stand-in-shape", sites.source_line())
        result = torch.empty((mask.dim(), count), dtype=torch.long, device=mask.device).t()
        if 0 < result.numel() <= MAX_ELEMENTS:
            _remember(_NONZERO, (mask,), {}, [result], 0)
        return result


_NONZERO = Operator(torch.ops.aten.nonzero.default)


def _known_bytes(address: int, size_bytes: int) -> int | None:
    """Returns where the host has the bytes at an address on the device, unless a made-up value went into them."""
    start = address if address in _contents else max((each for each in list(_contents) if each < address), default=0)
    contents = _contents.get(start)
    if contents is None or contents.is_made_up:
        return None
    contents.settle()
    if contents.is_made_up or contents.storage is None or address + size_bytes > start + contents.storage.nbytes():
        return None
    return contents.storage.data_ptr() + address - start


def copy_bytes(to: int, source: int, size_bytes: int, to_device: int) -> None:
    """Takes the place of each copy between the host and the device. The stand-in library calls it."""
    operator = running.operator
    if operator is not None:
        if not to_device and not operator.is_copy:
            ctypes.memset(to, 0, size_bytes)
            running.read_zeros = running.read_card = True
            if operator.is_custom and not operator.reads_back:
                journal.note("values-unavailable", operator.name)
    elif device.is_in_shortcut():  # in an operator whose result does not rest on the card's data
        if not to_device:
            ctypes.memset(to, 0, size_bytes)
    elif not to_device:  # as for `torch.tensor` of a list of tensors, which hides its reads from the dispatcher
        if known := _known_bytes(source, size_bytes):
            ctypes.memmove(to, known, size_bytes)
        else:
            ctypes.memset(to, 0, size_bytes)
            journal.note("values-unavailable", sites.source_line())
    elif size_bytes <= MAX_ELEMENTS:  # `torch.tensor(data, device="cuda")` hides its copy from the dispatcher
        _contents[to] = contents = Contents(is_made_up=False)
        contents.storage = torch.UntypedStorage(size_bytes)
        ctypes.memmove(contents.storage.data_ptr(), source, size_bytes)
