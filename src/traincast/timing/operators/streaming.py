"""Operators that do little arithmetic, and so cost what they read and write."""

import math
from collections.abc import Callable

from traincast.timing.kernels import Kernel
from traincast.timing.operators.tensors import Invocation, Tensor

Rule = Callable[[Invocation], list[Kernel]]

# These take a tensor for its shape alone, or only to overwrite it.
_IGNORES_FIRST = ("_like", "::copy_", "::fill_", "::zero_", "::normal_", "::uniform_", "::bernoulli_")
_WIDEST_WARP_ROW = 1024
_WARP_THREADS = 32


def as_kind(kind: str, unmeasured: str = "") -> Rule:
    return lambda call: [Kernel(kind=kind, bytes=call.bytes, elements=call.largest_count, unmeasured=unmeasured)]


def elementwise(call: Invocation) -> list[Kernel]:
    """The kernel of an elementwise operator.

    torch loads several elements at a time only if all the operands are laid out alike.
    """
    result = call.outputs[0]
    ignores_first = call.name.endswith(_IGNORES_FIRST) or "::new_" in call.name
    operands = [tensor for tensor in (call.inputs[1:] if ignores_first else call.inputs) if tensor.gpu]
    large = [tensor for tensor in operands if tensor.count > 1]
    order = result.order
    if order and any(_jumps_along(tensor, order[0]) for tensor in large if tensor.count == result.count):
        kind = "transpose"
    elif all(each.count == result.count and each.is_dense and each.order == order for each in [*large, result]):
        converts = any(tensor.dtype not in (result.dtype, "bool") for tensor in large) and result.dtype != "bool"
        kind = "cast" if converts else "elementwise"
    else:
        kind = "strided"
    size_bytes = sum(tensor.bytes for tensor in operands + call.outputs)
    return [Kernel(kind=kind, bytes=size_bytes, elements=result.count)]


def _jumps_along(tensor: Tensor, axis: int) -> bool:
    """Whether neighbours along this axis lie apart in memory. A broadcast's are one and the same."""
    return -axis <= len(tensor.shape) and tensor.strides[axis] > 0 and tensor.order[:1] != [axis]


def is_elementwise(call: Invocation) -> bool:
    return bool(call.outputs) and call.outputs[0].count == call.largest_count


def _made_contiguous(tensors: list[Tensor]) -> list[Kernel]:
    return [
        Kernel(kind="strided" if each.order[:1] == [-1] else "transpose", bytes=2 * each.bytes, elements=each.count)
        for each in tensors
        if not each.is_contiguous
    ]


def _full_size_inputs(call: Invocation) -> list[Tensor]:
    return [tensor for tensor in call.inputs if tensor.count == call.largest_count]


def softmax(call: Invocation) -> list[Kernel]:
    """The kernels of a softmax or its gradient.

    A short row is one warp's work, padded to a power of two. The gradient starts with a product of its own.
    """
    result = call.outputs[0]
    width = result.shape[call.args[len(call.inputs)]] if result.shape else 1
    padded = 1 << (width - 1).bit_length() if width <= _WIDEST_WARP_ROW else width
    is_innermost = math.prod(result.shape[call.args[len(call.inputs)] :]) == width
    elements = result.count * (padded / width if is_innermost else 1)
    kernels = [*_made_contiguous(call.inputs), Kernel(kind="softmax", bytes=call.bytes, elements=elements)]
    if call.name == "aten::_softmax_backward_data":
        kernels.append(Kernel(kind="elementwise", bytes=call.bytes, elements=result.count))
    return kernels


def layer_norm(call: Invocation) -> list[Kernel]:
    """The kernels of a layer or RMS norm. Each row has a block, so a narrow row leaves most threads idle."""
    backward = call.name.endswith("backward")
    source, shape = call.args[1:3] if backward else call.args[:2]
    width, launches = math.prod(shape), 2 if backward else 1
    weight_gradient_bytes = 2 * source.bytes if backward and len(call.outputs) > 1 else 0
    kernel = Kernel(
        kind=("rms_norm" if "rms" in call.name else "layer_norm") + ("_backward" if backward else ""),
        bytes=call.bytes + weight_gradient_bytes,
        elements=source.count / width * max(width, 512) * launches,
        launches=launches,
    )
    return [*_made_contiguous(_full_size_inputs(call)), kernel]


