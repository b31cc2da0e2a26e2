"""The time of one optimizer step on a card."""

import collections
import itertools
import weakref
from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from traincast.hardware.card import Card
from traincast.hardware.hosts import CALIBRATED, HOSTS, host_of, usual_host
from traincast.results import Basis, Caveat
from traincast.results.caveats import define, listed
from traincast.timing import calibration, fitted
from traincast.timing.kernels import Kernel
from traincast.timing.mixed_sizes import weighted_steps
from traincast.timing.operators import OFFLOADED_WORK
from traincast.timing.roofline import Coefficients, Machine, limits
from traincast.timing.steady import (
    generates_for_training,
    has_rollout,
    rollout_calls,
    rollout_step,
    steady_steps,
    unsteered_steps,
)
from traincast.timing.timeline import OFFLOAD_GB_S, StepTimeline
from traincast.timing.work import Work, work_of
from traincast.trace import records
from traincast.trace.run import Process
from traincast.units import format_bytes, format_seconds

# Assumed, since too few hosts and none of this work have been measured: how far each may be off, either way.
HOST_SPREAD = 1.5
CALIBRATED_HOST_SPREAD = 1.25
UNMEASURED_SPREAD = 1.4
UNKNOWN_SPREAD = 3.0
LAPTOP_SPREAD = 1.2

_NOTABLE_SHARE = 0.02
_EXTRAPOLATED_SHARE = 0.25
_HOST_BOUND_IDLE_SHARE = 0.2

_TIME_CALIBRATED = define(
    "time-calibrated",
    "time",
    errs="either",
    weight="routine",
    meaning="The host's speed is this machine's, from `traincast calibrate`.",
)
_TIME_NO_STEADY_STEP = define(
    "time-no-steady-step",
    "time",
    errs="high",
    weight="serious",
    meaning="The run did not repeat a step; the time is that of all it did.",
)
_TIME_SHAPES_VARY = define(
    "time-shapes-vary",
    "time",
    errs="either",
    meaning="The inputs' shapes differ between steps, so the mean of a few may not be typical.",
)
_TIME_OVER_SIZES = define(
    "time-over-sizes",
    "time",
    errs="either",
    weight="routine",
    meaning="Batches differ in size, and the time is weighted over up to 1,000 of them. Later ones may differ.",
)
_TIME_WITH_ROLLOUTS = define(
    "time-with-rollouts",
    "time",
    errs="either",
    meaning="Each step has its share of the [rollouts](plan.md#time-outside-the-model) between updates.",
)
_TIME_WITHOUT_ROLLOUTS = define(
    "time-without-rollouts",
    "time",
    "cost",
    errs="low",
    weight="serious",
    meaning="The loop opens with a rollout or a generation, but no second one was seen, so their time is missing.",
)
_TIME_DIFFUSION = define(
    "time-diffusion",
    "time",
    errs="either",
    weight="routine",
    meaning="Convolutions, group norms and attention are trained together, as in a diffusion UNet. Stable Diffusion's "
    "[training](accuracy.md#time-and-memory-of-the-same-runs) is checked on data-centre cards. On others only its "
    "sampling is, and a smaller UNet's compiled training.",
)
_TIME_OFFLOAD_ASSUMED = define(
    "time-offload-assumed",
    "time",
    errs="either",
    meaning=f"Work offloaded to the CPU is priced by its bytes, at an assumed {OFFLOAD_GB_S} GB/s for each card.",
)
_TIME_UNKNOWN_OPERATOR = define(
    "time-unknown-operator",
    "time",
    errs="low",
    meaning="The named operators have no rule and are priced by their bytes, which is too low if they do much "
    "arithmetic.",
)
_TIME_UNMEASURED = define(
    "time-unmeasured",
    "time",
    errs="either",
    meaning="The named work has a rule, but few recent timings or none: 1D and 3D convolutions, recurrent "
    "layers, 8-bit products and optimizers, and more. With unknown operators, over a quarter of the GPU's time "
    "makes the basis `extrapolated`.",
)
_TIME_ERRATIC_KERNEL = define(
    "time-erratic-kernel",
    "time",
    errs="low",
    weight="serious",
    meaning="Grouped, wide depthwise or fp32 depthwise convolutions with channels last, which cuDNN may run many "
    "times slower than the estimate. The top of the range allows for that.",
)
_TIME_HOST_BOUND = define(
    "time-host-bound",
    "time",
    errs="either",
    meaning="The CPU sets the time, and the card's [usual host](step-time.md#the-host) is assumed.",
)
_TIME_LAPTOP = define("time-laptop", "time", errs="either", meaning="A laptop's power limit and cooling are not known.")


