"""Hands a replay to native/replay/, where that was compiled and the allocator has its default settings."""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from traincast import native
from traincast.errors import UnsupportedError
from traincast.memory.allocator import Settings
from traincast.memory.timeline import MemoryTimeline
from traincast.trace.columns import Column


class Outcome(NamedTuple):
    passed: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    peak_event: int
    workspaces_dropped: int
    refused_bytes: int


@functools.cache
def _function() -> Any:
    try:
        function = ctypes.CDLL(str(native.library("replay"))).replay_timeline
    except (UnsupportedError, OSError):
        return None
    function.argtypes = (*[ctypes.c_void_p] * 8, *[ctypes.c_int64] * 4)
    function.restype = ctypes.c_bool
    return function


def can_replay(timeline: MemoryTimeline) -> bool:
    has_defaults = all(settings == Settings() for settings in timeline.settings)
    has_usual_sizes = timeline.sizes_bytes.dtype == np.int64 and timeline.sizes_bytes.min(initial=1) > 0
    return bool(_function() and has_defaults and has_usual_sizes)


def replay(timeline: MemoryTimeline, limit_bytes: int) -> tuple[Outcome, Column, bool]:
    """Returns the outcome, what each allocation got, and whether the totals were torch's at every check."""
    count = len(timeline.sizes_bytes)
    block_bytes, outcome = np.zeros(count, np.int64), np.zeros(len(Outcome._fields), np.int64)
    totals = np.full((len(timeline.totals), 2), -1, np.int64)
    given = (timeline.kinds, timeline.indices, timeline.sizes_bytes, timeline.streams.codes, timeline.workspaces)
    arrays = [*(np.ascontiguousarray(each, np.int64) for each in given), block_bytes, totals, outcome]
    counts = len(timeline.kinds), count, len(timeline.streams.names)
    if not _function()(*(each.ctypes.data for each in arrays), *counts, limit_bytes):
        raise MemoryError
    matches_torch = all(
        ours in ([-1, -1], [torchs.allocated_bytes, torchs.reserved_bytes])
        for ours, torchs in zip(totals.tolist(), timeline.totals, strict=True)
    )
    return Outcome(*outcome.tolist()), block_bytes, matches_torch
