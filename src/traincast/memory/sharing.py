"""One rank's timeline under DDP or FSDP, projected from a run on one card."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator

from traincast.memory.timeline import ALLOCATE, CHECK, CONFIGURE, FREE, REUSE, Allocation, MemoryTimeline
from traincast.trace import records
from traincast.trace.ranks import Weights, by_layer, layer_of

Event = tuple[int, int]

_ROOT = ""  # FSDP's unit for the weights outside any numbered layer
# Blocks cached on these streams are of no use to the script's own.
_GATHER_STREAM, _REDUCE_STREAM = -1, -2
_NO_SITE = records.Site(-1, "other", "", "", "")


def replicated(timeline: MemoryTimeline, weights: Weights) -> MemoryTimeline:
    """The timeline under DDP, which keeps a second copy of the gradients in its buckets."""
    allocations, events = list(timeline.allocations), _without_checks(timeline)
    if size_bytes := weights.gradients.total():
        start = 1 if events and events[0][0] == CONFIGURE else 0
        events.insert(start, (ALLOCATE, len(allocations)))
        allocations.append(Allocation(size_bytes, _REDUCE_STREAM, False, "gradients", _NO_SITE, "", 0))
    return _renumbered(timeline, allocations, events)


def sharded(timeline: MemoryTimeline, weights: Weights, count: int) -> MemoryTimeline:
    """The timeline under FSDP with its default settings, and each numbered layer as a unit."""
    rank = _ShardedRank(timeline, weights, count)
    for phase, events in _by_phase(timeline):
        {"forward": rank.forward, "backward": rank.backward}.get(phase, rank.between_passes)(events)
    return _renumbered(timeline, rank.allocations, rank.events)


def _without_checks(timeline: MemoryTimeline) -> list[Event]:
    """The events, less torch's own totals, which do not hold for a projection."""
    return [event for event in timeline.events if event[0] != CHECK]


def _by_phase(timeline: MemoryTimeline) -> Iterator[tuple[str, list[Event]]]:
    """Runs of events, each with the phase of its allocations."""
    phase = "other"

    def phase_at(event: Event) -> str:
        nonlocal phase
        kind, index = event
        if kind == ALLOCATE:
            phase = timeline.allocations[index].site.phase
        elif kind == FREE and timeline.allocations[index].category == "gradients":
            phase = "other"  # an optimizer that allocates nothing has been and gone
        return phase

    return ((name, list(events)) for name, events in itertools.groupby(_without_checks(timeline), phase_at))


def _renumbered(timeline: MemoryTimeline, allocations: list[Allocation], events: list[Event]) -> MemoryTimeline:
    """The timeline with these events, and these allocations listed in the order in which they are made."""
    order = [index for kind, index in events if kind == ALLOCATE]
    numbers = {index: number for number, index in enumerate(order)}
    events = [(kind, numbers[index] if kind in (ALLOCATE, FREE, REUSE) else index) for kind, index in events]
    return MemoryTimeline.of([allocations[index] for index in order], events, timeline.settings, timeline.totals)


