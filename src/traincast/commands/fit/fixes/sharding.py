"""FSDP over more cards, when one will not do. A projection chooses their number, and a run confirms it."""

import dataclasses

from msgspec.structs import replace

from traincast.commands.fit.fixes.changes import fix_of
from traincast.commands.fit.fixes.forecast import Combination
from traincast.errors import TraincastError
from traincast.hardware.cluster import Cluster
from traincast.jobs import lever_names
from traincast.jobs.levers import LEVERS
from traincast.jobs.runner import Runner
from traincast.jobs.trial import Trial, TrialOrError
from traincast.results.fixes import Advice
from traincast.timing.parallel import sharded_step_time
from traincast.verdict.need import need_of

FSDP = "fsdp"
SHARD_COUNTS = (2, 4, 8)


def _fewest_shards(trial: Trial) -> tuple[int, int] | None:
    """The fewest cards on which FSDP is projected to fit, and the need on each. It runs nothing."""
    if trial.capture.layout.is_single_gpu and not trial.capture.is_cut_short:
        for count in SHARD_COUNTS:
            need = need_of(trial.capture, dataclasses.replace(trial.target, gpu_count=count), FSDP)
            if need.fits:
                return count, need.needed_bytes
    return None


def projected(trial: Trial, on_top_of: tuple[str, ...], baseline: Trial) -> Advice | None:
    """FSDP over the fewest cards that will do. They share out the effective batch, where it divides."""
    if (shards := _fewest_shards(trial)) is None:
        return None
    count, needed_bytes = shards
    batch, passes = trial.fit.batch or 1, trial.fit.accumulation or 1
    ratio = None
    if passes % count == 0:
        share = f"batch {batch} with accumulation {passes // count} on each"
        seconds = sharded_step_time(trial.capture.process, Cluster(trial.target.card, count)).time.seconds / count
        ratio = seconds / baseline.step_seconds if baseline.step_seconds else None
    elif batch % count == 0:
        share = f"batch {batch // count} on each, which needs less than this"
    else:
        share = f"the effective batch grows {count}-fold"
    return Advice(
        lever=FSDP,
        on_top_of=on_top_of,
        gpu_count=count,
        needed_bytes=needed_bytes,
        time_ratio=ratio,
        effect="batch_norm" if trial.capture.trace.notes("batch-norm") else "rounding",
        change=f"torch.distributed.fsdp.fully_shard on each block and then the model, under torchrun; {share}",
    )


def can_be_run(baseline: Trial) -> bool:
    """Whether the probe could shard the job: a script that has a place for it, and no lever that is in its way."""
    request, target = baseline.request, dataclasses.replace(baseline.target, gpu_count=SHARD_COUNTS[0])
    has_place = not request.workload and FSDP in baseline.capture.trace.notes("lever-offered")
    return has_place and LEVERS[FSDP].works_on(target) and not lever_names.rivals_among([FSDP, *request.levers])


def first_that_fits(
    runner: Runner, baseline: Trial, base: Combination, min_count: int, can_set_batch: bool
) -> TrialOrError:
    """The run of FSDP with the base's levers on the fewest cards that hold it, or else the last that was tried."""
    names = frozenset(name for name in base.names if not lever_names.rivals_among([FSDP, name])) | {FSDP}
    whole = baseline.fit.batch or 1
    for count in SHARD_COUNTS[SHARD_COUNTS.index(min_count) :]:
        batch = whole // count if can_set_batch and whole % count == 0 else whole
        passes = next(each for each in range(1, batch + 1) if batch % each == 0 and batch * base.passes <= whole * each)
        variant = baseline.variant.with_levers(*Combination(names, passes).levers)
        variant = variant.with_values(batch=batch) if batch < whole or passes > 1 else variant
        (outcome,) = runner.trials(dataclasses.replace(baseline.target, gpu_count=count), [variant])
        if isinstance(outcome, TraincastError) or outcome.fit.fits:
            break
    return outcome


def confirmed(run: Trial, baseline: Trial) -> Advice:
    """The advice, from a run of it. Its time is for the same samples as the baseline's."""
    count, rate, rate_before = run.target.gpu_count, run.samples_per_second, baseline.samples_per_second
    fix = replace(fix_of(run, baseline), time_ratio=rate_before / rate if rate and rate_before else None)
    own_passes = baseline.fit.accumulation or 1
    if (fix.batch or 1) * (fix.accumulation or 1) < (baseline.fit.batch or 1) * own_passes:
        change = "The cards share out the batch, so the effective batch stays."
    elif own_passes % count == 0:
        change = (
            f"To keep the effective batch, cut the script's accumulation from {own_passes} to {own_passes // count}."
        )
    else:
        change = f"The effective batch grows {count}-fold."
    return Advice(
        lever=FSDP,
        basis=fix.basis,
        on_top_of=tuple(lever for lever in fix.levers if lever != FSDP),
        gpu_count=count,
        needed_bytes=fix.needed_bytes,
        time_ratio=fix.time_ratio,
        effect=fix.effect,
        change=change,
        confirmed=fix,
    )