class StepTime(msgspec.Struct, frozen=True, kw_only=True):
    seconds: float  # per optimizer step, with all of its accumulation passes
    seconds_low: float
    seconds_high: float
    gpu_seconds: float
    host_seconds: float
    backward_seconds: float  # GPU time of the last backward pass
    bound: Literal["compute", "bandwidth", "host"]
    basis: Basis
    caveats: tuple[Caveat, ...]


_WeightedWork = list[tuple[float, Work]]  # each kind of step, with its share of the steps
_reduced: weakref.WeakKeyDictionary[Process, tuple[_WeightedWork, tuple[Caveat, ...]]] = weakref.WeakKeyDictionary()


def step_time(process: Process, card: Card, host: str | None = None) -> StepTime:
    """The time of one step on this card, with the user's calibration if there is one.

    `host` is one of `HOSTS`, or `CALIBRATED`. By default a card that was calibrated is in this machine, and any other
    in its usual class.

    The first call reduces the trace to work that does not depend on the card, and keeps that for as long as the
    process object lives. Each further card takes a millisecond or two.
    """
    if (process := process.without_memory) not in _reduced:
        _reduced[process] = _reduce(process)
    works, caveats = _reduced[process]
    slowdowns = _calibrated_slowdowns(card, host)
    if "host" in slowdowns:
        message = "Your own card's times assume this machine's CPU, as `traincast calibrate` measured it."
        caveats += (_TIME_CALIBRATED(message),)
    coefficients = fitted.coefficients()
    time = _mean_time([(share, price_work(work, card, coefficients, slowdowns, host)) for share, work in works])
    return msgspec.structs.replace(time, caveats=caveats + time.caveats)


def time_of(work: Work, card: Card, host: str | None = None) -> StepTime:
    """The time of any work on this card, as `step_time` gives it."""
    return price_work(work, card, fitted.coefficients(), _calibrated_slowdowns(card, host), host)


def seconds_of(work: Work, card: Card, host: str | None = None) -> float:
    """The same without the range and the caveats, which take as long again."""
    return _timeline(work, card, fitted.coefficients(), _calibrated_slowdowns(card, host), host).seconds()


def host_name(card: Card, host: str | None = None) -> str:
    """The host that `step_time` takes the card to be in."""
    if "host" in _calibrated_slowdowns(card, host):
        return CALIBRATED
    return host if host in HOSTS else usual_host(card)


def _calibrated_slowdowns(card: Card, host: str | None) -> dict[str, float]:
    """What the user's calibration says of this card, and of the host if that is this machine."""
    entries = calibration.load()
    if own := next((entry for entry in entries if entry.card.id == card.id), None):
        measured = calibration.slowdowns(own, fitted.coefficients())
        return {name: each for name, each in measured.items() if name != "host" or host not in HOSTS}
    if entries and host == CALIBRATED:
        return {"host": calibration.slowdowns(entries[-1], fitted.coefficients())["host"]}
    return {}


def _mean_time(times: list[tuple[float, StepTime]]) -> StepTime:
    """The weighted mean. What is not a number is that of the kind of step that takes most of the time."""
    _, main = max(times, key=lambda pair: pair[0] * pair[1].seconds)
    names = [name for name in StepTime.__struct_fields__ if "seconds" in name]
    means = {name: sum(share * getattr(time, name) for share, time in times) for name in names}
    return msgspec.structs.replace(main, **means)


