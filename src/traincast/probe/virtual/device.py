"""The probe's side of the stand-in CUDA library."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import Any, Callable, NoReturn

from ..torch_compat import never_compiled

END_OF_ADDRESSES = 1 << 46

_library = ctypes.CDLL("libcuda.so.1")
_with_gil = ctypes.PyDLL("libcuda.so.1")  # for the functions that use Python's API
_hooks: list[Any] = []  # ctypes keeps no reference of its own

kernel_launches = ctypes.c_long.in_dll(_library, "traincast_kernel_launches")
peak_managed_bytes = ctypes.c_size_t.in_dll(_library, "traincast_managed_bytes")
pinned_bytes = ctypes.c_size_t.in_dll(_library, "traincast_pinned_bytes")
used_bytes = (ctypes.c_size_t * 16).in_dll(_library, "traincast_used_bytes")
operator_count = ctypes.c_long.in_dll(_library, "traincast_operator_count")


def c_function(name: str, result_type: Any, *argument_types: Any) -> Any:
    """Returns one of the library's functions for the probe. It is called with the GIL."""
    return ctypes.PYFUNCTYPE(result_type, *argument_types)((f"traincast_{name}", _with_gil))


def is_library_address(address: int) -> bool:
    """Whether the address is where native/cuda/memory.c puts device, managed and pinned memory."""
    return 1 << 44 <= address < END_OF_ADDRESSES


def _set_hook(name: str, function: Callable[..., None], *argument_types: Any) -> None:
    hook = ctypes.CFUNCTYPE(None, *argument_types)(function)
    _hooks.append(hook)
    ctypes.c_void_p.in_dll(_library, name).value = ctypes.cast(hook, ctypes.c_void_p).value


def refuse(what: str) -> NoReturn:
    """Fails by name, as a CUDA call that the library lacks does."""
    with open(os.environ["TRAINCAST_REFUSALS_FILE"], "a") as refusals:
        print(what, file=refusals)
    raise RuntimeError(f"traincast: the virtual GPU does not support {what}")


def keep_pending_errors() -> None:
    """Stops torch's GPU trace, once it is on, from swallowing exceptions. native/cuda/pending_errors.c says how."""
    _library.traincast_keep_pending_errors()


def on_trace_event(registry: Any, function: Callable[[int], None], shortcut: Any = None) -> None:
    """Has `function(address)` called for each allocation or each free, given torch's registry of callbacks for it.

    `shortcut` is a C function that may be tried first. If it returns true, nothing is left to do.
    """

    def first_time(address: int) -> None:
        objects = map(ctypes.py_object, (registry.callback_list, registry.fire_callbacks, function))
        _with_gil.traincast_call_back_directly(*objects, shortcut)
        registry.callback_list[position] = function
        function(address)

    position = len(registry.callback_list)
    never_compiled(function)
    registry.add_callback(never_compiled(first_time))


def locator(classify: Callable[[Any], Any]) -> Any:
    """Returns the function that walks the stack for sites.py. See native/cuda/frames.c."""
    return c_function("locator", ctypes.py_object, ctypes.py_object)(classify)


def listen_to_allocator() -> None:
    """Starts to collect the caching allocator's events, if this build of torch allows it."""
    _library.traincast_listen_to_allocator()


take_allocator_events = c_function("take_allocator_events", ctypes.py_object)  # those since the last call, as bytes
is_in_shortcut = c_function("is_in_shortcut", ctypes.c_bool)  # whether this thread's operator has taken it


@contextlib.contextmanager
def behind_shortcut() -> Iterator[None]:
    """Puts the kernel of native/cuda/shortcut.c in front of the Python kernels that this block registers."""
    _library.traincast_shortcut_registering(1)
    try:
        yield
    finally:
        _library.traincast_shortcut_registering(0)


def start_shortcut(objects: tuple[Any, ...], dispatch_keys: list[int], sample_address: int) -> None:
    _hooks.append(objects)
    arrays = (ctypes.py_object * len(objects))(*objects), (ctypes.c_int * len(dispatch_keys))(*dispatch_keys)
    _library.traincast_shortcut_start(*arrays, ctypes.c_size_t(sample_address))


def allow_shortcut(schema: Any) -> None:
    names = schema.name.encode(), schema.overload_name.encode()
    _with_gil.traincast_shortcut_allow(*names, len(schema.arguments), len(schema.returns))


def hide_dispatch_key(key: int) -> None:
    """Stops torch's kernels from taking the key for a FakeTensorMode. native/cuda/hidden_key.c says how."""
    _library.traincast_hide_dispatch_key(key)


@contextlib.contextmanager
def huge_pages() -> Iterator[None]:
    """Gives the large host tensors of this block huge pages. native/cuda/huge_pages.c says why."""
    _library.traincast_want_huge_pages(1)
    try:
        yield
    finally:
        _library.traincast_want_huge_pages(-1)


def on_copy(function: Callable[[int, int, int, int], None]) -> None:
    """Has `function(to, source, size_bytes, to_device)` take the place of each copy between host and device."""
    _set_hook("traincast_on_copy", function, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)


def on_workspace(function: Callable[[int], None]) -> None:
    """Has `function(address)` called for each workspace that cuDNN is handed."""
    _set_hook("traincast_on_workspace", function, ctypes.c_size_t)


def on_collective(function: Callable[[bytes, int, int, int], None]) -> None:
    """Has `function(kind, size_bytes, ranks, stream)` called for each NCCL call and each copy between two cards."""
    _set_hook("traincast_on_collective", function, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_ssize_t)
