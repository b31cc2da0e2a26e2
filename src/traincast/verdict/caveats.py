"""What qualifies a verdict. Each rule looks at the run and gives its message, or nothing."""

import collections
import re
from dataclasses import dataclass

from traincast.hardware.card import Card
from traincast.memory.footprint import Footprint
from traincast.results import Caveat
from traincast.results.caveats import Rules, define, listed
from traincast.results.fit import FitResult
from traincast.results.gpus import CAPACITY_ESTIMATED
from traincast.trace import observed, records
from traincast.trace.run import Process, Trace
from traincast.units import format_bytes
from traincast.verdict import failures, packages
from traincast.verdict.capture import Target
from traincast.verdict.need import Need
from traincast.verdict.other_cards import has_kernels

CLOSE_SHARE = 0.03

NO_KERNELS = define(
    "no-kernels",
    "memory",
    "time",
    errs="no",
    weight="serious",
    fit_only=True,
    meaning="This build of torch cannot run on the real card. The figures are for one that can.",
)
BATCH_OVERRIDDEN = define(
    "batch-overridden",
    "memory",
    "time",
    errs="either",
    meaning="The batch was set in the script's DataLoaders, not through its own settings.",
)


@dataclass(frozen=True)
class _JudgedRun:
    trace: Trace
    process: Process
    result: FitResult
    footprint: Footprint
    card: Card
    windows: bool
    other_processes_bytes: int

    @property
    def is_whole(self) -> bool:
        """Whether the script ran to its end by itself."""
        return bool(self.result.coverage and self.result.coverage.stop_reason == "finished")

    @property
    def reached_last_epoch(self) -> bool:
        epoch = self.process.last(records.EpochStart)
        return self.is_whole or bool(epoch and epoch.number == epoch.total)

    def called(self, pattern: str) -> bool:
        return any(re.search(pattern, name) for name in {call.name for call in self.process.calls.values()})


_rules = Rules[_JudgedRun]()


def caveats_of(need: Need, target: Target, result: FitResult) -> list[Caveat]:
    """The caveats that were known before the run, and then those of the rules below."""
    capture = need.capture
    run = _JudgedRun(
        trace=capture.trace,
        process=capture.process,
        result=result,
        footprint=need.footprint,
        card=target.card,
        windows=target.windows,
        other_processes_bytes=capture.other_processes_bytes,
    )
    return [*capture.trace.request.caveats, *packages.caveats_of(capture.trace), *_rules.apply(run)]


@_rules.raising(NO_KERNELS)
def no_kernels(run: _JudgedRun) -> str | None:
    build = run.process.last(records.Torch)
    if build is None or has_kernels(run.process, run.card):
        return None
    major, minor = run.card.compute_capability
    return (
        f"torch {build.version} has no kernels for this card (sm_{major}{minor}; it has "
        f"{' '.join(build.architectures)}). "
        'On the real card it would stop with "no kernel image is available". The figures are for a build that has them.'
    )


@_rules.caveat("need-is-lower-bound", "memory", errs="low", weight="serious")
def need_is_lower_bound(run: _JudgedRun) -> str | None:
    """The run ended early, already too large for the card."""
    if refused := run.process.last(records.OutOfMemory):
        return f"The run stopped at an allocation of {format_bytes(refused.size_bytes)}. It may need more after that."
    if failures.ended_early(run.trace) or not failures.trains(run.process):
        return (
            "The command stopped before its training was steady, but had already outgrown the card. It may need more."
        )
    return None


@_rules.caveat("close-call", "memory", errs="either", weight="serious", fit_only=True)
def close_call(run: _JudgedRun) -> str | None:
    """It misses by under 3% of the card, which is within our error."""
    headroom_bytes = run.result.headroom_bytes or 0
    if not run.result.fits and -CLOSE_SHARE * run.card.capacity_bytes < headroom_bytes < 0:
        return "It misses by less than our error against real GPUs, so on a real card it may just fit."
    return None


@_rules.caveat("windows-spills", "memory", "time", errs="no")
def windows_spills(run: _JudgedRun) -> str | None:
    """On Windows and WSL2, a job that is too large crawls in system memory and does not fail."""
    if not run.windows:
        return None
    return (
        "Windows and WSL2 keep a share of the card, which is counted as in use. A job that does not fit there "
        "usually does not fail: it spills into system memory and runs many times slower."
    )


