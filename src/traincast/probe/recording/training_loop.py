"""Records the script's passes, updates and evaluations, and tells the stop policy of each."""

from __future__ import annotations

import atexit
import collections
import functools
import itertools
import os
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import batches, settings, torch_compat
from ..journal import journal
from ..patching import wrap
from ..virtual import dispatch, offload, values
from . import (
    allocations,
    batch_division,
    host_ram,
    kernels,
    loaders,
    models,
    other_optimizers,
    outside_time,
    recorder,
    rollouts,
)
from .stop_policy import finish, finish_listeners, policy

_MIN_GROWTH = 1.01  # in the parameters that are trained, for the steps to be others than before

_numbers = itertools.count()
_optimizer_numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_trained_counts: dict[int, int] = {}
_trained_models: set[int] = set()
_has_gpu_backward = False
_evaluating: int | None = None


def _is_learning() -> bool:
    """Whether gradients are wanted. A compiled model runs inside an autograd function, which turns both modes off."""
    return torch.is_grad_enabled() or not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _on_model_call(model: Any, arguments: Any) -> None:
    global _evaluating
    host_ram.on_model_call()
    outside_time.on_model_call()
    tensors = batches.all_tensors(arguments)
    learning = _is_learning()
    if learning and model.training:
        _trained_models.add(id(model))
    from_other_loader = loaders.latest is not None and policy.has_loader and not loaders.latest.trains
    if not learning and not _has_gpu_backward and loaders.latest is None and settings.LOOKS_FURTHER:
        rollouts.on_early_call(model)
    is_rollout = not learning and rollouts.on_later_call(policy.rounds)
    is_evaluation = (
        policy.rounds > 0
        and not is_rollout
        and ((id(model) in _trained_models and not model.training) or (from_other_loader and not learning))
    )
    inputs = [[recorder.dtype_name(tensor.dtype), list(tensor.shape)] for tensor in tensors[:16]]
    first = arguments[0][0] if arguments[0] else None
    listed_samples = len(first or ()) if batches.is_image_list(first) else None
    takes_outputs = any(tensor.grad_fn is not None for tensor in tensors)
    is_criterion = takes_outputs and next(model.parameters(), None) is None
    journal.write("model_call", type(model).__name__, inputs, learning, is_evaluation, listed_samples, is_criterion)
    allocations.tag("inputs", "", [tensor for tensor in tensors if tensor.grad_fn is None])
    if is_evaluation:
        # Several models may be called on one batch; the first of them counts the batches.
        if not policy.evaluation_live_bytes:
            _evaluating = id(model)
        if _evaluating == id(model):
            journal.write("evaluation", allocations.statistics()["allocated_current"])
            host_ram.on_progress("evaluation")
            policy.on_evaluation_batch()


