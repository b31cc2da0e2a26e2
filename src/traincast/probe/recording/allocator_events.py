"""What the caching allocator has done, in order.

Its own history is slow, so the C library listens to it too. Once the two have agreed, the history is switched off.
"""

from __future__ import annotations

import struct
from typing import Any

import torch

from ..patching import wrap_if_present
from ..virtual import device

EVENT = struct.Struct("5Q")  # an action, a device, an address, a size in bytes and a stream
# As torch names and numbers them.
_ACTIONS = {"alloc": 0, "free_requested": 1, "free_completed": 2, "segment_free": 4, "segment_unmap": 6}

_record_history = torch.cuda.memory._record_memory_history
_settings: dict[str, Any] = {}
has_history = True


def take() -> tuple[bytes, dict[str, Any]]:
    """Returns the events since the last call, packed, and the allocator's settings."""
    global has_history
    if has_history or not _settings:
        snapshot = torch.cuda.memory._snapshot()
        _settings.update(snapshot["allocator_settings"])
    packed = device.take_allocator_events()
    if not has_history:
        return packed, _settings
    _record_history(None)
    events = [
        (_ACTIONS[entry["action"]], index, entry["addr"], entry["size"], entry["stream"])
        for index, entries in enumerate(snapshot["device_traces"])
        for entry in entries
        if entry["action"] in _ACTIONS
    ]
    heard = sorted(
        (each for each in EVENT.iter_unpack(packed) if each[0] in _ACTIONS.values()), key=lambda each: each[1]
    )
    has_history = not (heard == events and any(event[0] == _ACTIONS["free_completed"] for event in events))
    if has_history:
        _record_history("all", context=None, stacks="python")
    return b"".join(EVENT.pack(*event) for event in events), _settings


def read_settings_again(original: Any, *args: Any) -> Any:
    """Has the allocator's settings read again, since the script is changing them."""
    _settings.clear()
    return original(*args)


def start() -> None:
    _record_history("all", context=None, stacks="python")
    device.listen_to_allocator()
    for name in ("_cuda_cudaCachingAllocator_set_allocator_settings", "_accelerator_setAllocatorSettings"):
        wrap_if_present(torch._C, name, read_settings_again)
