"""Notes how the script spreads its work, and tells the trace what the wrappers' own memory is."""

from __future__ import annotations

import os
from typing import Any

import torch

from ..journal import journal
from ..patching import wrap
from ..recording.allocations import counted_as


def note_ranks(original: Any, *args: Any, **kwargs: Any) -> None:
    """Records the number of ranks, once the default group exists."""
    original(*args, **kwargs)
    if torch.distributed.is_initialized():
        count = torch.distributed.get_world_size()
        per_machine = int(os.environ.get("LOCAL_WORLD_SIZE") or count)
        journal.write("ranks", count, per_machine)
        journal.flush()


def count_as_gradients(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Counts what the call allocates as gradients, of which DDP's buckets are a second copy."""
    with counted_as("gradients"):
        return original(*args, **kwargs)


def count_as_parameters(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Counts what the call allocates as parameters: weights that are gathered or copied for one pass."""
    with counted_as("parameters"):
        return original(*args, **kwargs)


def note_ddp(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Notes that the script uses DDP, and counts its first buckets as gradients."""
    journal.note("strategy", "ddp")
    return count_as_gradients(original, *args, **kwargs)


def note_data_parallel(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Notes that the script uses DataParallel, which copies the model only if there are several cards."""
    journal.note("strategy", "data_parallel")
    return count_as_parameters(original, *args, **kwargs)


def install() -> None:
    wrap(torch.distributed.distributed_c10d, "_update_default_pg", note_ranks)
    wrap(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper", note_ddp)
    wrap(torch.distributed.Reducer, "_rebuild_buckets", count_as_gradients)
    wrap(torch.nn.DataParallel, "replicate", note_data_parallel)