def group_norm(call: Invocation) -> list[Kernel]:
    """The kernels of a group norm: a pass for the sums, with one block for each group, and a pass to apply them."""
    backward, large = call.name.endswith("backward"), _full_size_inputs(call)
    batch, channels, _, groups = call.args[5:9] if backward else call.args[3:7]
    sums = Kernel(
        kind="group_norm_backward" if backward else "group_norm",
        bytes=sum(tensor.bytes for tensor in large),
        elements=large[0].count,
        blocks=batch * (channels if backward else groups),
        launches=2,
    )
    return [*_made_contiguous(large), sums, *as_kind("strided")(call)]


def batch_norm(call: Invocation) -> list[Kernel]:
    """The kernels of a batch norm.

    Training reads its operands twice. With the channels first, each channel is one block's work. With them last,
    a warp goes along the channels.
    """
    large = _full_size_inputs(call)
    source, training = large[0], len(large) > 1 or any(each is True for each in call.args)
    if not training:
        return as_kind("batch_norm_inference")(call)
    size_bytes = call.bytes + sum(tensor.bytes for tensor in large)
    elements = source.count * (1 + len(large))
    if source.is_channels_last or len(source.shape) == 2:
        padding = max(1, _WARP_THREADS / source.shape[1])
        return [Kernel(kind="batch_norm_channels_last", bytes=size_bytes, elements=elements * padding)]
    kind = "batch_norm_backward" if len(large) > 1 else "batch_norm"
    return [Kernel(kind=kind, bytes=size_bytes, elements=elements, blocks=source.shape[1])]


def gather(call: Invocation) -> list[Kernel]:
    """The kernel of a gather, which reads only the rows that are picked."""
    result = call.outputs[0]
    return [Kernel(kind="strided", bytes=2 * result.bytes, elements=result.count)]


def scatter(call: Invocation) -> list[Kernel]:
    """The kernels of a scatter, which writes only the rows that are picked, after a copy unless it is in place."""
    count = max(tensor.count for tensor in call.inputs[1:])
    result = call.outputs[0]
    kernel = Kernel(kind="pooling_backward", bytes=3 * count * result.item_bytes, elements=count)
    return [kernel] if call.name.endswith("_") else [kernel, Kernel(kind="elementwise", bytes=2 * result.bytes)]


def placed_in_zeros(call: Invocation) -> list[Kernel]:
    """A fill, and a copy into part of it: padding, and the gradient of a slice or a look-up."""
    source, result = call.inputs[0], call.outputs[0]
    copy = Kernel(kind="strided", bytes=2 * source.bytes, elements=source.count)
    return [Kernel(kind="elementwise", bytes=result.bytes), copy]


def picks_labels(call: Invocation) -> list[Kernel]:
    labels = call.args[1]
    return [Kernel(kind="strided", bytes=2 * labels.bytes, elements=labels.count)]


def many_tensors(call: Invocation) -> list[Kernel]:
    """The kernel of a `foreach` operator or fused optimizer. What it changes in place is written as well as read."""
    lists = [each for each in call.args if isinstance(each, list) and each and isinstance(each[0], Tensor)]
    sizes = [sum(tensor.bytes for tensor in each) for each in lists]
    if "_fused_" in call.name:
        written = sum(sizes) - sizes[1]  # all but the gradients
    else:
        written = sizes[0] if call.name.endswith("_") and not call.name.endswith(("copy_", "zero_")) else 0
    count = sum(tensor.count for tensor in lists[0])
    return [Kernel(kind="many_tensors", bytes=call.bytes + written, elements=count)]


def quantised_optimizer(call: Invocation) -> list[Kernel]:
    gradient = call.inputs[0]
    size_bytes = 2 * call.bytes - gradient.bytes
    # Each 8-bit state is found by a binary search of its code book.
    return [Kernel(kind="softmax", bytes=size_bytes, elements=2 * gradient.count, unmeasured="bitsandbytes kernels")]


def unpacking(count: float, item_bytes: int) -> Kernel:
    """The kernel that turns this many 4-bit weights into floating point."""
    return Kernel(kind="dequantise", bytes=(0.5 + item_bytes) * count, elements=count)


def dequantise(call: Invocation) -> list[Kernel]:
    result = max(call.on_gpu, key=lambda tensor: tensor.count)
    return [unpacking(result.count, result.item_bytes)]


def in_several_passes(call: Invocation) -> list[Kernel]:
    """The kernel of a sort or a Fourier transform."""
    return [Kernel(kind="strided", bytes=4 * call.bytes, elements=4 * call.largest_count, unmeasured="sorts and FFTs")]


def unknown(call: Invocation) -> list[Kernel]:
    return [Kernel(kind="elementwise", bytes=call.bytes, unknown=call.name)]
