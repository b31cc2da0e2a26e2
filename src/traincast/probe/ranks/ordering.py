"""Records which stream waits for which, so that communication can be laid beside the work that hides it."""

from __future__ import annotations

import functools
import sys
import threading
import types
from typing import Any

import torch
import torch.cuda._gpu_trace as gpu_trace

from .. import settings
from ..journal import journal
from ..patching import wrap
from ..recording import recorder
from ..torch_compat import never_compiled

_latest = (0, 0)


def _note_stream(card: int) -> None:
    """Records the stream of an operator, if it has changed.

    Autograd changes streams in C++, so each operator has to be asked.
    """
    global _latest
    if (place := (card, torch._C._cuda_getCurrentRawStream(card))) != _latest:
        _latest = place
        journal.write("stream", *place)


@never_compiled
def _on_event(tag: str, event: int, stream: int | None) -> None:
    journal.write(tag, event, torch._C._cuda_getDevice(), stream)


class _ThreadInTurn(threading.Thread):
    def start(self) -> None:
        super().start()
        self.join()


def run_replicas_in_turn(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs DataParallel's replicas one after another.

    The probe follows one operator at a time, and DataParallel would run a thread for each card.
    """
    torch.autograd.set_multithreading_enabled(False)
    original.__globals__["threading"] = types.SimpleNamespace(Thread=_ThreadInTurn, Lock=threading.Lock)
    return original(*args, **kwargs)


def skip_balance_check(original: Any, *args: Any) -> None:
    """Skips DataParallel's comparison of the cards.

    The cards are alike, and reading their sizes would tie the trace to this kind.
    """


def install() -> None:
    data_parallel = sys.modules["torch.nn.parallel.data_parallel"]
    wrap(data_parallel, "parallel_apply", run_replicas_in_turn)
    wrap(data_parallel, "_check_balance", skip_balance_check)
    if settings.IS_CAPTURE:
        recorder.card_listeners.append(_note_stream)
        gpu_trace.register_callback_for_event_record(functools.partial(_on_event, "mark"))
        gpu_trace.register_callback_for_event_wait(functools.partial(_on_event, "wait"))
        gpu_trace.register_callback_for_event_synchronization(functools.partial(_on_event, "wait", stream=None))
