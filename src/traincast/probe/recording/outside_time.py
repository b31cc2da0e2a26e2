"""Times what the training loop does on the host between its calls of the model, such as stepping an environment.

The clock runs from the end of one operator to the start of the next, and stands still in the probe's own hooks, in
DataLoaders, which are timed apart, and while the thread waits for a core.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from typing import Any, Callable, TypeVar, cast

from .. import host, sites
from ..journal import journal
from ..patching import wrap
from ..torch_compat import passed_through
from ..virtual import host_weights

MIN_GAP_SECONDS = 0.0004  # Python between two operators takes less, and is in the time of each
_MIN_OFF_CORE_SECONDS = 0.0001
TIMED_PHASES = ("other", "forward")

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Gap:
    """The stretch of time that the training thread is in."""

    thread = threading.main_thread().ident
    started: float | None = None  # None while the clock stands still
    cpu_started = overhead_started = queued_started = off_core_when_read = clocks_read_at = off_core = 0.0
    is_in_model = reads_queue = False
    hook_depth = 0


gap = _Gap()
_overhead_seconds: Callable[[], float] | None = None  # None until this module is installed


def is_training_thread() -> bool:
    return _overhead_seconds is not None and threading.get_ident() == gap.thread


def is_in_loop() -> bool:
    """Whether this is the training thread, outside the DataLoaders and the probe's hooks."""
    return is_training_thread() and not gap.hook_depth


def on_backward() -> None:
    if not gap.hook_depth and gap.thread != threading.get_ident():
        gap.thread, gap.started, gap.clocks_read_at = threading.get_ident(), None, 0.0


def on_queue_read() -> None:
    gap.reads_queue = True


def on_model_call() -> None:
    if is_in_loop():
        gap.is_in_model = False


def now() -> tuple[float, float]:
    return time.monotonic(), time.thread_time()


def end_of_gap() -> tuple[float, float] | None:
    """Reads the clocks, if a gap has lasted long enough to be recorded."""
    started = gap.started
    return now() if started is not None and time.monotonic() - started >= MIN_GAP_SECONDS else None


def before_operator(phase: str, clocks: tuple[float, float] | None) -> None:
    """Ends the gap at the given moment, when the probe was entered."""
    if gap.started is not None and not gap.hook_depth and threading.get_ident() == gap.thread:
        if clocks and (phase == "other" or (phase == "forward" and not gap.is_in_model)):
            _record(*clocks)
        gap.started = None


def after_operator(phase: str) -> None:
    if phase in TIMED_PHASES and is_in_loop():
        _start(is_in_model=phase == "forward")


def before_update() -> None:
    """Stops the clock for the optimizer's own Python. The operators of a closure start it again."""
    before_operator("other", now())


def left_out(function: _Function, ends_gap: bool = True) -> _Function:
    """Wraps one of the probe's hooks so that the clock stands still in it. Without `ends_gap`, the gap is dropped."""

    @functools.wraps(function)
    @passed_through
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not is_training_thread():
            return function(*args, **kwargs)
        before_operator("other" if ends_gap else "", now())
        gap.hook_depth += 1
        try:
            return function(*args, **kwargs)
        finally:
            gap.hook_depth -= 1
            if not gap.hook_depth:
                _start(is_in_model=False)

    return cast(_Function, wrapper)


def _start(is_in_model: bool) -> None:
    assert _overhead_seconds
    gap.is_in_model, gap.reads_queue, gap.overhead_started = is_in_model, False, _overhead_seconds()
    started = time.monotonic()
    if started - gap.clocks_read_at < _MIN_OFF_CORE_SECONDS:  # the CPU's clock takes a system call
        gap.started, gap.cpu_started = started, started - gap.off_core
        return
    cpu_started = time.thread_time()
    # Reading the wait for a core is slow, and it can have grown only while the thread was off its core.
    if abs(started - cpu_started - gap.off_core_when_read) > _MIN_OFF_CORE_SECONDS:
        gap.queued_started = host.queued_seconds()
        started, cpu_started = now()
        gap.off_core_when_read = started - cpu_started
    gap.started, gap.cpu_started = started, cpu_started
    gap.clocks_read_at, gap.off_core = started, started - cpu_started


def _record(ended: float, cpu_ended: float) -> None:
    assert _overhead_seconds
    if gap.started is None or ended - gap.started < MIN_GAP_SECONDS:
        return
    overhead = _overhead_seconds() - gap.overhead_started
    cpu_seconds = max(0.0, cpu_ended - gap.cpu_started - overhead)
    seconds = max(cpu_seconds, ended - gap.started - overhead - (host.queued_seconds() - gap.queued_started))
    if seconds >= MIN_GAP_SECONDS:
        journal.write("gap", sites.source_line(), round(seconds, 6), round(cpu_seconds, 6), gap.reads_queue)


def leave_out_flush(original: Any) -> None:
    """Keeps the writing of the trace out of the script's time. Calls such as `empty_cache` set it off."""
    (original if gap.started is None else left_out(original))()


def leave_out_factories(original: Any, operator: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
    """Keeps `randn`, `zeros` and their kind out of the script's time. On the host they stand in for its data."""
    if tensors or gap.started is None or not is_training_thread():
        return original(operator, args, kwargs, tensors)
    started, cpu_started = now()
    result = original(operator, args, kwargs, tensors)
    ended, cpu_ended = now()
    if gap.started is not None:
        gap.started += ended - started
        gap.cpu_started += cpu_ended - cpu_started
    return result


def _after_fork() -> None:
    gap.thread, gap.started, gap.clocks_read_at = threading.get_ident(), None, 0.0


def install() -> None:
    global _overhead_seconds
    from ..profiler import virtual_gpu  # which imports the recorder, and so this module

    virtual_gpu.measure_overhead()
    _overhead_seconds = virtual_gpu.overhead_seconds
    wrap(host_weights, "run", leave_out_factories)
    wrap(journal, "flush", leave_out_flush)
    os.register_at_fork(after_in_child=_after_fork)
