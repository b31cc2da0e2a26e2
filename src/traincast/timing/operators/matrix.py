"""Matrix products, attention and recurrent layers."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from traincast.timing.kernels import Kernel, Precision
from traincast.timing.operators.streaming import unpacking
from traincast.timing.operators.tensors import Invocation, Tensor, round_up

_TILE = 128  # the side of the piece of the output that one block computes
_SPLIT_DEPTH = 1024  # a longer sum is shared among blocks
_ITEM_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "tf32x3": 4, "fp16": 2, "bf16": 2, "fp8": 1}
_WIDEST_LOAD_BYTES = 16
_DROPOUT_DRAWS = 4  # the elements that torch's plain dropout decides with one call of the generator
_LONG_SEQUENCE_KEYS = 1024  # a few times the longest that the efficient kernel was fitted to in fp32


class _AttentionTiling(NamedTuple):
    queries: int  # in one block
    start_keys: int  # a block takes as long to start and finish as to go through this many keys
    width_multiple: int
    loaded_width: int  # loading this much of a head costs what a score's softmax does
    draws: int  # how many scores' dropout one call of the random generator decides


_ATTENTION_TILINGS = {
    "flash_attention": _AttentionTiling(128, 256, 32, 32, 16),
    "efficient_attention": _AttentionTiling(64, 32, 64, 32, 4),
    "cudnn_attention": _AttentionTiling(128, 128, 32, 256, 16),  # the copy engine does most of its loading
}


def product(kind: str, precision: Precision, batch: float, m: float, k: float, n: float) -> Kernel:
    """`batch` products of an (m, k) matrix and a (k, n) one."""
    item_bytes = _ITEM_BYTES[precision]
    rows, depth, columns = _padded(m), round_up(k, 16), _padded(n)
    loads = rows * depth * columns * (1 / min(rows, _TILE) + 1 / min(columns, _TILE))
    return Kernel(
        kind=kind,
        precision=precision,
        flops=2 * batch * rows * depth * columns,
        bytes=item_bytes * batch * (m * k + k * n + m * n),
        elements=batch * (loads + 4 * rows * columns) * item_bytes / 2,
        blocks=batch * math.ceil(m / _TILE) * math.ceil(n / _TILE) * math.ceil(k / _SPLIT_DEPTH),
    )


def _padded(side: float) -> int:
    return round_up(side, 16 if side <= 16 else 32 if side <= 32 else 64)


def _load_bytes(matrix: Tensor) -> int:
    return math.gcd(max(matrix.strides[-2:]) * matrix.item_bytes, _WIDEST_LOAD_BYTES)


def matmul(call: Invocation) -> list[Kernel]:
    """The kernels of a matrix product.

    Tensor cores are fed by the widest load that every row of every operand is aligned for.
    """
    left, right = call.args[1:3] if "add" in call.name else call.args[:2]
    precision = left.precision(call.backends.matmul_tf32)
    kernel = product("matmul", precision, math.prod(left.shape[:-2]), left.shape[-2], left.shape[-1], right.shape[-1])
    narrowing = _WIDEST_LOAD_BYTES / min(map(_load_bytes, (left, right, call.outputs[0])))
    if precision in ("fp32", "fp64"):
        return [kernel]
    if narrowing > 1:
        return [replace(kernel, kind="unaligned_matmul", elements=kernel.elements * narrowing)]
    if precision == "tf32" and (left.strides[-1], right.strides[-2]) != (1, 1):
        return [replace(kernel, precision="tf32_transposed")]
    return [kernel]


def grouped_matmul(call: Invocation) -> list[Kernel]:
    """The kernels of a mixture of experts' product, whose rows or depth are shared among the groups."""
    left, right = call.args[:2]
    kernel = product(
        "matmul", left.precision(), math.prod(left.shape[:-2]), left.shape[-2], left.shape[-1], right.shape[-1]
    )
    return [replace(kernel, bytes=call.bytes, unmeasured="grouped matrix products")]


def quantised_matmul(call: Invocation) -> list[Kernel]:
    """The kernels of a product with a quantised weight.

    bitsandbytes packs the weight, so its shape is read off the input and the output.
    """
    left = call.args[1 if "mixed" in call.name else 0]
    depth, columns = left.shape[-1], call.outputs[0].shape[-1]
    kernel = product("matmul", left.precision(), 1, left.count / depth, depth, columns)
    if "4bit" in call.name:  # at the sizes of training, an ordinary product of the unpacked weight
        return [unpacking(depth * columns, left.item_bytes), kernel]
    return [replace(kernel, unmeasured="8-bit matrix products")]


