"""A job's memory and speed at each power of two of the batch, from which any card's answer can be read."""

import bisect
import functools
import itertools
from collections.abc import Sequence

import msgspec

from traincast.hardware.card import Card
from traincast.hardware.overhead import blas_workspace_bytes, context_bytes
from traincast.memory import breakdown
from traincast.memory.footprint import Footprint, Footprints
from traincast.memory.timeline import NEVER_FREED, timeline_of
from traincast.timing.steady import steady_steps
from traincast.timing.step import time_of
from traincast.timing.work import Schedule, Work
from traincast.trace import observed, records
from traincast.trace.scalable import ScalableRun, Shape

_MAX_ROWS = 11  # up to batch 1,024


class BatchTable:
    """Row `n` is of batch `2**n`, and a batch between two rows lies on the straight line between them."""

    __slots__ = ()
    blas_workspaces: int
    category_bytes: dict[str, int]  # at the peak of batch 1
    cuda_version: tuple[int, int]

    def need_bytes(self, row: int) -> int:
        """The least that torch's allocator does with, apart from cuBLAS's workspaces. It never falls."""
        raise NotImplementedError

    def first_row_above(self, room_bytes: int) -> tuple[int, bool]:
        """How many rows need no more than this, and whether another follows them."""
        raise NotImplementedError

    def microseconds(self, card: Card, row: int) -> int:
        """The time of a pass, with its share of the update."""
        raise NotImplementedError

    def overhead_bytes(self, card: Card) -> int:
        return context_bytes(card, self.cuda_version) + self.blas_workspaces * blas_workspace_bytes(card)

    def largest_batch(self, room_bytes: int) -> int:
        """The largest batch for which the allocator needs no more than this, or 0."""
        rows, has_more = self.first_row_above(room_bytes)
        if not (rows and has_more):
            return rows and 1 << (rows - 1)
        batch, below, above = 1 << (rows - 1), self.need_bytes(rows - 1), self.need_bytes(rows)
        return batch + batch * (room_bytes - below) // (above - below)

    def samples_per_second(self, card: Card, batch: int) -> float:
        row = batch.bit_length() - 1
        below = self.microseconds(card, row)
        above = below if batch == 2**row else self.microseconds(card, row + 1)
        return float(1e6 * batch / (below + (above - below) * (batch / 2**row - 1)))


class StoredTable(BatchTable, msgspec.Struct, frozen=True, kw_only=True):
    """The rows end with the first batch that no card holds."""

    allocator_bytes: list[int]
    blas_workspaces: int
    category_bytes: dict[str, int]
    cuda_version: tuple[int, int]
    pass_microseconds: dict[str, list[int]]  # by card: at the batches that it holds, and at the next

    def need_bytes(self, row: int) -> int:
        return self.allocator_bytes[row]

    def first_row_above(self, room_bytes: int) -> tuple[int, bool]:
        return (rows := bisect.bisect(self.allocator_bytes, room_bytes)), rows < len(self.allocator_bytes)

    def microseconds(self, card: Card, row: int) -> int:
        return self.pass_microseconds[card.id][row]


class Tabulator:
    """What a run's tables share at every length: the order of its records, which is worked through once."""

    def __init__(self, run: ScalableRun, run_on: Card, extra_steps: int = 0) -> None:
        self._run, self.run_on, self._extra_steps = run, run_on, extra_steps
        self.process = run.at(run.shape, extra_steps)
        self.timeline = timeline_of(self.process)
        self.passes = observed.accumulation_of(self.process)

    def table(self, length: int = 1, host: str | None = None) -> "LazyTable":
        return LazyTable(self, length, host)

    def footprints(self, shape: Shape) -> Footprints:
        timeline = self.timeline.resized(self._run.sizes_at(shape, self._extra_steps))
        return Footprints(timeline, self.run_on.capacity_bytes)

    def work(self, shape: Shape) -> Work:
        return self._schedule.work_in(self._run.at(shape, self._extra_steps))

    @functools.cached_property
    def _schedule(self) -> Schedule:
        timed = {records.Op, records.Backward, records.Repeat}
        steps = [[each for each in step if type(each) in timed] for step in steady_steps(self.process)]
        operators = [[each for each in step if type(each) is not records.Backward] for step in steps]
        return Schedule(self.process, steps[-1:] if all(each == operators[-1] for each in operators) else steps)


class LazyTable(BatchTable):
    """A table whose rows are worked out as they are read. One card's answer rests on few of them."""

    def __init__(self, tabulator: Tabulator, length: int, host: str | None) -> None:
        self._run_on, self._passes, self._host = tabulator.run_on, tabulator.passes, host
        self._footprints = functools.cache(lambda row: tabulator.footprints(Shape(2**row, length)))
        self._work = functools.cache(lambda row: tabulator.work(Shape(2**row, length)))
        timeline, each_bytes = tabulator.timeline, blas_workspace_bytes(self._run_on)
        kept = timeline.categories.are("workspaces") & (timeline.passes_lived == NEVER_FREED)
        self.blas_workspaces = timeline.sizes_bytes[kept].tolist().count(each_bytes)
        self._blas_bytes = self.blas_workspaces * each_bytes
        self.cuda_version = tabulator.process.cuda_version
        self.category_bytes = breakdown.category_bytes_at_peak(self._footprints(0).timeline, self._least(0).replay)
        self.category_bytes["workspaces"] -= min(self.category_bytes["workspaces"], self._blas_bytes)

    def need_bytes(self, row: int) -> int:
        need_bytes = self._least(row).needed_bytes
        # Fragmentation can make a larger batch need less, which nobody should count on.
        for lower in reversed(range(row)):
            if self._needs_more(lower, need_bytes):
                need_bytes = self._least(lower).needed_bytes
        return need_bytes - self._blas_bytes

    def first_row_above(self, room_bytes: int) -> tuple[int, bool]:
        above = (row for row in range(_MAX_ROWS) if self._needs_more(row, room_bytes + self._blas_bytes))
        return (rows := next(above, _MAX_ROWS)), rows < _MAX_ROWS

    def microseconds(self, card: Card, row: int) -> int:
        return round(float(f"{1e6 * time_of(self._work(row), card, self._host).seconds / self._passes:.4g}"))

    def stored(self, cards: Sequence[Card]) -> StoredTable:
        last_row, _ = self.first_row_above(max(card.capacity_bytes for card in cards) - self._blas_bytes)
        needs = [self.need_bytes(row) for row in range(min(last_row + 1, _MAX_ROWS))]

        def times(card: Card) -> list[int]:
            rows = itertools.takewhile(lambda row: needs[max(0, row - 1)] <= card.capacity_bytes, range(len(needs)))
            return [self.microseconds(card, row) for row in rows]

        return StoredTable(
            allocator_bytes=needs,
            blas_workspaces=self.blas_workspaces,
            category_bytes=self.category_bytes,
            cuda_version=self.cuda_version,
            pass_microseconds={card.id: times(card) for card in cards},
        )

    def _least(self, row: int) -> Footprint:
        """The footprint in the least room that will do."""
        return self._footprints(row).within(0, self._run_on.capacity_bytes)

    def _needs_more(self, row: int, room_bytes: int) -> bool:
        """The search for the least room is left out where one replay settles it."""
        return self._footprints(row).max_bytes > room_bytes and self._least(row).needed_bytes > room_bytes
