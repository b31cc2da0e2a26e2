"""A run in a form that packs well, and gives the records of any batch and length.

Each whole number in which the run differs from its twin (a size, a shape, a stride) is taken to be linear in one
product of the batch and the length: the one that grew by the nearest factor.
"""

import functools
import itertools
import math
import operator
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from traincast.trace import columns, records
from traincast.trace.columns import Column, Labels
from traincast.trace.packed import ALLOC, FREE, KINDS, OP, OTHER, REUSABLE, TAG, Operators, PackedProcess, Tensors
from traincast.trace.records import Record
from traincast.trace.twins import Allocation, Event, Operator, Other, Place, Release

EXTRAPOLATED = records.Note("batch-extrapolated", "")

_POWERS = ((1, 0), (0, 1), (1, 1), (0, 2), (1, 2))  # of the batch and of the length
_LAYER = re.compile(r"(?<=\.)(0|[1-9][0-9]{0,5})(?=\.|$)")
_encode = msgspec.json.Encoder().encode
_decode_lines = msgspec.json.Decoder(Record).decode_lines


class Shape(NamedTuple):
    batch: int
    length: int = 1


class ScalableRun(msgspec.Struct, frozen=True, dict=True):
    """Each distinct record stands once, with no address and no layer's number."""

    shape: Shape
    twin_shape: Shape
    places: list[Place]  # with a NUL for the layer's number
    lines: list[tuple[bytes, bytes]]  # a record and its twin, as JSON. The twin is empty if it is the same
    order: list[int]  # the line of each event
    numbers: list[int]  # each event's layer or, for a release, how many allocations ago its tensor was made

    @classmethod
    def of(cls, events: Iterable[Event], shape: Shape, twin_shape: Shape) -> "ScalableRun":
        packer = _Packer()
        order, numbers = zip(*packer.entries(events), strict=True)
        return cls(shape, twin_shape, list(packer.places), packer.lines, list(order), list(numbers))

    def at(self, shape: Shape, extra_steps: int = 0) -> PackedProcess:
        """The run at this shape, with its last step repeated."""
        return self.unpacked(extra_steps).at(shape)

    def with_workspaces(self, shape: Shape, extra_steps: int, own_bytes: int, wanted_bytes: int) -> PackedProcess:
        """The same as on a card whose libraries' fixed workspaces have another size. That is extrapolated."""
        process = self.at(shape, extra_steps)
        tensors, is_fixed = process.tensors, self.unpacked(extra_steps).is_fixed
        are_wanted = is_fixed & tensors.recorded_categories.are("workspaces") & (tensors.sizes_bytes == own_bytes)
        tensors = tensors._replace(sizes_bytes=np.where(are_wanted, wanted_bytes, tensors.sizes_bytes))
        return process.with_memory(process.kinds, process.rows, tensors, [EXTRAPOLATED])

    def unpacked(self, extra_steps: int, *, with_layers: bool = True) -> "UnpackedRun":
        """Without layers, each may be named as the first. That is quicker, and changes no total of memory or time."""
        key = (extra_steps, with_layers or (extra_steps, True) in self._unpacked)
        if key not in self._unpacked:
            self._unpacked[key] = UnpackedRun(self, *key)
        return self._unpacked[key]

    @functools.cached_property
    def _unpacked(self) -> dict[tuple[int, bool], "UnpackedRun"]:
        return {}