@_rules.caveat("few-steps", "memory", errs="low", weight="serious")
def few_steps(run: _JudgedRun) -> str | None:
    """The script ended after one update, before its usual peak."""
    updates = collections.Counter(update.optimizer for update in run.process.all(records.Update))
    if run.result.fits and updates and min(updates.values()) < 2:
        return "Only one update was seen. The peak usually comes in the second, once the optimizer has its state."
    return None


@_rules.caveat("no-optimizer", "memory", errs="low", weight="serious")
def no_optimizer(run: _JudgedRun) -> str | None:
    """No optimizer was seen to step, so no state is counted but what the script keeps by hand."""
    if run.result.fits and not run.process.all(records.Update):
        return (
            "No optimizer was seen to take a step. Adam's state would add twice the trained weights. Any state that "
            "the script updates by hand is counted, but not under that name."
        )
    return None


@_rules.caveat("optimizer-unused", "memory", errs="low", weight="serious")
def optimizer_unused(run: _JudgedRun) -> str | None:
    """An optimizer was made but did not step while it was watched."""
    if run.process.all(records.Update) and (names := run.process.notes("optimizer-unused")):
        return f"{listed(names)} was made but took no step while we watched, so its state is not counted."
    return None


@_rules.caveat("not-steady", "memory", errs="low", weight="serious")
def not_steady(run: _JudgedRun) -> str | None:
    """The peak was still changing when watching stopped."""
    if run.result.fits and run.process.notes("not-steady") and not (run.result.out_of_memory_step or run.is_whole):
        return "The peak was still changing when we stopped watching, so a long run may need a little more."
    return None


@_rules.caveat("evaluation-not-seen", "memory", errs="low")
def evaluation_not_seen(run: _JudgedRun) -> str | None:
    """No evaluation pass was reached. One that exists may need more than training."""
    coverage = run.result.coverage
    if run.result.fits and coverage and not coverage.evaluation_seen and not run.is_whole:
        return "No evaluation pass was reached. If the script has one, or samples from the model, that may need more."
    return None


@_rules.caveat("frozen-parameters", "memory", "time", errs="low", weight="serious")
def frozen_parameters(run: _JudgedRun) -> str | None:
    """An optimizer holds parameters that were still frozen when the watching stopped, and may be trained later."""
    frozen = run.process.last(records.Frozen)
    if frozen is None or not run.result.fits or run.reached_last_epoch:
        return None
    outcome = "would not fit" if frozen.training_bytes > (run.result.headroom_bytes or 0) else "may still fit"
    return (
        f"The optimizer holds {frozen.count:,} frozen parameters. If the script unfreezes them later, their gradients "
        f"and state take {format_bytes(frozen.training_bytes)} more, besides activations, and the job {outcome}. "
        "--whole-run follows it to its end."
    )


@_rules.caveat("training-changes", "time", "cost", errs="either")
def training_changes(run: _JudgedRun) -> str | None:
    """More parameters are trained later in the run. The need allows for that, and times are of its longer part."""
    optimizers = run.process.all(records.Optimizer)
    has_restarted = records.Stage("steadying") in run.process.all(records.Stage)
    if not has_restarted and len({each.number for each in optimizers}) == len(optimizers):
        return None
    last = optimizers[-1]
    first = next((each for each in optimizers[:-1] if each.number == last.number), optimizers[0])
    timed = "first steps, and the later ones are slower"
    if observed.restart_to_time(run.process):
        timed = "later steps, and the first ones are faster"
    return (
        f"{first.name} starts on {sum(first.parameter_counts.values()):,} parameters and later trains "
        f"{sum(last.parameter_counts.values()):,}. The need allows for that. Any time is that of the {timed}."
    )


@_rules.caveat("look-ahead-failed", "memory", errs="low", weight="serious")
def look_ahead_failed(run: _JudgedRun) -> str | None:
    """The script failed or timed out after its training was steady, perhaps from hurrying or made-up values."""
    outcome = run.trace.outcome
    if run.process.all(records.Stage) and (outcome.exit_code or outcome.timed_out) and run.result.fits:
        last_line = "".join(run.trace.output_tail.strip().splitlines()[-1:])[:200]
        ending = "timed out" if outcome.timed_out else f"failed ({last_line})" if last_line else "failed"
        return f"Training was steady, but while we hurried it on to what comes later, the script {ending}."
    return None


