"""Finds rollouts: many calls of a model without gradients, which the training loop makes before each run of updates."""

from __future__ import annotations

import ast
import collections
import math
import re
from types import CodeType
from typing import Any

from .. import host, sites
from ..journal import journal
from . import look_ahead, recorder, script_loops

MIN_CALLS = 8  # of one model from one place. Fewer are a teacher or a frozen encoder
MAX_OPERATORS, MAX_SECONDS = 200_000, 60  # for a rollout that is to be watched again, and for the updates before it
_EVALUATES = re.compile(r"eval|valid", re.IGNORECASE)

_Stack = tuple[tuple[CodeType, int], ...]

_calls: collections.Counter[tuple[int, _Stack]] = collections.Counter()  # before the first backward pass
_candidates: dict[_Stack, tuple[str, dict[str, bool]]] = {}  # each with its line, and whether each loop always runs it
_stacks: dict[_Stack, str] = {}  # of the calls that are rollouts, each with its line
_first_call: tuple[int, float] | None = None  # the count of operators then, and the time
_budget: look_ahead.Budget | None = None
_marked_round = 0


def _stack() -> _Stack:
    """Returns the places from which the outermost module was called, the innermost first."""
    frames = []
    frame = sites.locate()[3]
    while frame is not None:
        if sites.shown_path(frame.f_code) is not None:
            frames.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return tuple(frames)


def _evaluates(stack: _Stack) -> bool:
    return any(_EVALUATES.search(code.co_name) for code, _ in stack)


def on_early_call(model: Any) -> None:
    """Counts a call without gradients that comes before any training and any loader's batch."""
    global _first_call
    _first_call = _first_call or (recorder.operator_count(), host.unqueued_seconds())
    stack = _stack()
    _calls[id(model), stack] += 1
    if stack and _calls[id(model), stack] == MIN_CALLS and not _evaluates(stack):
        lines = dict(stack)
        loops = {loop.line: not _is_conditional(loop, lines.get(loop.code, 0)) for loop in script_loops.enclosing()}
        _candidates[stack] = f"{sites.shown_path(stack[0][0])}:{stack[0][1]}", loops


def _is_conditional(loop: script_loops.Loop, line: int) -> bool:
    """Whether a line is under an `if` in the loop, as an evaluation every so many steps is."""
    branches = (node for node in ast.walk(loop.node) if isinstance(node, ast.If))
    return any(node.body[0].lineno <= line <= (node.end_lineno or 0) for node in branches)


def on_first_round(loops: list[script_loops.Loop]) -> None:
    """Takes the early calls for a rollout if a loop around the step will make them again."""
    global _budget
    for stack, (line, is_always_run) in _candidates.items():
        if next((is_always_run[loop.line] for loop in loops if loop.line in is_always_run), False):
            _stacks[stack] = line
    if _stacks and _first_call:
        journal.note("rollouts", next(iter(_stacks.values())))
        operators, seconds = recorder.operator_count() - _first_call[0], host.unqueued_seconds() - _first_call[1]
        if operators <= MAX_OPERATORS and seconds <= MAX_SECONDS:
            _budget = look_ahead.Budget(math.inf, MAX_OPERATORS, MAX_SECONDS)


def were_found() -> bool:
    return bool(_stacks)


def is_one_awaited() -> bool:
    """Whether to let the script run on, to see how many updates a rollout serves."""
    return _budget is not None and not _marked_round and not _budget.is_spent(0)


def on_later_call(rounds: int) -> bool:
    """Returns whether a call without gradients is part of a rollout, and records the start of each."""
    global _marked_round
    if not _stacks:
        return False
    stack = _stack()
    if stack in _stacks and rounds > _marked_round:
        _marked_round = rounds
        journal.write("rollout", _stacks[stack])
    # Until the next update, other calls finish the rollout, as with the value of its last state.
    return rounds == _marked_round and not _evaluates(stack)
