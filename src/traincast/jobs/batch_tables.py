"""A job's memory and speed at each power of two of the batch, from which any card's answer can be read."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress, takewhile

import msgspec

from traincast.hardware.card import Card
from traincast.hardware.overhead import blas_workspace_bytes, context_bytes
from traincast.memory import breakdown
from traincast.memory.footprint import Footprint, Footprints
from traincast.memory.timeline import NEVER_FREED, MemoryTimeline, timeline_of
from traincast.timing.steady import steady_steps
from traincast.timing.step import seconds_of
from traincast.timing.work import Schedule, Work
from traincast.trace import observed, records
from traincast.trace.scalable import ScalableRun, Shape

_MAX_ROWS = 11  # up to batch 1,024


class BatchTable:
    """Row `n` is of batch `2**n`, and a batch between two rows lies on the straight line between them."""

    __slots__ = ()
    blas_workspaces: int
    cuda_version: tuple[int, int]

    @property
    def row_count(self) -> int:
        raise NotImplementedError

    def need_bytes(self, row: int) -> int:
        """The least that torch's allocator does with, apart from cuBLAS's workspaces. It never falls."""
        raise NotImplementedError

    def min_bytes(self, row: int) -> int:
        """A bound on the need from below, which may be quicker to find."""
        return self.need_bytes(row)

    def max_bytes(self, row: int) -> int:
        """The same from above."""
        return self.need_bytes(row)

    def categories(self) -> dict[str, int]:
        """The bytes of each, at the peak of batch 1."""
        raise NotImplementedError

    def microseconds(self, card: Card, row: int) -> int:
        """The time of a pass, with its share of the update."""
        raise NotImplementedError

    def overhead_bytes(self, card: Card) -> int:
        return context_bytes(card, self.cuda_version) + self.blas_workspaces * blas_workspace_bytes(card)

    def needs_more(self, row: int, room_bytes: int) -> bool:
        return self.min_bytes(row) > room_bytes or (
            self.max_bytes(row) > room_bytes and self.need_bytes(row) > room_bytes
        )

    def rows_within(self, room_bytes: int) -> int:
        return next((row for row in range(self.row_count) if self.needs_more(row, room_bytes)), self.row_count)

    def largest_batch(self, room_bytes: int) -> int:
        """The largest batch for which the allocator needs no more than this, or 0."""
        rows = self.rows_within(room_bytes)
        if rows in (0, 1, self.row_count):
            return rows and 1 << (rows - 1)
        batch = 1 << (rows - 1)

        def between(bytes_of: Callable[[int], int]) -> int:
            below, above = min(bytes_of(rows - 1), room_bytes), max(bytes_of(rows), room_bytes + 1)
            return batch + batch * (room_bytes - below) // (above - below)

        return largest if (largest := between(self.min_bytes)) == between(self.max_bytes) else between(self.need_bytes)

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

    @property
    def row_count(self) -> int:
        return len(self.allocator_bytes)

    def need_bytes(self, row: int) -> int:
        return self.allocator_bytes[row]

    def categories(self) -> dict[str, int]:
        return self.category_bytes

    def microseconds(self, card: Card, row: int) -> int:
        return self.pass_microseconds[card.id][row]


class RetimedTable(BatchTable):
    """A stored table's memory, with times that are worked out afresh, as for another host."""

    def __init__(
        self, stored: StoredTable, tabulator: Callable[[], "Tabulator"], length: int, host: str | None
    ) -> None:
        self._stored, self._tabulator, self._length, self._host = stored, functools.cache(tabulator), length, host
        self.blas_workspaces, self.cuda_version = stored.blas_workspaces, stored.cuda_version

    @property
    def row_count(self) -> int:
        return self._stored.row_count

    def need_bytes(self, row: int) -> int:
        return self._stored.need_bytes(row)

    def categories(self) -> dict[str, int]:
        return self._stored.categories()

    def microseconds(self, card: Card, row: int) -> int:
        return self._tabulator().microseconds(Shape(2**row, self._length), card, self._host)


