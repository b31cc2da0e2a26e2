"""Writes each operator to the trace, with where it was called and what it allocated."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import torch

from .. import sites
from ..journal import encode, journal
from ..virtual import device, offload, values
from ..virtual.operators import PLAIN_TYPES, Operator, address_of, tensors_in
from . import allocations, outside_time, pending

_SHAPING = ("slice", "narrow", "split", "empty", "zeros", "ones", "full", "arange", "rand", "topk", "upsample")
_NAMED_TYPES = (str, torch.dtype, torch.device, torch.memory_format)

_calls: dict[Any, int] = {}
_sites: dict[tuple[str, str, str, str], int] = {}
_forward_places: dict[int, tuple[str, str, str]] = {}  # by the sequence number of the autograd node
# Reentrant checkpointing makes nodes of its own for an inner pass, and the backward thread numbers them from 0 again.
_recomputed_places: dict[int, tuple[str, str, str]] = {}
_locate = sites.locator()

optimizer_depth = 0
backward_depth = 0
model_call_listeners: list[Callable[[Any, Any], None]] = []
card_listeners: list[Callable[[int], None]] = []  # before each operator that has an input on a card
call_listeners: list[Callable[..., None]] = []  # after each that is recorded in full
download_listeners: list[Callable[[int], None]] = []
graph_operators: list[tuple[int, int]] | None = None  # while a CUDA graph is being captured


def operator_count() -> int:
    return device.operator_count.value


def describe(item: Any) -> Any:
    """Returns a hashable summary of an argument: no data, only what decides memory and time. A string in it is JSON."""
    kind = type(item)
    # The commonest first: torch's metaclass makes a failing check for a tensor slow.
    if kind is int or kind is bool or item is None:
        return item
    if kind not in PLAIN_TYPES:
        if isinstance(item, (list, tuple)):
            return tuple(map(describe, item))
        if isinstance(item, int) or (isinstance(item, float) and math.isfinite(item)):
            return item
        if not isinstance(item, torch.Tensor):
            return encode(str(item)) if isinstance(item, (float, *_NAMED_TYPES)) else None
    if item.layout is not torch.strided or item.is_nested:
        return None
    return _describe_tensor(item.dtype, item.shape, item.stride(), item.is_cuda)


@functools.lru_cache(maxsize=4096)  # an optimizer's calls list the same tensors at each step, with new numbers
def _describe_tensor(dtype: Any, shape: Any, strides: Any, on_gpu: bool) -> str:
    return encode({"dtype": dtype_name(dtype), "shape": shape, "strides": strides, "gpu": on_gpu})


def _as_json(description: Any) -> str:
    kind = type(description)
    if kind is tuple:
        return f"[{','.join(map(_as_json, description))}]"
    return description if kind is str else repr(description) if kind is int or kind is float else encode(description)


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def current_site() -> tuple[int, str]:
    """Returns the number and the phase of the place where the script is, and records it if it is new."""
    line, script_line, innermost, outermost = _locate()
    node = torch._C._current_autograd_node()
    module = ""
    if innermost is not None and outermost is not None:
        module = sites.module_name(innermost, outermost)
        if node is None and outermost.f_trace_lines:
            # Holding the frame would keep its tensors alive, so this idle flag marks the call as seen.
            outermost.f_trace_lines = False
            with torch._C.DisableTorchFunction():
                for listener in model_call_listeners:
                    names = outermost.f_locals
                    listener(names["self"], (names["args"], names["kwargs"]))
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


def card_of(tensors: list[Any]) -> int | None:
    """Returns the number of the first card that holds one of them."""
    return next((tensor.get_device() for tensor in tensors if tensor.is_cuda), None)


def enter(card: int | None) -> tuple[int, str]:
    """Stops the clock on the script's own time as an operator begins, and returns its site and phase."""
    if card is not None:
        for listener in card_listeners:
            listener(card)
    if outside_time.gap.started is None:
        return current_site()
    entered = outside_time.end_of_gap()
    site, phase = current_site()
    outside_time.before_operator(phase, entered)
    return site, phase


def category_of_results(phase: str, card: int | None) -> bytes:
    if phase == "optimizer":
        return b"workspaces"  # like all else that an operator allocates
    return b"inputs" if phase == "other" and card is None else b"activations"


def run(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]) -> Any:
    card = card_of(tensors)
    site, phase = enter(card)
    launches_before = device.kernel_launches.value
    with allocations.operator_scope(site):
        result = values.run(operator, args, kwargs, tensors)
        outputs = tensors_in((result,))  # only tensors: a number that an operator reads back is the user's data
        for holders in (outputs, args):
            if pending.has_unclassified():
                pending.classify(category_of_results(phase, card), _addresses_of(tensors_in(holders)))
    call = _call_number(operator.name, args, kwargs, outputs)
    _write(call, site, device.kernel_launches.value - launches_before)
    if operator.is_copy and result.is_cpu and not offload.copy.is_running:
        for listener in download_listeners:
            listener(result.nbytes)
    for call_listener in call_listeners:
        call_listener(call, operator, args, kwargs, tensors, outputs)
    outside_time.after_operator(phase)
    return result


def _addresses_of(tensors: list[Any]) -> set[int]:
    return {address_of(tensor) for tensor in tensors if tensor.layout is torch.strided}


def record_other(name: str, args: Any, launches: int, kwargs: dict[str, Any] | None = None) -> None:
    """Records work on the GPU that does not pass through the dispatcher."""
    site, phase = current_site()
    outside_time.before_operator(phase, outside_time.end_of_gap())
    _write(_call_number(name, args, kwargs or {}, []), site, launches)
    outside_time.after_operator(phase)


def _write(call: int, site: int, launches: int) -> None:
    is_full = pending.add_operator(call, site, launches, False)
    if graph_operators is not None:
        graph_operators.append((call, site))
    elif is_full:
        journal.flush()


def _call_number(name: str, args: Any, kwargs: dict[str, Any], outputs: list[Any]) -> int:
    """Returns the number of the call's record, and writes that if it is new."""
    arguments, keyword_values, results = described = describe((args, list(kwargs.values()), outputs))
    key = (name, tuple(kwargs), described)
    number = _calls.get(key)
    if number is None:
        number = _calls[key] = len(_calls)
        named = ",".join(f"{encode(keyword)}:{_as_json(value)}" for keyword, value in zip(kwargs, keyword_values))
        journal.write_line(f'["call",{number},{encode(name)},{_as_json(arguments)},{{{named}}},{_as_json(results)}]')
        _note_made_up_sizes(name, args)
    return number


def _note_made_up_sizes(name: str, args: Any) -> None:
    """Notes a size that equals a made-up integer that was lately read back, and so most likely came from it."""
    if values.made_up_integers and name.removeprefix("aten::").startswith(_SHAPING):
        for item in args:
            for size in item if isinstance(item, list) else [item]:
                if type(size) is int and size > 2 and size in values.made_up_integers:
                    journal.note("stand-in-shape", values.made_up_integers[size])
