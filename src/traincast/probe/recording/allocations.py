"""Writes the caching allocator's work to the trace.

The allocator's own history has sizes, streams and the true order. Its callback has only the address, but comes
while the script is still at the line that allocates. The two are joined when the journal is flushed.
"""

from __future__ import annotations

import collections
import gc
import threading
from collections.abc import Container
from typing import Any, Callable

import torch
import torch.cuda._gpu_trace as gpu_trace

from ..journal import encode, journal
from ..patching import wrap
from ..torch_compat import never_compiled
from ..virtual import device
from ..virtual.dispatch import is_plain
from ..virtual.operators import PLAIN_TYPES, address_of
from . import allocator_events
from .allocator_events import ALLOC, FREE_COMPLETED, FREE_REQUESTED, SEGMENT_FREE, SEGMENT_UNMAP

_EMPTY_CACHE = '["empty_cache"]'


class PendingAllocation:
    __slots__ = ("address", "category", "optional", "site", "tagged", "unwritten_on")

    def __init__(self, address: int, site: int, category: str) -> None:
        self.address, self.site, self.category = address, site, category
        self.optional = self.tagged = False
        self.unwritten_on: int | None = None  # the device in whose history it is still to come


class _OpenScope(threading.local):
    scope: OperatorScope | None = None


class OperatorScope:
    """Collects the allocations of one operator."""

    def __init__(self, site: int) -> None:
        self.site = site
        self.refused_bytes = 0
        self.made: list[PendingAllocation] = []

    def __enter__(self) -> OperatorScope:
        self._outer, _thread.scope = _thread.scope, self
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        _thread.scope = self._outer
        if self.refused_bytes and error_type:  # otherwise torch did without, as it can for a cuDNN workspace
            _on_out_of_memory(self.refused_bytes)

    def classify(self, category: str, result_addresses: Container[int]) -> bool:
        """Gives the category to the allocations at these addresses, and returns whether there are others."""
        has_others = False
        for allocation in self.made:
            if allocation.address in result_addresses and _latest[allocation.address] is allocation:
                allocation.category = category
            else:
                has_others = True
        return has_others


_thread = _OpenScope()
_latest: dict[int, PendingAllocation] = {}
_settings: dict[str, Any] = {}
_streams: dict[int, int] = {}
_locate: Callable[[], tuple[int, str]]
_on_out_of_memory: Callable[[int], None]


def _on_allocation(address: int) -> None:
    scope = _thread.scope
    if scope is not None:
        allocation = PendingAllocation(address, scope.site, "workspaces")
        scope.made.append(allocation)
    else:
        site, phase = _locate()
        allocation = PendingAllocation(address, site, "inputs" if phase == "other" else "activations")
    _latest[address] = allocation
    journal.pending.append(allocation)


def _on_refusal(device_index: int, size_bytes: int, *details: int) -> None:
    if _thread.scope is None:
        _on_out_of_memory(size_bytes)
    else:
        _thread.scope.refused_bytes = size_bytes


def _on_workspace(address: int) -> None:
    if address in _latest:
        _latest[address].optional = True


def tag(category: str, module: str, tensors: list[Any]) -> None:
    """Records the category and module of some live tensors, for their whole lives. The first tag on each stands."""
    addresses = []
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES:
            tensor = getattr(tensor, "_local_tensor", tensor)  # a DTensor's own shard
        allocation = _latest.get(address_of(tensor)) if tensor.is_cuda and is_plain(tensor) else None
        if allocation is not None and not allocation.tagged:
            allocation.tagged = True
            addresses.append(allocation.address)
    if addresses:
        journal.write("tag", category, module, addresses)


def statistics() -> dict[str, int]:
    found = torch.cuda.memory_stats_as_nested_dict()
    return {
        f"{name}_{when}": found[f"{name}_bytes"]["all"][when]
        for name in ("allocated", "reserved")
        for when in ("current", "peak")
    }