class Tabulator:
    """What a run's tables share at every length: the order of its records, which is worked through once."""

    def __init__(self, run: ScalableRun, run_on: Card, extra_steps: int = 0) -> None:
        self._run, self.run_on = run.unpacked(extra_steps, with_layers=False), run_on
        self.process = self._run.at(run.shape)
        self._passes = observed.accumulation_of(self.process)
        self._works: dict[Shape, Work] = {}

    @functools.cached_property
    def timeline(self) -> MemoryTimeline:
        return timeline_of(self.process)

    def table(self, length: int = 1, host: str | None = None) -> "LazyTable":
        return LazyTable(self, length, host)

    def footprints(self, shape: Shape) -> Footprints:
        return Footprints(self.timeline.resized(self._run.sizes_at(shape)), self.run_on.capacity_bytes)

    def microseconds(self, shape: Shape, card: Card, host: str | None) -> int:
        if shape not in self._works:
            self._works[shape] = self._schedule.work_in(self._run.at(shape))
        return round(float(f"{1e6 * seconds_of(self._works[shape], card, host) / self._passes:.4g}"))

    @functools.cached_property
    def _schedule(self) -> Schedule:
        steps = steady_steps(self.process)
        timed = [
            list(compress(step, map({records.Op, records.Repeat}.__contains__, map(type, step)))) for step in steps
        ]
        return Schedule(self.process, steps[-1:] if all(each == timed[-1] for each in timed) else steps)


class LazyTable(BatchTable):
    """A table whose rows are worked out as they are read. One card's answer rests on few of them."""

    def __init__(self, tabulator: Tabulator, length: int, host: str | None) -> None:
        self._tabulator, self._length, self._host = tabulator, length, host
        self._footprints = functools.cache(lambda row: tabulator.footprints(Shape(2**row, length)))
        timeline, each_bytes = tabulator.timeline, blas_workspace_bytes(tabulator.run_on)
        kept = timeline.categories.are("workspaces") & (timeline.passes_lived == NEVER_FREED)
        self.blas_workspaces = timeline.sizes_bytes[kept].tolist().count(each_bytes)
        self._blas_bytes = self.blas_workspaces * each_bytes
        self.cuda_version = tabulator.process.cuda_version

    @property
    def row_count(self) -> int:
        return _MAX_ROWS

    def need_bytes(self, row: int) -> int:
        need_bytes = self._least(row).needed_bytes
        # Fragmentation can make a larger batch need less, which nobody should count on.
        for lower in reversed(range(row)):
            if self._footprints(lower).max_bytes > need_bytes:
                need_bytes = max(need_bytes, self._least(lower).needed_bytes)
        return need_bytes - self._blas_bytes

    def min_bytes(self, row: int) -> int:
        return self._footprints(row).min_bytes - self._blas_bytes

    def max_bytes(self, row: int) -> int:
        return max(self._footprints(each).max_bytes for each in range(row + 1)) - self._blas_bytes

    def categories(self) -> dict[str, int]:
        found = breakdown.category_bytes_at_peak(self._footprints(0).timeline, self._least(0).replay)
        return found | {"workspaces": max(0, found["workspaces"] - self._blas_bytes)}

    def microseconds(self, card: Card, row: int) -> int:
        return self._tabulator.microseconds(Shape(2**row, self._length), card, self._host)

    def stored(self, cards: Sequence[Card]) -> StoredTable:
        last_row = self.rows_within(max(card.capacity_bytes for card in cards) - self._blas_bytes)
        needs = [self.need_bytes(row) for row in range(min(last_row + 1, _MAX_ROWS))]

        def times(card: Card) -> list[int]:
            rows = takewhile(lambda row: needs[max(0, row - 1)] <= card.capacity_bytes, range(len(needs)))
            return [self.microseconds(card, row) for row in rows]

        return StoredTable(
            allocator_bytes=needs,
            blas_workspaces=self.blas_workspaces,
            category_bytes=self.categories(),
            cuda_version=self.cuda_version,
            pass_microseconds={card.id: times(card) for card in cards},
        )

    def _least(self, row: int) -> Footprint:
        """The footprint in the least room that will do."""
        return self._footprints(row).within(0, self._tabulator.run_on.capacity_bytes)