def _reduce(process: Process) -> tuple[_WeightedWork, tuple[Caveat, ...]]:
    steps = steady_steps(process)
    if not steps:
        message = "The run did not repeat a step, so the time is that of all it did, set-up included."
        return [(1, work_of(process, [process.records]))], (_TIME_NO_STEADY_STEP(message),)
    caveats = []
    shapes = {str([each.inputs for each in step if type(each) is records.ModelCall]) for step in steps}
    mixed = weighted_steps(process, steps[-1])
    if mixed:
        message = f"Batches vary in size. The time is their mean, from steps at {len(mixed)} sizes."
        caveats.append(_TIME_OVER_SIZES(message))
    elif len(shapes) > 1:
        message = f"The inputs' shapes vary. The time is the mean of {len(steps)} steps, which may not be typical."
        caveats.append(_TIME_SHAPES_VARY(message))
    if _trains_like_a_diffusion_unet(process):
        message = "This trains like a diffusion UNet, whose times are best checked on data-centre cards."
        caveats.append(_TIME_DIFFUSION(message))
    caveats += [*_generation_caveats(process, steps), *_offload_caveats(process, steps)]
    works = [(share, work_of(process, [step])) for share, step in mixed] or [(1, work_of(process, steps))]
    if rollout := rollout_step(process):
        rollout_share, step = rollout
        works = [(share * (1 - rollout_share), work) for share, work in works]
        works.append((rollout_share, work_of(process, [step])))
    return works, (*caveats, *_about_rollouts(process, rollout))


def _about_rollouts(process: Process, rollout: tuple[float, list[records.Record]] | None) -> Iterator[Caveat]:
    for line in process.notes("rollouts"):
        if rollout:
            yield _TIME_WITH_ROLLOUTS(
                f"Each step has its share of the rollout at {line}, which calls the model "
                f"{rollout_calls(rollout[1]):,} times for every {1 / rollout[0]:,.0f} updates. --steps and --samples "
                "count the updates and their batches, not the environment's steps."
            )
        elif not any(map(has_rollout, unsteered_steps(process))):
            yield _TIME_WITHOUT_ROLLOUTS(
                f"The rollouts at {line} are not in the time, and may be most of it. The run was not followed to a "
                "second one, which would show how often they come. --whole-run follows it further."
            )


def _generation_caveats(process: Process, steps: list[list[records.Record]]) -> Iterator[Caveat]:
    before_training = list(itertools.takewhile(lambda each: not isinstance(each, records.Backward), process.outline))
    is_timed = any(records.Generation in map(type, step) for step in steps)
    if generates_for_training(before_training) and not (is_timed or process.notes("rollouts")):
        yield _TIME_WITHOUT_ROLLOUTS(
            "The script generated text before its first step, and not again in the steps that were timed. "
            "If it does so every so often, that time is missing."
        )


