"""Writes each operator to the trace, with where it was called and what it allocated."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch

from .. import sites
from ..journal import journal
from ..virtual import device, offload, values
from ..virtual.operators import PLAIN_TYPES, Operator, address_of, is_cuda, tensors_in
from . import allocations, outside_time

_FLUSH_RECORDS = 50_000
_SHAPING = ("slice", "narrow", "split", "empty", "zeros", "ones", "full", "arange", "rand", "topk", "upsample")
_NAMED_TYPES = (str, torch.dtype, torch.device, torch.memory_format)

_calls: dict[Any, int] = {}
_sites: dict[tuple[str, str, str, str], int] = {}
_forward_places: dict[int, tuple[str, str, str]] = {}  # by the sequence number of the autograd node
# Reentrant checkpointing makes nodes of its own for an inner pass, and the backward thread numbers them from 0 again.
_recomputed_places: dict[int, tuple[str, str, str]] = {}

operator_count = 0
optimizer_depth = 0
backward_depth = 0
model_call_listeners: list[Callable[[Any, Any], None]] = []
download_listeners: list[Callable[[int], None]] = []
graph_operators: list[tuple[int, int]] | None = None  # while a CUDA graph is being captured


def describe(item: Any) -> Any:
    """Returns a hashable summary of an argument: no data, only what decides memory and time."""
    kind = type(item)
    # The commonest first: torch's metaclass makes a failing check for a tensor slow.
    if kind is int or kind is bool or item is None:
        return item
    if kind is tuple or kind is list:
        return tuple(map(describe, item))
    if kind is float:
        return item if math.isfinite(item) else str(item)
    if kind in _NAMED_TYPES:
        return str(item)
    if kind in PLAIN_TYPES or isinstance(item, torch.Tensor):
        if item.layout is not torch.strided or item.is_nested:
            return None
        return (item.dtype, item.shape, item.stride(), item.is_cuda)
    if isinstance(item, (list, tuple)):
        return tuple(map(describe, item))
    if isinstance(item, int) or (isinstance(item, float) and math.isfinite(item)):
        return item
    return str(item) if isinstance(item, (float, *_NAMED_TYPES)) else None


def _describe_inputs(items: Any) -> tuple[Any, ...]:
    """Does as `describe`, but sooner: the tensors that an operator of ours is given are known to be dense."""
    described: list[Any] = []
    for item in items:
        kind = type(item)
        if kind in PLAIN_TYPES:
            described.append((item.dtype, item.shape, item.stride(), item.is_cuda))
        elif kind is int or kind is bool or item is None:
            described.append(item)
        else:
            described.append(_describe_inputs(item) if kind is list else describe(item))
    return tuple(described)


def _as_json(description: Any) -> Any:
    if not isinstance(description, tuple):
        return description
    if description and isinstance(description[0], torch.dtype):
        dtype, shape, strides, on_gpu = description
        return {"dtype": dtype_name(dtype), "shape": shape, "strides": strides, "gpu": on_gpu}
    return [_as_json(item) for item in description]


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def current_site() -> tuple[int, str]:
    """Returns the number and the phase of the place where the script is, and records it if it is new."""
    line, script_line, innermost, outermost = sites.locate()
    node = torch._C._current_autograd_node()
    module = ""
    if innermost is not None and outermost is not None:
        root = outermost.f_locals["self"]
        module = sites.module_name(innermost.f_locals["self"], root)
        if node is None and outermost.f_trace_lines:
            # Holding the frame would keep its tensors alive, so this idle flag marks the call as seen.
            outermost.f_trace_lines = False
            for listener in model_call_listeners:
                listener(root, (outermost.f_locals["args"], outermost.f_locals["kwargs"]))
    if node is not None:
        phase = "backward"
        if not module:
            places = _recomputed_places if backward_depth > 1 else _forward_places
            module, line, script_line = places.get(node._sequence_nr(), ("", line, script_line))
        else:
            _recomputed_places.setdefault(torch.autograd._get_sequence_nr() - 1, (module, line, script_line))
    elif optimizer_depth and not module and not torch.is_grad_enabled():
        phase = "optimizer"
    else:
        phase = "forward" if module else "other"
        _forward_places.setdefault(torch.autograd._get_sequence_nr() - 1, (module, line, script_line))
    key = (phase, module, line, script_line)
    if key not in _sites:
        _sites[key] = len(_sites)
        journal.write("site", _sites[key], *key)
    return _sites[key], phase


def forget_forward_places() -> None:
    _forward_places.clear()
    _recomputed_places.clear()


def run(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]) -> Any:
    entered = outside_time.end_of_gap()
    site, phase = current_site()
    outside_time.before_operator(phase, entered)
    launches_before = device.kernel_launches.value
    with allocations.OperatorScope(site) as scope:
        result = values.run(operator, args, kwargs, tensors)
    outputs = tensors_in((result,))  # only tensors: a number that an operator reads back is the user's data
    if scope.made and phase != "optimizer":  # whose results are workspaces like the rest
        category = "inputs" if phase == "other" and not any(map(is_cuda, tensors)) else "activations"
        if scope.classify(category, _addresses_of(outputs)):
            scope.classify(category, _addresses_of(tensors_in(args)))
    key = (operator.name, _describe_inputs(args), *_describe_keywords(kwargs), tuple(map(describe, outputs)))
    _write(key, args, site, device.kernel_launches.value - launches_before)
    if operator.is_copy and result.is_cpu and not offload.copy.is_running:
        for listener in download_listeners:
            listener(result.nbytes)
    outside_time.after_operator(phase)
    return result


def _addresses_of(tensors: list[Any]) -> set[int]:
    return {address_of(tensor) for tensor in tensors if tensor.layout is torch.strided}


def record_other(name: str, args: Any, launches: int, kwargs: dict[str, Any] | None = None) -> None:
    """Records work on the GPU that does not pass through the dispatcher."""
    site, phase = current_site()
    outside_time.before_operator(phase, outside_time.end_of_gap())
    _write((name, describe(args), *_describe_keywords(kwargs), ()), args, site, launches)
    outside_time.after_operator(phase)


def _describe_keywords(kwargs: dict[str, Any] | None) -> tuple[tuple[str, ...], Any]:
    return (tuple(kwargs), describe(list(kwargs.values()))) if kwargs else ((), ())


def _write(key: tuple[Any, ...], args: Any, site: int, launches: int) -> None:
    """The key has the operator's name, and describes its arguments, its keywords with their values, and its outputs."""
    global operator_count
    operator_count += 1
    call = _calls.get(key)
    if call is None:
        call = _record_call(key, args)
    journal.pending.append(f'["op",{call},{site},{launches}]')
    if graph_operators is not None:
        graph_operators.append((call, site))
    elif len(journal.pending) > _FLUSH_RECORDS:
        journal.flush()


def _record_call(key: tuple[Any, ...], args: Any) -> int:
    name, arguments, keywords, keyword_values, outputs = key
    number = _calls[key] = len(_calls)
    named = dict(zip(keywords, _as_json(keyword_values)))
    journal.write("call", number, name, _as_json(arguments), named, _as_json(outputs))
    _note_made_up_sizes(name, args)
    return number


def _note_made_up_sizes(name: str, args: Any) -> None:
    """Notes a size that equals a made-up integer that was lately read back, and so most likely came from it."""
    if values.made_up_integers and name.removeprefix("aten::").startswith(_SHAPING):
        for item in args:
            for size in item if isinstance(item, list) else [item]:
                if type(size) is int and size > 2 and size in values.made_up_integers:
                    journal.note("stand-in-shape", values.made_up_integers[size])
