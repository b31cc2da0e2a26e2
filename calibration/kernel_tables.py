"""The tables of single operators' times, and the kernels behind each line. The product's own rules give those."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from calibration.rows import Fields
from traincast.timing.kernels import Kernel
from traincast.timing.operators import cost_of
from traincast.timing.operators.matrix import attention_kernel, product
from traincast.trace import records

MIN_EAGER_SECONDS = 1e-4  # a shorter call that was timed alone is mostly the delay in launching it

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# FlashAttention 3 and later use the instructions of their own generation, as cuDNN's attention does.
_ATTENTION_KINDS = {
    **dict.fromkeys(("flash_attn", "flash_attn_fa2", "flash_attn_2", "sdpa_flash"), "flash_attention"),
    "sdpa_efficient": "efficient_attention",
}
_BOTH_PASSES = ("fwd_ms", "bwd_ms")

Passes = Sequence[list[Kernel]]


class Table(NamedTuple):
    kernels_of: Callable[[Fields], Passes]  # for each column in turn; none for a line that is not rebuilt
    columns: tuple[str, ...] = ("ms",)
    min_seconds: float = 0
    starts_idle: bool = False  # the clock starts on an idle card, so the host's call comes first


def _numbers(fields: Fields, *keys: str) -> list[int]:
    return [int(fields[key]) for key in keys]


def _sides(text: str) -> list[int]:
    return [int(side) for side in text.split("x")]


def _arguments(fields: Fields) -> Fields:
    return dict(pair.partition("=")[::2] for pair in fields["args"].split(";"))


def _tensor(fields: Fields, *shape: int) -> dict:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if fields.get("layout") in ("nhwc", "ndhwc") and len(shape) > 3:
        strides = [strides[0], 1, *(stride * shape[1] for stride in strides[2:])]
    return {"dtype": _DTYPES[fields["dtype"]], "shape": list(shape), "strides": strides, "gpu": True}


def _kernels(name: str, args: list, *outputs: dict, cudnn_tf32: bool = False, namespace: str = "aten") -> list[Kernel]:
    backends = records.Backends(matmul_tf32=False, cudnn_tf32=cudnn_tf32, cudnn_benchmark=True)
    kernels = cost_of(records.Call(0, f"{namespace}::{name}", args, {}, list(outputs)), 1, backends).kernels
    assert not any(kernel.unknown for kernel in kernels), name
    return kernels


def _accumulated(*gradients: dict) -> list[Kernel]:
    """What a backward pass does further where its inputs still have gradients from the one before."""
    return [kernel for each in gradients for kernel in _kernels("add_", [each, each], each)]


def _matmul(fields: Fields) -> Passes:
    if fields.get("op") == "add":
        matrix = _tensor(fields, *_numbers(fields, "m", "n"))
        return [_kernels("add", [matrix, matrix], matrix)]
    m, k, n = _numbers(fields, "m", "k", "n")
    return [[product("matmul", fields["dtype"], int(fields.get("batch", 1)), m, k, n)]]


def _linear(fields: Fields) -> Passes:
    batch, m, k, n = _numbers(fields, "batch", "m", "k", "n")
    return [[product("matmul", "fp32", 1, batch * m, k, n)]]


def _attention(fields: Fields, length: int, causal: bool) -> Passes:
    kind = _ATTENTION_KINDS.get(fields["kernel"], "cudnn_attention")
    batch, heads, width = _numbers(fields, "batch", "heads", "head_dim")
    return [
        [attention_kernel(kind, "bf16", batch * heads, length, length, width, causal, backward)]
        for backward in (False, True)
    ]


def _prefill(fields: Fields) -> Passes:
    cached = 2 * math.prod(_numbers(fields, "batch", "seq_len", "kv_heads", "head_dim"))
    forward, _ = _attention(fields, int(fields["seq_len"]), causal=True)
    return [[*forward, Kernel(kind="elementwise", bytes=4 * cached, elements=cached)]]


def _sap_attention(fields: Fields) -> Passes:
    forward, backward = _attention(fields, int(fields["seq_len"]), causal=False)
    query = _tensor(fields, *_numbers(fields, "batch", "heads", "seq_len", "head_dim"))
    return [forward, backward + _accumulated(query, query, query)]


def _cudnn_attention(fields: Fields) -> Passes:
    if fields["kernel"] == "sdpa_math" or fields["head_dim"] != fields["v_head_dim"]:
        return []
    return _attention(fields, int(fields["q_len"]), fields["causal"] == "1")


class _Convolution(NamedTuple):
    fields: Fields
    source_shape: list[int]
    channels: int  # of the result
    taps: list[int]
    stride: list[int]
    padding: list[int]
    dilation: Sequence[int] = (1, 1, 1)
    groups: int = 1
    transposed: bool = False
    has_bias: bool = False

    def operands(self) -> tuple[dict, dict, dict]:
        """The source, the weight and the result."""
        batch, inputs, *sides = self.source_shape
        result_sides = [
            (side - 1) * stride - 2 * padding + dilation * (taps - 1) + 1
            if self.transposed
            else (side + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            for side, taps, stride, padding, dilation in zip(
                sides, self.taps, self.stride, self.padding, self.dilation, strict=False
            )
        ]
        rows, columns = (inputs, self.channels) if self.transposed else (self.channels, inputs)
        shapes = self.source_shape, [rows, columns // self.groups, *self.taps], [batch, self.channels, *result_sides]
        source, weight, result = (_tensor(self.fields, *shape) for shape in shapes)
        return source, weight, result

    def _settings(self) -> list:
        return [self.stride, self.padding, list(self.dilation[: len(self.taps)]), self.transposed, [], self.groups]

    def forward(self, cudnn_tf32: bool = False) -> list[Kernel]:
        source, weight, result = self.operands()
        bias = _tensor(self.fields, self.channels) if self.has_bias else None
        return _kernels("convolution", [source, weight, bias, *self._settings()], result, cudnn_tf32=cudnn_tf32)

    def backward(self, *wanted: bool) -> list[Kernel]:
        source, weight, result = self.operands()
        return _kernels("convolution_backward", [result, source, weight, None, *self._settings(), list(wanted)], source)


def _square_convolution(fields: Fields, side_key: str, dimensions: int) -> _Convolution:
    batch, inputs, outputs, side = _numbers(fields, "batch", "in_channels", "out_channels", side_key)
    settings = ([each] * dimensions for each in _numbers(fields, "kernel", "stride", "padding"))
    return _Convolution(fields, [batch, inputs, *[side] * dimensions], outputs, *settings)


def _neusight_convolution(fields: Fields) -> Passes:
    return [_square_convolution(fields, "image_size", 2).forward()]


def _convolution_3d(fields: Fields) -> Passes:
    layer = _square_convolution(fields, "size", 3)._replace(has_bias=True)
    source, weight, _ = layer.operands()
    return [layer.forward(), layer.backward(True, True, True) + _accumulated(source, weight)]


def _deepbench_convolution(fields: Fields) -> Passes:
    """Lines whose channels were padded are left out, as torch does not do that."""
    if fields["channels_padded"] == "1":
        return []
    settings = (_numbers(fields, f"{name}_h", f"{name}_w") for name in ("kernel", "stride", "pad"))
    shape = _numbers(fields, "batch", "in_channels", "height", "width")
    layer = _Convolution(fields, shape, int(fields["out_channels"]), *settings)
    return [layer.forward(), layer.backward(True, False, False), layer.backward(False, True, False)]


def _batch_norm(source: dict) -> Passes:
    return [
        _kernels("cudnn_batch_norm", [source, True], source),
        _kernels("cudnn_batch_norm_backward", [source, source], source),
    ]


def _group_norm(source: dict, groups: int) -> Passes:
    batch, channels, *sides = source["shape"]
    sizes = [batch, channels, math.prod(sides), groups]
    return [
        _kernels("native_group_norm", [source, None, None, *sizes], source),
        _kernels("native_group_norm_backward", [source, source, None, None, None, *sizes], source),
    ]


def _layer_norm(fields: Fields, rows: int, width: int, name: str = "native_layer_norm") -> Passes:
    matrix, weight = _tensor(fields, rows, width), _tensor(fields, width)
    return [
        _kernels(name, [matrix, [width]], matrix),
        _kernels(f"{name}_backward", [matrix, matrix, [width]], matrix, weight),
    ]


def _batch_norm_3d(fields: Fields) -> Passes:
    source = _tensor(fields, *_numbers(fields, "batch", "channels", "size", "size", "size"))
    forward, backward = _batch_norm(source)
    return [forward, backward + _accumulated(source)]


def _cudnn_norm(fields: Fields) -> Passes:
    """Compiled, the forward pass is one kernel. How the backward pass was divided is not known."""
    shape = _numbers(fields, "rows", "cols")
    if fields["compiled"] == "1":
        return [_kernels("triton_red_fused_norm", [_tensor(fields, *shape)] * 2, namespace="kernel")]
    return _layer_norm(fields, *shape, "_fused_rms_norm" if fields["op"] == "rms_norm" else "native_layer_norm")


def _liger_baseline(fields: Fields) -> Passes:
    """Only the lines that are one operator."""
    shape = _sides(fields["input_shape"])
    if fields["op"] == "group_norm":
        return _group_norm(_tensor(fields, *shape), int(_arguments(fields)["groups"]))
    return _layer_norm(fields, *shape) if fields["op"] == "layer_norm" else []


def _kernelbench(fields: Fields) -> Passes:
    shape, given = _sides(fields["input_shape"]), _arguments(fields)
    if fields["op"] == "GroupNorm":
        return _group_norm(_tensor(fields, *shape), int(given["num_groups"]))
    if fields["op"] == "InstanceNorm2d":  # a batch norm of one sample that has the channels of all
        return _batch_norm(_tensor(fields, 1, shape[0] * shape[1], *shape[2:]))
    if fields["op"] == "BatchNorm2d":
        return _batch_norm(_tensor(fields, *shape))

    def setting(name: str, default: str = "1") -> list[int]:
        return (_sides(given.get(name, default)) * 3)[: len(shape) - 2]

    settings = setting("kernel_size"), setting("stride"), setting("padding", "0"), setting("dilation")
    options = int(given.get("groups", 1)), "Transpose" in fields["op"], given.get("bias") != "0"
    return [_Convolution(fields, shape, int(given["out_channels"]), *settings, *options).forward(cudnn_tf32=True)]


def _by_rows(fields: Fields) -> Passes:
    matrix = _tensor(fields, *_numbers(fields, "rows", "cols"))
    is_binary = fields["op"] in ("add", "mul", "div", "pow")
    name, args = {
        "softmax": ("_softmax", [matrix, -1, False]),
        "layernorm": ("native_layer_norm", [matrix, matrix["shape"][1:]]),
    }.get(fields["op"], (fields["op"], [matrix, matrix] if is_binary else [matrix]))
    return [_kernels(name, args, matrix)]


def _neusight(kernels_of: Callable[[Fields], Passes]) -> Table:
    return Table(kernels_of, min_seconds=MIN_EAGER_SECONDS, starts_idle=True)


TABLES = {
    "aiconfigurator_matmul": Table(_matmul),
    "aiconfigurator_attention_forward": Table(_prefill),
    "vidur_matmul_add": Table(_matmul),
    "neusight_linear": _neusight(_linear),
    "neusight_bmm": _neusight(_matmul),
    "neusight_conv": _neusight(_neusight_convolution),
    "neusight_elementwise": _neusight(_by_rows),
    "neusight_layernorm": _neusight(_by_rows),
    "neusight_softmax": _neusight(_by_rows),
    "deepbench_conv2d": Table(_deepbench_convolution, ("fwd_ms", "dgrad_ms", "wgrad_ms")),
    # A loop of calls, in which the host sets the pace of the short ones.
    "xwang233_conv3d": Table(_convolution_3d, _BOTH_PASSES, 2.5 * MIN_EAGER_SECONDS),
    "xwang233_batchnorm3d": Table(_batch_norm_3d, _BOTH_PASSES, 2.5 * MIN_EAGER_SECONDS),
    "sap_attention": Table(_sap_attention, _BOTH_PASSES, 2.5 * MIN_EAGER_SECONDS),
    "cudnnfe_attention": Table(_cudnn_attention, _BOTH_PASSES, 2.5 * MIN_EAGER_SECONDS),
    "cudnnfe_norm": Table(_cudnn_norm, _BOTH_PASSES),
    "liger_baselines": Table(_liger_baseline, _BOTH_PASSES, 2 * MIN_EAGER_SECONDS),
    "kernelbench_conv_norm": Table(_kernelbench, ("fwd_ms",), MIN_EAGER_SECONDS, starts_idle=True),
}