@_rules.caveat("shapes-vary", "memory", errs="low")
def shapes_vary(run: _JudgedRun) -> str | None:
    """Batches differ in size, and a larger one than those seen may come."""
    coverage, loader = run.result.coverage, observed.training_loader(run.process)
    scans = [scan for scan in run.process.all(records.Scan) if loader and scan.loader == loader.number]
    varies = coverage and coverage.shapes > 1 and (not scans or scans[0].found_larger or coverage.shapes > 2)
    if not (run.result.fits and varies) or (run.is_whole and not scans):
        return None
    seen = "Only the batches of the first steps were seen"
    if scans and scans[0].batches:
        extent = "a whole epoch" if scans[0].reached_end else f"the next {scans[0].batches} batches"
        seen = f"It was trained on the largest of {extent}"
    return f"Batches vary in size. {seen}; a larger one, or fragmentation over a long run, would need more."


@_rules.caveat("data-partly-seen", "memory", errs="low", fit_only=True)
def data_partly_seen(run: _JudgedRun) -> str | None:
    """The scan of the loader ended before the data did."""
    loader = observed.training_loader(run.process)
    scans = [scan for scan in run.process.all(records.Scan) if loader and scan.loader == loader.number]
    if run.result.fits and scans and not scans[0].reached_end and not shapes_vary(run):
        if not scans[0].batches:
            return "The loader makes its batches on the card, so it was not looked through. A later one may be larger."
        return f"The {scans[0].batches} further batches that were looked at were no larger. The rest were not seen."
    return None


@_rules.caveat("stand-in-shape", "memory", "time", errs="either")
def stand_in_shape(run: _JudgedRun) -> str | None:
    """A size came from made-up values, at the lines named."""
    if lines := run.process.notes("stand-in-shape"):
        return (
            f"A tensor's size depended on values that the virtual GPU made up, at {listed(lines)}. "
            "With real values it may be larger or smaller."
        )
    return None


@_rules.caveat("made-up-branch", "memory", "time", errs="either", weight="serious")
def made_up_branch(run: _JudgedRun) -> str | None:
    """A made-up value decided the precision, the batch or the model, at the lines named."""
    if decisions := run.process.notes("made-up-branch"):
        return (
            f"A value that the virtual GPU made up decided {listed(decisions)}. With real values the script may choose "
            "otherwise: to be sure, set it yourself and ask again."
        )
    return None


@_rules.caveat("generation-at-full-length", "memory", "time", errs="high")
def generation_at_full_length(run: _JudgedRun) -> str | None:
    """Every generated sequence was taken to reach its limit."""
    if count := max((each.new_tokens for each in run.process.all(records.Generation)), default=0):
        return (
            f"Generated sequences are taken to reach their limit, of up to {count:,} new tokens. "
            "Where a whole batch ends sooner, it takes less time and memory."
        )
    return None


@_rules.caveat("experts-not-quantized", "memory", errs="no")
def experts_not_quantized(run: _JudgedRun) -> str | None:
    """bitsandbytes quantized the model but not its experts, which PEFT may have cast to fp32. A real run does too."""
    found = re.fullmatch(r"(\d{1,18}) (\w+)", "".join(run.process.notes("unquantized-experts")[-1:]))
    if not found:
        return None
    message = (
        f"The experts are not quantized, and take {format_bytes(int(found[1]))}: bitsandbytes replaces only linear "
        "layers, and this model stacks its experts in tensors of their own."
    )
    if found[2] == "float32":
        message += (
            " They are in fp32, to which PEFT's prepare_model_for_kbit_training casts all that is not quantized. "
            "Plain LoRA in bf16 holds them in half of that."
        )
    return message


@_rules.caveat("values-unavailable", "memory", "time", errs="low", weight="serious")
def values_unavailable(run: _JudgedRun) -> str | None:
    """An extension read results from the card and got zeros."""
    if places := run.process.notes("values-unavailable"):
        return f"Compiled code read results from the card and got zeros ({listed(places)}). Sizes from them err low."
    return None


@_rules.caveat("call-refused", "memory", "time", errs="either", weight="serious")
def call_refused(run: _JudgedRun) -> str | None:
    """A CUDA call was refused and the script went on."""
    if calls := list(run.trace.outcome.refused_calls):
        return f"The virtual GPU refused {listed(calls)} and the script went on, perhaps by another path than usual."
    return None


