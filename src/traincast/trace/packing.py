"""A run and its twin as tables, in which each distinct record stands once, with no address and no layer's number."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from traincast.trace import records
from traincast.trace.columns import Column
from traincast.trace.packed import ALLOC, KINDS, OP, OTHER, TAG
from traincast.trace.records import Record
from traincast.trace.twins import Allocation, Event, Operator, Other, Place, Release

T = TypeVar("T", bound=Hashable)

LAYER_MARK = "\0"  # stands for the layer's number in a module's name

_LAYER = re.compile(r"(?<=\.)(0|[1-9][0-9]{0,5})(?=\.|$)")
_BLANK = b"\0"  # which JSON never has
_encode = msgspec.json.Encoder().encode


class Numbers(msgspec.Struct, frozen=True, array_like=True):
    """Whole numbers from 0, in as few bytes as hold the largest. Reading them takes no decoding."""

    dtype: str
    data: bytes

    @classmethod
    def of(cls, values: Sequence[int]) -> "Numbers":
        dtype = np.min_scalar_type(max(values, default=0)).newbyteorder("<")
        return cls(dtype.str, np.array(values, dtype).tobytes())

    def narrow(self) -> Column:
        return np.frombuffer(self.data, self.dtype)

    def column(self) -> Column:
        return self.narrow().astype(np.int64)


class Packing(msgspec.Struct, frozen=True, kw_only=True):
    # Each event's kind, its line in the table for that kind, and its layer. A release has no line, and in place of a
    # layer, how many allocations ago its tensor was made.
    events: list[Numbers]
    operators: list[Numbers]  # call, place, kernel launches, whether replayed
    allocations: list[Numbers]  # pair of sizes, device, stream, place, category, whether optional
    tags: list[tuple[int, str]]  # category, module
    # All other records, as JSON. Those that differ in the twin have a %d for each number that does.
    line_grows: list[bool]
    fixed_lines: bytes
    growing_lines: bytes
    growing_numbers: Numbers  # the pair for each %d
    # What the tables refer to, by position.
    pairs: list[tuple[int, int]]  # a number, and the twin's
    devices: list[int]
    streams: list[int]
    places: list[Place]
    categories: list[str]

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Packing":
        return _Packer().packing(events)


class _Positions(dict[T, int]):
    """Numbers its keys as they are first asked for."""

    def __missing__(self, key: T) -> int:
        return self.setdefault(key, len(self))


class _Packer:
    def __init__(self) -> None:
        self._operators, self._allocations = _Positions[tuple[int, ...]](), _Positions[tuple[int, ...]]()
        self._tags, self._pairs = _Positions[tuple[int, str]](), _Positions[tuple[int, int]]()
        self._devices, self._streams = _Positions[int](), _Positions[int]()
        self._places, self._categories = _Positions[Place](), _Positions[str]()
        self._others = _Positions[tuple[bytes, tuple[int, ...]]]()  # a line with blanks, and the pair for each
        self._calls: dict[tuple[int, int], int] = {}
        self._split: dict[Place, tuple[int, int]] = {}

    def packing(self, events: Iterable[Event]) -> Packing:
        entries = list(self._entries(events))
        growing = b"\n".join(line for line, pairs in self._others if pairs)
        return Packing(
            events=_columns(entries, 3),
            operators=_columns(list(self._operators), 4),
            allocations=_columns(list(self._allocations), 6),
            tags=list(self._tags),
            line_grows=[bool(pairs) for _, pairs in self._others],
            fixed_lines=b"\n".join(line for line, pairs in self._others if not pairs),
            growing_lines=growing.replace(b"%", b"%%").replace(_BLANK, b"%d"),
            growing_numbers=Numbers.of([pair for _, pairs in self._others for pair in pairs]),
            pairs=list(self._pairs),
            devices=list(self._devices),
            streams=list(self._streams),
            places=list(self._places),
            categories=list(self._categories),
        )

    def _entries(self, events: Iterable[Event]) -> Iterator[tuple[int, int, int]]:
        made: dict[Allocation, int] = {}
        for event in events:
            match event:
                case Release(kind, allocation):
                    yield KINDS[kind], 0, len(made) - 1 - made[allocation]
                case Operator(record, call, twin_call, place):
                    site, layer = self._place(place)
                    line = (self._call(call, twin_call), site, record.kernel_launches, record.replayed)
                    yield OP, self._operators[line], layer
                case Allocation(record, twin_bytes, place, tag):
                    made[event], (site, layer) = len(made), self._place(place)
                    sizes, category = self._pairs[record.size_bytes, twin_bytes], self._categories[record.category]
                    where = self._devices[record.device], self._streams[record.stream], site
                    yield ALLOC, self._allocations[(sizes, *where, category, record.optional)], layer
                    if tag:
                        module, layer = _without_layer(tag[1])
                        yield TAG, self._tags[self._categories[tag[0]], module], layer
                case Other(record, twin):
                    yield OTHER, self._other(record, twin), 0

    def _other(self, record: Record, twin: Record) -> int:
        pairs: list[int] = []

        def blanked(own: Any, other: Any) -> Any:
            if own == other or (kind := type(own)) is not type(other):
                return own
            if kind is int:
                pairs.append(self._pairs[own, other])
                return msgspec.Raw(_BLANK)
            if kind in (list, tuple) and len(own) == len(other):
                return list(map(blanked, own, other))
            if kind is dict:
                return {key: blanked(value, other.get(key)) for key, value in own.items()}
            return own

        line = _encode(type(record)(*map(blanked, astuple(record), astuple(twin))))
        return self._others[line, tuple(pairs)]

    def _call(self, call: records.Call, twin: records.Call) -> int:
        if (key := (id(call), id(twin))) not in self._calls:
            number = self._calls[key] = len(self._calls)
            self._other(replace(call, number=number), replace(twin, number=number))
        return self._calls[key]

    def _place(self, place: Place) -> tuple[int, int]:
        if place not in self._split:
            module, layer = _without_layer(place.module)
            self._split[place] = self._places[place._replace(module=module)], layer
        return self._split[place]


def _columns(rows: Sequence[Sequence[int]], count: int) -> list[Numbers]:
    return [Numbers.of([int(row[position]) for row in rows]) for position in range(count)]


def _without_layer(module: str) -> tuple[str, int]:
    found = _LAYER.search(module)
    return (f"{module[: found.start()]}{LAYER_MARK}{module[found.end() :]}", int(found[0])) if found else (module, 0)
