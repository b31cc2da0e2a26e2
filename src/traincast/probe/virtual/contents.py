"""What a piece of device memory would hold, worked out on the host only if the script ever looks.

Each write makes new `Contents`, which remember the operator and the older contents that it read.
Made-up reals are kept and computed in fp32 whatever the tensor's dtype, so that a script that runs one computation in
two precisions finds that they agree.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from operator import mul
from typing import Any, NamedTuple

import torch

from . import device
from .operators import Operator, map_arguments, tensors_in

MAX_ELEMENTS = 1 << 26  # beyond this, one value stands for a whole tensor
_MAX_RANDOM_ELEMENTS = 1 << 24
_TYPICAL_VALUE = 0.75  # passes the usual tests for a valid or confident value, so masks err on the large side
_HALF_DTYPES = (torch.float16, torch.bfloat16)
CPU = torch.device("cpu")


class TensorLayout(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def extent(self) -> int:
        """Returns how many elements of the storage it reaches."""
        return self.offset + 1 + int(sum(map(mul, self.shape, self.strides))) - sum(self.strides)


def layout_of(tensor: Any) -> TensorLayout:
    return TensorLayout(tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())


def _widened(item: Any) -> Any:
    """Returns fp32 for a half-precision dtype or tensor, and anything else as it is."""
    if isinstance(item, torch.Tensor):
        return item.float() if item.dtype in _HALF_DTYPES else item
    return torch.float32 if isinstance(item, torch.dtype) and item in _HALF_DTYPES else item


def made_up_values(shape: Any, dtype: Any, seed: int) -> Any:
    """Returns made-up values, which are finite and seeded.

    Reals lie between 0 and 1; integers are 0, which is a valid index into anything.
    """
    count = torch.Size(shape).numel()
    if not (dtype.is_floating_point or dtype.is_complex):
        # One flag is usually an alarm, and many are a mask.
        return torch.full((), dtype is torch.bool and count > 1, dtype=dtype).expand(shape)
    if count > _MAX_RANDOM_ELEMENTS:
        return torch.full((), _TYPICAL_VALUE).to(dtype).expand(shape)
    generator = torch.Generator().manual_seed(seed)
    return torch.empty(shape, dtype=torch.float32).uniform_(0.02, 0.98, generator=generator).to(dtype)


class Contents:
    __slots__ = ("__weakref__", "depth", "is_made_up", "is_wide", "readers", "seed", "storage", "uniform", "writer")

    def __init__(self, writer: Any = None, is_made_up: bool = True, depth: int = 0, seed: int = 0) -> None:
        self.writer = writer  # what has yet to run before the values are there
        self.is_made_up = is_made_up  # whether a made-up value went into it
        self.is_wide = is_made_up  # whether it holds half-precision elements as fp32
        self.depth = depth
        self.seed = seed
        self.readers = 0
        self.storage: Any = None
        self.uniform: Any = None

    def settle(self) -> None:
        """Runs whatever has yet to run before the values are there."""
        if self.writer is not None:
            writer, self.writer, self.depth = self.writer, None, 0
            writer.run()

    def _as_stored(self, layout: TensorLayout) -> TensorLayout:
        return layout._replace(dtype=_widened(layout.dtype)) if self.is_wide else layout

    def read(self, layout: TensorLayout) -> Any:
        self.settle()
        layout = self._as_stored(layout)
        if self.uniform is not None:
            return self.uniform.to(layout.dtype).expand(layout.shape)
        if layout.extent > MAX_ELEMENTS and self.storage is None:
            return made_up_values(layout.shape, layout.dtype, self.seed)
        if layout.extent > _MAX_RANDOM_ELEMENTS and self.storage is None and layout.dtype.is_floating_point:
            self.uniform = torch.full((), _TYPICAL_VALUE)  # which is all that its storage would be filled with
            return self.read(layout)
        return self.window(layout)

    def window(self, layout: TensorLayout) -> Any:
        """Returns a view of the storage, which grows with made-up values to cover it."""
        layout = self._as_stored(layout)
        size_bytes = 0 if self.storage is None else self.storage.nbytes()
        if size_bytes < layout.extent * layout.dtype.itemsize:
            filler = made_up_values((layout.extent,), layout.dtype, self.seed) if self.uniform is None else self.uniform
            grown = torch.empty(layout.extent, dtype=layout.dtype).copy_(filler).untyped_storage()
            if size_bytes:
                grown[:size_bytes].copy_(self.storage)
            self.storage, self.uniform = grown, None
        return torch.empty(0, dtype=layout.dtype).set_(self.storage, layout.offset, layout.shape, layout.strides)

    def take(self, result: Any, layout: TensorLayout) -> None:
        """Keeps an operator's result as its storage. Unlike `adopt`, it avoids a copy, as nothing else holds that."""
        if layout_of(result) == self._as_stored(layout):
            self.storage = result.untyped_storage()
        else:
            self.adopt(result, layout)

    def adopt(self, value: Any, layout: TensorLayout) -> None:
        self.storage = torch.empty(layout.extent, dtype=self._as_stored(layout).dtype).untyped_storage()
        self.window(layout).copy_(value)

    def continue_from(self, old: Contents, dtype: Any) -> None:
        """Starts with what `old` holds, for an operator that writes in place."""
        old.settle()
        self.uniform, self.seed, self.storage = old.uniform, old.seed, old.storage
        if old.storage is None:
            return
        if self.is_wide and not old.is_wide and dtype in _HALF_DTYPES:
            self.storage = torch.empty(0, dtype=dtype).set_(old.storage).float().untyped_storage()
        elif old.readers:
            self.storage = old.storage.clone()


