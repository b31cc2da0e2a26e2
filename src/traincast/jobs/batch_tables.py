"""A job's memory and speed at each power of two of the batch, from which any card's answer can be read."""

import bisect
import functools
from collections.abc import Sequence

import msgspec

from traincast.hardware.card import Card
from traincast.hardware.overhead import blas_workspace_bytes, context_bytes
from traincast.memory import breakdown
from traincast.memory.footprint import Footprint, Footprints
from traincast.memory.timeline import NEVER_FREED, MemoryTimeline, timeline_of
from traincast.timing.steady import steady_steps
from traincast.timing.step import time_of
from traincast.timing.work import Schedule
from traincast.trace import observed, records
from traincast.trace.scalable import ScalableRun, Shape

_MAX_BATCH = 1024


class BatchTable(msgspec.Struct, frozen=True, kw_only=True):
    """Row `n` is of batch `2**n`. The rows end with the first batch that no card holds."""

    allocator_bytes: list[int]  # the least that torch's allocator does with, apart from cuBLAS's workspaces
    blas_workspaces: int
    category_bytes: dict[str, int]  # at the peak of batch 1
    cuda_version: tuple[int, int]
    pass_microseconds: dict[str, list[int]]  # by card, with each pass's share of the update. Empty if none fits

    def overhead_bytes(self, card: Card) -> int:
        return context_bytes(card, self.cuda_version) + self.blas_workspaces * blas_workspace_bytes(card)

    def largest_batch(self, room_bytes: int) -> int:
        """The largest batch for which the allocator needs no more than this, or 0."""
        needs = self.allocator_bytes
        if (rows := bisect.bisect(needs, room_bytes)) in (0, len(needs)):
            return rows and 1 << (rows - 1)
        batch = 1 << (rows - 1)
        return batch + batch * (room_bytes - needs[rows - 1]) // (needs[rows] - needs[rows - 1])

    def samples_per_second(self, card: Card, batch: int) -> float:
        row = batch.bit_length() - 1
        below, above = (self.pass_microseconds[card.id][row : row + 2] * 2)[:2]
        return float(1e6 * batch / (below + (above - below) * (batch / 2**row - 1)))


class Tabulator:
    """Makes a run's table at any length. The order of its records is the same at all, and is worked through once."""

    def __init__(self, run: ScalableRun, run_on: Card, extra_steps: int = 0) -> None:
        self._run, self._run_on, self._extra_steps = run, run_on, extra_steps
        self._process = run.at(run.shape, extra_steps)
        self._timeline = timeline_of(self._process)

    @functools.cached_property
    def _schedule(self) -> Schedule:
        timed = {records.Op, records.Backward, records.Repeat}
        steps = [[each for each in step if type(each) in timed] for step in steady_steps(self._process)]
        operators = [[each for each in step if type(each) is not records.Backward] for step in steps]
        return Schedule(self._process, steps[-1:] if all(each == operators[-1] for each in operators) else steps)

    def table(self, cards: Sequence[Card], length: int = 1, host: str | None = None) -> BatchTable:
        workspace_bytes, timeline = blas_workspace_bytes(self._run_on), self._timeline
        kept = timeline.categories.are("workspaces") & (timeline.passes_lived == NEVER_FREED)
        workspaces = timeline.sizes_bytes[kept].tolist().count(workspace_bytes)
        timeline, first = self._footprint(Shape(1, length))
        category_bytes = breakdown.category_bytes_at_peak(timeline, first.replay)
        category_bytes["workspaces"] -= min(category_bytes["workspaces"], workspaces * workspace_bytes)
        needs = [first.needed_bytes]
        while 2 ** len(needs) <= _MAX_BATCH and needs[-1] <= max(card.capacity_bytes for card in cards):
            # Fragmentation can make a larger batch need less, which nobody should count on.
            needs.append(max(needs[-1], self._footprint(Shape(2 ** len(needs), length))[1].needed_bytes))
        needs = [need - workspaces * workspace_bytes for need in needs]
        return BatchTable(
            allocator_bytes=needs,
            blas_workspaces=workspaces,
            category_bytes=category_bytes,
            cuda_version=self._process.cuda_version,
            pass_microseconds=self._times(cards, needs, length, host),
        )

    def _footprint(self, shape: Shape) -> tuple[MemoryTimeline, Footprint]:
        """That in the least room that will do."""
        timeline = self._timeline.resized(self._run.at(shape, self._extra_steps).tensors.sizes_bytes)
        return timeline, Footprints(timeline, self._run_on.capacity_bytes).within(0, self._run_on.capacity_bytes)

    def _times(self, cards: Sequence[Card], needs: list[int], length: int, host: str | None) -> dict[str, list[int]]:
        """Each card's time at the batches that it holds, and at the next."""
        times: dict[str, list[int]] = {card.id: [] for card in cards}
        passes = observed.accumulation_of(self._process)
        for row in range(len(needs)):
            if wanted := [card for card in cards if needs[max(0, row - 1)] <= card.capacity_bytes]:
                work = self._schedule.work_in(self._run.at(Shape(2**row, length), self._extra_steps))
                for card in wanted:
                    times[card.id].append(round(float(f"{1e6 * time_of(work, card, host).seconds / passes:.4g}")))
        return times
