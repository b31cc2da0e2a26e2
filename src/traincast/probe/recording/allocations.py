"""Writes the caching allocator's work to the trace.

The allocator's own history has sizes, streams and the true order. Its callback has only the address, but comes
while the script is still at the line that allocates. The two are joined when the journal is flushed.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from typing import Any, Callable

import torch
import torch.cuda._gpu_trace as gpu_trace

from ..journal import as_lines, encode, journal
from ..patching import wrap
from ..torch_compat import never_compiled
from ..virtual import device
from ..virtual.dispatch import is_plain
from ..virtual.operators import PLAIN_TYPES, address_of
from . import allocator_events, pending

_settings: dict[str, Any] = {}
_is_listening = False
_locate: Callable[[], tuple[int, str]]
_on_out_of_memory: Callable[[int], None]


@contextlib.contextmanager
def operator_scope(site: int) -> Iterator[None]:
    """Gives the site to what the block allocates."""
    pending.open_scope(site)
    try:
        yield
    except BaseException:
        on_operator_error(pending.close_scope())
        raise
    pending.close_scope()  # torch has done without anything that was refused, as it can without a cuDNN workspace


def on_operator_error(refused_bytes: int) -> None:
    if refused_bytes:
        _on_out_of_memory(refused_bytes)


@contextlib.contextmanager
def counted_as(category: str) -> Iterator[None]:
    """Gives the category to what the block allocates."""
    count = pending.allocation_count()
    yield
    pending.classify_since(category.encode(), count)


def _on_allocation(address: int) -> None:
    if not pending.add_to_scope(address):
        site, phase = _locate()
        pending.add_allocation(address, site, b"inputs" if phase == "other" else b"activations")


def _on_refusal(device_index: int, size_bytes: int, *details: int) -> None:
    if not pending.refuse_in_scope(size_bytes):
        _on_out_of_memory(size_bytes)


def tag(category: str, module: str, tensors: list[Any]) -> None:
    """Records the category and module of some live tensors, for their whole lives. The first tag on each stands."""
    addresses = []
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES:
            tensor = getattr(tensor, "_local_tensor", tensor)  # a DTensor's own shard
        if tensor.is_cuda and is_plain(tensor) and pending.tag(address := address_of(tensor)):
            addresses.append(address)
    if addresses:
        journal.write("tag", category, module, addresses)


def statistics() -> dict[str, int]:
    found = torch.cuda.memory_stats_as_nested_dict()
    return {
        f"{name}_{when}": found[f"{name}_bytes"]["all"][when]
        for name in ("allocated", "reserved")
        for when in ("current", "peak")
    }


class _PendingWithAllocations:
    """Takes the place of the journal's own list of lines."""

    def append(self, line: str) -> None:
        pending.add_line(line.encode())

    def clear(self) -> None:
        pending.start_after_fork()

    def take(self) -> bytes:
        if not _is_listening:
            return pending.take_lines(b"", _current_site)
        # A tensor that the collector freed between the events and the totals would be missed.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return _lines_with_totals()
        finally:
            if was_enabled:
                gc.enable()


def _current_site() -> int:
    return _locate()[0]


def _lines_with_totals() -> bytes:
    events, settings = allocator_events.take()
    now = statistics()
    lines = pending.take_lines(events, _current_site)
    if settings != _settings:
        _settings.update(settings)
        lines = as_lines([encode(("allocator", _settings))]) + lines
    index = torch.cuda.current_device()
    outside_bytes = device.used_bytes[index] - now["reserved_current"]
    totals = [now[f"{name}_{when}"] for when in ("current", "peak") for name in ("allocated", "reserved")]
    return lines + as_lines([encode(("totals", index, *totals, outside_bytes, device.peak_managed_bytes.value))])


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
    global _is_listening
    if torch.cuda.get_allocator_backend() != "native":
        journal.note("other-allocator", torch.cuda.get_allocator_backend())
        return
    allocator_events.start()
    _is_listening = True
    device.on_trace_event(gpu_trace.MemoryAllocationCallbacks, _on_allocation, pending.add_to_scope)
    torch._C._cuda_attach_out_of_memory_observer(never_compiled(_on_refusal))
    device.on_workspace(pending.make_optional)
    wrap(torch._C, "_cuda_emptyCache", record_empty_cache)
    wrap(torch._C, "_cuda_resetPeakMemoryStats", flush_before_reset)


def install(locate: Callable[[], tuple[int, str]], on_out_of_memory: Callable[[int], None]) -> None:
    global _locate, _on_out_of_memory
    _locate, _on_out_of_memory = locate, on_out_of_memory
    journal.flush()
    journal.pending = _PendingWithAllocations()
    wrap(torch.cuda.memory, "_record_memory_history", keep_history)
    torch.cuda._lazy_call(_on_cuda_start)