class DeviceOperand(NamedTuple):
    """A device tensor as it was when an operator read it."""

    contents: Contents
    layout: TensorLayout


class PendingUpload:
    """A large host tensor that was sent to the device. It may be let go to save memory."""

    def __init__(self, source: Any, target: DeviceOperand) -> None:
        self.source, self.target = source, target

    def run(self) -> None:
        if self.source is not None:
            self.target.contents.adopt(self.source, self.target.layout)
        self.source = None

    def abandon(self) -> None:
        if self.source is not None:
            self.source, self.target.contents.is_made_up = None, True


class _Slot(NamedTuple):
    """Stands for a tensor on the device among an operator's arguments."""

    position: int
    layout: TensorLayout


class Formula:
    """A call of an operator without its tensors on the device, which all calls with the same signature share."""

    def __init__(self, operator: Operator, args: Any, kwargs: dict[str, Any], outputs: list[Any]) -> None:
        self.operator = operator
        self.input_counts: list[int] = []  # the elements of each tensor on the device that has any
        self.args, self.kwargs = map_arguments(self._frozen, args, kwargs)
        self.outputs = [layout_of(tensor) if tensor.numel() else None for tensor in outputs]
        self.output_count, self.is_real_valued = outputs[0].numel(), outputs[0].is_floating_point()

    def _frozen(self, item: Any) -> Any:
        if isinstance(item, (torch.device, torch.Generator)):
            return CPU if isinstance(item, torch.device) else None
        if not isinstance(item, torch.Tensor):
            return item
        if not item.is_cuda:
            return item.detach().clone()
        if not item.numel():
            return torch.empty(item.shape, dtype=item.dtype)
        self.input_counts.append(item.numel())
        return _Slot(len(self.input_counts) - 1, layout_of(item))


class Computation:
    """One operator call, to be repeated on the host.

    It holds what it writes only weakly, since that holds it: a cycle would keep large values until a collection.
    """

    __slots__ = ("addresses", "depth", "formula", "is_made_up", "operands", "replaced", "seed", "written")

    def __init__(self, formula: Formula, seed: int) -> None:
        self.formula, self.seed = formula, seed
        self.operands: list[Contents | int] = []  # for each slot: what it held, or its address if it is written
        self.addresses: Sequence[int] = ()  # of the outputs that have elements
        self.written: dict[int, weakref.ref[Contents]] = {}  # by address
        self.replaced: dict[int, Contents] = {}  # the old contents of what it writes in place
        self.is_made_up, self.depth = False, 1

    @property
    def on_one_element(self) -> bool:
        return self.formula.output_count > MAX_ELEMENTS

    def run(self) -> None:
        written = {address: each() or Contents(is_made_up=self.is_made_up) for address, each in self.written.items()}
        for contents in written.values():
            contents.writer = None
        try:
            with device.huge_pages():
                self._compute(written)
        except (RuntimeError, IndexError, TypeError, ValueError):
            # The host has no such kernel, or a made-up value was not fit for it.
            for contents in written.values():
                contents.is_made_up = True
        self.operands, self.replaced = [], {}

    def _compute(self, written: dict[int, Contents]) -> None:
        formula, operator = self.formula, self.formula.operator
        outputs = list(zip(self.addresses, filter(None, formula.outputs)))
        dtypes = {address: layout.dtype for address, layout in outputs}
        for address, old in self.replaced.items():
            written[address].continue_from(old, dtypes[address])
        args, kwargs = map_arguments(functools.partial(self._on_host, written), formula.args, formula.kwargs)
        if any(contents.is_wide for contents in written.values()):
            args, kwargs = map_arguments(_widened, args, kwargs)
        if operator.base_name in ("_softmax", "_log_softmax") and args[2]:  # only CUDA's can widen as it goes
            args = [args[0].float(), args[1], False]
        with host_only(self.seed if operator.is_random else None):
            result = operator.overload(*args, **kwargs)
        for (address, layout), value in zip(outputs, itertools.compress(tensors_in([result]), formula.outputs)):
            contents = written[address]
            if contents.is_made_up and value.is_floating_point():
                value.nan_to_num_(_TYPICAL_VALUE, 1.0, -1.0)
            if self.on_one_element:
                contents.uniform = value.reshape(())
            elif not self.replaced:
                contents.take(value, layout)

    def _on_host(self, written: dict[int, Contents], item: Any) -> Any:
        if not isinstance(item, _Slot):
            return item
        operand = self.operands[item.position]
        contents = operand if isinstance(operand, Contents) else written[operand]
        if self.on_one_element:
            return contents.read(item.layout._replace(shape=(), strides=()))
        return contents.read(item.layout) if contents is operand else contents.window(item.layout)


@contextlib.contextmanager
def host_only(seed: int | None = None) -> Iterator[None]:
    """Keeps a computation for the device from marking the host's autograd, autocast or random numbers."""
    with torch.no_grad(), torch._C._DisableAutocast(), device.huge_pages():
        if seed is None:
            yield
            return
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
