"""Where the memory is at the peak: by category, by module and by source line."""

import collections

import msgspec
import numpy as np

from traincast.memory.layers import summed_names
from traincast.memory.replay import Replay, block_bytes_in
from traincast.memory.timeline import ALLOCATE, FREE, NEVER_FREED, MemoryTimeline
from traincast.results.fit import Holder
from traincast.trace.columns import Column, Labels

CATEGORIES = ("parameters", "gradients", "optimizer_state", "activations", "inputs", "workspaces")
MAX_HOLDERS = 8


class Breakdown(msgspec.Struct, frozen=True):
    phase: str
    category_bytes: dict[str, int]
    modules: tuple[Holder, ...]
    lines: tuple[Holder, ...]


def live_at_peak(timeline: MemoryTimeline, replay: Replay) -> tuple[Column, Column]:
    """The indices of the allocations that are live at the replay's peak, oldest first, and what each really got."""
    block_bytes = block_bytes_in(timeline, replay)
    kinds, indices = timeline.kinds[: replay.peak_event + 1], timeline.indices[: replay.peak_event + 1]
    is_live = np.zeros(len(block_bytes), bool)
    is_live[indices[kinds == ALLOCATE]] = True
    is_live[indices[kinds == FREE]] = False
    live = np.flatnonzero(is_live & (block_bytes > 0))
    return live, block_bytes[live]


def categories_of(timeline: MemoryTimeline) -> Labels[str]:
    """The category under which each allocation is shown.

    A kept copy of a weight, such as an EMA in a plain list, counts as a parameter. It is made outside the model and
    before training, and is as large as a weight.
    """
    categories, sizes_bytes = timeline.categories, timeline.sizes_bytes
    kept = np.flatnonzero(categories.are("activations") & (timeline.born == 0) & (timeline.passes_lived == NEVER_FREED))
    weight_sizes = set(sizes_bytes[categories.are("parameters")].tolist())
    both = zip(timeline.sites[kept].tolist(), sizes_bytes[kept].tolist(), strict=True)
    are_copies = np.array([site.phase == "other" and size_bytes in weight_sizes for site, size_bytes in both], bool)
    return categories.replaced(kept[are_copies], "parameters")


def category_bytes_at_peak(timeline: MemoryTimeline, replay: Replay) -> dict[str, int]:
    live, block_bytes = live_at_peak(timeline, replay)
    return dict.fromkeys(CATEGORIES, 0) | _sums(categories_of(timeline)[live], block_bytes)


def at_peak(timeline: MemoryTimeline, replay: Replay) -> Breakdown:
    """Sums the blocks that are live at the replay's peak."""
    live, block_bytes = live_at_peak(timeline, replay)
    categories, sites, names = categories_of(timeline)[live], timeline.sites[live], summed_names(timeline)
    modules: collections.Counter[str] = collections.Counter()
    for module, size_bytes in _sums(timeline.modules[live], block_bytes).items():
        modules[names[module]] += size_bytes
    lines: collections.Counter[str] = collections.Counter()
    passing = categories.are("activations") | categories.are("inputs")
    for site, size_bytes in zip(sites[passing].tolist(), block_bytes[passing].tolist(), strict=True):
        lines[site.line] += size_bytes
    phase = sites.names[sites.codes[-1]].phase if len(live) else "other"
    category_bytes = dict.fromkeys(CATEGORIES, 0) | _sums(categories, block_bytes)
    return Breakdown(phase, category_bytes, _largest(modules), _largest(lines))


def _sums(labels: Labels[str], sizes_bytes: Column) -> dict[str, int]:
    """By label, in the order in which each first comes."""
    totals = np.zeros(len(labels.names), sizes_bytes.dtype)
    np.add.at(totals, labels.codes, sizes_bytes)
    return {labels.names[code]: int(totals[code]) for code in dict.fromkeys(labels.codes.tolist())}


def _largest(sizes: collections.Counter[str]) -> tuple[Holder, ...]:
    del sizes[""]
    return tuple(Holder(name, size_bytes) for name, size_bytes in sizes.most_common(MAX_HOLDERS))