def attention_kernel(
    kind: str, precision: Precision, heads: float, queries: float, keys: float, width: int, causal: bool, backward: bool
) -> Kernel:
    """One fused attention kernel.

    `heads` counts those of the whole batch. The backward pass has five products to the forward's two.
    """
    scores = heads * round_up(queries, 64) * round_up(keys, 64)
    if causal:
        scores *= min(1, 0.5 + 64 / max(queries, keys))  # the tiles on the diagonal are computed whole
    tiling = _ATTENTION_TILINGS[kind]
    starts = heads * round_up(queries, tiling.queries) * tiling.start_keys
    padded_width = round_up(width, tiling.width_multiple)
    passes, item_bytes = 2.5 if backward else 1, _ITEM_BYTES[precision]
    return Kernel(
        kind=f"{kind}_backward" if backward else kind,
        precision="tf32x3" if precision == "fp32" else precision,
        flops=4 * passes * scores * padded_width,
        bytes=2 * passes * heads * (queries + keys) * width * item_bytes,
        elements=passes * (scores + starts) * (1 + padded_width / tiling.loaded_width) * item_bytes / 2,
        blocks=heads * math.ceil((keys if backward else queries) / tiling.queries),
        launches=3 if backward else 1,
    )


# Where `is_causal` stands among the arguments of the forward operator, and of the backward.
_CAUSAL_POSITIONS = {
    "aten::_scaled_dot_product_flash_attention": (4, 11),
    "aten::_scaled_dot_product_efficient_attention": (6, 11),
    "aten::_scaled_dot_product_cudnn_attention": (6, 14),
    "aten::_flash_attention": (8, 11),
    "aten::_efficient_attention": (9, 14),
}


def attention(call: Invocation) -> list[Kernel]:
    backward = call.name.endswith("backward")
    query, key = call.inputs[1:3] if backward else call.inputs[:2]
    causal = bool(call.arg(_CAUSAL_POSITIONS[call.name.removesuffix("_backward").removesuffix("_forward")][backward]))
    axis = -2 if "scaled_dot_product" in call.name else -3
    queries, keys, width = float(query.shape[axis]), float(key.shape[axis]), query.shape[-1]
    if len(query.shape) == 3:  # sequences packed end to end, taken to be of equal length
        sequences = next(each for each in call.inputs if each.dtype == "int32").count - 1
        queries, keys = queries / sequences, keys / sequences
    family = next((name for name in ("cudnn", "efficient") if name in call.name), "flash")
    heads = query.count / (queries * width)
    kernel = attention_kernel(f"{family}_attention", query.precision(), heads, queries, keys, width, causal, backward)
    if family == "efficient" and query.item_bytes > 2 and keys > _LONG_SEQUENCE_KEYS:
        kernel = replace(kernel, unmeasured="attention over long sequences in fp32")
    if not next((each for each in call.args if isinstance(each, float)), 0):  # the share that is dropped
        return [kernel]
    # Both passes draw the mask, at about the cost for each call of the generator that plain dropout has.
    calls = heads * queries * keys * (0.5 if causal else 1) / _ATTENTION_TILINGS[f"{family}_attention"].draws
    return [kernel, Kernel(kind="elementwise", bytes=0, elements=_DROPOUT_DRAWS * calls, launches=0)]


def recurrent(call: Invocation) -> list[Kernel]:
    """The kernels of an RNN, LSTM or GRU.

    The inputs' products are made all at once; the hidden state's wait for one another, one for each time step.
    """
    backward = call.name.endswith("backward")
    sequence, weights, weights_per_layer, _, state = call.args[:5]
    hidden = state.shape[-1]
    batch_first, *_, packed_sizes = call.args[14:19] if backward else call.args[10:15]
    steps = len(packed_sizes) or sequence.shape[int(batch_first)]
    rows, precision = math.prod(sequence.shape[:-1]), sequence.precision(call.backends.cudnn_tf32)
    kernels = []
    for first in range(0, len(weights), weights_per_layer):
        gates = weights[first + 1].count // hidden  # under autocast the weights come flattened
        inputs = weights[first].count // gates
        of_inputs = product("matmul", precision, 1, rows, inputs, gates)
        kernels.append(of_inputs)
        if backward:
            kernels += [of_inputs, product("matmul", precision, 1, gates, rows, hidden)]
        one_by_one = product("matmul", precision, steps, rows / steps, hidden, gates)
        kernels.append(replace(one_by_one, blocks=one_by_one.blocks / steps, launches=steps))
        # The gates are read from both products, and kept for the backward pass.
        size_bytes = 4 * rows * gates * sequence.item_bytes
        kernels.append(Kernel(kind="elementwise", bytes=size_bytes, elements=rows * gates, launches=steps))
    return [replace(kernel, unmeasured="recurrent layers") for kernel in kernels]
