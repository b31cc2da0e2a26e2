"""Sees every operator without changing what torch does.

Under a TorchDispatchMode torch picks other backward formulas, and so other memory. A fallback on an idle dispatch
key below autograd leaves all that alone.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any, Callable

import torch
import torch.cuda._gpu_trace as gpu_trace

from ..patching import wrap
from ..torch_compat import never_compiled
from . import device, host_weights, offload, values
from .operators import PLAIN_TYPES, Operator, is_cuda, tensors_in

_C = torch._C
KEY = _C._parse_dispatch_key("Fake")
KEY_SET = _C.DispatchKeySet(KEY)
_STRIDED = torch.strided
_UNSEEN = ("detach", "alias", "lift_fresh")  # a subclass needs a tensor that Python has not wrapped yet

_operators: dict[int, Operator] = {}  # by the id of the overload, which is slow to hash. Each holds its own
_libraries: dict[str, Any] = {}  # a registration lasts as long as its library object

Runner = Callable[[Operator, tuple, dict, list], Any]  # type: ignore[type-arg]
run_on_gpu: Runner = values.run  # a capture puts its recorder in front
postponed_errors: list[BaseException] = []  # such as an interrupt, from where the shortcut could not raise it


def is_plain(tensor: Any) -> bool:
    """Whether the tensor's memory is its own: it is not sparse, nested, or a wrapper around others."""
    if type(tensor) not in PLAIN_TYPES and _C._dispatch_keys(tensor).has(_C.DispatchKey.Python):
        return False
    return tensor.layout is _STRIDED and not tensor.is_nested


