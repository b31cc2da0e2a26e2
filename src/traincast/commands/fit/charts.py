"""The series that a fit's page draws."""

import bisect
from collections.abc import Sequence

from traincast.hardware.card import Card
from traincast.jobs import batch_curves
from traincast.jobs.runner import Runner
from traincast.jobs.trial import Trial
from traincast.memory.breakdown import CATEGORIES, categories_of
from traincast.memory.replay import UNLIMITED, block_bytes_in, replay
from traincast.memory.timeline import ALLOCATE, FREE, MemoryTimeline
from traincast.results.charts import Charts, StepMemory
from traincast.results.fit import FitResult

STEP_POINTS = 300


def charts_of(trial: Trial, cards: Sequence[Card], runner: Runner | None) -> Charts:
    """Memory through a step and, if more runs can be made, memory and speed against the batch."""
    result = trial.fit
    capture = trial.capture.on_cards(result.gpu_count, result.strategy)
    batches = batch_curves.of(capture, result, cards, runner) if runner and result.gpu_count == 1 else None
    return Charts(step=_step_memory(capture.timeline, result), batches=batches)


def _step_memory(timeline: MemoryTimeline, result: FitResult) -> StepMemory | None:
    # Held to what the answer reserved, the allocator does just what it did there.
    shown = replay(timeline, result.peak_reserved_bytes or UNLIMITED, result.capacity_bytes)
    shown = shown if shown.passed else replay(timeline, UNLIMITED, result.capacity_bytes)
    start, end = _pass_around(timeline, shown.peak_event)
    categories, block_bytes = categories_of(timeline).tolist(), block_bytes_in(timeline, shown).tolist()
    live = dict.fromkeys(CATEGORIES, 0)
    moments = []
    for event, (kind, index) in enumerate(timeline.events[:end]):
        if kind in (ALLOCATE, FREE) and block_bytes[index]:
            allocation, size_bytes = timeline.allocations[index], block_bytes[index]
            category = categories[index]
            live[category] = live.get(category, 0) + (size_bytes if kind == ALLOCATE else -size_bytes)
            if kind == ALLOCATE and event >= start:
                moments.append((live.copy(), allocation.site.phase))
    if len(moments) < 2:
        return None
    # The highest of each stretch, so that the peak is drawn.
    width = -(-len(moments) // STEP_POINTS)
    stretches = (moments[first : first + width] for first in range(0, len(moments), width))
    kept = [max(stretch, key=lambda moment: sum(moment[0].values())) for stretch in stretches]
    return StepMemory(
        category_bytes={name: [sizes.get(name, 0) for sizes, _ in kept] for name in live},
        phases=[phase for _, phase in kept],
    )


def _pass_around(timeline: MemoryTimeline, event: int) -> tuple[int, int]:
    """The events from the start of one forward pass to the start of the next."""
    starts: dict[int, int] = {}
    for position, (kind, index) in enumerate(timeline.events):
        if kind == ALLOCATE and timeline.allocations[index].site.phase == "forward":
            starts.setdefault(timeline.allocations[index].born, position)
    bounds = [0, *starts.values(), len(timeline.events) + 1]
    place = bisect.bisect_right(bounds, event)
    return bounds[place - 1], bounds[place]