@outside_time.left_out
def count_backward_passes(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Records each backward pass that fills gradients.

    Passes per update give the accumulation, and stand for steps where there is no optimizer.
    """
    global _has_gpu_backward
    recorder.backward_depth += 1
    operators_before = recorder.operator_count()
    try:
        result = original(*args, **kwargs)
    finally:
        recorder.backward_depth -= 1
    _has_gpu_backward |= recorder.operator_count() > operators_before
    # Reentrant checkpointing calls it from inside a backward pass, and `autograd.grad` fills no gradients.
    if not recorder.backward_depth and kwargs.get("accumulate_grad") and _has_gpu_backward:
        _record_backends()
        if not policy.updates and not policy.passes_without_update:
            models.note_unquantized_experts()
            if settings.GPU_COUNT > 1 and not torch.distributed.is_initialized():
                batch_division.note()
        if not models.optimizers:
            other_optimizers.search(before_update, after_update)
        if policy.passes_without_update < 2:
            models.tag_model_memory()
        recorder.forget_forward_places()
        values.made_up_integers.clear()
        journal.write("backward", allocations.statistics()["allocated_current"])
        host_ram.on_backward()
        if not models.optimizers:
            journal.flush()
        loaders.on_backward()
        outside_time.on_backward()
        policy.on_backward()
    return result


@functools.cache  # once, at the first pass, even if an update has come before it
def _record_backends() -> None:
    tf32 = [torch_compat.allows_tf32(kind) for kind in ("matmul", "convolution")]
    journal.write("backends", *tf32, bool(torch.backends.cudnn.benchmark))


def _trains_on_gpu(optimizer: Any) -> bool:
    """Whether the card does the training. It does with an offloaded optimizer too, whose parameters are on the host."""
    return _has_gpu_backward or any(parameter.is_cuda for parameter in models.parameters_of(optimizer))


def _is_updating() -> bool:
    return recorder.optimizer_depth > 0


def _record_offloaded_work(size_bytes: int) -> None:
    recorder.record_other("host::offloaded", (size_bytes,), 0)


def before_update(optimizer: Any, args: Any, kwargs: Any) -> None:
    outside_time.before_update()
    recorder.optimizer_depth += 1
    may_begin_offloading = _has_gpu_backward and _is_updating not in offload.conditions
    if may_begin_offloading and any(parameter.is_cpu for parameter in models.parameters_of(optimizer)):
        offload.conditions.append(_is_updating)


@functools.partial(outside_time.left_out, ends_gap=False)
def after_update(optimizer: Any, args: Any, kwargs: Any) -> None:
    recorder.optimizer_depth -= 1
    models.stepped.add(optimizer)
    if recorder.optimizer_depth:
        return
    if not _trains_on_gpu(optimizer):
        journal.note("trains-on-cpu")
        policy.on_update_on_host()
        return
    trains_more = _record_optimizer(optimizer)
    if torch.cuda.is_current_stream_capturing():
        kernels.updates_being_captured.append(_optimizer_numbers[optimizer])
    else:
        _record_update(_optimizer_numbers[optimizer], trains_more)


def _record_optimizer(optimizer: Any) -> bool:
    """Records an optimizer at its first update, and again whenever it trains more parameters than it has before.

    Returns whether that is markedly more than any optimizer has trained so far.
    """
    if optimizer not in _optimizer_numbers:
        _optimizer_numbers[optimizer] = next(_numbers)
    number = _optimizer_numbers[optimizer]
    counts: collections.Counter[str] = collections.Counter()
    for parameter in models.parameters_of(optimizer):
        counts[recorder.dtype_name(parameter.dtype)] += parameter.numel() if parameter.requires_grad else 0
    count, max_count = sum(counts.values()), max(_trained_counts.values(), default=0)
    if count > _trained_counts.get(number, -1):
        _trained_counts[number] = count
        journal.write("optimizer", number, models.name_of(optimizer), torch_compat.optimizer_variant(optimizer), counts)
    return count > max_count * _MIN_GROWTH


def _record_update(number: int, trains_more: bool = False) -> None:
    models.tag_model_memory()
    journal.write("update", number, allocations.statistics()["allocated_current"])
    host_ram.on_progress("update")
    journal.flush()
    if trains_more and policy.start_over():
        loaders.scan_again()
    policy.on_update(number)


def _on_out_of_memory(size_bytes: int) -> None:
    # A script that would catch the error and carry on with less has not fitted.
    journal.write("out_of_memory", size_bytes)
    policy.stop("out_of_memory")


def finish_before_exit(original: Any, code: int) -> None:
    """Finishes the trace before `os._exit`.

    That call, which also ends each multiprocessing child, skips the exit handlers.
    """
    finish()
    original(code)


def install() -> None:
    dispatch.run_on_gpu = recorder.run
    recorder.model_call_listeners.append(_on_model_call)
    recorder.download_listeners.append(policy.on_download)
    host_ram.install()
    finish_listeners.append(host_ram.finish)
    offload.listeners.append(_record_offloaded_work)
    kernels.install(_record_update)
    allocations.install(recorder.current_site, _on_out_of_memory)
    wrap(torch.autograd, "_engine_run_backward", count_backward_passes)
    register_optimizer_step_pre_hook(before_update)
    register_optimizer_step_post_hook(after_update)
    wrap(os, "_exit", finish_before_exit)
    atexit.register(finish)