def intercept(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs one operator: on the virtual GPU, on the host, or untouched if it is not ours to see."""
    # Inside a compiled function, Dynamo would try to compile the probe too.
    compiling = _C._dynamo.eval_frame.set_eval_frame(None)
    try:
        with _C.DisableTorchFunction():
            return _dispatch(overload, args, kwargs)
    finally:
        _C._dynamo.eval_frame.set_eval_frame(compiling)


def _dispatch(overload: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if postponed_errors:
        raise postponed_errors.pop()
    operator = _operators.get(id(overload)) or _new_operator(overload)
    tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
    is_ours = all(map(is_plain, tensors)) and not (_C._len_torch_dispatch_stack() and is_tracing())
    if is_ours and operator.is_composite:  # in inference mode, where autograd has not already taken it apart
        return overload._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    with _C._ExcludeDispatchKeyGuard(KEY_SET):
        if not is_ours:
            return overload(*args, **kwargs)
        is_on_card = any(map(is_cuda, tensors)) or getattr(kwargs.get("device"), "type", None) == "cuda"
        is_offloaded = offload.conditions and offload.applies(operator, args, tensors)
        if is_on_card:
            if is_offloaded:
                return offload.run_with_card(run_on_gpu, operator, args, kwargs, tensors)
            return run_on_gpu(operator, args, kwargs, tensors)
        return (offload.run_on_host if is_offloaded else host_weights.run)(operator, args, kwargs, tensors)


def _new_operator(overload: Any) -> Operator:
    operator = _operators.setdefault(id(overload), Operator(overload))
    if not (operator.is_custom or operator.is_composite):
        device.allow_shortcut(overload._schema)
    return operator


def start_shortcut(*callbacks: Any) -> None:
    """Has calls shown to these functions first, by their signatures. See recording/known_calls.py."""
    keys = [int(_C._parse_dispatch_key(name)) for name in ("Fake", "Python", "BackendSelect", "PreDispatch")]
    with intercepting(False):
        sample = torch.empty(2, device="cpu")
    objects = (*callbacks, _C._dynamo.eval_frame.set_eval_frame, postponed_errors)
    device.start_shortcut(objects, keys, sample.data_ptr())
    torch.ops.aten.new_empty.default(sample, [3, 5], device=sample.device, pin_memory=False)


def is_tracing() -> bool:
    keys = _C._TorchDispatchModeKey
    return any(_C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL))


def intercept_in_new_threads(original: Any, thread: threading.Thread) -> None:
    """Switches the probe's key on in a new thread.

    Dispatch keys are per thread, and prefetchers and DataParallel work in threads of their own.
    """
    _C._dispatch_tls_set_dispatch_key_included(KEY, True)
    original(thread)


@contextlib.contextmanager
def intercepting(on: bool) -> Iterator[None]:
    """Switches the probe's key on or off in this thread, for the length of the block."""
    before = _C._dispatch_tls_is_dispatch_key_included(KEY)
    _C._dispatch_tls_set_dispatch_key_included(KEY, on)
    try:
        yield
    finally:
        _C._dispatch_tls_set_dispatch_key_included(KEY, before)


def _disable_in_loader_workers() -> None:
    if not host_weights.any_deferred():
        _C._dispatch_tls_set_dispatch_key_included(KEY, False)
        # A child that starts CUDA is a trainer after all.
        if not torch.cuda._is_in_bad_fork():
            torch.cuda._lazy_call(lambda: _C._dispatch_tls_set_dispatch_key_included(KEY, True))


def _on_cuda_start() -> None:
    _C._activate_gpu_trace()
    device.keep_pending_errors()
    device.on_trace_event(gpu_trace.MemoryDeallocationCallbacks, values.forget)
    device.on_copy(never_compiled(values.copy_bytes))


@never_compiled
def _intercept_by_name(namespace: str, name: str, overload: str, /, *args: Any, **kwargs: Any) -> Any:
    return intercept(getattr(getattr(getattr(torch.ops, namespace), name), overload), *args, **kwargs)


@device.behind_shortcut()
def _intercept_each(full_names: list[str]) -> None:
    for full_name in full_names:
        if not _C._dispatch_has_kernel_for_dispatch_key(full_name, "Fake"):
            namespace, _, rest = full_name.partition("::")
            name, _, overload = rest.partition(".")
            kernel = functools.partial(_intercept_by_name, namespace, name, overload or "default")
            _library(namespace).m.impl(rest, "Fake", kernel, False)


def intercept_new_operators(original: Any, qualified_name: str) -> Any:
    """Gives the probe's kernel to an operator that a library has added.

    Libraries add operators as they load, and Python looks each one up here before its first call.
    """
    operation, overloads = original(qualified_name)
    full_names = [f"{qualified_name}.{overload}" if overload else qualified_name for overload in overloads or ()]
    full_names = list(filter(_C._dispatch_has_kernel, full_names))
    if full_names and qualified_name.partition("::")[0] not in _libraries:
        full_names = _C._dispatch_get_all_op_names()  # with those that its library calls only from C++
    _intercept_each(full_names)
    return operation, overloads


def _intercept_everything() -> None:
    key_is_idle = not _C._dispatch_has_backend_fallback(KEY)
    if key_is_idle and hasattr(torch.library.Library, "fallback"):
        with device.behind_shortcut():
            _library("_").fallback(intercept, "Fake")
        return
    # Early releases cannot take a fallback from Python, and late ones have their own on this key.
    if key_is_idle:
        _library("_").m.fallback_fallthrough("Fake")
    _intercept_each(_C._dispatch_get_all_op_names())
    wrap(_C, "_jit_get_operation", intercept_new_operators)


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    return _libraries[namespace]


def install() -> None:
    aten = _library("aten")
    never_compiled(intercept)
    for name in _UNSEEN:
        aten.impl(name, torch.library.fallthrough_kernel, "Fake")
    _intercept_everything()
    if hasattr(_C, "_CppFakeTensorMode"):  # it shares our key
        device.hide_dispatch_key(int(KEY))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that one of its kernels is being replaced
        aten.impl("nonzero", never_compiled(values.nonzero), "CUDA")  # indexing by a mask calls it from C++
    never_compiled(torch._utils.CallbackRegistry.fire_callbacks)
    torch.cuda._lazy_call(_on_cuda_start)
    wrap(threading.Thread, "_bootstrap_inner", intercept_in_new_threads)
    os.register_at_fork(after_in_child=_disable_in_loader_workers)
    _C._dispatch_tls_set_dispatch_key_included(KEY, True)
