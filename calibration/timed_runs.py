"""The run behind each measured step, from as few captures as will do."""

import functools
from collections.abc import Iterable

import msgspec

from loops import any_batch
from loops.runner import Runner
from loops.setups import Setup
from traincast.trace import records
from traincast.trace.run import Process

# The batch may change which kernels these run, so each batch is captured.
_CAPTURED_AT_EACH_BATCH = ("loops.workloads:dreambooth_time", "loops.peft_comparison:flux_time", "loops.medical:nnunet")
_COMPILED_FOR_MANY_BATCHES = "loops.gpu_insights:training_time"
_MEMORY_RECORDS = (b'["alloc"', b'["free"', b'["reusable"', b'["tag"')


def capture(runner: Runner, setups: Iterable[Setup]) -> None:
    runner.capture(map(_as_captured, setups))


def process_of(runner: Runner, setup: Setup) -> Process:
    captured = _as_captured(setup)
    process = operators_of(runner, captured)
    return process if captured == setup else any_batch.with_batch(process, setup.batch)


@functools.lru_cache(maxsize=16)
def operators_of(runner: Runner, captured: Setup) -> Process:
    """The captured run without its allocations, which are most of a trace and take no time."""
    (process,) = runner.trace(captured).processes
    # What `tune_for_speed` sets. The probe records it at the first backward pass, and inference has none.
    has_tf32 = captured.precision != "fp32"
    backends = msgspec.json.encode(records.Backends(has_tf32, has_tf32, cudnn_benchmark=True))
    lines = [line for line in process.text.splitlines() if not line.startswith(_MEMORY_RECORDS)]
    return Process(b"\n".join([backends, *lines, b""]))


def _as_captured(setup: Setup) -> Setup:
    is_compiled = setup.option("compiled", "") == "1" and setup.loop != _COMPILED_FOR_MANY_BATCHES
    is_fixed = is_compiled or setup.loop in _CAPTURED_AT_EACH_BATCH
    return setup if is_fixed else any_batch.at_prime_batch(setup)
