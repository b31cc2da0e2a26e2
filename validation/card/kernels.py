"""Runs single operators, forward and backward, of the kinds that public tables of timings lack.

`python -m validation.card.kernels time SECONDS` prints a line of JSON for each, until they are done or the time is up.
`python -m validation.card.kernels trace NAME...` runs each once, between two waits for the card, for a trace.
"""

import contextlib
import functools
import importlib.util
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
_BURST_SECONDS = 0.03
_BURSTS = 5

# A function, and the tensors whose gradients its backward pass makes.
Operator = tuple[Callable[[], torch.Tensor], list[torch.Tensor]]


def _input(dtype: torch.dtype, *shape: int, layout: torch.memory_format = torch.contiguous_format) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda").contiguous(memory_format=layout).requires_grad_()


def _layer(layer: nn.Module, source: torch.Tensor) -> Operator:
    return functools.partial(layer.to(source), source), [source, *layer.parameters()]


def _convolution(dimensions: int, batch: int, width: int, side: int, last: bool, dtype: torch.dtype) -> Operator:
    layout = (torch.channels_last, torch.channels_last_3d)[dimensions - 2] if last else torch.contiguous_format
    layer = (nn.Conv2d, nn.Conv3d)[dimensions - 2](width, width, 3, padding=1, bias=False).to(memory_format=layout)
    return _layer(layer, _input(dtype, batch, width, *[side] * dimensions, layout=layout))


def _depthwise(last: bool, dtype: torch.dtype) -> Operator:
    layout = torch.channels_last if last else torch.contiguous_format
    layer = nn.Conv2d(384, 384, 7, padding=3, groups=384).to(memory_format=layout)
    return _layer(layer, _input(dtype, 64, 384, 28, 28, layout=layout))


def _attention(backend: str, length: int, width: int, causal: bool, dtype: torch.dtype) -> Operator:
    parts = [_input(dtype, 8192 // length, 16, length, width) for _ in range(3)]

    def attend() -> torch.Tensor:
        with sdpa_kernel(getattr(SDPBackend, f"{backend.upper()}_ATTENTION")):
            return functional.scaled_dot_product_attention(*parts, is_causal=causal)

    return attend, parts


def _norm(kind: str, width: int, dtype: torch.dtype) -> Operator:
    if kind in ("layer", "rms"):
        return _layer((nn.LayerNorm if kind == "layer" else nn.RMSNorm)(width * 8), _input(dtype, 16384, width * 8))
    layer = {
        "batch": nn.BatchNorm2d(width),
        "group": nn.GroupNorm(32, width),
        "instance": nn.InstanceNorm2d(width, affine=True),
    }[kind]
    return _layer(layer, _input(dtype, 32, width, 64, 64))


def _product(rows: int, dtype: torch.dtype) -> Operator:
    return _layer(nn.Linear(4096, 4096, bias=False, device="cuda"), _input(dtype, rows, 4096))


def _product_4bit(rows: int, dtype: torch.dtype) -> Operator:
    import bitsandbytes

    layer = bitsandbytes.nn.Linear4bit(4096, 4096, bias=False, compute_dtype=dtype, quant_type="nf4").cuda()
    source = _input(dtype, rows, 4096)
    return functools.partial(layer, source), [source]


def _operators() -> Iterator[tuple[str, Callable[[torch.dtype], Operator]]]:
    shapes = [(2, 32, 64, 112), (2, 32, 256, 28), (2, 4, 320, 64), (3, 2, 32, 64), (3, 2, 128, 24)]
    for (dimensions, batch, width, side), last in itertools.product(shapes, (False, True)):
        name = f"conv{dimensions}d/{batch}x{width}x{side}{'-channels-last' if last else ''}"
        yield name, functools.partial(_convolution, dimensions, batch, width, side, last)
    for last in (False, True):
        yield f"depthwise/7x7{'-channels-last' if last else ''}", functools.partial(_depthwise, last)
    for backend, (length, width, causal) in itertools.product(
        ("flash", "efficient", "cudnn"), [(512, 64, False), (4096, 64, False), (2048, 128, True)]
    ):
        name = f"{backend}-attention/{length}x{width}{'-causal' if causal else ''}"
        yield name, functools.partial(_attention, backend, length, width, causal)
    for kind, width in itertools.product(("layer", "rms", "batch", "group", "instance"), (128, 512)):
        yield f"{kind}-norm/{width}", functools.partial(_norm, kind, width)
    for rows in (512, 8192):
        yield f"product/{rows}", functools.partial(_product, rows)  # bf16 is emulated before Ampere
        if importlib.util.find_spec("bitsandbytes"):
            yield f"4-bit-product/{rows}", functools.partial(_product_4bit, rows)


def _backward(make: Callable[[], Operator]) -> Callable[[], object]:
    forward, sources = make()
    output = forward()
    return functools.partial(torch.autograd.grad, output, sources, torch.randn_like(output), retain_graph=True)


def _forward(make: Callable[[], Operator]) -> Callable[[], object]:
    return make()[0]


def table() -> dict[str, Callable[[], Callable[[], object]]]:
    """Returns a maker of each call, by `kind/size/precision/pass`. fp16 is first, in case the time runs out."""
    return {
        f"{name}/{precision}/{each.__name__.lstrip('_')}": functools.partial(each, functools.partial(make, dtype))
        for precision, dtype in _DTYPES.items()
        for name, make in _operators()
        for each in (_forward, _backward)
    }


def _seconds_each(call: Callable[[], object], repeats: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeats


def _measure(call: Callable[[], object], is_rehearsal: bool) -> dict[str, float]:
    call()  # libraries load and choose their kernels
    torch.cuda.reset_peak_memory_stats()
    once_seconds = _seconds_each(call, 1)
    extra_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    repeats = 1 if is_rehearsal else max(1, round(_BURST_SECONDS / once_seconds))
    seconds = statistics.median(_seconds_each(call, repeats) for _ in range(_BURSTS))
    return {"seconds": seconds, "extra_bytes": extra_bytes}


def time_all(budget_seconds: float, is_rehearsal: bool) -> None:
    deadline = time.monotonic() + budget_seconds
    for name, make in itertools.takewhile(lambda _: time.monotonic() < deadline, table().items()):
        with contextlib.suppress(RuntimeError):  # the card has no such kernel, or no room
            print(json.dumps({"name": name} | _measure(make(), is_rehearsal)), flush=True)


def trace(names: list[str]) -> None:
    makers = table()
    for name in names:
        call = makers[name]()
        call()
        torch.cuda.synchronize()
        call()
        torch.cuda.synchronize()
    _input(torch.float32, 1).sum().backward()  # `fit` saves no run that never trained


if __name__ == "__main__":
    if sys.argv[1] == "trace":
        trace(sys.argv[2:])
    else:
        time_all(float(sys.argv[2]), is_rehearsal="rehearse" in sys.argv)
