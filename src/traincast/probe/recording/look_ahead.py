"""How far to follow a run once its peak is steady: a little as a matter of course, and further on a sign.

The bounds are in operators, so that an answer repeats. The clock only catches a script whose host work is slow.
"""

from __future__ import annotations

import dataclasses
import math

from .. import host, settings
from . import models, recorder, script_loops
from .script_loops import Loop

MAX_ROUNDS = 120
MIN_USEFUL_ROUNDS = 8  # fewer are unlikely to reach anything
STEP_OPERATORS, EPOCH_OPERATORS, SECONDS = 9_000, 6_000, 1.5
OPERATORS_WITHOUT_LOADER = STEP_OPERATORS + EPOCH_OPERATORS  # which has no epochs to shorten
SIGN_OPERATORS, SIGN_SECONDS = 150_000, 30
USUAL_TRIGGER = 24  # the step or epoch of later work whose condition gives no number
MAX_SETTLING_ROUNDS = 3  # in a row, after which a rise is a leak or batches of varying size
NOISE_BYTES = 64 << 10  # a list of losses grows too


@dataclasses.dataclass
class Budget:
    rounds: float
    operators: float
    seconds: float

    def __post_init__(self) -> None:
        self._first_operator, self._started = recorder.operator_count(), host.unqueued_seconds()

    def is_spent(self, rounds: int) -> bool:
        return (
            rounds >= self.rounds
            or recorder.operator_count() - self._first_operator > self.operators
            or host.unqueued_seconds() - self._started > self.seconds
        )


class HeldMemory:
    """Follows what is held from step to step. A rise, such as new optimizer state, shows in the peak a pass later."""

    def __init__(self) -> None:
        self._max_bytes = self._rises = 0

    def on_round(self, held_bytes: int, was_steady: bool) -> None:
        self._rises = self._rises + 1 if was_steady and held_bytes > self._max_bytes + NOISE_BYTES else 0
        self._max_bytes = max(self._max_bytes, held_bytes)

    @property
    def is_settling(self) -> bool:
        return 0 < self._rises <= MAX_SETTLING_ROUNDS


def for_steps(loops: list[Loop], rounds_done: int, round_operators: int, has_loader: bool) -> Budget | None:
    """Returns how far to let the script run on by itself. None if that would show nothing."""
    affordable = math.inf if settings.WHOLE_RUN else SIGN_OPERATORS // max(round_operators, 1)
    wanted = [number - rounds_done + 2 for number in _step_triggers(loops, has_loader)]
    rounds = max((each for each in wanted if each <= affordable), default=0)
    operators = STEP_OPERATORS if has_loader else OPERATORS_WITHOUT_LOADER
    usual_rounds = min(MAX_ROUNDS, math.ceil(operators / max(round_operators, 1)))
    if settings.WHOLE_RUN:
        return Budget(max(rounds, MAX_ROUNDS) if has_loader else math.inf, math.inf, math.inf)
    if rounds > 0:
        return Budget(max(rounds, usual_rounds), SIGN_OPERATORS, SIGN_SECONDS)
    if not has_loader:
        return Budget(MAX_ROUNDS, operators, SIGN_SECONDS)
    return Budget(MAX_ROUNDS, operators, SECONDS) if usual_rounds >= MIN_USEFUL_ROUNDS else None


def for_epochs(loops: list[Loop], round_operators: int) -> Budget | None:
    """Returns how far to go on through shortened epochs. None if that would show nothing."""
    if settings.WHOLE_RUN:
        return Budget(math.inf, math.inf, math.inf)
    if models.frozen_parameters() or _may_unfreeze_and_train_again(loops):
        return Budget(math.inf, SIGN_OPERATORS, SIGN_SECONDS)
    if epochs := _epoch_triggers(loops):
        return Budget(max(epochs) + 2, SIGN_OPERATORS, SIGN_SECONDS)
    return Budget(MAX_ROUNDS, EPOCH_OPERATORS, SECONDS) if round_operators < EPOCH_OPERATORS else None


def _may_unfreeze_and_train_again(loops: list[Loop]) -> bool:
    """Whether the script looks like transfer learning in two parts, the second with an optimizer of its own."""
    epoch_loop = script_loops.over_epochs(loops)
    return epoch_loop is not None and script_loops.may_train_again(epoch_loop) and models.has_frozen_part()


def _step_triggers(loops: list[Loop], has_loader: bool) -> list[int]:
    """Returns the steps at which the source suggests later work."""
    if not loops:
        return []
    epoch_counters = {loop.counter for loop in loops[1:]}
    steps = [number or USUAL_TRIGGER for names, number in loops[0].triggers if not names & epoch_counters]
    # A loader's epoch is ended early instead.
    if not has_loader and loops[0].values is not None and any(loop.has_work_after for loop in loops):
        steps.append(len(loops[0].values))
    return steps


def _epoch_triggers(loops: list[Loop]) -> list[int]:
    """Returns the epochs at which the source suggests later work."""
    triggers = ((loop, *trigger) for loop in loops[1:] for trigger in loop.triggers)
    return [number or USUAL_TRIGGER for loop, names, number in triggers if loop.counter in names]