def _offload_caveats(process: Process, steps: list[list[records.Record]]) -> Iterator[Caveat]:
    sizes = {number: call.args[0] for number, call in process.calls.items() if call.name == OFFLOADED_WORK}
    ops = (record for step in steps for record in step if isinstance(record, records.Op))
    if sizes and (size_bytes := sum(sizes.get(op.call, 0) for op in ops) // len(steps)):
        seconds = size_bytes / (OFFLOAD_GB_S * 1e9)
        yield _TIME_OFFLOAD_ASSUMED(
            f"The CPU reads and writes {format_bytes(size_bytes)} in each step for what is offloaded to it. That is "
            f"counted as {format_seconds(seconds)}, at an assumed {OFFLOAD_GB_S} GB/s. A host may be several times "
            "slower or faster, beyond the range."
        )


def _trains_like_a_diffusion_unet(process: Process) -> bool:
    names = {call.name for call in process.calls.values()}
    attends = any("attention" in name for name in names) or {"aten::bmm", "aten::_softmax"} <= names
    return attends and {"aten::convolution_backward", "aten::native_group_norm_backward"} <= names


def _timeline(
    work: Work, card: Card, coefficients: Coefficients, slowdowns: Mapping[str, float], host: str | None
) -> StepTimeline:
    host_slowdown = slowdowns.get("host") or host_of(card, host).slowdown
    return StepTimeline(work, Machine(card, coefficients, slowdowns), coefficients, host_slowdown)


def price_work(
    work: Work, card: Card, coefficients: Coefficients, slowdowns: Mapping[str, float], host: str | None = None
) -> StepTime:
    timeline = _timeline(work, card, coefficients, slowdowns, host)
    seconds, gpu_seconds = timeline.seconds(), timeline.gpu_seconds(work.counts)
    shares = _Shares(work, timeline, card)
    unknown, unmeasured = sum(shares.unknown.values()), sum(shares.unmeasured.values())
    gpu_spread = coefficients["range.gpu"] * UNMEASURED_SPREAD**unmeasured * UNKNOWN_SPREAD**unknown
    is_uncalibrated_laptop = card.segment == "laptop" and "bandwidth" not in slowdowns
    gpu_spread *= LAPTOP_SPREAD if is_uncalibrated_laptop else 1
    host_spread = CALIBRATED_HOST_SPREAD if "host" in slowdowns else HOST_SPREAD
    erratic_excess = (coefficients["range.erratic"] - 1) * sum(shares.erratic.values())
    is_host_bound = gpu_seconds <= (1 - _HOST_BOUND_IDLE_SHARE) * seconds
    return StepTime(
        seconds=seconds,
        seconds_low=timeline.seconds(1 / gpu_spread, 1 / host_spread),
        seconds_high=timeline.seconds(gpu_spread + erratic_excess, host_spread),
        gpu_seconds=gpu_seconds,
        host_seconds=timeline.seconds(gpu_scale=0),
        backward_seconds=timeline.gpu_seconds(work.last_backward),
        bound="host" if is_host_bound else "compute" if shares.compute > 0.5 else "bandwidth",
        basis="extrapolated" if unknown + unmeasured > _EXTRAPOLATED_SHARE else "simulated",
        caveats=tuple(_caveats(shares, is_host_bound and "host" not in slowdowns and not host, is_uncalibrated_laptop)),
    )


class _Shares:
    """The shares of the GPU's time that are compute-bound, and that rest on a weak estimate."""

    def __init__(self, work: Work, timeline: StepTimeline, card: Card) -> None:
        self.compute = 0.0
        self.unknown: dict[str, float] = collections.defaultdict(float)
        self.unmeasured: dict[str, float] = collections.defaultdict(float)
        self.erratic: dict[str, float] = collections.defaultdict(float)
        total = timeline.gpu_seconds(work.counts)
        for position, times in work.counts:
            kernel, share = work.kernels[position], timeline.kernel_seconds[position] * times / total
            if kernel.flops:
                arithmetic, elements, memory = limits(kernel, timeline.prices[position])
                if max(arithmetic, elements) > memory:
                    self.compute += share
            if kernel.erratic:
                self.erratic[kernel.erratic] += share
            if kernel.unknown:
                self.unknown[kernel.unknown] += share
            elif label := kernel.unmeasured or (kernel.flops and _unmeasured_precision(kernel, card)):
                self.unmeasured[label] += share


def _unmeasured_precision(kernel: Kernel, card: Card) -> str:
    precision = kernel.precision
    if precision == "bf16" and not card.tflops.bf16 and "matmul" not in kernel.kind:
        return "convolutions and attention in emulated bf16"
    if precision == "fp16" and card.is_turing and not card.has_tensor_cores:
        return "fp16 on a GTX 16 card"
    return f"{precision} arithmetic" if precision in ("fp8", "fp64") else ""


def _caveats(shares: _Shares, depends_on_host: bool, is_laptop: bool) -> Iterator[Caveat]:
    # The messages hold no figure of the card's, so that a plan over many cards can give each of them once.
    if shares.unknown:
        listing = listed(sorted(shares.unknown), limit=5)
        message = f"Priced by their bytes alone, which is too low if they do much arithmetic: {listing}."
        yield _TIME_UNKNOWN_OPERATOR(message)
    if sum(shares.unmeasured.values()) > _NOTABLE_SHARE:
        listing = ", ".join(sorted(shares.unmeasured))
        yield _TIME_UNMEASURED(f"The model has few recent timings, or none, of {listing}, so the range is wider.")
    if sum(shares.erratic.values()) > _NOTABLE_SHARE:
        message = (
            f"With channels last, cuDNN has run {' and '.join(sorted(shares.erratic))} so slowly that a step took "
            "several times the estimate. The top of the range allows for that: time both layouts on a real card."
        )
        yield _TIME_ERRATIC_KERNEL(message)
    if depends_on_host:
        message = "Where the host is the limit, the CPU sets the time. A server's is assumed; see plan's --host."
        yield _TIME_HOST_BOUND(message)
    if is_laptop:
        yield _TIME_LAPTOP("A laptop GPU's speed depends on the power limit and cooling that its maker chose.")
