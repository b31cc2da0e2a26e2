"""What one process takes of the room that it is given, and the least room that it would do with."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from traincast.memory.replay import (
    GRANULE_BYTES,
    UNLIMITED,
    Replay,
    bisection,
    least_possible_bytes,
    replay,
    smallest_passing,
)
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

    @functools.cached_property
    def _unlimited(self) -> Replay:
        return replay(self.timeline, UNLIMITED, self._captured_card_bytes)

    def within(self, room_bytes: int, card_bytes: int) -> Footprint:
        """The footprint in this much room. If the job does not fit, its peaks are those in the least room that does."""
        if not self._unlimited.matches_torch:
            return self._as_torch_counted(room_bytes)
        if (key := self._limits(room_bytes, card_bytes)) not in self._found:
            self._found[key] = self._replayed(*key)
        return self._found[key]

    def bounds_on_least(self) -> Iterator[tuple[int, int]]:
        """Ever closer bounds on the need in no room at all, and then the need twice. Each takes a replay."""
        min_bytes, card_bytes = self.min_bytes, self._captured_card_bytes
        yield min_bytes, UNLIMITED
        if self._unlimited.matches_torch:
            for failing_bytes, passing in bisection(self.timeline, min_bytes - 1, self._unlimited, card_bytes):
                yield max(min_bytes, failing_bytes), passing.peak_reserved_bytes
        needed_bytes = self.within(0, card_bytes).needed_bytes
        yield needed_bytes, needed_bytes

    def passes(self, room_bytes: int, card_bytes: int) -> bool | None:
        """As `within` says, without the search for the least room."""
        if not self._unlimited.matches_torch:
            return self._as_torch_counted(room_bytes).passed
        return self._passing(*self._limits(room_bytes, card_bytes)) is not None

    def _limits(self, room_bytes: int, card_bytes: int) -> tuple[int, int]:
        """A room and a card's size that give the same replays, and that many cards share."""
        if not any(settings.expandable for settings in self.timeline.settings):
            card_bytes = self._captured_card_bytes  # the card's own size only lays out expandable segments
        room_bytes = max(self.min_bytes - 1, min(room_bytes, self._unlimited.peak_reserved_bytes))
        return room_bytes // GRANULE_BYTES * GRANULE_BYTES, card_bytes

    def _passing(self, room_bytes: int, card_bytes: int) -> Replay | None:
        if self._unlimited.peak_reserved_bytes <= room_bytes:
            return self._unlimited
        attempt = replay(self.timeline, room_bytes, card_bytes) if room_bytes >= self.min_bytes else None
        return attempt if attempt and attempt.passed else None

    def _replayed(self, room_bytes: int, card_bytes: int) -> Footprint:
        timeline, here = self.timeline, self._passing(room_bytes, card_bytes)
        if here:
            smallest = smallest_passing(timeline, self.min_bytes - 1, here, card_bytes)
        else:
            smallest = smallest_passing(timeline, room_bytes, self._unlimited, card_bytes)
        shown = here or smallest
        return Footprint(
            passed=here is not None,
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
