"""An operator's call, with its tensors as the pricing rules want to see them."""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from traincast.timing.kernels import Precision
from traincast.trace import records

_PRECISIONS: dict[str, Precision] = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


class Tensor(msgspec.Struct, frozen=True):
    dtype: str
    shape: list[int]
    strides: list[int]
    gpu: bool
    item_bytes: int

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """The bytes that reading it moves. An axis that is only broadcast is read once."""
        return self.item_bytes * math.prod(itertools.compress(self.shape, self.strides))

    @property
    def order(self) -> list[int]:
        """The axes that take up memory, from the innermost outwards, counted from the last."""
        axes = [axis for axis in range(-len(self.shape), 0) if self.shape[axis] > 1 and self.strides[axis]]
        return sorted(axes, key=self.strides.__getitem__)

    @property
    def is_dense(self) -> bool:
        extent = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return extent == self.count

    @property
    def is_contiguous(self) -> bool:
        return self.is_dense and self.order == sorted(self.order, reverse=True)

    @property
    def is_channels_last(self) -> bool:
        return len(self.shape) > 3 and self.order[:1] == [1 - len(self.shape)] and math.prod(self.shape[2:]) > 1

    def precision(self, tf32: bool = False) -> Precision:
        if self.dtype == "float32" and tf32:
            return "tf32"
        return _PRECISIONS.get(self.dtype, "fp8" if self.item_bytes == 1 else "fp32")


class Invocation:
    def __init__(self, call: records.Call, backends: records.Backends) -> None:
        self.name = call.name.partition(".")[0]
        self.backends = backends
        self.args: list[Any] = _with_tensors(call.args)
        self.kwargs: dict[str, Any] = call.kwargs
        self.inputs = list(_tensors_in(self.args))
        self.outputs = list(_tensors_in(_with_tensors(call.outputs)))

    def arg(self, position: int, default: Any = None) -> Any:
        """The argument at this position, if it was recorded. Trailing arguments that have their default are not."""
        return self.args[position] if position < len(self.args) else default

    @property
    def on_gpu(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs + self.outputs if tensor.gpu]

    @property
    def bytes(self) -> int:
        return sum(tensor.bytes for tensor in self.on_gpu)

    @property
    def largest_count(self) -> int:
        return max((tensor.count for tensor in self.on_gpu), default=0)


def _with_tensors(item: Any) -> Any:
    if isinstance(item, dict):
        return Tensor(item["dtype"], item["shape"], item["strides"], item["gpu"], _item_bytes(item["dtype"]))
    return list(map(_with_tensors, item)) if isinstance(item, list) else item


@functools.lru_cache
def _item_bytes(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(1, int(bits[0]) // 8) if bits else 1


def _tensors_in(items: list[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, list):
            yield from _tensors_in(item)


def round_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple
