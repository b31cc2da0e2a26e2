"""Finds the steps of a trace that stand for the rest of the run."""

import collections
import itertools
import statistics
import weakref
from collections.abc import Iterator
from typing import Any

from traincast.trace import observed, records
from traincast.trace.records import Record
from traincast.trace.run import Process, R

MAX_STEPS = 8
MAX_OPERATORS = 100_000
_USUAL_SHARE = 0.25  # a step with that many more or fewer operators did something else too, such as compiling


_found: weakref.WeakKeyDictionary[Process, list[list[Record]]] = weakref.WeakKeyDictionary()


def steady_steps(process: Process) -> list[list[Record]]:
    """Whole steps after the first, which makes the optimizer's state. Empty if there were none."""
    if (process := process.without_memory) not in _found:
        _found[process] = _find(process)
    return _found[process]


def _find(process: Process) -> list[list[Record]]:
    unsteered = list(observed.timed_records(process))
    if process.all(records.Stage):
        unsteered = list(itertools.takewhile(lambda record: type(record) is not records.Stage, unsteered))
    steps = _steps(unsteered)
    if process.all(records.Generation) and (cycle := _generation_cycle(unsteered, steps)):
        return cycle
    if rollout_step(process):
        steps = [step for step in steps if not has_rollout(step)] or steps
    if process.all(records.Evaluation):
        steps = [step for step in steps if records.Evaluation not in map(type, step)] or steps
    if not steps:
        return []
    steps = _with_full_batches(steps, process)
    usual = statistics.median_low(map(_operator_count, steps))
    steps = list(itertools.compress(steps, are_usual(steps)))
    replay = list(map(_replays_graph, steps))
    steps = [step for step, replays in zip(steps, replay, strict=True) if replays == replay[-1]]
    return steps[-max(1, min(MAX_STEPS, MAX_OPERATORS // max(usual, 1))) :]


def unsteered_steps(process: Process) -> list[list[Record]]:
    """Every step after the first, for as long as the script ran on by itself."""

    def is_unsteered(record: Record) -> bool:
        return type(record) is not records.Stage or record.name == "later_steps"

    return _steps(list(itertools.takewhile(is_unsteered, observed.timed_records(process))))


def rollout_step(process: Process) -> tuple[float, list[Record]] | None:
    """The share of steps that open with a rollout, and one of them. None if none was seen, or if most do."""
    steps = unsteered_steps(process) if process.all(records.Rollout) else []
    places = [place for place, step in enumerate(steps) if has_rollout(step)]
    # The run's first step opened with one too, so these are whole cycles.
    share = len(places) / (places[-1] + 1) if places else 1
    return (share, steps[places[-1]]) if share <= 0.5 else None


def rollout_calls(step: list[Record]) -> int:
    """How many times the step's rollout called its policy. Other modules may be called more often, or only once."""
    rollout = itertools.dropwhile(lambda record: type(record) is not records.Rollout, step)
    calls = (each.model for each in rollout if type(each) is records.ModelCall and not each.with_gradients)
    return min((count for count in collections.Counter(calls).values() if count > 2), default=1)


def has_rollout(step: list[Record]) -> bool:
    return any(type(record) is records.Rollout for record in step)


def _steps(unsteered: list[Record]) -> list[list[Record]]:
    return [unsteered[start + 1 : end + 1] for start, end in itertools.pairwise(_ends(unsteered))]


def _generation_cycle(unsteered: list[Record], steps: list[list[Record]]) -> list[list[Record]]:
    """The steps from one generation to the next, where that feeds several of them. Otherwise empty."""
    first_step = unsteered[: _ends(unsteered)[0]] if steps else []
    places = [place for place, step in enumerate([first_step, *steps]) if generates_for_training(step)]
    return steps[places[-2] : places[-1]] if len(places) > 1 and places[-1] - places[-2] > 1 else []


def generates_for_training(step: list[Record]) -> bool:
    """Whether the step generates text other than in an evaluation."""
    kinds = {type(record) for record in step}
    return records.Generation in kinds and records.Evaluation not in kinds


def are_usual(steps: list[list[Record]]) -> list[bool]:
    """Whether each step, or pass, has about as many operators as most."""
    counts = list(map(_operator_count, steps))
    usual = statistics.median_low(counts or [0])
    return [abs(count - usual) <= _USUAL_SHARE * usual for count in counts]


def _operator_count(step: list[Record]) -> int:
    return list(map(type, step)).count(records.Op)


def _with_full_batches(steps: list[list[Record]], process: Process) -> list[list[Record]]:
    """The steps whose batches are full.

    An epoch's last batch may be short, and with few batches to a rank it comes round often.
    """
    if not (sizes := {loader.batch_size for loader in process.all(records.Loader)}):
        return steps
    calls = ([each.inputs[0][1] for _, each in _numbered(records.ModelCall, step) if each.inputs] for step in steps)
    full = [sum(bool(shape) and shape[0] in sizes for shape in shapes) for shapes in calls]
    min_count = max(statistics.median_high(full), 1) if any(full) else 0
    return [step for step, count in zip(steps, full, strict=True) if count >= min_count]


def _ends(unsteered: list[Record]) -> list[int]:
    """The position of each step's last record.

    With several optimizers, a step is one round of them all: it ends where the rarest updates.
    """
    updates = collections.defaultdict(list)
    for position, update in _numbered(records.Update, unsteered):
        updates[update.optimizer].append(position)
    if not updates:
        return [position for position, _ in _numbered(records.Backward, unsteered)]
    repeated = [positions for positions in updates.values() if len(positions) > 1]
    return min(repeated, key=lambda positions: (len(positions), -positions[-1]), default=[])


def _numbered(kind: type[R], among: list[Any]) -> Iterator[tuple[int, R]]:
    """The records of a rare kind, with their positions."""
    kinds, position = list(map(type, among)), -1
    for _ in range(kinds.count(kind)):
        position = kinds.index(kind, position + 1)
        yield position, among[position]


def _replays_graph(step: list[Record]) -> bool:
    return any(map(getattr, step, itertools.repeat("replayed"), itertools.repeat(False)))
