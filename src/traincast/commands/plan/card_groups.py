"""The runs behind a plan: one for each group of cards on which torch picks the same kernels."""

import functools
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from traincast.errors import CommandFailedError, InputError, TraincastError, UnsupportedError
from traincast.hardware.card import Card
from traincast.jobs import split_batch
from traincast.jobs.runner import Runner
from traincast.results.fit import FitResult
from traincast.timing.step import StepTime, step_time
from traincast.trace.request import BatchSplit, Request
from traincast.trace.run import Trace
from traincast.verdict import other_cards
from traincast.verdict.capture import Capture, Target
from traincast.verdict.judge import judge
from traincast.verdict.multi_gpu import RANKS_DIFFER
from traincast.verdict.need import Need, need_of

_FIRST_TRIED = 2  # a script that is simply broken is found out after this many runs


class CardGroup:
    """One trace, and the cards that it holds for."""

    def __init__(self, trace: Trace, runner: Runner) -> None:
        self.trace, self._runner = trace, runner
        self.card, self.gpu_count = trace.request.card, trace.request.gpu_count
        self.split = trace.request.split
        self._times: dict[tuple[Card, str | None], StepTime] = {}

    @functools.cached_property
    def capture(self) -> Capture:
        return self._runner.checked_capture(self.trace)

    @functools.cached_property
    def reference(self) -> FitResult:
        """The whole answer on the card that it was run on."""
        return judge(self.capture, self.target(self.card, 1))

    @functools.cached_property
    def failure(self) -> TraincastError | None:
        """Why the run gives no answer. A mistake in the job, which holds on every card, is raised."""
        try:
            need_of(self.capture, self.target(self.card, 1))
        except (CommandFailedError, UnsupportedError) as error:
            return error
        except InputError as error:
            if error.cause_id != RANKS_DIFFER and not self.split:
                raise
            return error
        return None

    @property
    def is_single_gpu(self) -> bool:
        return not self.failure and self.capture.layout.is_single_gpu

    def target(self, card: Card, count: int) -> Target:
        """`count` of the card, if the script can be projected to any number, or else as many as it ran on."""
        return Target(card, gpu_count=count if self.capture.layout.is_single_gpu else self.gpu_count)

    def need_on(self, card: Card, count: int = 1, projection: str = "ddp") -> Need | None:
        """The verdict on the cards. None if the run crashed after it had outgrown its own, smaller card."""
        try:
            return need_of(self.capture, self.target(card, count), projection)
        except (CommandFailedError, UnsupportedError):
            return None

    def time_on(self, card: Card, host: str | None) -> StepTime:
        """The step on one card. A plan asks for it again after each round of runs."""
        if (card, host) not in self._times:
            self._times[card, host] = step_time(self.capture.process, card, host)
        return self._times[card, host]

    def covers_gpu_count(self, count: int) -> bool:
        """Whether the run can answer for this many cards. A script that used one can be projected to any number."""
        return count == self.gpu_count or self.is_single_gpu

    def is_final_for(self, count: int) -> bool:
        """Whether a run on this many cards would show nothing new. A script that had one card may yet use more."""
        is_workload = self.trace.request.workload is not None
        return count == self.gpu_count or is_workload or (self.gpu_count > 1 and self.is_single_gpu)


class CardGroups:
    """The groups that a plan has runs for."""

    def __init__(self, runner: Runner, traces: Iterable[Trace] = ()) -> None:
        self._runner = runner
        self.all = [CardGroup(trace, runner) for trace in traces]
        self.splits: dict[int, BatchSplit] = {}  # by the number of cards

    @property
    def working(self) -> list[CardGroup]:
        return [group for group in self.all if not group.failure]

    def raise_if_all_failed(self) -> None:
        if not self.working and (failure := self.all[0].failure):
            raise failure

    def _at_batch_of(self, count: int) -> list[CardGroup]:
        """The groups that were run at the batch that each of this many cards gets."""
        return [group for group in self.all if group.split == self.splits.get(count)]

    def own(self, card: Card, count: int = 1) -> CardGroup | None:
        """The group whose run holds for the cards: the latest run on that very set-up, or else on one like it."""
        covering = (group for group in reversed(self._at_batch_of(count)) if group.covers_gpu_count(count))
        valid = [group for group in covering if other_cards.is_valid_for(group.trace, card)]
        return min(valid, key=lambda group: (not group.is_final_for(count), group.card.id != card.id), default=None)

    def nearest(self, card: Card, count: int = 1) -> CardGroup | None:
        """A group to estimate the time from, for a card that has none of its own."""
        covering = (group for group in self._at_batch_of(count) if not group.failure and group.covers_gpu_count(count))
        usable = [group for group in covering if other_cards.can_time(group.card, card)]
        major = card.compute_capability[0]
        return min(usable, key=lambda group: abs(group.card.compute_capability[0] - major), default=None)

    def run_each_group(self, cards: Sequence[Card], count: int) -> None:
        """Runs the job once for each set of kernels among the cards."""
        while not self._is_broken(count):
            done = [group.trace for group in self._at_batch_of(count) if group.is_final_for(count)]
            waiting = [card for card in cards if not any(other_cards.same_kernels(trace, card) for trace in done)]
            if not waiting:
                return
            largest = self._largest_of_each_group(waiting)
            self._run([self._request(card, count) for card in (largest if done else largest[:_FIRST_TRIED])])

    def run_undecided(self, cards: Sequence[Card], count: int) -> bool:
        """Runs the job on each card for which its group's trace cannot tell. False if there was nothing to run."""
        if self._is_broken(count):
            return False
        before = len(self.all)
        self._run([self._request(card, count) for card in cards if self.own(card, count) is None])
        undecided = [self._request(card, count) for card in cards if self._needs_real_capacity(card, count)]
        self._run([replace(request, enforce_capacity=True) for request in undecided])
        return len(self.all) > before

    def _is_broken(self, count: int) -> bool:
        if count in self.splits and not self.splits[count].is_possible:
            return True
        tried = [group for group in self._at_batch_of(count) if group.is_final_for(count)]
        return bool(tried) and all(group.failure for group in tried)

    def _needs_real_capacity(self, card: Card, count: int) -> bool:
        group = self.own(card, count)
        if group is None or group.failure or group.trace.request.enforce_capacity:
            return False
        if count > 1 and group.is_single_gpu:
            return False  # a projection cannot be run
        need = group.need_on(card, count)
        return need is None or need.verdict == "unknown"

    def _largest_of_each_group(self, cards: Sequence[Card]) -> list[Card]:
        """The largest card for each set of kernels, those on which most scripts run first."""
        by_size = sorted(cards, key=lambda card: card.capacity_bytes)
        if self.all:
            largest = {other_cards.kernel_set(card, self.all[0].trace): card for card in by_size}
        else:
            largest = {(card.compute_capability[0], 0): card for card in by_size}
        ampere = other_cards.AMPERE
        return [largest[key] for key in sorted(largest, key=lambda key: (key[0] < ampere, abs(key[0] - ampere)))]

    def _request(self, card: Card, count: int) -> Request:
        return split_batch.applied_to(self._runner.request(Target(card, gpu_count=count)), self.splits.get(count))

    def _run(self, requests: list[Request]) -> None:
        for trace in self._runner.traces(requests):
            if not any(group.trace is trace for group in self.all):
                self.all.append(CardGroup(trace, self._runner))
