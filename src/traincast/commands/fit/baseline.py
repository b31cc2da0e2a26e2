"""How a run's memory has changed since an earlier one."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from traincast.errors import InputError, TraincastError
from traincast.jobs.trial import Trial
from traincast.memory.breakdown import categories_of, live_at_peak
from traincast.memory.layers import summed_names
from traincast.memory.replay import UNLIMITED, replay
from traincast.memory.timeline import MemoryTimeline
from traincast.results import Caveat
from traincast.results.caveats import define, with_caveats
from traincast.results.fit import FitResult, Growth, MemoryChange
from traincast.trace import files, records
from traincast.verdict.capture import Capture
from traincast.verdict.other_cards import same_kernels

DEFAULT_TOLERANCE = 0.05
MAX_MODULES = 8

_BASELINE_DIFFERS = define(
    "baseline-differs",
    "memory",
    errs="either",
    weight="serious",
    meaning="The baseline had another batch, another torch, or a card on which torch picks other kernels. Some of the "
    "change comes from that.",
)


@dataclass(frozen=True)
class BaselineRun:
    capture: Capture
    tolerance: float

    def added_to(self, trial: Trial) -> FitResult:
        """The trial's answer, with its growth since the baseline."""
        change = growth(self.capture.timeline, trial.capture.timeline, self.tolerance, trial.fit.capacity_bytes)
        return with_caveats(trial.fit, *_differences(self.capture, trial.capture), baseline=change)


def load_baseline(path: Path | None, tolerance: float | None, save: Path | None) -> BaselineRun | None:
    """Reads the baseline, if there is one, so that a bad one is found before anything runs."""
    if path is None:
        if tolerance is not None:
            raise InputError("--tolerance goes with --baseline TRACE.")
        return None
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"The tolerance is a share of the baseline, such as 0.05, not {tolerance}.")
    trace = files.load(path)
    if save and save.exists() and save.samefile(path):
        raise InputError(f"--save would write over the baseline {path}. Save to another file.")
    try:
        capture = Capture(trace)
    except TraincastError as error:
        raise InputError(f"{path} holds no training, so it cannot be a baseline.") from error
    if capture.is_cut_short:
        raise InputError(f"The run in {path} stopped before its peak, so it cannot be a baseline.")
    return BaselineRun(capture, DEFAULT_TOLERANCE if tolerance is None else tolerance)


def _differences(before: Capture, after: Capture) -> list[Caveat]:
    def facts(capture: Capture) -> list[str]:
        build = capture.process.last(records.Torch)
        return [f"batch {capture.batch}", f"torch {build and build.version}"]

    found = [f"{old}, not {new}" for old, new in zip(facts(before), facts(after), strict=True) if old != new]
    old_card, card = before.trace.request.card, after.trace.request.card
    if not same_kernels(before.trace, card):
        found.append(f"the {old_card.name}, whose kernels are not the {card.name}'s")
    message = f"The baseline was run with {'; '.join(found)}. Some of the change comes from that."
    return [_BASELINE_DIFFERS(message)] if found else []


def growth(before: MemoryTimeline, after: MemoryTimeline, tolerance: float, card_bytes: int) -> Growth:
    old, new = _held_at_peak(before, card_bytes), _held_at_peak(after, card_bytes)

    def changes(name_of: Callable[[tuple[str, str]], str]) -> list[MemoryChange]:
        sizes: dict[str, list[int]] = collections.defaultdict(lambda: [0, 0])
        for side, held in enumerate((old, new)):
            for holder, size_bytes in held.items():
                sizes[name_of(holder)][side] += size_bytes
        found = [MemoryChange(name=name, before_bytes=was, after_bytes=now) for name, (was, now) in sizes.items()]
        return sorted((each for each in found if each.grown_bytes), key=lambda each: -each.grown_bytes)

    names = summed_names(before, after)
    share = (new.total() - old.total()) / old.total()
    return Growth(
        before_bytes=old.total(),
        after_bytes=new.total(),
        share=share,
        tolerance=tolerance,
        exceeded=share > tolerance,
        categories=tuple(changes(lambda holder: holder[0])),
        modules=tuple(each for each in changes(lambda holder: names[holder[1]]) if each.grown_bytes > 0)[:MAX_MODULES],
    )


def _held_at_peak(timeline: MemoryTimeline, card_bytes: int) -> collections.Counter[tuple[str, str]]:
    """Bytes as they were asked for, by category and module. What the allocator adds depends on what came before."""
    categories = categories_of(timeline).tolist()
    held: collections.Counter[tuple[str, str]] = collections.Counter()
    for index in live_at_peak(timeline, replay(timeline, UNLIMITED, card_bytes))[0].tolist():
        allocation = timeline.allocations[index]
        held[categories[index], allocation.module] += allocation.size_bytes
    return held
