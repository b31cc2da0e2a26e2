"""A process held as columns, so that a large run can be answered for without making a record of each event."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from traincast.trace import records
from traincast.trace.columns import Column, Labels, numbers
from traincast.trace.records import Record
from traincast.trace.run import Process, R

OTHER, OP, ALLOC, FREE, REUSABLE, TAG = range(6)
_TYPES: tuple[type, ...] = (records.Op, records.Alloc, records.Free, records.Reusable, records.Tag)
KINDS = dict(zip(_TYPES, (OP, ALLOC, FREE, REUSABLE, TAG), strict=True))


class Tensors(NamedTuple):
    """What each allocation was given. A row's number serves as its address."""

    sizes_bytes: Column
    devices: Labels[int]
    streams: Labels[int]
    optional: Column
    sites: Labels[records.Site]
    recorded_categories: Labels[str]
    recorded_modules: Labels[str]
    categories: Labels[str]  # as their tags, if any, corrected these two
    modules: Labels[str]


@dataclass(frozen=True, eq=False)
class Operators:
    """The distinct operators, and their places."""

    calls: Column  # the number of each one's call
    sites: Labels[records.Site]  # which names the allocations' sites too
    kernel_launches: Column
    replayed: Column

    @functools.cached_property
    def distinct(self) -> Column:
        """Their records."""
        sites = numbers(site.number for site in self.sites.names)[self.sites.codes]
        fields = (self.calls, sites, self.kernel_launches, self.replayed.astype(bool))
        return np.fromiter(map(records.Op, *(column.tolist() for column in fields)), object, len(sites))

    @functools.cached_property
    def sites_by_number(self) -> dict[int, records.Site]:
        return {site.number: site for site in self.sites.names}

    @functools.cached_property
    def backward_calls(self) -> set[int]:
        is_backward = np.array([site.phase == "backward" for site in self.sites.names], bool)
        return set(self.calls[is_backward[self.sites.codes]].tolist())


class PackedProcess(Process):
    def __init__(
        self,
        kinds: Column,
        rows: Column,
        tensors: Tensors,
        operators: Operators,
        others: Sequence[Record],
        calls: dict[int, records.Call],
        notes: Sequence[records.Note] = (),
    ) -> None:
        """Each event has a kind, and a row in the operators, the tensors or the other records, as its kind says."""
        self.kinds, self.rows, self.tensors, self.operators, self.others = kinds, rows, tensors, operators, others
        self.sites, self.calls, self._notes = operators.sites_by_number, calls, notes
        self._like: PackedProcess | None = None

    def with_memory(
        self, kinds: Column, rows: Column, tensors: Tensors, notes: Sequence[records.Note] = ()
    ) -> "PackedProcess":
        """A process that does the same work with other allocations, and so shares all that is found out about that."""
        other = PackedProcess(kinds, rows, tensors, self.operators, self.others, self.calls, [*self._notes, *notes])
        other._like = self._like or self
        return other

    @functools.cached_property
    def records(self) -> list[Record]:
        return [*self._notes, *self.sites.values(), *self.calls.values(), *self._events()]

    @functools.cached_property
    def outline(self) -> list[Record]:
        return [*self._notes, *map(self.others.__getitem__, self.rows[self.kinds == OTHER].tolist())]

    @functools.cached_property
    def without_memory(self) -> Process:
        if self._like:
            return self._like.without_memory
        kept = np.flatnonzero(self.kinds <= OP)
        kinds, rows = self.kinds[kept], self.rows[kept]
        made = np.empty(len(kept), object)
        made[kinds == OP] = self.operators.distinct[rows[kinds == OP]]
        made[kinds == OTHER] = np.fromiter(self.outline[len(self._notes) :], object)
        return self._with_only([*self._notes, *made.tolist()], self.outline)

    @functools.cached_property
    def devices(self) -> list[int]:
        return sorted(self.tensors.devices.names)

    def all(self, kind: type[R]) -> list[R]:
        if kind is records.Op:
            found: list[Any] = self.operators.distinct[self.rows[self.kinds == OP]].tolist()
            return found
        return super().all(kind)

    def backward_calls(self) -> set[int]:
        return self.operators.backward_calls

    def _events(self) -> Iterator[Record]:
        operators, tensors = self.operators.distinct.tolist(), self.tensors
        given = (tensors.sizes_bytes, tensors.devices, tensors.streams, tensors.sites, tensors.recorded_categories)
        allocations = list(zip(*(column.tolist() for column in (*given, tensors.optional)), strict=True))
        categories, modules = tensors.categories.tolist(), tensors.modules.tolist()
        for kind, row in zip(self.kinds.tolist(), self.rows.tolist(), strict=True):
            if kind == OP:
                yield operators[row]
            elif kind == ALLOC:
                size_bytes, device, stream, site, category, optional = allocations[row]
                yield records.Alloc(row, size_bytes, device, stream, site.number, category, optional)
            elif kind == FREE:
                yield records.Free(row)
            elif kind == REUSABLE:
                yield records.Reusable(row)
            elif kind == TAG:
                yield records.Tag(categories[row], modules[row], [row])
            else:
                yield self.others[row]
