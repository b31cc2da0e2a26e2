"""Convolutions, as the matrix products that cuDNN turns them into, and the copies that it makes around them."""

import math

import msgspec
from msgspec.structs import replace

from traincast.timing.kernels import Kernel, Precision
from traincast.timing.operators.matrix import product
from traincast.timing.operators.tensors import Invocation, Tensor, round_up

_WIDEST_FAST_DEPTHWISE = 7
# cuDNN has no 3D kernels for few channels, as it has for a 2D network's first layer. They are padded to these.
_MIN_3D_CHANNELS = {"fp16": 32, "bf16": 32, "tf32": 8}


class _Layer(msgspec.Struct, frozen=True, kw_only=True):
    """One convolution's operands and layout.

    A transposed convolution is described as the ordinary one whose input gradient it computes.
    """

    source: Tensor
    result: Tensor
    weight: Tensor
    groups: int
    strided: bool
    precision: Precision
    channels_last: bool

    @property
    def positions(self) -> float:
        return self.result.count / self.result.shape[1]

    @property
    def taps(self) -> int:
        return math.prod(self.weight.shape[2:])

    @property
    def is_3d(self) -> bool:
        return len(self.weight.shape) == 5

    @property
    def bytes(self) -> int:
        return (self.source.count + self.result.count + self.weight.count) * self.weight.item_bytes


def forward(call: Invocation) -> list[Kernel]:
    source, weight, bias, stride, _, _, transposed, _, groups = call.args
    result = call.outputs[0]
    layer = _layer(call, source, result, weight, stride, transposed, groups)
    kernels = _copies(layer, [source]) + _pass(layer, "input" if transposed else "forward")
    if bias and not (_is_depthwise(layer) and not layer.channels_last):
        kernels.append(Kernel(kind="strided", bytes=2 * result.bytes, elements=result.count))
    return kernels


def backward(call: Invocation) -> list[Kernel]:
    gradient, source, weight, _, stride, _, _, transposed, _, groups, wanted = call.args
    layer = _layer(call, source, gradient, weight, stride, transposed, groups)
    kernels = _copies(layer, [source, gradient])
    if wanted[0]:
        kernels += _pass(layer, "forward" if transposed else "input")
    if wanted[1]:
        kernels += _pass(layer, "weight")
    if wanted[2]:
        kernels.append(Kernel(kind="reduction", bytes=gradient.bytes, elements=gradient.count))
    return kernels


def _layer(
    call: Invocation, source: Tensor, result: Tensor, weight: Tensor, stride: list[int], transposed: bool, groups: int
) -> _Layer:
    return _Layer(
        source=result if transposed else source,
        result=source if transposed else result,
        weight=weight,
        groups=groups,
        strided=max(stride) > 1,
        precision=weight.precision(call.backends.cudnn_tf32),
        channels_last=any(tensor.is_channels_last for tensor in (source, weight, *call.outputs[:1])),
    )


def _copies(layer: _Layer, operands: list[Tensor]) -> list[Kernel]:
    """The copies with which torch first brings each operand into the layout that it chose."""
    return [
        Kernel(kind="transpose", bytes=2 * tensor.count * tensor.item_bytes, elements=tensor.count)
        for tensor in operands
        if not tensor.is_dense or not (tensor.is_channels_last if layer.channels_last else tensor.is_contiguous)
        if math.prod(tensor.shape[2:]) > 1 and tensor.shape[1] > 1
    ]


def _is_depthwise(layer: _Layer) -> bool:
    return layer.groups > 1 and layer.weight.shape[1] == 1


def _pass(layer: _Layer, wanted: str) -> list[Kernel]:
    kernels = [_depthwise(layer, wanted)] if _is_depthwise(layer) else _dense(layer, wanted)
    kernels[0] = replace(kernels[0], erratic=_erratic(layer))
    # The backward passes in 3D were fitted only on cuDNN 8.0, and none in 1D.
    dimensions = len(layer.weight.shape) - 2
    return kernels if dimensions == 2 else [replace(each, unmeasured=f"{dimensions}D convolutions") for each in kernels]


def _erratic(layer: _Layer) -> str:
    if not layer.channels_last or layer.groups == 1:
        return ""
    if not _is_depthwise(layer):
        return "grouped convolutions"
    if layer.weight.item_bytes > 2:
        return "depthwise convolutions in fp32"
    return "wide depthwise convolutions" if max(layer.weight.shape[2:]) > _WIDEST_FAST_DEPTHWISE else ""


def _depthwise(layer: _Layer, wanted: str) -> Kernel:
    """A depthwise convolution's kernel. It uses no tensor cores: each tap is a load and a multiplication."""
    outputs = layer.source.count if wanted == "input" else layer.result.count
    kind = "depthwise_channels_last" if layer.channels_last else "depthwise"
    if wanted == "weight":
        kind += "_weight"
    return Kernel(kind=kind, bytes=layer.bytes, elements=outputs * layer.taps * layer.weight.item_bytes / 2)


def _dense(layer: _Layer, wanted: str) -> list[Kernel]:
    outputs, inputs = layer.weight.shape[0] // layer.groups, layer.weight.shape[1]
    half = layer.precision in ("fp16", "bf16")
    min_channels = _MIN_3D_CHANNELS.get(layer.precision, 1) if layer.is_3d else 1
    rows, columns = max(outputs, min_channels), max(inputs, min_channels)
    depth = layer.taps * round_up(columns, 8 if half and columns > 4 else 4)
    sides = {
        "forward": (layer.positions, depth, rows),
        "input": (layer.positions, layer.taps * rows, columns),
        "weight": (rows, layer.positions, depth),
    }
    kernel = product(_kind(layer, wanted), layer.precision, layer.groups, *sides[wanted])
    is_transposed = layer.precision == "tf32" and wanted != "forward"
    kernels = [replace(kernel, bytes=layer.bytes, precision="tf32_transposed" if is_transposed else layer.precision)]
    if not layer.channels_last or inputs % 8 or outputs % 8:
        # Tensor cores want the channels last and in eights, so cuDNN rearranges the operands there and back.
        kind = "pointwise_layout" if layer.taps == 1 and not layer.strided else "layout"
        moved = layer.bytes / layer.weight.item_bytes
        kernels.append(Kernel(kind=kind, precision=layer.precision, bytes=2 * layer.bytes, elements=moved, launches=2))
    return kernels


def _kind(layer: _Layer, wanted: str) -> str:
    if layer.groups > 1:
        return "grouped_convolution"
    if layer.weight.shape[2:] == [3, 3] and not layer.strided:
        return "winograd_convolution"
    kind = "convolution_3d" if layer.is_3d else "convolution"
    if wanted == "input" and layer.strided:
        return f"strided_{kind}_input"
    return f"{kind}_{wanted}" if wanted == "weight" or (wanted == "input" and layer.is_3d) else kind
