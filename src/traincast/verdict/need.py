"""Whether a job fits a card and how much it needs there. Every command's verdict comes from here."""

from dataclasses import dataclass, replace

from traincast.memory.footprint import Footprint
from traincast.results import Basis, Caveat, caveats
from traincast.results.fixes import Verdict
from traincast.trace import observed, records
from traincast.units import MIB, format_bytes
from traincast.verdict import multi_gpu
from traincast.verdict.capture import Capture, Target

# How far a need may be off. The share is the error of reserved memory on public measurements. The amount is the worst
# error of the context, and as much again for cuDNN's scratch for weight gradients.
_ERROR_SHARE, _ERROR_BYTES = 0.04, 250 * MIB
LONG_RUN_STEPS = 1_000_000

_EVALUATION_GROWS = caveats.define(
    "evaluation-grows",
    "memory",
    errs="low",
    weight="serious",
    meaning="The evaluation keeps its results on the card. The need is projected to its end, and a final "
    "concatenation may add to it.",
)
_MEMORY_GROWS = caveats.define(
    "memory-grows",
    "memory",
    errs="either",
    weight="serious",
    meaning="Memory rose with every step. A buffer that stops growing after more than 24 steps looks the same.",
)


@dataclass(frozen=True, kw_only=True)
class Need:
    verdict: Verdict
    needed_bytes: int
    basis: Basis
    capture: Capture  # as it was judged: projected, on several cards
    footprint: Footprint
    out_of_memory_step: int | None = None
    caveats: tuple[Caveat, ...] = ()

    @property
    def fits(self) -> bool:
        return self.verdict in ("fits", "tight")


def need_of(capture: Capture, target: Target, projection: str = "ddp") -> Need:
    """The verdict and the need. The verdict is `unknown` if only a run at the card's own capacity can tell.

    On several cards, a script that uses one is judged as it would be under `projection`. A run that failed raises its
    failure, unless it had outgrown the card by then.
    """
    if max(target.gpu_count, capture.trace.request.gpu_count) > 1:
        multi_gpu.check_count(capture.trace, capture.layout, target.gpu_count)
    capture = capture.on_cards(target.gpu_count, projection)
    footprint, overhead_bytes = capture.footprint(target), capture.overhead_bytes(target)
    if capture.failure and footprint.passed is not False:
        raise capture.failure
    needed_bytes = footprint.needed_bytes + overhead_bytes
    verdict = _verdict(footprint, needed_bytes, capture.limit_bytes(target))
    if refused := capture.process.last(records.OutOfMemory):
        live_bytes = capture.timeline.totals[-1].allocated_bytes if capture.timeline.totals else 0
        verdict, needed_bytes = "does_not_fit", max(needed_bytes, live_bytes + refused.size_bytes + overhead_bytes)
    need = Need(
        verdict=verdict,
        needed_bytes=needed_bytes,
        basis="extrapolated" if capture.projected or capture.process.notes("batch-extrapolated") else "simulated",
        capture=capture,
        footprint=footprint,
    )
    return _with_leak(_with_evaluation(need, target), target)


def plainly_fits(capture: Capture, target: Target) -> bool | None:
    """What `need_of` would say of whether it fits, if one replay can tell. Otherwise None."""
    is_on_one_card = max(target.gpu_count, capture.trace.request.gpu_count) == 1
    if not is_on_one_card or capture.is_cut_short or capture.evaluation_growth or capture.leak_bytes_per_step:
        return None
    return capture.footprints.passes(capture.room_bytes(target), target.card.capacity_bytes)


def error_bytes(needed_bytes: float) -> int:
    """How much more or less than this a real card may need."""
    return round(needed_bytes * _ERROR_SHARE) + _ERROR_BYTES


def safe_bytes(capacity_bytes: int) -> int:
    """The largest need whose whole range fits."""
    return int((capacity_bytes - _ERROR_BYTES) / (1 + _ERROR_SHARE))


def is_tight(needed_bytes: float, capacity_bytes: int) -> bool:
    return needed_bytes > safe_bytes(capacity_bytes)


def _verdict(footprint: Footprint, needed_bytes: int, limit_bytes: int) -> Verdict:
    if not footprint.passed:
        return "unknown" if footprint.passed is None else "does_not_fit"
    return "tight" if footprint.workspaces_dropped or is_tight(needed_bytes, limit_bytes) else "fits"


def _with_evaluation(need: Need, target: Target) -> Need:
    """The need at the end of an evaluation pass that was still growing when it was stopped."""
    evaluation = need.capture.evaluation_growth
    if evaluation is None:
        return need
    batch_bytes, batches_left = evaluation.peak_bytes_per_batch, evaluation.batches_left
    message = (
        f"The evaluation keeps its results on the card: the peak rose by {format_bytes(batch_bytes)} "
        f"a batch over the {evaluation.batches_seen} batches that were run. "
    )
    advice = "Move them to the CPU as they come (Trainer: eval_accumulation_steps)."
    if batches_left is None:
        return replace(need, caveats=(*need.caveats, _EVALUATION_GROWS(f"{message}Its length is not known. {advice}")))
    end_bytes = evaluation.peak_bytes + batch_bytes * batches_left + need.capture.overhead_bytes(target)
    message += f"After the other {batches_left} it needs at least {format_bytes(end_bytes)}. {advice}"
    need = replace(need, caveats=(*need.caveats, _EVALUATION_GROWS(message)))
    if end_bytes <= need.needed_bytes:
        return need
    verdict, capacity_bytes = need.verdict, need.capture.limit_bytes(target)
    if need.fits and is_tight(end_bytes, capacity_bytes):
        verdict = "does_not_fit" if end_bytes > capacity_bytes else "tight"
    return replace(need, needed_bytes=end_bytes, verdict=verdict, basis="extrapolated")


def _with_leak(need: Need, target: Target) -> Need:
    """The need at the end of the first epoch, if memory rose with every step."""
    process = need.capture.process
    if not (step_bytes := need.capture.leak_bytes_per_step):
        return need
    message = f"Memory grew by {format_bytes(step_bytes)} with every step"
    steps = observed.coverage(process, stop_reason="").steps
    last_step = steps + (need.capture.limit_bytes(target) - need.needed_bytes) // step_bytes + 1
    if last_step <= 2:
        return replace(need, caveats=(*need.caveats, _MEMORY_GROWS(f"{message}, so a longer run needs more still.")))
    message += f". If that goes on, it runs out at about step {last_step:,}. Look for tensors kept from step to step."
    need = replace(need, caveats=(*need.caveats, _MEMORY_GROWS(message)), out_of_memory_step=last_step)
    if last_step > LONG_RUN_STEPS or not need.fits:
        return need
    loader = observed.training_loader(process)
    epoch_steps = ((loader and loader.batches) or 0) // (observed.accumulation_of(process) or 1)
    return replace(
        need,
        verdict="does_not_fit" if last_step <= epoch_steps else "tight",
        needed_bytes=need.needed_bytes + step_bytes * max(0, epoch_steps - steps),
        basis="extrapolated",
    )