class UnpackedRun:
    """What a run's processes share at every shape: all but the sizes of its tensors and the shapes in its calls."""

    def __init__(self, run: ScalableRun, extra_steps: int, with_layers: bool) -> None:
        self._shapes, self._places = (run.shape, run.twin_shape), run.places
        self._made: dict[Shape, PackedProcess] = {}
        self._lines: list[Any] = _decode_lines(b"\n".join([line for line, _ in run.lines]))
        twins = {index: twin for index, (_, twin) in enumerate(run.lines) if twin}
        self._twins: dict[int, Any] = dict(zip(twins, _decode_lines(b"\n".join(twins.values())), strict=True))
        self._line_kinds = np.fromiter(map(KINDS.get, map(type, self._lines), itertools.repeat(OTHER)), np.int8)
        order, numbers = self._entries(run, extra_steps)
        self._kinds = kinds = self._line_kinds[order]
        # Each event's line, counted among the lines of its kind.
        ranks = np.zeros(len(self._lines), np.int64)
        for kind in (OTHER, OP, ALLOC, TAG):
            of_kind = np.flatnonzero(self._line_kinds == kind)
            ranks[of_kind] = np.arange(len(of_kind))
        lines = ranks[order]
        ops, allocs, tags = (np.flatnonzero(kinds == kind) for kind in (OP, ALLOC, TAG))
        self._rows = (kinds == ALLOC).astype(np.int64).cumsum() - 1  # the latest tensor
        self._rows -= numbers * ((kinds == FREE) | (kinds == REUSABLE))
        self._rows[kinds == OTHER] = lines[kinds == OTHER]
        layers = numbers if with_layers else np.broadcast_to(0, len(numbers))

        op_lines, alloc_lines, tag_lines = (self._lines_of(kind) for kind in (OP, ALLOC, TAG))
        op_rows, op_layers, self._rows[ops] = _distinct_pairs(lines[ops], layers[ops])
        rows = lines[allocs]
        places = [_column(some, "site") for some in (op_lines, alloc_lines)]
        sites = self._sites(np.r_[places[0][op_rows], places[1][rows]], np.r_[op_layers, layers[allocs]])
        op_sites, tensor_sites = sites[np.arange(len(op_rows))], sites[len(op_rows) + np.arange(len(rows))]
        calls, launches, replayed = (
            _column(op_lines, name)[op_rows] for name in ("call", "kernel_launches", "replayed")
        )
        fields = (calls, _column(sites.names, "number")[op_sites.codes], launches, replayed.astype(bool))
        distinct = map(records.Op, *(column.tolist() for column in fields))
        self._operators = Operators(
            np.fromiter(distinct, object, len(calls)), calls, {site.number: site for site in sites.names}
        )

        tag_rows, tag_layers, tag_codes = _distinct_pairs(lines[tags], layers[tags])
        tagged_modules = [
            tag_lines[row].module.replace("\0", str(layer))
            for row, layer in zip(tag_rows.tolist(), tag_layers.tolist(), strict=True)
        ]
        modules = Labels.of([site.module for site in sites.names] + tagged_modules)
        categories = Labels.of([each.category for each in alloc_lines + tag_lines])
        module_rows, category_rows = tensor_sites.codes.copy(), rows.copy()
        module_rows[self._rows[tags]] = len(sites.names) + tag_codes
        category_rows[self._rows[tags]] = len(alloc_lines) + lines[tags]
        self._sizes = Labels.of([(own.size_bytes, twin.size_bytes) for own, twin in self._with_twins(ALLOC)])[rows]
        self.is_fixed = np.array([own == twin for own, twin in self._sizes.names], bool)[self._sizes.codes]
        self._tensors = Tensors(
            sizes_bytes=columns.sizes([]),
            devices=Labels.of([each.device for each in alloc_lines])[rows],
            streams=Labels.of([each.stream for each in alloc_lines])[rows],
            optional=_column(alloc_lines, "optional")[rows],
            sites=tensor_sites,
            recorded_categories=categories[rows],
            recorded_modules=modules[tensor_sites.codes],
            categories=categories[category_rows],
            modules=modules[module_rows],
        )
        self._others = self._with_twins(OTHER)

    def at(self, shape: Shape) -> PackedProcess:
        if shape not in self._made:
            scale = _Scale(*self._shapes, shape)
            tensors = self._tensors._replace(sizes_bytes=self.sizes_at(shape))
            others = [scale.record(own, twin) for own, twin in self._others]
            calls = {each.number: each for each in others if type(each) is records.Call}
            notes = [] if shape == self._shapes[0] else [EXTRAPOLATED]
            self._made[shape] = PackedProcess(self._kinds, self._rows, tensors, self._operators, others, calls, notes)
        return self._made[shape]

    def sizes_at(self, shape: Shape) -> Column:
        """The bytes of each allocation that `at` would give."""
        scale = _Scale(*self._shapes, shape)
        return columns.sizes(columns.sizes([scale(own, twin) for own, twin in self._sizes.names])[self._sizes.codes])

    def _entries(self, run: ScalableRun, extra_steps: int) -> tuple[Column, Column]:
        order, numbers = columns.numbers(run.order), columns.numbers(run.numbers)
        if not extra_steps:
            return order, numbers
        is_update = np.array([type(each) is records.Update for each in self._lines])
        start = np.flatnonzero(is_update[order])[-2] + 1
        return np.r_[order, np.tile(order[start:], extra_steps)], np.r_[numbers, np.tile(numbers[start:], extra_steps)]

    def _lines_of(self, kind: int) -> list[Any]:
        return list(itertools.compress(self._lines, (self._line_kinds == kind).tolist()))

    def _with_twins(self, kind: int) -> list[tuple[Any, Any]]:
        indices, own = np.flatnonzero(self._line_kinds == kind).tolist(), self._lines_of(kind)
        return list(zip(own, map(self._twins.get, indices, own), strict=True))

    def _sites(self, places: Column, layers: Column) -> Labels[records.Site]:
        layers, places, codes = _distinct_pairs(layers, places)
        sites = []
        for layer, place in zip(layers.tolist(), places.tolist(), strict=True):
            phase, module, line = self._places[place]
            number = layer * len(self._places) + place
            sites.append(records.Site(number, phase, module.replace("\0", str(layer)), line, ""))
        return Labels(sites, codes)


