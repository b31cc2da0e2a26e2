"""Predicts the timeline at a batch that was not run, from two that were."""

import numpy as np

from traincast.memory.timeline import MemoryTimeline
from traincast.trace import columns
from traincast.trace.columns import Column, Labels

_MAX_INT64_BYTES = 1 << 62


class BatchModel:
    """Predicts the timeline at any batch from runs at two.

    Each allocation is matched with its twin in the other run, and its size is taken to be linear in the batch.
    """

    def __init__(self, base: MemoryTimeline, base_batch: int, other: MemoryTimeline, other_batch: int) -> None:
        self._base, self._base_batch = base, base_batch
        count = len(base.born)
        places = _places(base, other)
        born = np.r_[base.born, other.born]
        in_pass = places * (born.max(initial=0) + 1) + born
        turns = np.r_[_turns(in_pass[:count]), _turns(in_pass[count:])]
        twin_bytes = base.sizes_bytes
        # A run may have been watched for more passes than its twin, whose last then stand in.
        for group in (places, in_pass):
            keys = group * (turns.max(initial=0) + 1) + turns
            twin_bytes = _looked_up(keys[:count], keys[count:], other.sizes_bytes, twin_bytes)
        slopes = (twin_bytes - base.sizes_bytes) / (other_batch - base_batch)
        self._bytes_per_sample = np.maximum(0, slopes.astype(float))

    @property
    def grows(self) -> bool:
        return bool(self._bytes_per_sample.any())

    def at(self, batch: int) -> MemoryTimeline:
        sizes_bytes = self._base.sizes_bytes.astype(float) + self._bytes_per_sample * (batch - self._base_batch)
        sizes_bytes = np.maximum(1, np.rint(sizes_bytes))
        is_small = sizes_bytes.max(initial=0) < _MAX_INT64_BYTES
        return self._base.resized(columns.sizes(sizes_bytes if is_small else list(map(int, sizes_bytes))))


def _places(base: MemoryTimeline, other: MemoryTimeline) -> Column:
    """For the allocations of one run and then the other, a number that those of one line and category share."""
    share_sites = base.sites.names is other.sites.names
    sites = base.sites.names if share_sites else [*base.sites.names, *other.sites.names]
    lines = Labels.of([(site.phase, site.module, site.line) for site in sites])
    line_codes = lines.codes[np.r_[base.sites.codes, other.sites.codes + len(sites) - len(other.sites.names)]]
    categories = Labels.of([*base.categories.names, *other.categories.names])
    category_codes = categories.codes[np.r_[base.categories.codes, other.categories.codes + len(base.categories.names)]]
    places: Column = line_codes * len(categories.names) + category_codes
    return places


def _turns(keys: Column) -> Column:
    """How often each key has come before."""
    order = np.argsort(keys, kind="stable")
    turns, in_order = np.empty_like(order), keys[order]
    turns[order] = np.arange(len(keys)) - np.searchsorted(in_order, in_order)
    return turns


def _looked_up(wanted: Column, keys: Column, values: Column, defaults: Column) -> Column:
    """The value of the last key that equals each wanted one."""
    if not len(keys):
        return defaults
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted, side="right") - 1]
    return np.where(keys[found] == wanted, values[found], defaults)
