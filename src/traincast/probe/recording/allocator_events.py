"""What the caching allocator has done, in order.

Its own history is slow, so the C library listens to it too. Once the two have agreed, the history is switched off.
"""

from __future__ import annotations

from typing import Any

import torch

from ..patching import wrap_if_present
from ..virtual import device

# As torch numbers and names them.
ALLOC, FREE_REQUESTED, FREE_COMPLETED, SEGMENT_FREE, SEGMENT_UNMAP = 0, 1, 2, 4, 6
_ACTIONS = {
    "alloc": ALLOC,
    "free_requested": FREE_REQUESTED,
    "free_completed": FREE_COMPLETED,
    "segment_free": SEGMENT_FREE,
    "segment_unmap": SEGMENT_UNMAP,
}

Event = tuple[int, ...]  # an action, a device, an address, a size in bytes and a stream

_record_history = torch.cuda.memory._record_memory_history
_settings: dict[str, Any] = {}
has_history = True


def take() -> tuple[list[Event], dict[str, Any]]:
    """Returns the events since the last call, and the allocator's settings."""
    global has_history
    if has_history or not _settings:
        snapshot = torch.cuda.memory._snapshot()
        _settings.update(snapshot["allocator_settings"])
    heard = device.take_allocator_events()
    if not has_history:
        return heard, _settings
    _record_history(None)
    events: list[Event] = [
        (_ACTIONS[entry["action"]], index, entry["addr"], entry["size"], entry["stream"])
        for index, entries in enumerate(snapshot["device_traces"])
        for entry in entries
        if entry["action"] in _ACTIONS
    ]
    heard = sorted((event for event in heard if event[0] in _ACTIONS.values()), key=lambda event: event[1])
    has_history = not (heard == events and any(event[0] == FREE_COMPLETED for event in events))
    if has_history:
        _record_history("all", context=None, stacks="python")
    return events, _settings


def read_settings_again(original: Any, *args: Any) -> Any:
    """Has the allocator's settings read again, since the script is changing them."""
    _settings.clear()
    return original(*args)


def start() -> None:
    _record_history("all", context=None, stacks="python")
    device.listen_to_allocator()
    for name in ("_cuda_cudaCachingAllocator_set_allocator_settings", "_accelerator_setAllocatorSettings"):
        wrap_if_present(torch._C, name, read_settings_again)