class _ShardedRank:
    """Copies a run's events, and adds FSDP's buffers for just as long as FSDP keeps them."""

    def __init__(self, timeline: MemoryTimeline, weights: Weights, count: int) -> None:
        self._count = count
        self._parameter_bytes, self._gradient_bytes = by_layer(weights.parameters), by_layer(weights.gradients)
        self.allocations = [
            dataclasses.replace(each, size_bytes=self._shard_bytes(each.size_bytes)) if _is_shard(each) else each
            for each in timeline.allocations
        ]
        self._tied_sizes = set[int]()
        for index in _tied_sums(timeline):  # made where the weight's view was, which is on FSDP's stream
            self.allocations[index] = dataclasses.replace(self.allocations[index], stream=_GATHER_STREAM)
            self._tied_sizes.add(self.allocations[index].size_bytes)
        self.events: list[Event] = []
        self._gathered: dict[str, int] = {}  # by unit
        self._whole_gradients: dict[str, list[int]] = collections.defaultdict(list)  # by unit, until it is reduced
        self._gradient_sizes: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
        self._cached_casts = _cached_casts(timeline)
        self._shard_of: dict[int, int] = {}  # by gradient, once it is reduced
        self._freed: set[int] = set()

    def between_passes(self, events: list[Event]) -> None:
        for event in events:
            self._copy(event)

    def forward(self, events: list[Event]) -> None:
        """Has each layer whole while it runs. The root stays whole until the backward pass ends."""
        self._gather(_ROOT, events[0])
        current = _ROOT
        casts: list[int] = []
        for event in events:
            if event[0] == ALLOCATE and (unit := self._unit_of(event)) != current:
                if current != _ROOT:
                    self._reshard(current)
                self._gather(current := unit, event)
            if event[0] == ALLOCATE and event[1] in self._cached_casts:
                while casts:  # autocast keeps no copy of FSDP's weights, which are views
                    self._free(casts.pop())
                casts.append(event[1])
            self._copy(event)
        if current != _ROOT:
            self._reshard(current)

    def backward(self, events: list[Event]) -> None:
        """Gathers each unit one ahead of its use, and reduces its gradients after its last allocation."""
        made = [event for event in events if event[0] == ALLOCATE]
        last_uses = {self._unit_of(event): event for event in made if self._is_in_a_unit(event)}
        next_units = dict(itertools.pairwise(last_uses))
        finished = None
        for event in events:
            if event[0] == ALLOCATE:
                if finished:
                    self._reduce(finished, event)
                unit = self._unit_of(event)
                if self._is_in_a_unit(event):
                    self._gather(unit, event)
                    if unit in next_units:
                        self._gather(next_units.pop(unit), event)
                if self.allocations[event[1]].category == "gradients":
                    self._whole_gradients[unit].append(event[1])
                finished = unit if last_uses.get(unit) == event else None
            self._copy(event)
        for unit in (finished, _ROOT) if finished else (_ROOT,):
            self._reduce(unit, made[-1])

    def _unit_of(self, event: Event) -> str:
        """The unit in which an allocation is made, or whose gradient it is."""
        layer = layer_of(self.allocations[event[1]].module)
        return layer if self._parameter_bytes[layer] else _ROOT

    def _is_in_a_unit(self, event: Event) -> bool:
        """False outside the model, as for the loss, and in a root that has no weights."""
        return bool(self.allocations[event[1]].module and self._parameter_bytes[self._unit_of(event)])

    def _gather(self, unit: str, at: Event) -> None:
        if unit not in self._gathered and (size_bytes := self._parameter_bytes[unit]):
            self._gathered[unit] = self._allocate(size_bytes, _GATHER_STREAM, "parameters", unit, at)

    def _reshard(self, unit: str) -> None:
        if unit in self._gathered:
            self._free(self._gathered.pop(unit))

    def _reduce(self, unit: str, at: Event) -> None:
        """Joins the unit's gradients in one flat buffer, and keeps this rank's shard of that."""
        gradients = self._whole_gradients.pop(unit, [])
        if not (size_bytes := self._gradient_bytes[unit]):
            self._reshard(unit)
            return
        # On one card, a gradient is freed as soon as it has been added to an earlier one. FSDP holds it until now.
        sizes = collections.Counter(self.allocations[index].size_bytes for index in gradients)
        self._gradient_sizes[unit] |= sizes
        added = (self._gradient_sizes[unit] - sizes).elements()
        streams = ((each, _GATHER_STREAM if each in self._tied_sizes else 0) for each in added)
        held = [self._allocate(added_bytes, stream, "gradients", unit, at) for added_bytes, stream in streams]
        flat = self._allocate(size_bytes, _GATHER_STREAM, "gradients", unit, at)
        for index in (*gradients, *held):
            self._free(index)
        self._reshard(unit)
        shard = self._allocate(self._shard_bytes(size_bytes), _REDUCE_STREAM, "gradients", unit, at)
        self._free(flat)
        self._shard_of |= dict.fromkeys(gradients, shard)
        if not gradients:
            self._free(shard)

    def _copy(self, event: Event) -> None:
        kind, index = event
        if kind in (FREE, REUSE) and index in self._shard_of:
            self._free(self._shard_of[index])
        elif kind not in (FREE, REUSE) or index not in self._freed:
            self.events.append(event)

    def _allocate(self, size_bytes: int, stream: int, category: str, unit: str, at: Event) -> int:
        beside, index = self.allocations[at[1]], len(self.allocations)
        site = records.Site(-1, beside.site.phase, unit, "", "")
        self.allocations.append(Allocation(size_bytes, stream, False, category, site, unit, beside.born, 0))
        self.events.append((ALLOCATE, index))
        return index

    def _free(self, index: int) -> None:
        if index not in self._freed:
            self._freed.add(index)
            self.events += [(FREE, index), (REUSE, index)]

    def _shard_bytes(self, size_bytes: int) -> int:
        return -(-size_bytes // self._count)


def _cached_casts(timeline: MemoryTimeline) -> set[int]:
    """The half-precision copies of weights that only autocast's cache keeps, as it does under checkpointing."""
    allocations = timeline.allocations
    halves = {(each.module, each.size_bytes / 2) for each in allocations if each.category == "parameters"}
    found: set[int] = set()
    for phase, events in _by_phase(timeline):
        if phase == "forward":
            last = max(position for position, (kind, _) in enumerate(events) if kind == ALLOCATE)
            made = {index for kind, index in events if kind == ALLOCATE}
            # The cache is emptied after the pass's last allocation. What the graph keeps is freed only later.
            freed = (index for kind, index in events[last:] if kind == FREE and index in made)
            found.update(each for each in freed if (allocations[each].module, allocations[each].size_bytes) in halves)
    return found


def _tied_sums(timeline: MemoryTimeline) -> list[int]:
    """The sums of a tied weight's two gradients: each is made just as two tensors of its own size are freed."""
    allocations = timeline.allocations
    events = [event for event in timeline.events if event[0] in (ALLOCATE, FREE)]
    sums = [
        made[1]
        for made, first, second in zip(events, events[1:], events[2:], strict=False)
        if (made[0], first[0], second[0]) == (ALLOCATE, FREE, FREE)
        and allocations[made[1]].site.phase == "backward"
        and len({allocations[index].size_bytes for _, index in (made, first, second)}) == 1
        and made[1] not in (first[1], second[1])
    ]
    kept = {_place_and_size(allocations[index]) for index in sums if allocations[index].category == "gradients"}
    return [index for index in sums if _place_and_size(allocations[index]) in kept]  # or added to an earlier pass's


def _place_and_size(allocation: Allocation) -> tuple[records.Site, int]:
    return allocation.site, allocation.size_bytes


def _is_shard(allocation: Allocation) -> bool:
    """Whether a rank has only its share of this from the start. A backward pass makes its gradients whole."""
    if allocation.category == "gradients":
        return allocation.site.phase != "backward"
    return allocation.category in ("parameters", "optimizer_state") or allocation.site.phase == "optimizer"
