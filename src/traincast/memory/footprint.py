"""What one process takes of the room that it is given, and the least room that it would do with."""

import functools
from dataclasses import dataclass

from traincast.memory.replay import GRANULE_BYTES, UNLIMITED, Replay, least_possible_bytes, replay, smallest_passing
from traincast.memory.timeline import MemoryTimeline


@dataclass(frozen=True)
class Footprint:
    passed: bool | None  # None: only a run at this capacity can tell
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    needed_bytes: int
    is_replayed: bool  # if not, `needed_bytes` is only an upper bound
    workspaces_dropped: bool
    replay: Replay  # the one whose peak is described


class Footprints:
    """One timeline's footprint on any card. Most cards have room to spare or far too little, and share replays."""

    def __init__(self, timeline: MemoryTimeline, captured_card_bytes: int) -> None:
        self.timeline, self._captured_card_bytes = timeline, captured_card_bytes
        self._found: dict[tuple[int, int], Footprint] = {}

    @functools.cached_property
    def min_bytes(self) -> int:
        return least_possible_bytes(self.timeline)

    @property
    def max_bytes(self) -> int:
        """What the allocator's model takes if nothing holds it back. It needs no more."""
        return self._unlimited.peak_reserved_bytes

    @functools.cached_property
    def _unlimited(self) -> Replay:
        return replay(self.timeline, UNLIMITED, self._captured_card_bytes)

    def within(self, room_bytes: int, card_bytes: int) -> Footprint:
        """The footprint in this much room. If the job does not fit, its peaks are those in the least room that does."""
        if not self._unlimited.matches_torch:
            return self._as_torch_counted(room_bytes)
        if not any(settings.expandable for settings in self.timeline.settings):
            card_bytes = self._captured_card_bytes  # the card's own size only lays out expandable segments
        room_bytes = max(self.min_bytes - 1, min(room_bytes, self._unlimited.peak_reserved_bytes))
        key = (room_bytes // GRANULE_BYTES * GRANULE_BYTES, card_bytes)
        if key not in self._found:
            self._found[key] = self._replayed(*key)
        return self._found[key]

    def _replayed(self, room_bytes: int, card_bytes: int) -> Footprint:
        timeline, unlimited = self.timeline, self._unlimited
        here = unlimited if unlimited.peak_reserved_bytes <= room_bytes else replay(timeline, room_bytes, card_bytes)
        if here.passed:
            smallest = smallest_passing(timeline, self.min_bytes - 1, here, card_bytes)
        else:
            smallest = smallest_passing(timeline, room_bytes, unlimited, card_bytes)
        shown = here if here.passed else smallest
        return Footprint(
            passed=here.passed,
            peak_allocated_bytes=shown.peak_allocated_bytes,
            peak_reserved_bytes=shown.peak_reserved_bytes,
            needed_bytes=smallest.peak_reserved_bytes,
            is_replayed=True,
            workspaces_dropped=shown.workspaces_dropped,
            replay=shown,
        )

    def _as_torch_counted(self, room_bytes: int) -> Footprint:
        """The footprint by torch's own counters, for when it did something that the model lacks, as in CUDA graphs."""
        reserved_bytes = max(totals.peak_reserved_bytes for totals in self.timeline.totals)
        return Footprint(
            passed=True if reserved_bytes <= room_bytes else False if self.min_bytes > room_bytes else None,
            peak_allocated_bytes=max(totals.peak_allocated_bytes for totals in self.timeline.totals),
            peak_reserved_bytes=reserved_bytes,
            needed_bytes=reserved_bytes,
            is_replayed=False,
            workspaces_dropped=False,
            replay=self._unlimited,
        )
