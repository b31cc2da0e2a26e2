"""What a job takes besides its training steps: start-up, compiling, waiting for data, evaluation and checkpoints."""

import sys
from collections.abc import Iterator

from traincast.commands.plan import loader
from traincast.commands.plan.length import StepInput
from traincast.hardware.cluster import Cluster
from traincast.jobs.epochs import cut_epoch
from traincast.memory.phases import max_bytes
from traincast.results.plan import Option, Pipeline, TimePart
from traincast.timing.evaluation import evaluation_seconds
from traincast.trace import records
from traincast.units import format_bytes
from traincast.verdict.capture import Capture

DISK_BYTES_PER_SECOND = 500e6  # assumed: a SATA SSD, or a cloud's block storage
COMPILE_SECONDS = 0.3  # for one kernel, with the settings that Inductor tries: see internals/timing.md
_START_UP_STEP_SECONDS = 10  # it is measured, so it is rounded to make the answer repeat


def other_parts(
    option: Option, set_up: Cluster, capture: Capture, step_input: StepInput, pipeline: Pipeline | None
) -> tuple[TimePart, ...]:
    """The parts that the run showed, over all of the option's rounds. A built-in trainer stands for steps alone."""
    if capture.trace.request.workload:
        return ()
    once = (*_start_up(option, capture), _compiling(option, capture))
    parts = (*once, *_loading(option, pipeline), *_periodic(option, set_up, capture, step_input))
    return tuple(part for part in parts if part.seconds)


def _start_up(option: Option, capture: Capture) -> Iterator[TimePart]:
    if start := capture.process.last(records.StartUp):
        seconds = start.cpu_seconds // _START_UP_STEP_SECONDS * _START_UP_STEP_SECONDS
        yield TimePart(name="start_up", seconds=option.rounds * seconds, basis="measured", detail="on this machine")


def _compiling(option: Option, capture: Capture) -> TimePart:
    """Triton's part, which a virtual run skips. Dynamo and Inductor do run, and are in the start-up."""
    count = len({call.name for call in capture.process.calls.values() if call.name.startswith("kernel::")})
    detail = f"{count:,} Triton kernels, on one core and with an empty cache"
    seconds = option.rounds * count * COMPILE_SECONDS
    return TimePart(name="compiling", seconds=seconds, basis="extrapolated", detail=detail)


def _loading(option: Option, pipeline: Pipeline | None) -> Iterator[TimePart]:
    """The wait that the script's number of workers causes, even with cores to spare."""
    if pipeline is None or pipeline.in_times or not (option.step_seconds and option.total_seconds):
        return
    slowdown = loader.fed_seconds(pipeline, option, cores=sys.maxsize) / option.step_seconds
    if slowdown >= loader.STARVED_SLOWDOWN:
        detail = f"with num_workers={pipeline.workers}, at this machine's pace"
        yield TimePart(name="loading", seconds=option.total_seconds * (slowdown - 1), basis="measured", detail=detail)


def _periodic(option: Option, set_up: Cluster, capture: Capture, step_input: StepInput) -> Iterator[TimePart]:
    for period in capture.process.all(records.Period):
        count = option.rounds * _times_in_a_run(period, option.steps or 0, capture, step_input)
        if period.work == "evaluation":
            seconds = evaluation_seconds(capture.process, set_up.card, set_up.host) or 0
            yield TimePart(name="evaluation", seconds=count * seconds, basis="simulated", detail=_how_often(period))
        elif period.work == "checkpoint":
            # A trained weight is as large as its gradient.
            size_bytes = sum(max_bytes(capture.phase_peaks, each) for each in ("gradients", "optimizer_state"))
            detail = f"{format_bytes(size_bytes)} at {DISK_BYTES_PER_SECOND / 1e6:.0f} MB/s, {_how_often(period)}"
            seconds = size_bytes / DISK_BYTES_PER_SECOND
            yield TimePart(name="checkpoints", seconds=count * seconds, basis="extrapolated", detail=detail)


def _times_in_a_run(period: records.Period, steps: int, capture: Capture, step_input: StepInput) -> int:
    """0 where it is not known."""
    length = capture.process.last(records.JobLength)
    epoch_steps = (length and length.epoch_steps) or (step_input.data and cut_epoch(step_input.data).steps)
    counts = {
        "jobs": 1,
        "steps": steps,
        "passes": steps * step_input.accumulation,
        "epochs": steps / epoch_steps if epoch_steps else 0,
    }
    return int(counts.get(period.unit, 0) / period.every) if period.every else 0


def _how_often(period: records.Period) -> str:
    if period.unit == "jobs":
        return "once, after training"
    singular = {"steps": "step", "passes": "pass", "epochs": "epoch"}.get(period.unit, period.unit)
    return f"every {singular if period.every == 1 else f'{period.every or 0:,.0f} {period.unit}'} ({period.source})"
