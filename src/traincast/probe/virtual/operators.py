"""What the probe needs to know about each operator, worked out once from its name and schema."""

from __future__ import annotations

import functools
import operator
import re
from typing import Any

import torch

# Too dear to compute on the host, or of no use in steering a script. Their results are made-up values.
_HEAVY = re.compile(
    r"mm(_|$)|matmul|conv(olution|_|\d)|attention|_foreach|_fused|backward|_norm(_|$)|embedding|_loss|entropy"
    r"|empty|rnn|lstm|gru|fft|linalg_(?!vector_norm|cross)|dropout"
)
# What they write is best left as it was: no overflow found, the loss scale unchanged, every rank alike.
_LEAVES_VALUES = re.compile(r"aten::(_amp_|resize_|set_|record_stream)|c10d|_c10d")
# The result, or its size, is read from the device before the operator returns.
_READS_BACK = re.compile(
    r"aten::(_local_scalar_dense|equal|allclose|_?unique\w*|bincount|repeat_interleave\.Tensor)(\.\w+)?$|torchvision::nms$"
)
# Scripts check that a computation agrees with itself with these, so both operands get the same made-up values.
_COMPARES = ("sub", "sub_", "rsub", "eq", "ne", "equal", "allclose", "dist")
_OWN_KERNELS = ("CUDA", "CPU", "CompositeExplicitAutograd")
PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter))
_NOT_TENSORS = frozenset((int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout))

is_cuda = operator.attrgetter("is_cuda")  # for `map`, which is quicker than a generator


class Operator:
    def __init__(self, overload: Any) -> None:
        schema = overload._schema
        self.overload = overload
        self.name: str = overload.name()
        namespace, _, base_name = schema.name.partition("::")
        self.base_name: str = base_name
        self.written = [
            (position, argument.name)
            for position, argument in enumerate(schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
        self.is_view = overload.is_view or base_name == "_unsafe_view" or torch.Tag.inplace_view in overload.tags
        self.is_pointwise = torch.Tag.pointwise in overload.tags
        self.is_random = torch.Tag.nondeterministic_seeded in overload.tags
        self.is_copy = base_name in ("_to_copy", "copy_")
        self.compares = base_name in _COMPARES
        self.is_heavy = namespace != "aten" or bool(_HEAVY.search(base_name))
        has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, self.name)
        self.is_composite = has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, _OWN_KERNELS))
        self.is_custom = namespace != "aten"
        self.leaves_values = bool(_LEAVES_VALUES.match(self.name))
        self.reads_back = bool(_READS_BACK.match(self.name))

    def written_tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return tensors_in([args[i] if i < len(args) else kwargs.get(name) for i, name in self.written])


def tensors_in(items: Any) -> list[Any]:
    found = []
    for item in items:
        kind = type(item)
        if kind in PLAIN_TYPES:
            found.append(item)
        elif kind is list or kind is tuple:
            found += tensors_in(item)
        elif kind not in _NOT_TENSORS and isinstance(item, torch.Tensor):  # which torch's metaclass makes slow
            found.append(item)
    return found


def map_arguments(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    return _mapped(function, args), {name: _mapped(function, item) for name, item in kwargs.items()}


def _mapped(function: Any, item: Any) -> Any:
    return [_mapped(function, each) for each in item] if type(item) in (list, tuple) else function(item)


def address_of(tensor: Any) -> int:
    """Returns where the tensor's storage starts, or 0 if it is empty.

    Asking for the storage itself would add a reference to it, which stops autograd from reusing the memory.
    """
    pointer = tensor.data_ptr()
    offset = pointer and tensor.storage_offset()
    return pointer - offset * tensor.element_size() if offset else pointer


def device_addresses(tensors: list[Any]) -> tuple[int, ...]:
    """Returns the address of each tensor on a card that has elements."""
    return tuple([address_of(tensor) for tensor in tensors if tensor.is_cuda and tensor.numel()])
