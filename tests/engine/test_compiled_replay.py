"""Holds the replay in C equal to the one in Python, which is held equal to torch."""

import dataclasses
import random

from hypothesis import given
from hypothesis import strategies as st

from traincast.memory.allocator import Settings
from traincast.memory.compiled_replay import can_replay
from traincast.memory.footprint import Footprints
from traincast.memory.replay import UNLIMITED, block_bytes_in, replay, replay_in_python
from traincast.memory.timeline import ALLOCATE, CHECK, EMPTY_CACHE, FREE, REUSE, Allocation, MemoryTimeline
from traincast.trace import records
from traincast.units import GIB, MIB

EDGES = [edge + offset for edge in (512, MIB, 2 * MIB, 10 * MIB, 19 * MIB) for offset in (-511, 0, 1)]


def timeline_by(chance, settings=()):
    allocations, events, live, freed = [], [], [], []
    for _ in range(300):
        draw = chance.random()
        if draw < 0.4:
            size_bytes = chance.choice([chance.choice(EDGES), int(2 ** chance.uniform(0, 27))])
            site = records.Site(0, chance.choice(["forward", "backward"]), "", "", "")
            live.append(len(allocations))
            events.append((ALLOCATE, len(allocations)))
            allocations.append(Allocation(size_bytes, chance.choice([0, 0, 7]), draw < 0.1, "", site, "", 0))
        elif draw < 0.7 and live:
            freed.append(live.pop(chance.randrange(len(live))))
            events.append((FREE, freed[-1]))
        elif draw < 0.98 and freed:
            events.append((REUSE, freed.pop(chance.randrange(len(freed)))))
        elif draw > 0.99:
            events.append((EMPTY_CACHE, 0))
    return MemoryTimeline.of(allocations, events, settings, [])


@given(st.randoms(use_true_random=True), st.floats(0.3, 1))
def test_every_figure_is_the_same_in_any_room(chance, share):
    timeline = timeline_by(chance)
    assert can_replay(timeline)
    for limit_bytes in (UNLIMITED, int(share * replay(timeline, UNLIMITED, GIB).peak_reserved_bytes), -1):
        expected, block_bytes = replay_in_python(timeline, limit_bytes, GIB)
        found = replay(timeline, limit_bytes, GIB)  # which may be an earlier one's
        assert dataclasses.replace(found, limit_bytes=limit_bytes) == expected
        assert block_bytes_in(timeline, found).tolist() == block_bytes.tolist()


@given(st.randoms(use_true_random=True), st.floats(0.3, 1))
def test_a_replay_stands_for_every_limit_from_its_peak_to_its_least_refusal(chance, share):
    timeline = timeline_by(chance)
    first = replay(timeline, int(share * replay(timeline, UNLIMITED, GIB).peak_reserved_bytes), GIB)
    for limit_bytes in (first.peak_reserved_bytes, first.refused_bytes - 1):
        assert replay(timeline, limit_bytes, GIB) is first
        assert replay_in_python(timeline, limit_bytes, GIB)[0] == dataclasses.replace(first, limit_bytes=limit_bytes)
    assert first.refused_bytes == UNLIMITED or replay(timeline, first.refused_bytes, GIB) is not first


@given(st.randoms(use_true_random=True), st.floats(0.3, 1))
def test_the_quick_answers_agree_with_the_whole_search(chance, share):
    timeline = timeline_by(chance)
    room_bytes = int(share * replay(timeline, UNLIMITED, GIB).peak_reserved_bytes)
    quick, whole = Footprints(timeline, GIB), Footprints(timeline.resized(timeline.sizes_bytes), GIB)
    assert quick.passes(room_bytes, GIB) is whole.within(room_bytes, GIB).passed
    lows, highs = map(list, zip(*quick.bounds_on_least(), strict=True))
    assert lows + highs[::-1] == sorted(lows + highs)
    assert lows[-1] == highs[-1] == whole.within(0, GIB).needed_bytes


def test_totals_that_differ_from_torchs_are_noticed():
    allocation = Allocation(1, 0, False, "", records.Site(0, "other", "", "", ""), "", 0)
    for reserved_bytes, matches in ((2 * MIB, True), (4 * MIB, False)):
        totals = records.Totals(0, 512, reserved_bytes, 512, reserved_bytes, 0, 0)
        timeline = MemoryTimeline.of([allocation], [(ALLOCATE, 0), (CHECK, 0)], [], [totals])
        assert replay(timeline, UNLIMITED, GIB).matches_torch is matches


def test_other_settings_are_left_to_python():
    assert not can_replay(timeline_by(random.Random(0), [Settings(), Settings(expandable=True)]))
