"""Sizes the scratch memory of a sum over rows, such as a bias's gradient, for a given card.

torch shares such a sum among as many thread blocks as fill the card, and each has a buffer of its own. So the total
is not linear in the batch, and differs between cards of one generation. It can be twice the size of the summed tensor.
The rules are those of `setReduceConfig` in torch 2.14's ATen/native/cuda/Reduce.cuh.
"""

import math

import numpy as np

from traincast.hardware.card import Card
from traincast.trace import records
from traincast.trace.columns import Column, Labels, sizes
from traincast.trace.packed import ALLOC, FREE, OP, REUSABLE, PackedProcess, Tensors

_ELEMENT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
_ACCUMULATOR_BYTES = _COUNTER_BYTES = 4
_MAX_BLOCK_THREADS, _WARP_THREADS = 512, 32
_MIN_ROWS_PER_THREAD, _MAX_ROWS_PER_THREAD = 16, 256
_MAX_UNSPLIT_BYTES = 1 << 31  # torch sums a larger tensor in parts
# What happens, just before a sum is written, to its first and its second buffer.
_SCRATCH_EVENTS = ((ALLOC, 0), (ALLOC, 1), (FREE, 1), (REUSABLE, 1), (FREE, 0), (REUSABLE, 0))


def scratch_bytes(rows: int, columns: int, card: Card) -> tuple[int, ...]:
    """The sizes of the partial sums and of the blocks' counters, or nothing if one block sums each column."""
    vector = math.gcd(columns, 4)
    max_threads = _MAX_BLOCK_THREADS // vector
    max_width, max_height = (min(1 << (size.bit_length() - 1), max_threads) for size in (columns // vector, rows))
    height = min(max_height, max_threads // min(max_width, _WARP_THREADS))
    width = min(max_width, max_threads // height)
    rows_per_thread, blocks_across = math.ceil(rows / height), math.ceil(columns // vector / width)
    blocks_on_card = card.sm_count * (card.threads_per_sm // (width * height))
    if rows_per_thread < _MAX_ROWS_PER_THREAD or blocks_across > blocks_on_card:
        return ()
    fewest, most = (math.ceil(rows_per_thread / limit) for limit in (_MAX_ROWS_PER_THREAD, _MIN_ROWS_PER_THREAD))
    blocks_down = max(fewest, min(math.ceil(blocks_on_card / blocks_across), most))
    if blocks_down == 1:
        return ()
    return _ACCUMULATOR_BYTES * columns * blocks_down * width * vector, _COUNTER_BYTES * blocks_across


def sized_for(process: PackedProcess, card: Card) -> PackedProcess:
    """The process with the scratch memory that each sum over rows would take on this card."""
    shapes = {number: shape for number, call in process.calls.items() if (shape := _rows_and_columns(call))}
    if not shapes:
        return process
    scratch = {number: scratch_bytes(*shape, card) for number, shape in shapes.items()}
    kinds, rows, tensors = process.kinds, process.rows, process.tensors
    ops, allocs = np.flatnonzero(kinds == OP), np.flatnonzero(kinds == ALLOC)
    calls = process.operators.calls[rows[ops]]
    # An operator is written after what it allocated.
    ends = np.searchsorted(allocs, ops)
    counts = np.diff(ends, prepend=0)
    by_sums = rows[allocs[: ends[-1]][np.repeat(np.isin(calls, list(scratch)), counts)]]
    is_dropped = np.zeros(len(tensors.sizes_bytes), bool)
    is_dropped[by_sums] = tensors.recorded_categories.are("workspaces")[by_sums]
    kept = (kinds <= OP) | ~is_dropped.take(rows, mode="clip")

    sums = np.flatnonzero(np.isin(calls, [number for number in scratch if scratch[number]]) & (counts > 0))
    sizes_bytes = [size_bytes for number in calls[sums].tolist() for size_bytes in scratch[number]]
    tensors = _with_workspaces(tensors, sizes_bytes, beside=np.repeat(rows[allocs[ends[sums] - 1]], 2))
    added_kinds, added_rows = zip(*_SCRATCH_EVENTS, strict=True)
    first_rows = len(is_dropped) + 2 * np.arange(len(sums))
    places = np.repeat(np.cumsum(kept)[ops[sums]] - 1, len(_SCRATCH_EVENTS))
    return process.with_memory(
        np.insert(kinds[kept], places, np.tile(added_kinds, len(sums))),
        np.insert(rows[kept], places, np.add.outer(first_rows, added_rows).ravel()),
        tensors,
    )


def _with_workspaces(tensors: Tensors, sizes_bytes: list[int], beside: Column) -> Tensors:
    """The tensors and then one of each size, which is made in the same place as the row that it is beside."""
    rows = np.r_[np.arange(len(tensors.sizes_bytes)), beside]
    added = np.arange(len(tensors.sizes_bytes), len(rows))
    site_modules = tensors.recorded_modules[rows]
    return Tensors(
        sizes_bytes=np.r_[tensors.sizes_bytes, sizes(sizes_bytes)],
        devices=tensors.devices[rows],
        streams=tensors.streams[rows],
        optional=tensors.optional[rows],
        sites=tensors.sites[rows],
        recorded_categories=tensors.recorded_categories[rows].replaced(added, "workspaces"),
        recorded_modules=site_modules,
        categories=tensors.categories[rows].replaced(added, "workspaces"),
        modules=Labels(site_modules.names, np.r_[tensors.modules.codes, site_modules.codes[added]]),
    )


def _rows_and_columns(call: records.Call) -> tuple[int, int] | None:
    """The shape of a contiguous tensor that the call sums over its leading dimensions, if it does."""
    if call.name != "aten::sum.dim_IntList" or not call.args[1]:
        return None
    tensor, dimensions = call.args[:2]
    shape, count = tensor["shape"], len(dimensions)
    is_contiguous = all(
        size == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(shape, tensor["strides"], strict=True))
    )
    rows, columns = math.prod(shape[:count]), math.prod(shape[count:])
    if not is_contiguous or sorted(dimensions) != list(range(count)) or min(rows, columns) < 2:
        return None
    return (rows, columns) if 0 < rows * columns * _ELEMENT_BYTES.get(tensor["dtype"], 0) < _MAX_UNSPLIT_BYTES else None