def _column(some: Iterable[Record], field: str) -> Column:
    return columns.numbers(map(operator.attrgetter(field), some))


def _distinct_pairs(firsts: Column, seconds: Column) -> tuple[Column, Column, Column]:
    """The two halves of each distinct pair, in order, and which of those each given pair is."""
    (firsts, first_codes), (seconds, second_codes) = _distinct(firsts), _distinct(seconds)
    base = max(1, len(seconds))
    pairs, codes = _distinct(first_codes * base + second_codes)
    return firsts[pairs // base], seconds[pairs % base], codes


def _distinct(numbers: Column) -> tuple[Column, Column]:
    """As `np.unique` with its inverse, for numbers that are small enough to need no sorting."""
    is_present = np.zeros(numbers.max(initial=0) + 1, bool)
    is_present[numbers] = True
    distinct, codes = np.flatnonzero(is_present), np.empty(len(is_present), np.int64)
    codes[distinct] = np.arange(len(distinct))
    return distinct, codes[numbers]


class _Scale:
    def __init__(self, own: Shape, twin: Shape, wanted: Shape) -> None:
        # For each product: how much it grew from the run to its twin, and what share of that is wanted.
        self._growths: dict[float, float] = {}
        for powers in _POWERS:
            at_own, at_twin, at_wanted = (math.prod(map(pow, each, powers)) for each in (own, twin, wanted))
            if at_own != at_twin:
                self._growths.setdefault(math.log(at_twin / at_own), (at_wanted - at_own) / (at_twin - at_own))
        self._is_own = wanted == own
        self._numbers: dict[tuple[int, int], int] = {}

    def record(self, one: Record, other: Record) -> Record:
        if one is other or self._is_own:
            return one
        return type(one)(*map(self, astuple(one), astuple(other)))

    def __call__(self, one: Any, other: Any) -> Any:
        if one == other or (kind := type(one)) is not type(other):
            return one
        if kind is int:
            return self._numbers.get((one, other)) or self._number(one, other)
        if kind in (list, tuple) and len(one) == len(other):
            return kind(map(self, one, other))
        if kind is dict:
            return {key: self(value, other.get(key)) for key, value in one.items()}
        return one

    def _number(self, one: int, other: int) -> int:
        growth = math.log(other / one) if one * other > 0 else 0
        value = round(one + (other - one) * self._growths[min(self._growths, key=lambda each: abs(each - growth))])
        return self._numbers.setdefault((one, other), max(1, value) if one > 0 else value)


class _Packer:
    def __init__(self) -> None:
        self.places: dict[Place, int] = {}
        self.lines: list[tuple[bytes, bytes]] = []
        self._indices: dict[Hashable, int] = {}
        self._calls: dict[tuple[int, int], int] = {}
        self._split: dict[Place, tuple[int, int]] = {}

    def entries(self, events: Iterable[Event]) -> Iterator[tuple[int, int]]:
        """The line and the number of each event."""
        made: dict[Allocation, int] = {}
        for event in events:
            match event:
                case Release(kind, allocation):
                    yield self._line(kind, kind(0)), len(made) - 1 - made[allocation]
                case Operator(record, call, twin_call, place):
                    site, layer = self._place(place)
                    record = replace(record, call=self._call(call, twin_call), site=site)
                    yield self._line(record, record), layer
                case Allocation(record, twin_bytes, place, tag):
                    made[event], (site, layer) = len(made), self._place(place)
                    record = replace(record, address=0, site=site)
                    yield self._line((record, twin_bytes), record, replace(record, size_bytes=twin_bytes)), layer
                    if tag:
                        module, layer = _without_layer(tag[1])
                        yield self._line((tag[0], module), records.Tag(tag[0], module, [])), layer
                case Other(record, twin):
                    yield self._line(_encode([record, twin]), record, twin), 0

    def _line(self, key: Hashable, record: Record, twin: Record | None = None) -> int:
        if key not in self._indices:
            self._indices[key] = len(self.lines)
            self.lines.append((_encode(record), b"" if twin in (None, record) else _encode(twin)))
        return self._indices[key]

    def _call(self, call: records.Call, twin: records.Call) -> int:
        if (key := (id(call), id(twin))) not in self._calls:
            number = self._calls[key] = len(self._calls)
            self._line(number, replace(call, number=number), replace(twin, number=number))
        return self._calls[key]

    def _place(self, place: Place) -> tuple[int, int]:
        if place not in self._split:
            module, layer = _without_layer(place.module)
            self._split[place] = self.places.setdefault(place._replace(module=module), len(self.places)), layer
        return self._split[place]


def _without_layer(module: str) -> tuple[str, int]:
    found = _LAYER.search(module)
    return (f"{module[: found.start()]}\0{module[found.end() :]}", int(found[0])) if found else (module, 0)