@_rules.caveat("workspaces-dropped", "time", errs="low", fit_only=True)
def workspaces_dropped(run: _JudgedRun) -> str | None:
    """It fits only with cuDNN's slower convolutions."""
    if run.footprint.workspaces_dropped and run.result.fits:
        return "It fits only because cuDNN falls back on convolutions that need no workspace, which are slower."
    return None


@_rules.caveat("cudnn-benchmark", "memory", errs="low", weight="routine")
def cudnn_benchmark(run: _JudgedRun) -> str | None:
    """A real run tries algorithms in free memory, so its peaks read higher. The need is right."""
    backends = run.process.last(records.Backends)
    if backends and backends.cudnn_benchmark and run.called("convolution"):
        return (
            "With cudnn.benchmark, a real run tries algorithms in whatever memory is free, so its peaks can read "
            "higher than these. It gives way when memory is short, so the need is the same."
        )
    return None


@_rules.caveat("workspace-estimated", "memory", errs="either", weight="routine")
def workspace_estimated(run: _JudgedRun) -> str | None:
    """RNN, FFT, linalg or CTC scratch is estimated."""
    kinds = {"_cudnn_rnn": "RNN", "_fft_": "FFT", "linalg_(?!vector_norm|cross)": "linalg", "_cudnn_ctc": "CTC"}
    if used := [name for pattern, name in kinds.items() if run.called(pattern)]:
        return f"Scratch memory for {listed(used)} operators is estimated from their sizes, and may err either way."
    return None


@_rules.caveat("compiled", "memory", errs="low")
def compiled(run: _JudgedRun) -> str | None:
    """`torch.compile`'s kernels were generated, but not built or tuned. Real tuning may take more in the first step."""
    if run.called("^kernel::triton_"):
        return (
            "Compiled kernels were generated, but not built or tuned. A real run may choose others, and its tuning "
            "may briefly take more memory, so the peak of the first step errs low."
        )
    return None


@_rules.caveat("allocator-not-modelled", "memory", errs="high")
def allocator_not_modelled(run: _JudgedRun) -> str | None:
    """The allocator did something that its model lacks. The peaks are torch's own counters, and the need is all that
    was reserved.
    """
    if not run.footprint.is_replayed and not run.process.all(records.OutOfMemory):
        cause = "CUDA graphs keep private pools" if run.process.notes("cuda-graphs") else "The allocator did things"
        return f"{cause} that our model lacks. The need is taken to be all that torch reserved, so it errs high."
    return None


@_rules.caveat("paged-memory", "memory", errs="low")
def paged_memory(run: _JudgedRun) -> str | None:
    """Managed memory, as in paged optimizers, is not counted. It can be paged out."""
    if size_bytes := max((totals.managed_bytes for totals in run.process.all(records.Totals)), default=0):
        return (
            f"{format_bytes(size_bytes)} of paged memory is not counted. It stays on the card while there is room, "
            "and otherwise moves to the host and slows the run."
        )
    return None


@_rules.caveat("memory-fraction", "memory", errs="no")
def memory_fraction(run: _JudgedRun) -> str | None:
    """The script caps its own share of the card, and the verdict and the headroom are under that cap."""
    if fractions := run.process.notes("memory-fraction"):
        return f"The script limits itself to {float(fractions[-1]):.0%} of the card. The headroom is under that limit."
    return None


@_rules.caveat("several-processes", "memory", errs="either")
def several_processes(run: _JudgedRun) -> str | None:
    """More than one process used the card. The largest is shown, and what others held meanwhile counts as in use."""
    if run.other_processes_bytes:
        return (
            f"Other processes of the command held {format_bytes(run.other_processes_bytes)} of the card beside this "
            "one, which is counted as in use. Any that start later need room as well."
        )
    if (count := len(run.trace.gpu_processes)) > 1:
        return f"{count} processes used the card. This is the largest; any that run beside it need room as well."
    return None


@_rules.raising(BATCH_OVERRIDDEN)
def batch_overridden(run: _JudgedRun) -> str | None:
    if run.trace.notes("batch-overridden"):
        return (
            f"Batch {run.result.batch} was set in the script's DataLoaders. Nothing else that follows from it changed."
        )
    return None


@_rules.raising(CAPACITY_ESTIMATED)
def capacity_estimated(run: _JudgedRun) -> str | None:
    if run.card.capacity_basis == "estimated":
        return "This card's usable memory is estimated from its nominal size, to about 125 MiB."
    return None
