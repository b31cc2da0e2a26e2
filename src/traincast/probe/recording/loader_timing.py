"""Times the making of each batch, in whichever process makes it.

Timing the training loop's wait would count the workers' start-up, and miss the batches that they made in advance.
"""

from __future__ import annotations

import time
from typing import Any

from torch.utils.data._utils import fetch

from .. import batches, host
from ..journal import Journal
from ..patching import wrap
from . import recorder

MAX_TIMED_BATCHES = 100  # for each worker and epoch

# Apart from the main journal, whose flush asks CUDA for its history: a forked worker may not.
_timings = Journal()


def time_fetch(original: Any, fetcher: Any, *args: Any, **kwargs: Any) -> Any:
    """Records what a batch costs one worker, which shows which cards the loader would starve."""
    order = fetcher._traincast_order = getattr(fetcher, "_traincast_order", -1) + 1
    if order >= MAX_TIMED_BATCHES:
        return original(fetcher, *args, **kwargs)
    operators, started, cpu_started = recorder.operator_count(), host.unqueued_seconds(), time.thread_time()
    batch = original(fetcher, *args, **kwargs)
    cpu_seconds, seconds = time.thread_time() - cpu_started, host.unqueued_seconds() - started
    # A data set that lives on the card is timed with the step, and here would show only the probe's own cost.
    if recorder.operator_count() == operators:
        cores = host.usable_cores()
        samples = batches.length_of(fetcher.dataset)
        _timings.write("fetch", samples, order, max(seconds, cpu_seconds), cpu_seconds, cores)
        _timings.flush()
    return batch


def install() -> None:
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        wrap(fetcher, "fetch", time_fetch)
