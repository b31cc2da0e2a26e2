"""Decides when enough of the run has been seen.

First it waits for the peak to be steady. Then it looks ahead for a peak that comes later: it lets the script run on,
trains on the largest batch that the loader has, and ends epochs early so that the script goes on to its evaluation and
to its later epochs. When the script begins to train more parameters, all that starts over.
"""

from __future__ import annotations

import collections
import math
import os
import sys
import threading
import time
from typing import Callable, NoReturn

import torch

from .. import host, script_errors, settings
from ..journal import journal
from . import (
    allocations,
    epoch_count,
    job_length,
    look_ahead,
    models,
    neighbours,
    periods,
    recorder,
    rollouts,
    script_loops,
)
from .look_ahead import NOISE_BYTES

MAX_ROUNDS = 12  # in a round, every optimizer updates at least once
MAX_ROUNDS_WHILE_GROWING = 24
MAX_PASSES_WITHOUT_UPDATE = 1024
MAX_UPDATES_ON_HOST = 20
IDLE_OPTIMIZER_UPDATES = 20  # how long to wait for an optimizer that has not been used
LOOK_AHEAD_OPERATORS = 15_000
LOOK_AHEAD_ROUNDS = 120
MAX_EPOCHS_CUT = 6
MAX_RESTARTS = 2
STEADY_EVALUATION_BATCHES = 4
MAX_EVALUATION_BATCHES = 200
MAX_DOWNLOADED_BYTES = 2 << 30  # after training, this is a checkpoint being saved
IDLE_SECONDS = 10

STEADYING, LATER_STEPS, LARGEST_BATCH = "steadying", "later_steps", "largest_batch"
EVALUATION, LATER_EPOCHS = "evaluation", "later_epochs"

finish_listeners: list[Callable[[], None]] = []  # may still add to the trace
stop_listeners: set[Callable[[], None]] = set()


class StopPolicy:
    def __init__(self) -> None:
        self.stage = STEADYING
        self.updates: collections.Counter[int] = collections.Counter()
        self.optimizers_seen: set[int] = set()
        self.earlier_rounds = 0  # before the first of `updates`
        self.rounds = self.quiet_passes = self.passes_in_round = self.passes_without_update = 0
        self.previous = {"allocated_peak": 0, "reserved_peak": 0, "allocated_current": 0}
        self.host_updates = self.stage_round = self.stage_operator = self.epochs_cut = 0
        self.has_loader = self.framework_ends_epochs = False
        self.largest_rounds_left = self.downloaded_bytes = 0
        self.round_passes = 1
        self.min_rounds = 0  # that it takes for all of a trainer's work to come round
        self.evaluation_seen = False
        self.evaluation_live_bytes: list[int] = []
        self.loops: list[script_loops.Loop] = []  # around the first steps
        self.budget: look_ahead.Budget | None = None
        self.round_operators = self.round_first_operator = self.epoch_first_round = 0
        self.held = look_ahead.HeldMemory()
        self.idle_watch = threading.Thread(target=self._stop_when_idle, daemon=True)
        self.restarts = self.earlier_held_bytes = 0
        self.has_hurried_epochs = False

    def on_backward(self) -> None:
        self.passes_in_round += 1
        self.passes_without_update += 1
        self.evaluation_live_bytes.clear()
        self.downloaded_bytes = 0
        if not models.optimizers:
            self.on_update(0)
        elif self.passes_without_update > MAX_PASSES_WITHOUT_UPDATE:
            self.stop("no_update")

    def on_update(self, optimizer_number: int) -> None:
        if optimizer_number not in self.optimizers_seen and self.stage_round:
            # A late optimizer may have taken the others' place, so no round waits for them until they step again.
            self.updates.clear()
            self.earlier_rounds = self.rounds
        self.optimizers_seen.add(optimizer_number)
        self.updates[optimizer_number] += 1
        self.passes_without_update = 0
        waiting = models.unused_optimizers() and max(self.updates.values()) < IDLE_OPTIMIZER_UPDATES
        if waiting:
            return
        # An optimizer that has fallen far behind is no longer in use.
        in_use = [count for count in self.updates.values() if count > max(self.updates.values()) / 50]
        if self.earlier_rounds + min(in_use) > self.rounds:
            self.rounds = self.earlier_rounds + min(in_use)
            self._on_round()
            self.round_passes, self.passes_in_round = max(self.passes_in_round, 1), 0

    def on_update_on_host(self) -> None:
        self.host_updates += 1
        if self.host_updates >= MAX_UPDATES_ON_HOST:
            self.stop("trains_on_cpu")

    def _on_round(self) -> None:
        neighbours.note_usage()
        if settings.LOOKS_FURTHER:
            self._follow_round()
        if self.stage == STEADYING:
            if self._is_steady():
                self._after_steadying()
                if self.idle_watch.ident is None:
                    self.idle_watch.start()
        elif self.stage == LARGEST_BATCH:
            self.largest_rounds_left -= 1
            if self.largest_rounds_left <= 0:
                self._enter(EVALUATION)
        elif self.held.is_settling or rollouts.is_one_awaited():
            return
        elif self.stage == EVALUATION:
            if self._has_looked_far_enough():
                self._after_evaluation()
        elif self.budget is None or self.budget.is_spent(self.rounds - self.stage_round):
            if self.stage == LATER_STEPS and self.has_loader:
                self._enter(LARGEST_BATCH)
            elif self.stage == LATER_STEPS and self.framework_ends_epochs:
                self._enter(EVALUATION)
            else:
                self.stop("steady")

    def _follow_round(self) -> None:
        operators, self.round_first_operator = self.round_first_operator, recorder.operator_count()
        loops = script_loops.enclosing()
        if self.stage == STEADYING:
            self.loops, self.round_operators = loops, recorder.operator_count() - operators
        job_length.on_step(loops)
        if self.rounds == 1:
            journal.write("start_up", host.inherited_cpu_seconds + time.process_time())
            rollouts.on_first_round(loops)
            periods.on_first_round(loops)
        if not rollouts.were_found():  # the epochs over one rollout are not the job's
            epoch_count.on_step(loops)
        self.held.on_round(allocations.statistics()["allocated_current"], self.stage != STEADYING)

    def start_over(self) -> bool:
        """Watches the run as if from its start, since more is now trained. Returns whether it does."""
        if self.rounds < 2 or self.restarts >= MAX_RESTARTS:
            return False
        self.restarts += 1
        self.evaluation_seen, self.epochs_cut, self.quiet_passes, self.budget = False, 0, 0, None
        self._enter(STEADYING)
        return True

    @property
    def is_steering(self) -> bool:
        return self.stage not in (STEADYING, LATER_STEPS)

    def _after_steadying(self) -> None:
        if settings.LOOKS_FURTHER:
            self.budget = look_ahead.for_steps(self.loops, self.rounds, self.round_operators, self.has_loader)
        runs_on = self.budget or rollouts.is_one_awaited()
        self._enter(LATER_STEPS if runs_on else LARGEST_BATCH if self.has_loader else EVALUATION)

    def _after_evaluation(self) -> None:
        has_epochs = settings.LOOKS_FURTHER and self.has_loader
        self.budget = look_ahead.for_epochs(self.loops, self.round_operators) if has_epochs else None
        if self.budget is None:
            self.stop("steady")
        self.has_hurried_epochs = True
        self._enter(LATER_EPOCHS)

    def _is_steady(self) -> bool:
        now, before = allocations.statistics(), self.previous
        self.previous = now
        # Against two rounds, since a batch that is freed late is held at every other step.
        growing = now["allocated_current"] > max(before["allocated_current"], self.earlier_held_bytes) + NOISE_BYTES
        self.earlier_held_bytes = before["allocated_current"]
        higher = now["allocated_peak"] > before["allocated_peak"] + NOISE_BYTES
        quiet = not (growing or higher or now["reserved_peak"] > before["reserved_peak"])
        self.quiet_passes = self.quiet_passes + max(self.passes_in_round, 1) if quiet else 0
        if self.rounds < self.min_rounds:
            return False
        if self.quiet_passes >= 2:
            return True
        if self.rounds - self.stage_round >= (MAX_ROUNDS_WHILE_GROWING if growing else MAX_ROUNDS):
            journal.note("not-steady")
            return True
        return False

    def _enter(self, stage: str) -> None:
        self.stage, self.stage_round, self.stage_operator = stage, self.rounds, recorder.operator_count()
        journal.write("stage", stage)
        script_errors.mark_end_of_warnings()
        journal.flush()

    def on_scan(self, has_substitute: bool, sample_count: int) -> None:
        # Twice, as a wrapper may fetch a batch ahead of the one that it hands over.
        self.largest_rounds_left = 2 + math.ceil(sample_count / self.round_passes)
        if not has_substitute:
            self._enter(EVALUATION)

    def wants_evaluation(self) -> bool:
        return self.stage == EVALUATION and not self.evaluation_seen

    def on_epoch_start(self) -> None:
        self.epoch_first_round = self.rounds

    def should_end_epoch(self) -> bool:
        if self.stage == LATER_EPOCHS:
            return self.rounds > self.epoch_first_round and not self.held.is_settling
        if not self.wants_evaluation() or self.framework_ends_epochs:
            return False
        due = self.rounds - self.stage_round >= self.epochs_cut
        if due:
            self.epochs_cut += 1
        return due

    def _has_looked_far_enough(self) -> bool:
        if self.evaluation_seen or self.epochs_cut >= MAX_EPOCHS_CUT:
            return True
        if self.framework_ends_epochs:
            return self.rounds > self.stage_round + 1
        spent = recorder.operator_count() - self.stage_operator > LOOK_AHEAD_OPERATORS
        spent |= self.rounds - self.stage_round >= LOOK_AHEAD_ROUNDS
        return spent and (self.epochs_cut > 0 or self.rounds > self.stage_round + 1 or not self.has_loader)

    def on_evaluation_batch(self) -> None:
        if settings.LOOKS_FURTHER:
            periods.on_evaluation(self.loops)
        self.evaluation_seen = True
        self.evaluation_live_bytes.append(allocations.statistics()["allocated_current"])
        if self.stage != STEADYING and len(self.evaluation_live_bytes) > MAX_EVALUATION_BATCHES:
            self.stop("long_evaluation")

    def evaluation_is_steady(self) -> bool:
        live_bytes = self.evaluation_live_bytes[1:]
        if self.stage == STEADYING or len(live_bytes) < STEADY_EVALUATION_BATCHES:
            return False
        return live_bytes[-1] <= min(live_bytes[-STEADY_EVALUATION_BATCHES:-1]) + NOISE_BYTES

    def on_download(self, size_bytes: int) -> None:
        self.downloaded_bytes += size_bytes
        if self.stage != STEADYING and self.downloaded_bytes > MAX_DOWNLOADED_BYTES and not settings.WHOLE_RUN:
            self.stop("steady")

    def _stop_when_idle(self) -> None:
        operators, active_at = 0, time.monotonic()
        while not settings.WHOLE_RUN:
            time.sleep(0.1)
            if recorder.operator_count() != operators or self.stage == LARGEST_BATCH:
                operators, active_at = recorder.operator_count(), time.monotonic()
            if time.monotonic() - active_at > IDLE_SECONDS:
                self.stop("steady")

    def stop(self, reason: str) -> NoReturn:
        """Finishes the trace, and waits to be killed.

        Were this process to exit, a wrapper script would go on to its next line.
        """
        journal.write("stop", reason)
        finish()
        for listener in stop_listeners:
            listener()
        host.flush_output()
        open(os.path.join(settings.RUN_FOLDER, "done"), "w").close()
        while True:
            time.sleep(60)


def finish() -> None:
    if torch.cuda._is_in_bad_fork():
        return
    if torch.cuda.is_initialized():
        models.tag_model_memory()
        for optimizer in models.unused_optimizers():
            journal.note("optimizer-unused", models.name_of(optimizer))
        models.record_frozen()
        if policy.rounds:
            neighbours.wait_until_steady()
        for listener in finish_listeners:
            listener()
        # Later epochs have been hurried so far that a crash in them may be our doing.
        traceback = getattr(sys, "last_traceback", None)
        if policy.stage_round and not policy.has_hurried_epochs and script_loops.raised_inside(policy.loops, traceback):
            journal.note("crashed-in-training")
    journal.flush()


policy = StopPolicy()
