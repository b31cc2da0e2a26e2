"""Finds the largest batch that fits, and confirms it by running it and the next one up.

Two runs show how each allocation grows with the batch. Replaying that through the allocator's model predicts the
boundary, fragmentation included, so the next two runs are usually the last.
"""

from collections.abc import Callable

from traincast.errors import InputError
from traincast.jobs.runner import Runner
from traincast.jobs.trial import Trial
from traincast.jobs.variants import Variant
from traincast.memory.replay import replay
from traincast.memory.scaling import BatchModel
from traincast.results import Caveat
from traincast.results.caveats import define
from traincast.trace import observed
from traincast.verdict.batch import MAX_BATCH, rounded_batch
from traincast.verdict.capture import Capture, Target
from traincast.verdict.need import plainly_fits, safe_bytes

FIRST_BATCHES = (2, 4)  # batch 1 takes shortcuts that others do not
PREDICTED_ROUNDS = 4  # after which the prediction is not to be trusted, and the search bisects

_NOT_LIMITED_BY_MEMORY = define(
    "batch-not-limited-by-memory",
    "memory",
    errs="no",
    meaning="The search ended at the size of the data set or at its own limit.",
)


class BatchSearch:
    def __init__(self, runner: Runner, target: Target, variant: Variant, shown_batch: int | None = None) -> None:
        self._runner, self._target, self._variant, self._shown_batch = runner, target, variant, shown_batch
        self._captures: dict[int, Capture] = {}  # of the batches that were tried
        self._fitting: set[int] = set()
        self._limit = MAX_BATCH
        self.caveats: list[Caveat] = []  # of the search itself

    def result(self) -> Trial:
        """The trial at `shown_batch`, or else at the largest batch that fits."""
        shown = self._shown_batch
        self._try([shown, max(2, shown // 2) if shown > 2 else 4] if shown else list(FIRST_BATCHES))
        rounds = 0
        while (bracket := self._bracket())[0] + 1 < bracket[1]:
            low, high = bracket
            rounds += 1
            if rounds <= PREDICTED_ROUNDS and len(self._captures) > 1:
                guess = self._predict(low, high)
            else:
                guess = min((low + high) // 2, 2 * low + 1)
            self._try([batch for batch in (guess, guess + 1) if low < batch < high])
        largest = bracket[0]
        if largest >= self._limit:
            limit = "the search goes" if self._limit == MAX_BATCH else "the data set allows"
            self.caveats.append(
                _NOT_LIMITED_BY_MEMORY(f"Batch {largest} is as far as {limit}. The card may hold more.")
            )
        return self._trial(shown or max(largest, 1)).with_caveats(
            *self.caveats,
            max_batch=largest,
            recommended_batch=self._recommended(largest),
            batches_tried=tuple(self._captures),
        )

    def _recommended(self, largest: int) -> int:
        """The largest round batch that leaves room for our error, or 0."""
        if not largest or self._trial(largest).fit.verdict == "fits":
            return rounded_batch(largest)
        return rounded_batch(_with_margin(self._model(largest), self._trial(largest), largest)) if largest > 1 else 0

    def _trial(self, batch: int) -> Trial:
        return self._runner.trial(self._target, self._variant.with_values(batch=batch))

    def _try(self, batches: list[int]) -> None:
        """Runs the batches side by side, and judges those that the data set is large enough for."""
        variants = [self._variant.with_values(batch=batch) for batch in batches]
        traces = self._runner.traces([self._runner.request(self._target, variant) for variant in variants])
        for batch, trace in zip(batches, traces, strict=True):
            loader = observed.training_loader(self._runner.capture(trace).process)
            if loader and loader.samples and not trace.request.workload:  # whose data set grows with the batch
                self._limit = min(self._limit, loader.samples)
            if batch <= self._limit or batch == self._shown_batch:
                capture = self._captures[batch] = self._runner.checked_capture(trace)
                fits = plainly_fits(capture, self._target)
                if self._trial(batch).fit.fits if fits is None else fits:
                    self._fitting.add(batch)

    def _bracket(self) -> tuple[int, int]:
        """The largest batch known to fit, and the next one above it that is known not to."""
        low = max(self._fitting, default=0)
        return low, min((batch for batch in self._captures if batch > low), default=self._limit + 1)

    def _model(self, low: int) -> BatchModel:
        """The growth from the run nearest to `low` to the one farthest from that, which gives the surest slopes."""
        base = min(self._captures, key=lambda batch: (batch == 1, abs(batch - low)))
        others = [batch for batch in self._captures if batch != base]
        other = max(others, key=lambda batch: (batch != 1, abs(batch - base)))
        model = BatchModel(self._captures[base].timeline, base, self._captures[other].timeline, other)
        if not model.grows:
            raise InputError(f"Memory was the same at batch {base} and at batch {other}, so the batch had no effect.")
        return model

    def _predict(self, low: int, high: int) -> int:
        model = self._model(low)
        room_bytes = self._captures[max(self._captures)].room_bytes(self._target)
        card_bytes = self._target.card.capacity_bytes
        return _last_true(lambda batch: replay(model.at(batch), room_bytes, card_bytes).passed, low, high)


def _with_margin(model: BatchModel, trial: Trial, below: int) -> int:
    """The largest batch that is predicted to leave room for our error."""
    capacity_bytes = trial.capture.limit_bytes(trial.target)
    room_bytes = trial.capture.room_bytes(trial.target) - (capacity_bytes - safe_bytes(capacity_bytes))
    card_bytes = trial.target.card.capacity_bytes
    return _last_true(lambda batch: replay(model.at(batch), room_bytes, card_bytes).passed, 0, below)


def _last_true(fits: Callable[[int], bool], low: int, high: int) -> int:
    while low + 1 < high:
        middle = min((low + high) // 2, 8 * low + 64)
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
