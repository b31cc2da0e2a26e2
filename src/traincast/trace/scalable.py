"""A run in a form that packs well, and gives the records of any batch and length.

Each whole number in which the run differs from its twin (a size, a shape, a stride) is taken to be linear in one
product of the batch and the length: the one that grew by the nearest factor.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from traincast.trace import columns, records
from traincast.trace.columns import Column, Labels
from traincast.trace.packed import ALLOC, FREE, OP, OTHER, REUSABLE, TAG, Operators, PackedProcess, Tensors
from traincast.trace.packing import LAYER_MARK, Packing
from traincast.trace.records import Record
from traincast.trace.twins import Event

EXTRAPOLATED = records.Note("batch-extrapolated", "")

_POWERS = ((1, 0), (0, 1), (1, 1), (0, 2), (1, 2))  # of the batch and of the length
_decode_lines = msgspec.json.Decoder(Record).decode_lines


class Shape(NamedTuple):
    batch: int
    length: int = 1


class ScalableRun(msgspec.Struct, frozen=True, dict=True):
    shape: Shape
    twin_shape: Shape
    packing: Packing

    @classmethod
    def of(cls, events: Iterable[Event], shape: Shape, twin_shape: Shape) -> "ScalableRun":
        return cls(shape, twin_shape, Packing.of(events))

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
        self._shapes, self._packing = (run.shape, run.twin_shape), run.packing
        self._made: dict[Shape, PackedProcess] = {}
        packing = run.packing
        self._fixed_records = _decode_lines(packing.fixed_lines)
        kinds, lines, numbers = self._events(extra_steps)
        ops, allocs, tags, others = (np.flatnonzero(kinds == kind) for kind in (OP, ALLOC, TAG, OTHER))
        self._kinds, self._rows = kinds, np.repeat(np.arange(-1, len(allocs)), np.diff(np.r_[0, allocs, len(kinds)]))
        self._rows -= numbers * ((kinds == FREE) | (kinds == REUSABLE))
        self._rows[others] = lines[others]
        layers = numbers if with_layers else np.broadcast_to(0, len(numbers))

        op_lines, op_layers, self._rows[ops] = _distinct_pairs(lines[ops], layers[ops])
        calls, op_places, launches, replayed = (each.column()[op_lines] for each in packing.operators)
        alloc_lines = lines[allocs].astype(np.int64)
        self._size_pairs, devices, streams, places, categories, optional = (
            each.column()[alloc_lines] for each in packing.allocations
        )
        sites = self._sites(np.r_[op_places, places], np.r_[op_layers, layers[allocs]])
        op_sites, tensor_sites = (Labels(sites.names, codes) for codes in np.split(sites.codes, [len(op_lines)]))
        self._operators = Operators(calls, op_sites, launches, replayed)

        tag_lines, tag_layers, tag_codes = _distinct_pairs(lines[tags], layers[tags])
        tagged = [packing.tags[line] for line in tag_lines.tolist()]
        tagged_modules = map(_in_layer, (module for _, module in tagged), tag_layers.tolist())
        modules = Labels.of([*(site.module for site in sites.names), *tagged_modules])
        module_rows, tagged_categories = tensor_sites.codes.copy(), categories.copy()
        module_rows[self._rows[tags]] = len(sites.names) + tag_codes
        tagged_categories[self._rows[tags]] = columns.numbers(category for category, _ in tagged)[tag_codes]
        self.is_fixed = np.array([own == twin for own, twin in packing.pairs], bool)[self._size_pairs]
        self._tensors = Tensors(
            sizes_bytes=columns.sizes([]),
            devices=Labels(packing.devices, devices),
            streams=Labels(packing.streams, streams),
            optional=optional,
            sites=tensor_sites,
            recorded_categories=Labels(packing.categories, categories),
            recorded_modules=modules[tensor_sites.codes],
            categories=Labels(packing.categories, tagged_categories),
            modules=modules[module_rows],
        )

    def at(self, shape: Shape) -> PackedProcess:
        if shape not in self._made:
            numbers = self._numbers_at(shape)
            tensors, others = self._tensors._replace(sizes_bytes=self._sizes(numbers)), self._others(numbers)
            calls = {each.number: each for each in others if type(each) is records.Call}
            notes = [] if shape == self._shapes[0] else [EXTRAPOLATED]
            self._made[shape] = PackedProcess(self._kinds, self._rows, tensors, self._operators, others, calls, notes)
        return self._made[shape]

    def sizes_at(self, shape: Shape) -> Column:
        """The bytes of each allocation that `at` would give."""
        return self._sizes(self._numbers_at(shape))

    def _sizes(self, numbers: list[int]) -> Column:
        return columns.sizes(columns.sizes(numbers)[self._size_pairs])

    def _numbers_at(self, shape: Shape) -> list[int]:
        """What each pair of numbers comes to."""
        # For each product: how much it grew from the run to its twin, and what share of that is wanted.
        shares: dict[float, float] = {}
        for powers in _POWERS:
            at_own, at_twin, at_wanted = (math.prod(map(pow, each, powers)) for each in (*self._shapes, shape))
            if at_own != at_twin:
                shares.setdefault(math.log(at_twin / at_own), (at_wanted - at_own) / (at_twin - at_own))

        def scaled(own: int, twin: int) -> int:
            growth = math.log(twin / own) if own * twin > 0 else 0
            value = round(own + (twin - own) * shares[min(shares, key=lambda each: abs(each - growth))])
            return max(1, value) if own > 0 else value

        return [own if own == twin else scaled(own, twin) for own, twin in self._packing.pairs]

    def _others(self, numbers: list[int]) -> list[Record]:
        packing = self._packing
        text = packing.growing_lines % tuple(map(numbers.__getitem__, packing.growing_numbers.column().tolist()))
        sources = iter(self._fixed_records), iter(_decode_lines(text))
        return [next(sources[grows]) for grows in packing.line_grows]

    def _events(self, extra_steps: int) -> list[Column]:
        kinds, lines, _ = found = [each.narrow() for each in self._packing.events]
        if not extra_steps:
            return found
        as_run = self._others([own for own, _ in self._packing.pairs])
        is_update = np.array([type(each) is records.Update for each in as_run])
        others = np.flatnonzero(kinds == OTHER)
        start = others[is_update[lines[others]]][-2] + 1
        return [np.r_[each, np.tile(each[start:], extra_steps)] for each in found]

    def _sites(self, places: Column, layers: Column) -> Labels[records.Site]:
        known = self._packing.places
        layers, places, codes = _distinct_pairs(layers, places)
        sites = []
        for layer, place in zip(layers.tolist(), places.tolist(), strict=True):
            phase, module, line = known[place]
            sites.append(records.Site(layer * len(known) + place, phase, _in_layer(module, layer), line, ""))
        return Labels(sites, codes)


def _in_layer(module: str, layer: int) -> str:
    return module.replace(LAYER_MARK, str(layer))


def _distinct_pairs(firsts: Column, seconds: Column) -> tuple[Column, Column, Column]:
    """The two halves of each distinct pair, in order, and which of those each given pair is."""
    (firsts, first_codes), (seconds, second_codes) = _distinct(firsts), _distinct(seconds)
    base = max(1, len(seconds))
    pairs, codes = _distinct(first_codes * base + second_codes)
    return firsts[pairs // base], seconds[pairs % base], codes


def _distinct(numbers: Column) -> tuple[Column, Column]:
    """As `np.unique` with its inverse, for numbers that are small enough to need no sorting."""
    numbers = numbers.astype(np.int64, copy=False)
    is_present = np.zeros(numbers.max(initial=0) + 1, bool)
    is_present[numbers] = True
    distinct, codes = np.flatnonzero(is_present), np.empty(len(is_present), np.int64)
    codes[distinct] = np.arange(len(distinct))
    return distinct, codes[numbers]
