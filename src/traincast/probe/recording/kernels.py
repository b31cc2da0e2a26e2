"""Records the GPU work that bypasses the dispatcher: CUDA graphs and explicit waits."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

import torch

from ..journal import journal
from ..patching import wrap
from . import outside_time, pending, recorder

updates_being_captured: list[int] = []
_graphs: weakref.WeakKeyDictionary[Any, tuple[list[tuple[int, int]], list[int]]] = weakref.WeakKeyDictionary()


def record_wait(original: Any) -> None:
    """Records that the host stops until the GPU has caught up."""
    recorder.record_other("cuda::synchronize", (), 0)
    original()


def begin_graph(original: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
    """Starts to collect the operators of a CUDA graph.

    What a CUDA graph captures, optimizer steps included, never reaches Python again.
    """
    journal.note("cuda-graphs")
    original(graph, *args, **kwargs)
    recorder.graph_operators = []


def end_graph(original: Any, graph: Any) -> None:
    """Keeps the operators and updates that the graph captured."""
    _graphs[graph] = (recorder.graph_operators or [], updates_being_captured.copy())
    recorder.graph_operators = None
    updates_being_captured.clear()
    original(graph)


@outside_time.left_out
def replay_graph(on_update: Callable[[int], None], original: Any, graph: Any) -> None:
    """Records again the operators and updates that the graph captured."""
    original(graph)
    operators, updates = _graphs.get(graph, ((), ()))
    for call, site in operators:
        pending.add_operator(call, site, 0, True)
    for number in updates:
        on_update(number)


def install(on_update: Callable[[int], None]) -> None:
    wrap(torch._C, "_cuda_synchronize", record_wait)
    wrap(torch.cuda.CUDAGraph, "capture_begin", begin_graph)
    wrap(torch.cuda.CUDAGraph, "capture_end", end_graph)
    wrap(torch.cuda.CUDAGraph, "replay", functools.partial(replay_graph, on_update))
