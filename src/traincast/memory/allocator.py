"""A model of torch's CUDA caching allocator, which tests hold byte-equal to the real one.

The allocator takes segments from the driver and cuts blocks out of them, best fit first. Freed blocks merge with
free neighbours and stay cached. When the driver says no, wholly free segments are given back and it asks again.
With expandable segments, a pool is one long range of addresses whose pages are mapped and unmapped as needed.
"""

import bisect
import collections
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from traincast.units import MIB

_SMALLEST_BLOCK = 512
_LARGEST_SMALL_REQUEST = MIB
_SMALL_SEGMENT = 2 * MIB
_SMALLEST_OWN_SEGMENT = 10 * MIB
_SEGMENT_ROUNDING = 2 * MIB


@dataclass(frozen=True)
class Settings:
    """What PYTORCH_CUDA_ALLOC_CONF changes."""

    expandable: bool = False
    max_split_bytes: int = sys.maxsize
    max_rounding_bytes: int = 20 * MIB
    large_segment_bytes: int = 20 * MIB
    divisions: tuple[int, ...] = ()  # of each power of two, from 1 MiB up

    @classmethod
    def from_torch(cls, reported: Mapping[str, Any]) -> "Settings":
        def mebibytes(option: str, default_bytes: int) -> int:
            found = re.search(rf"{option}\s*:\s*(\d+)", reported.get("PYTORCH_CUDA_ALLOC_CONF", ""))
            return int(found[1]) * MIB if found else default_bytes

        large_segment_bytes = mebibytes("large_segment_size_mb", cls.large_segment_bytes)
        max_split_bytes = reported.get("max_split_size", -1)
        divisions = sorted(reported.get("roundup_power2_divisions", {}).items(), key=lambda item: int(item[0]))
        return cls(
            expandable=bool(reported.get("expandable_segments")),
            max_split_bytes=max_split_bytes if max_split_bytes > 0 else sys.maxsize,
            max_rounding_bytes=mebibytes("max_non_split_rounding_mb", large_segment_bytes),
            large_segment_bytes=large_segment_bytes,
            divisions=tuple(count for _, count in divisions) if any(count for _, count in divisions) else (),
        )

    def rounded(self, size_bytes: int) -> int:
        if self.divisions:
            power = size_bytes.bit_length() - 1
            count = self.divisions[min(max(power - 20, 0), len(self.divisions) - 1)]
            if count > 1 and size_bytes > _SMALLEST_BLOCK * count:
                return _round_up(size_bytes, (1 << power) // count)
        return _round_up(size_bytes, _SMALLEST_BLOCK)


def _round_up(size_bytes: int, unit_bytes: int) -> int:
    return -(-size_bytes // unit_bytes) * unit_bytes


class Block:
    __slots__ = ("address", "after", "before", "in_use", "mapped", "origin", "pool", "size")

    def __init__(self, pool: "_Pool", address: int, size: int, origin: int | None, mapped: bool = True) -> None:
        self.pool, self.address, self.size, self.mapped = pool, address, size, mapped
        self.origin = origin  # where its expandable segment starts; None in an ordinary one
        self.in_use = False
        self.before: Block | None = None
        self.after: Block | None = None

    def split(self, size: int) -> "Block":
        """Keep the first `size` bytes and return the rest."""
        rest = Block(self.pool, self.address + size, self.size - size, self.origin, self.mapped)
        rest.before, rest.after = self, self.after
        if self.after:
            self.after.before = rest
        self.after, self.size = rest, size
        return rest


class _Pool:
    """The idle blocks of one stream and size class."""

    def __init__(self) -> None:
        self.free: list[tuple[int, int, Block]] = []  # by size, then address
        self.unmapped: dict[int, Block] = {}

    def add(self, block: Block) -> None:
        if block.mapped:
            bisect.insort(self.free, (block.size, block.address, block))
        else:
            self.unmapped[block.address] = block

    def remove(self, block: Block) -> None:
        if block.mapped:
            del self.free[bisect.bisect_left(self.free, (block.size, block.address))]
        else:
            del self.unmapped[block.address]

    def add_merged(self, block: Block) -> Block:
        if (before := block.before) and not before.in_use and before.mapped == block.mapped:
            self.remove(before)
            block.address, block.size, block.before = before.address, before.size + block.size, before.before
            if block.before:
                block.before.after = block
        if (after := block.after) and not after.in_use and after.mapped == block.mapped:
            self.remove(after)
            block.size, block.after = block.size + after.size, after.after
            if block.after:
                block.after.before = block
        self.add(block)
        return block


class Allocator:
    def __init__(self, limit_bytes: int, card_bytes: int) -> None:
        self.settings = Settings()
        self.reserved_bytes = self.peak_reserved_bytes = 0
        self.refused_bytes = sys.maxsize  # the least that it asked to hold, and was refused
        self._limit_bytes = limit_bytes
        self._expandable_bytes = card_bytes + card_bytes // 8
        self._pools: dict[tuple[int, bool], _Pool] = collections.defaultdict(_Pool)
        self._next_address = 0

    def allocate(self, requested_bytes: int, stream: int) -> Block | None:
        """Returns a block, or None where torch would raise its out-of-memory error."""
        size = self.settings.rounded(requested_bytes)
        small = size <= _LARGEST_SMALL_REQUEST
        pool = self._pools[stream, small]
        block = self._cached(pool, size) or self._grow(pool, size)
        if block is None and self._release_oversize(pool, size):
            block = self._grow(pool, size)
        if block is None:
            self.empty_cache()
            block = self._grow(pool, size)
        if block is None:
            return None
        spare = block.size - size
        if small or self.settings.expandable:
            worth_splitting = spare >= _SMALLEST_BLOCK
        else:
            worth_splitting = size < self.settings.max_split_bytes and spare > _LARGEST_SMALL_REQUEST
        if worth_splitting:
            pool.add(block.split(size))
        block.in_use = True
        return block

    def free(self, block: Block) -> None:
        block.in_use = False
        block.pool.add_merged(block)

    def empty_cache(self) -> None:
        for (_, small), pool in self._pools.items():
            for _, _, block in list(pool.free):
                if block.origin is not None:
                    self._unmap(block, block.origin, self._page_bytes(small))
                elif not block.before and not block.after:
                    self._release(block)

    def _cached(self, pool: _Pool, size: int) -> Block | None:
        free, settings = pool.free, self.settings
        index = bisect.bisect_left(free, (size,))
        if settings.expandable:
            # A block that could grow counts as that much larger.
            while index + 1 < len(free) and free[index][2].origin is not None:
                if _reach(free[index + 1][2]) >= _reach(free[index][2]):
                    break
                index += 1
        else:
            while index < len(free) and free[index][2].origin is not None:
                index += 1
        if index == len(free):
            return None
        too_large = settings.max_split_bytes if size < settings.max_split_bytes else size + settings.max_rounding_bytes
        return free.pop(index)[2] if free[index][0] < too_large else None

    def _reserve(self, size: int) -> bool:
        if self.reserved_bytes + size > self._limit_bytes:
            self.refused_bytes = min(self.refused_bytes, self.reserved_bytes + size)
            return False
        self.reserved_bytes += size
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.reserved_bytes)
        return True

    def _addresses(self, size: int) -> int:
        self._next_address += size
        return self._next_address - size

    def _page_bytes(self, small: bool) -> int:
        return _SMALL_SEGMENT if small else self.settings.large_segment_bytes

    def _grow(self, pool: _Pool, size: int) -> Block | None:
        shared_bytes = self._page_bytes(size <= _LARGEST_SMALL_REQUEST)
        if self.settings.expandable:
            return self._expand(pool, size, shared_bytes)
        segment_bytes = shared_bytes if size < _SMALLEST_OWN_SEGMENT else _round_up(size, _SEGMENT_ROUNDING)
        return (
            Block(pool, self._addresses(segment_bytes), segment_bytes, None) if self._reserve(segment_bytes) else None
        )

    def _release(self, block: Block) -> None:
        block.pool.remove(block)
        self.reserved_bytes -= block.size

    def _release_oversize(self, pool: _Pool, size: int) -> bool:
        """Gives back as few unsplit oversize blocks as it takes, as torch does first under max_split_size_mb."""
        wanted = max(size, self.settings.max_split_bytes)
        giants = [b for _, _, b in pool.free if b.size >= self.settings.max_split_bytes and b.origin is None]
        released = 0
        for block in [block for block in giants if block.size >= wanted][:1] or reversed(giants):
            self._release(block)
            released += block.size
            if released >= wanted:
                return True
        return False

    def _expand(self, pool: _Pool, size: int, page_bytes: int) -> Block | None:
        block: Block | None = self._room_to_expand(pool, size, page_bytes)
        if block and not block.mapped:
            block = self._map(block, size, page_bytes)
        while block and block.size < size:
            block = block.after and self._map(block.after, size - block.size, page_bytes)
        if block:
            pool.remove(block)
        return block

    def _room_to_expand(self, pool: _Pool, size: int, page_bytes: int) -> Block:
        """The first block of the lowest run of idle blocks, mapped or not, that is long enough."""
        for _, gap in sorted(pool.unmapped.items()):
            start = gap.before if gap.before and not gap.before.in_use else gap
            block: Block | None = start
            room = 0
            while block and not block.in_use and room < size:
                room, block = room + block.size, block.after
            if room >= size:
                return start
        range_bytes = _round_up(max(self._expandable_bytes, size), page_bytes)
        origin = self._addresses(range_bytes)
        pool.add(segment := Block(pool, origin, range_bytes, origin, mapped=False))
        return segment

    def _map(self, gap: Block, size: int, page_bytes: int) -> Block | None:
        size = min(gap.size, _round_up(size, page_bytes))
        if not self._reserve(size):
            return None
        gap.pool.remove(gap)
        if size < gap.size:
            gap.pool.add(gap.split(size))
        gap.mapped = True
        return gap.pool.add_merged(gap)

    def _unmap(self, block: Block, origin: int, page_bytes: int) -> None:
        start = origin + _round_up(block.address - origin, page_bytes)
        end = origin + (block.address + block.size - origin) // page_bytes * page_bytes
        if end <= start:
            return
        pool = block.pool
        pool.remove(block)
        if start > block.address:
            head, block = block, block.split(start - block.address)
            pool.add(head)
        if end < block.address + block.size:
            pool.add(block.split(end - start))
        block.mapped = False
        self.reserved_bytes -= end - start
        block = pool.add_merged(block)
        if not block.before and not block.after:
            pool.remove(block)


def _reach(block: Block) -> int:
    return block.size + (block.after.size if block.after and not block.after.mapped else 0)