class _History:
    """Turns the allocator's events into lines, as far as each allocation that the callback saw."""

    def __init__(self, events: list[allocator_events.Event], pending: list[Any], lines: list[str]) -> None:
        # Threads that allocate at once may be called back in another order than the history has.
        called_back: dict[int, list[PendingAllocation]] = collections.defaultdict(list)
        for item in reversed(pending):
            if type(item) is not str:
                called_back[item.address].append(item)
        by_device: dict[int, list[Any]] = collections.defaultdict(list)
        for event in events:
            made = None
            if event[0] == ALLOC and (waiting := called_back.get(event[2])):
                made = waiting.pop()
                made.unwritten_on = event[1]
            by_device[event[1]].append((event, made))
        self.unwritten, self._lines = {index: iter(by_device[index]) for index in sorted(by_device)}, lines

    def write(self, index: int, until: PendingAllocation | None) -> None:
        lines = self._lines
        for (action, _, address, size_bytes, stream), called_back in self.unwritten[index]:
            if action == ALLOC:
                made = called_back or PendingAllocation(0, _locate()[0], "workspaces")
                made.unwritten_on = None
                lines.append(
                    f'["alloc",{address},{size_bytes},{index},{_streams.setdefault(stream, len(_streams))},'
                    f'{made.site},"{made.category}",{int(made.optional)}]'
                )
                if made is until:
                    return
            elif action == FREE_REQUESTED:
                lines.append(f'["free",{address}]')
            elif action == FREE_COMPLETED:
                lines.append(f'["reusable",{address}]')
            elif action in (SEGMENT_FREE, SEGMENT_UNMAP) and lines[-1:] != [_EMPTY_CACHE]:
                lines.append(_EMPTY_CACHE)


def _complete_uncollected(pending: list[Any]) -> list[str]:
    """Keeps the collector from running meanwhile.

    A tensor that it freed between the events and the totals would be missed, and the history's many objects would
    set it off again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return _complete(pending)
    finally:
        if was_enabled:
            gc.enable()


def _complete(pending: list[Any]) -> list[str]:
    events, settings = allocator_events.take()
    now = statistics()
    lines = []
    if settings != _settings:
        _settings.update(settings)
        lines.append(encode(("allocator", _settings)))
    history = _History(events, pending, lines)
    for item in pending:
        if type(item) is str:
            lines.append(item)
        elif item.unwritten_on is not None:
            history.write(item.unwritten_on, item)
    for index in history.unwritten:
        history.write(index, None)
    index = torch.cuda.current_device()
    outside_bytes = device.used_bytes[index] - now["reserved_current"]
    totals = [now[f"{name}_{when}"] for when in ("current", "peak") for name in ("allocated", "reserved")]
    lines.append(encode(("totals", index, *totals, outside_bytes, device.peak_managed_bytes.value)))
    return lines


def keep_history(original: Any, *args: Any, **kwargs: Any) -> None:
    """Ignores the script's request for a memory history.

    The allocator has one history, and a script that records its own would switch ours off.
    """


def flush_before_reset(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Records the peaks before the script resets them."""
    journal.flush()
    return original(*args, **kwargs)


def record_empty_cache(original: Any) -> None:
    """Records each call of `empty_cache`.

    The history shows this only when it frees something, but on a smaller card it might.
    """
    original()
    journal.flush()
    journal.write("empty_cache")


def _on_cuda_start() -> None:
    if torch.cuda.get_allocator_backend() != "native":
        journal.note("other-allocator", torch.cuda.get_allocator_backend())
        return
    allocator_events.start()
    journal.complete = _complete_uncollected  # type: ignore[method-assign]
    device.on_trace_event(gpu_trace.MemoryAllocationCallbacks, never_compiled(_on_allocation))
    torch._C._cuda_attach_out_of_memory_observer(never_compiled(_on_refusal))
    device.on_workspace(never_compiled(_on_workspace))
    wrap(torch._C, "_cuda_emptyCache", record_empty_cache)
    wrap(torch._C, "_cuda_resetPeakMemoryStats", flush_before_reset)


def install(locate: Callable[[], tuple[int, str]], on_out_of_memory: Callable[[int], None]) -> None:
    global _locate, _on_out_of_memory
    _locate, _on_out_of_memory = locate, on_out_of_memory
    wrap(torch.cuda.memory, "_record_memory_history", keep_history)
    torch.cuda._lazy_call(_on_cuda_start)
