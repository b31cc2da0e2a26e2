"""One process's allocations in order, freed of the addresses that they happened to get."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from traincast.errors import InputError
from traincast.memory.allocator import Settings
from traincast.trace import columns, packed, records
from traincast.trace.columns import Column, Labels
from traincast.trace.run import Process

ALLOCATE, FREE, REUSE, EMPTY_CACHE, CONFIGURE, CHECK = range(6)
_PASS_ENDS, _NO_EVENT = 6, 7  # only while a timeline is made
NEVER_FREED = -1


@dataclass(slots=True)
class Allocation:
    size_bytes: int
    stream: int
    optional: bool
    category: str
    site: records.Site
    module: str
    born: int  # how many backward passes came before it
    passes_lived: int | None = None  # None if it was never freed


@dataclass(frozen=True, eq=False)  # hashed by identity, for what is cached about it
class MemoryTimeline:
    """It is held as columns. `events` and `allocations` give the same row by row, which is slow on a large run."""

    kinds: Column  # of each event
    indices: Column  # of each event, into the allocations, the settings or the totals, as its kind says
    settings: Sequence[Settings]
    totals: Sequence[records.Totals]
    sizes_bytes: Column  # this and the rest are of each allocation
    streams: Labels[int]
    workspaces: Column  # -1 if it is required. Optional ones that are alike have the same number
    categories: Labels[str]
    sites: Labels[records.Site]
    modules: Labels[str]
    born: Column
    passes_lived: Column  # or NEVER_FREED

    @classmethod
    def of(
        cls,
        allocations: Sequence[Allocation],
        events: Sequence[tuple[int, int]],
        settings: Sequence[Settings] = (),
        totals: Sequence[records.Totals] = (),
    ) -> "MemoryTimeline":
        sizes_bytes = columns.sizes([each.size_bytes for each in allocations])
        sites = Labels.of([each.site for each in allocations])
        return cls(
            kinds=columns.numbers(kind for kind, _ in events),
            indices=columns.numbers(index for _, index in events),
            settings=settings,
            totals=totals,
            sizes_bytes=sizes_bytes,
            streams=Labels.of([each.stream for each in allocations]),
            workspaces=_workspaces(columns.numbers(each.optional for each in allocations), sizes_bytes, sites),
            categories=Labels.of([each.category for each in allocations]),
            sites=sites,
            modules=Labels.of([each.module for each in allocations]),
            born=columns.numbers(each.born for each in allocations),
            passes_lived=columns.numbers(
                NEVER_FREED if each.passes_lived is None else each.passes_lived for each in allocations
            ),
        )

    @functools.cached_property
    def events(self) -> list[tuple[int, int]]:
        return list(zip(self.kinds.tolist(), self.indices.tolist(), strict=True))

    @functools.cached_property
    def allocations(self) -> list[Allocation]:
        given = (self.sizes_bytes, self.streams, self.workspaces >= 0, self.categories, self.sites, self.modules)
        passes_lived = [None if passes == NEVER_FREED else passes for passes in self.passes_lived.tolist()]
        return list(map(Allocation, *(column.tolist() for column in (*given, self.born)), passes_lived))

    def is_same_as(self, other: "MemoryTimeline") -> bool:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return all(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b for a, b in pairs)

    def resized(self, sizes_bytes: Column) -> "MemoryTimeline":
        return replace(self, sizes_bytes=sizes_bytes)


def timeline_of(process: Process) -> MemoryTimeline:
    return _from_columns(process) if isinstance(process, packed.PackedProcess) else _from_records(process)


def _from_records(process: Process) -> MemoryTimeline:
    made: list[records.Alloc] = []
    events: list[int] = []  # kinds and indices, in turn
    tags: dict[int, records.Tag] = {}
    outline = _Outline()
    at_address: dict[int, int] = {}
    record: Any
    for record in process.all_but(records.Op):  # `match` would take several times as long
        if (kind := type(record)) is records.Alloc:
            index = at_address[record.address] = len(made)
            made.append(record)
            events += ALLOCATE, index
        elif kind is records.Free or kind is records.Reusable:
            if record.address in at_address:
                events += FREE if kind is records.Free else REUSE, at_address[record.address]
        elif kind is records.Tag:
            tags.update({at_address[address]: record for address in record.addresses if address in at_address})
        else:
            events += outline.event_of(record)
    numbered, sizes_bytes = Labels.of([each.site for each in made]), columns.sizes([each.size_bytes for each in made])
    if not process.sites.keys() >= set(numbered.names) or (sizes_bytes < 1).any():
        raise InputError("The trace has a damaged allocation.")
    sites = Labels([process.sites[number] for number in numbered.names], numbered.codes)
    categories, modules = [each.category for each in made], [site.module for site in sites.tolist()]
    for index, tag in tags.items():
        categories[index], modules[index] = tag.category, tag.module
    kinds, indices = np.array(events, np.int64).reshape(-1, 2).T
    return _timeline(
        kinds,
        indices,
        outline=outline,
        optional=np.array([each.optional for each in made], bool),
        sizes_bytes=sizes_bytes,
        streams=Labels.of([each.stream for each in made]),
        categories=Labels.of(categories),
        sites=sites,
        modules=Labels.of(modules),
    )


def _from_columns(process: packed.PackedProcess) -> MemoryTimeline:
    tensors, outline = process.tensors, _Outline()
    made = process.rows[process.kinds == packed.ALLOC]
    index_of = np.zeros(len(tensors.sizes_bytes) + 1, np.int64)
    index_of[made] = np.arange(len(made))
    kind_of = np.full(len(packed.KINDS) + 1, _NO_EVENT)
    kind_of[[packed.ALLOC, packed.FREE, packed.REUSABLE]] = ALLOCATE, FREE, REUSE
    kinds, indices = kind_of.take(process.kinds), index_of.take(process.rows, mode="clip")
    for place in np.flatnonzero(process.kinds == packed.OTHER).tolist():
        kinds[place], indices[place] = outline.event_of(process.others[process.rows[place]])
    return _timeline(
        kinds,
        indices,
        outline=outline,
        optional=tensors.optional[made],
        sizes_bytes=tensors.sizes_bytes[made],
        streams=tensors.streams[made],
        categories=tensors.categories[made],
        sites=tensors.sites[made],
        modules=tensors.modules[made],
    )


class _Outline:
    """Collects the few records that are about the whole allocator."""

    def __init__(self) -> None:
        self.settings: list[Settings] = []
        self.totals: list[records.Totals] = []

    def event_of(self, record: Any) -> tuple[int, int]:
        if (kind := type(record)) is records.AllocatorSettings:
            self.settings.append(Settings.from_torch(record.settings))
            return CONFIGURE, len(self.settings) - 1
        if kind is records.Totals:
            self.totals.append(record)
            return CHECK, len(self.totals) - 1
        return EMPTY_CACHE if kind is records.EmptyCache else _PASS_ENDS if kind is records.Backward else _NO_EVENT, 0


def _timeline(kinds: Column, indices: Column, outline: _Outline, optional: Column, **given: Any) -> MemoryTimeline:
    pass_ends, frees = np.flatnonzero(kinds == _PASS_ENDS), np.flatnonzero(kinds == FREE)
    born = pass_ends.searchsorted(np.flatnonzero(kinds == ALLOCATE))
    passes_lived = np.full(len(born), NEVER_FREED)
    passes_lived[indices[frees]] = pass_ends.searchsorted(frees) - born[indices[frees]]
    kept = np.flatnonzero(kinds <= CHECK)
    return MemoryTimeline(
        kinds=kinds[kept],
        indices=indices[kept],
        settings=outline.settings,
        totals=outline.totals,
        workspaces=_workspaces(optional, given["sizes_bytes"], given["sites"]),
        born=born,
        passes_lived=passes_lived,
        **given,
    )


def _workspaces(optional: Column, sizes_bytes: Column, sites: Labels[records.Site]) -> Column:
    """Once a convolution has had to do without its workspace, torch keeps to that plan."""
    rows, numbers = np.flatnonzero(optional), np.full(len(optional), -1, np.int64)
    phases = [site.phase for site in sites[rows].tolist()]
    numbers[rows] = Labels.of(list(zip(sizes_bytes[rows].tolist(), phases, strict=True))).codes
    return numbers
