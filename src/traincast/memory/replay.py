"""Replays a timeline through the allocator's model, at any capacity."""

import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from traincast.memory import compiled_replay
from traincast.memory.allocator import Allocator, Block
from traincast.memory.timeline import ALLOCATE, CHECK, CONFIGURE, FREE, REUSE, MemoryTimeline
from traincast.trace import columns
from traincast.trace.columns import Column
from traincast.units import MIB

UNLIMITED = sys.maxsize
GRANULE_BYTES = 2 * MIB  # every segment is a multiple of this


@dataclass(frozen=True)
class Replay:
    limit_bytes: int  # the one that was replayed, of all those that give the same
    card_bytes: int
    passed: bool
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    peak_event: int
    workspaces_dropped: bool
    refused_bytes: int  # the least that the allocator asked to hold and was refused, or UNLIMITED
    matches_torch: bool  # meaningful only at the limit that the run itself had


_done: weakref.WeakKeyDictionary[MemoryTimeline, list[Replay]] = weakref.WeakKeyDictionary()


def replay(timeline: MemoryTimeline, limit_bytes: int, card_bytes: int) -> Replay:
    """Any limit that grants and refuses the same requests as an earlier one gets that one's replay."""
    if any(settings.expandable for settings in timeline.settings):  # whose addresses depend on the limit too
        return _replay(timeline, limit_bytes, card_bytes)[0]
    done = _done.setdefault(timeline, [])
    for earlier in done:
        if earlier.peak_reserved_bytes <= min(limit_bytes, UNLIMITED - 1) < earlier.refused_bytes:
            return earlier
    done.append(_replay(timeline, limit_bytes, card_bytes)[0])
    return done[-1]


def block_bytes_in(timeline: MemoryTimeline, earlier: Replay) -> Column:
    """What each allocation really got, or 0. It is worked out again, since a search has too many to keep."""
    return _replay(timeline, earlier.limit_bytes, earlier.card_bytes)[1]


def _replay(timeline: MemoryTimeline, limit_bytes: int, card_bytes: int) -> tuple[Replay, Column]:
    if not compiled_replay.can_replay(timeline):
        return replay_in_python(timeline, limit_bytes, card_bytes)
    outcome, block_bytes, matches_torch = compiled_replay.replay(timeline, limit_bytes)
    found = Replay(
        limit_bytes=limit_bytes,
        card_bytes=card_bytes,
        passed=bool(outcome.passed),
        peak_allocated_bytes=outcome.peak_allocated_bytes,
        peak_reserved_bytes=outcome.peak_reserved_bytes,
        peak_event=outcome.peak_event,
        workspaces_dropped=bool(outcome.workspaces_dropped),
        refused_bytes=outcome.refused_bytes,
        matches_torch=matches_torch,
    )
    return found, block_bytes


def replay_in_python(timeline: MemoryTimeline, limit_bytes: int, card_bytes: int) -> tuple[Replay, Column]:
    """The replay, and what each allocation got."""
    allocator = Allocator(limit_bytes, card_bytes if limit_bytes == UNLIMITED else max(card_bytes, limit_bytes))
    sizes_bytes, streams = timeline.sizes_bytes.tolist(), timeline.streams.codes.tolist()
    workspaces = timeline.workspaces.tolist()
    blocks: dict[int, Block] = {}
    block_bytes = [0] * len(sizes_bytes)
    dropped: set[int] = set()
    allocated_bytes = peak_bytes = peak_event = 0
    passed = matches_torch = True
    for event, (kind, index) in enumerate(zip(timeline.kinds.tolist(), timeline.indices.tolist(), strict=True)):
        if kind == ALLOCATE:
            if dropped and workspaces[index] in dropped:
                continue
            if block := allocator.allocate(sizes_bytes[index], streams[index]):
                blocks[index], block_bytes[index] = block, block.size
                allocated_bytes += block.size
                if allocated_bytes > peak_bytes:
                    peak_bytes, peak_event = allocated_bytes, event
            elif workspaces[index] >= 0:
                dropped.add(workspaces[index])
            else:
                passed = False
                break
        elif kind == FREE:
            allocated_bytes -= block_bytes[index]
        elif kind == REUSE:
            if index in blocks:
                allocator.free(blocks.pop(index))
        elif kind == CONFIGURE:
            allocator.settings = timeline.settings[index]
        elif kind == CHECK:
            totals = timeline.totals[index]
            matches_torch &= (totals.allocated_bytes, totals.reserved_bytes) == (
                allocated_bytes,
                allocator.reserved_bytes,
            )
        else:
            allocator.empty_cache()
    found = Replay(
        limit_bytes=limit_bytes,
        card_bytes=card_bytes,
        passed=passed,
        peak_allocated_bytes=peak_bytes,
        peak_reserved_bytes=allocator.peak_reserved_bytes,
        peak_event=peak_event,
        workspaces_dropped=bool(dropped),
        refused_bytes=allocator.refused_bytes,
        matches_torch=matches_torch,
    )
    return found, columns.sizes(block_bytes)


def smallest_passing(timeline: MemoryTimeline, failing_bytes: int, passing: Replay, card_bytes: int) -> Replay:
    """The passing replay with the least memory, by bisection between a limit that fails and a replay that passed."""
    *_, (_, smallest) = bisection(timeline, failing_bytes, passing, card_bytes)
    return smallest


def bisection(
    timeline: MemoryTimeline, failing_bytes: int, passing: Replay, card_bytes: int
) -> Iterator[tuple[int, Replay]]:
    """Each stage of that search: a limit that fails, and the smallest replay so far that passed."""
    low = failing_bytes // GRANULE_BYTES
    yield low * GRANULE_BYTES, passing
    while (high := passing.peak_reserved_bytes // GRANULE_BYTES) > low + 1:
        middle = (low + high) // 2
        attempt = replay(timeline, middle * GRANULE_BYTES, card_bytes)
        if attempt.passed:
            passing = attempt
        else:
            low = middle
        yield low * GRANULE_BYTES, passing


def least_possible_bytes(timeline: MemoryTimeline) -> int:
    """The most that is ever requested at once, workspaces that can be dropped aside. No allocator needs less."""
    events = np.flatnonzero(timeline.kinds <= FREE)
    changes = (timeline.sizes_bytes * (timeline.workspaces < 0))[timeline.indices[events]]
    return int(np.cumsum(np.where(timeline.kinds[events] == ALLOCATE, changes, -changes)).max(initial=0))
