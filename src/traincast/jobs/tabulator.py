"""Works out the rows of a batch table from a run, as they are read."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, takewhile

from traincast.hardware.card import Card
from traincast.hardware.overhead import blas_workspace_bytes
from traincast.jobs.batch_tables import BatchTable, StoredTable, overhead_bytes_on
from traincast.memory import breakdown
from traincast.memory.footprint import Footprints
from traincast.memory.timeline import NEVER_FREED, MemoryTimeline, timeline_of
from traincast.timing.steady import steady_steps
from traincast.timing.step import seconds_of
from traincast.timing.work import Schedule, Work
from traincast.trace import observed, records
from traincast.trace.scalable import ScalableRun, Shape

_MAX_ROWS = 11  # up to batch 1,024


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
        return LazyTable(lambda: self, length, host)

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

    def __init__(
        self, tabulator: Callable[[], Tabulator], length: int, host: str | None, lasting_bytes: int = 0
    ) -> None:
        self._tabulator, self._length, self._host = functools.cache(tabulator), length, host
        self._lasting_bytes = lasting_bytes
        self._footprints = functools.cache(lambda row: self._tabulator().footprints(Shape(2**row, length)))
        self._searches: list[Iterator[tuple[int, int]]] = []  # for each row's own need
        self._bounds: list[tuple[int, int]] = []

    @property
    def row_count(self) -> int:
        return _MAX_ROWS

    @property
    def lasting_bytes(self) -> int:
        return self._lasting_bytes

    def need_bytes(self, row: int) -> int:
        while (bounds := self.bounds(row))[0] < bounds[1]:
            self.narrow(row)
        return bounds[0]

    def bounds(self, row: int) -> tuple[int, int]:
        while len(self._bounds) <= row:
            self._searches.append(self._footprints(len(self._bounds)).bounds_on_least())
            self._bounds.append(next(self._searches[-1]))
        # Fragmentation can make a larger batch need less, which nobody should count on.
        low, high = map(max, zip(*self._bounds[: row + 1], strict=True))
        return low - self._blas_bytes, high - self._blas_bytes

    def narrow(self, row: int) -> None:
        highest = max(range(row + 1), key=lambda each: self._bounds[each][1])
        self._bounds[highest] = next(self._searches[highest], self._bounds[highest])

    def overhead_bytes(self, card: Card) -> int:
        return overhead_bytes_on(card, self._tabulator().process.cuda_version, self._blas_workspaces)

    def categories(self) -> dict[str, int]:
        least = self._footprints(0).within(0, self._tabulator().run_on.capacity_bytes)
        found = breakdown.category_bytes_at_peak(self._footprints(0).timeline, least.replay)
        return found | {"workspaces": max(0, found["workspaces"] - self._blas_bytes)}

    def microseconds(self, card: Card, row: int) -> int:
        return self._tabulator().microseconds(Shape(2**row, self._length), card, self._host)

    def stored(self, cards: Sequence[Card]) -> StoredTable:
        last_row = self.rows_within(max(card.capacity_bytes for card in cards) - self._blas_bytes)
        needs = [self.need_bytes(row) for row in range(min(last_row + 1, _MAX_ROWS))]

        def times(card: Card) -> list[int]:
            rows = takewhile(lambda row: needs[max(0, row - 1)] <= card.capacity_bytes, range(len(needs)))
            return [self.microseconds(card, row) for row in rows]

        return StoredTable(
            allocator_bytes=needs,
            blas_workspaces=self._blas_workspaces,
            category_bytes=self.categories(),
            cuda_version=self._tabulator().process.cuda_version,
            pass_microseconds={card.id: times(card) for card in cards},
        )

    @functools.cached_property
    def _blas_workspaces(self) -> int:
        timeline = self._tabulator().timeline
        kept = timeline.categories.are("workspaces") & (timeline.passes_lived == NEVER_FREED)
        return int(timeline.sizes_bytes[kept].tolist().count(blas_workspace_bytes(self._tabulator().run_on)))

    @functools.cached_property
    def _blas_bytes(self) -> int:
        return self._blas_workspaces * blas_workspace_bytes(self._tabulator().run_on)


class RetimedTable(BatchTable):
    """A stored table's memory, with times that are worked out afresh, as for another host."""

    def __init__(self, stored: StoredTable, tabulator: Callable[[], Tabulator], length: int, host: str | None) -> None:
        self._stored, self._tabulator, self._length, self._host = stored, functools.cache(tabulator), length, host

    @property
    def row_count(self) -> int:
        return self._stored.row_count

    def need_bytes(self, row: int) -> int:
        return self._stored.need_bytes(row)

    def categories(self) -> dict[str, int]:
        return self._stored.categories()

    def overhead_bytes(self, card: Card) -> int:
        return self._stored.overhead_bytes(card)

    def microseconds(self, card: Card, row: int) -> int:
        return self._tabulator().microseconds(Shape(2**row, self._length), card, self._host)
