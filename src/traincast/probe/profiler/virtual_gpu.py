"""What the profiler needs of the virtual GPU, when it runs beside one, to leave out its cost."""

from __future__ import annotations

import time
import timeit
from typing import Any, Callable

import torch

from .. import settings
from ..patching import wrap

_IS_PRESENT = bool(settings.RUN_FOLDER and torch.version.cuda)

# An operator on the CPU passes through these files on its way to real work.
FORWARDING_FILES: list[str] = []

if _IS_PRESENT:  # otherwise they cannot be imported, as they need its C library
    from ..journal import journal
    from ..recording import recorder
    from ..virtual import dispatch, host_weights, operators

    FORWARDING_FILES += [dispatch.__file__, host_weights.__file__, operators.__file__]

_cpu_operators = 0
_cost_seconds: float | None = None  # what the virtual GPU adds to each operator on the CPU


def before_stop(listener: Callable[[], None]) -> None:
    """Has a capture call this when it has seen enough, before its process is killed."""
    if _IS_PRESENT and settings.IS_CAPTURE:
        from ..recording.stop_policy import stop_listeners

        stop_listeners.add(listener)


def operator_count() -> int:
    """Returns how many operators have been recorded on it."""
    return recorder.operator_count() if _IS_PRESENT else 0


def activity() -> int:
    """Returns a count that rises whenever it runs an operator or keeps its books."""
    return recorder.operator_count() + journal.writes if _IS_PRESENT else 0


def overhead_seconds() -> float:
    """Returns what it has added to the operators on the CPU since `measure_overhead`."""
    return _cpu_operators * (_cost_seconds or 0)


def measure_overhead() -> None:
    """Times, once, what it adds to an operator on the CPU.

    It passes every operator through Python, which would make a loader of small tensors look several times slower.
    """
    global _cost_seconds
    if _cost_seconds is not None or not _IS_PRESENT:
        return
    wrap(host_weights, "run", _count)
    rows = torch.zeros(2, 2, device="cpu")

    def seconds_each() -> float:
        return sorted(timeit.repeat(lambda: rows[0], timer=time.thread_time, number=50, repeat=5))[2] / 50

    with torch._C._ExcludeDispatchKeyGuard(dispatch.KEY_SET):
        plain_seconds = seconds_each()
    before = _cpu_operators
    watched_seconds = seconds_each()
    _cost_seconds = max(0.0, watched_seconds - plain_seconds) if _cpu_operators > before else 0.0


def _count(original: Any, *args: Any) -> Any:
    global _cpu_operators
    _cpu_operators += 1
    return original(*args)
