"""Sets the probe up for a virtual run, in a new interpreter. What needs torch waits until the script imports it."""

from __future__ import annotations

import atexit
import faulthandler
import gc
import signal
import sys
from typing import Any

from . import absent_packages, libraries, script_errors, settings
from .journal import journal
from .patching import after_import

_IMPORTING_THRESHOLD = 100_000
_usual_thresholds = gc.get_threshold()


def install() -> None:
    if settings.UNDER_NOTEBOOK:
        from .notebook import installers

        installers.exit_if_pip_installs()
    journal.write("python", sys.version.split()[0])
    journal.flush()
    faulthandler.register(signal.SIGRTMAX - 1, file=2, all_threads=False)  # for the launcher to ask where it hangs
    # Collecting takes a sixth of the time that imports do, and cannot change the card's memory before CUDA starts.
    gc.set_threshold(_IMPORTING_THRESHOLD)
    if settings.IS_CAPTURE:
        atexit.register(gc.freeze)  # the last handler to run. Python would then collect every module, for a second
    script_errors.install()
    absent_packages.install()
    libraries.install()
    after_import("torch", _attach)


def _attach(torch: Any) -> None:
    _note_build(torch, "")
    journal.flush()
    if not torch.version.cuda:
        return
    # Once torch has been asked for its architectures, it refuses CUDA to any child that is forked.
    torch.cuda._lazy_call(lambda: _note_build(torch, torch._C._cuda_getArchFlags() or ""))
    torch.cuda._lazy_call(_collect_as_usual)
    for part in _parts():
        part.install()
    if not settings.IS_FORK_SERVER:
        install_for_this_run()
    libraries.on_virtual_gpu_ready()


def install_for_this_run() -> None:
    """Hooks in the batch and the levers, in which the forks of one fork server differ."""
    if settings.IS_CAPTURE:
        from . import levers
        from .recording import batch_override, upload_split

        for part in (upload_split, batch_override, levers):
            part.install()


def _parts() -> list[Any]:
    """Returns the modules that hook into torch itself, in the order in which they must."""
    from . import ranks
    from .virtual import dispatch, host_weights, visible_cards

    # Collectives have kernels of their own, which must be there before `dispatch` gives one to every other operator.
    parts: list[Any] = [visible_cards, ranks, host_weights, dispatch]
    if settings.IS_CAPTURE:
        from .recording import card_reads, known_calls, loader_timing, loaders, models, training_loop

        parts += [known_calls, training_loop, models, loaders, loader_timing, card_reads]
    if settings.IS_CAPTURE and settings.LOOKS_FURTHER:
        from .recording import outside_time, queue_feeds

        parts += [outside_time, queue_feeds]
    return parts


def _note_build(torch: Any, architectures: str) -> None:
    journal.write("torch", str(torch.__version__), torch.version.cuda, architectures.split())


def _collect_as_usual() -> None:
    if gc.get_threshold()[0] == _IMPORTING_THRESHOLD:  # or the script has set its own
        gc.set_threshold(*_usual_thresholds)
