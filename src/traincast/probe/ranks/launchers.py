"""Starts rank 0 alone. Ranks that a launcher names in the environment are ended by the stand-in library."""

from __future__ import annotations

import inspect
import multiprocessing.context
import multiprocessing.process
import os
import posix
from typing import Any

from .. import settings
from ..patching import wrap

_RANK_PARAMETERS = ("rank", "local_rank", "global_rank")


def become_rank_zero(per_machine: int, machines: int) -> None:
    """Sets the variables by which torchrun tells a process that it is the first of these ranks."""
    os.environ.update(
        dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "TORCHELASTIC_RESTART_COUNT"), "0"),
        WORLD_SIZE=str(per_machine * machines),
        ROLE_WORLD_SIZE=str(per_machine * machines),
        LOCAL_WORLD_SIZE=str(per_machine),
        GROUP_WORLD_SIZE=str(machines),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
    )


def end_other_ranks(original: Any, process: Any) -> None:
    """Makes a spawned process exit at once if it is a rank other than 0.

    A spawned rank would import torch and the whole script before it said which rank it is.
    """
    if 0 < _rank_of(process) < settings.GPU_COUNT:
        process._target, process._args, process._kwargs = posix._exit, (0,), {}
        process._Popen = multiprocessing.context.ForkProcess._Popen
    original(process)


def _rank_of(process: Any) -> int:
    if getattr(process._target, "__module__", None) == "torch.multiprocessing.spawn":
        return int(process._args[1])
    try:
        given = inspect.signature(process._target).bind(*process._args, **process._kwargs).arguments
    except (TypeError, ValueError):
        return 0
    return next((given[name] for name in _RANK_PARAMETERS if type(given.get(name)) is int), 0)


def install() -> None:
    wrap(multiprocessing.process.BaseProcess, "start", end_other_ranks)
