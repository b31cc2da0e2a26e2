"""Describes a run with levers applied: what it saves, what it costs, and what to write to get it."""

import typing

from traincast.jobs import lever_names
from traincast.jobs.levers import LEVERS
from traincast.jobs.trial import Trial
from traincast.results.fixes import Effect, Fix, LeverChange
from traincast.workloads import registry
from traincast.workloads.settings import settings_in

_EXPANDABLE = "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True  # beside any options that it has"


def fix_of(trial: Trial, baseline: Trial | None) -> Fix:
    """What the trial's levers do, beside the baseline if there is one: the script may fail without them."""
    before = baseline.request.levers if baseline else ()
    applied = tuple(lever for lever in trial.request.levers if lever not in before)
    changes = tuple(
        LeverChange(lever=name, effect=_effect(name, trial), lines=_lines(name, trial, baseline))
        for name in map(lever_names.name_of, applied)
    )
    fit, seconds, seconds_before = trial.fit, trial.step_seconds, baseline and baseline.step_seconds
    return Fix(
        levers=applied,
        verdict=fit.verdict,
        basis=fit.basis,
        batch=fit.batch,
        accumulation=fit.accumulation,
        needed_bytes=trial.needed_bytes,
        saved_bytes=baseline.needed_bytes - trial.needed_bytes if baseline else None,
        peak_allocated_bytes=fit.peak_allocated_bytes,
        peak_reserved_bytes=fit.peak_reserved_bytes,
        step_seconds=seconds,
        time_ratio=seconds / seconds_before if seconds and seconds_before else None,
        effect=max((change.effect for change in changes), key=typing.get_args(Effect).index, default="none"),
        changes=changes,
    )


def _effect(name: str, trial: Trial) -> Effect:
    lever = LEVERS[name]
    return "batch_norm" if lever.disturbs_batch_norm and trial.capture.trace.notes("batch-norm") else lever.effect


def _lines(name: str, trial: Trial, baseline: Trial | None) -> tuple[str, ...]:
    """What the user would write to apply the lever."""
    if name == "expandable-segments":
        return () if baseline and LEVERS[name].is_on(baseline.capture) else (_EXPANDABLE,)
    if trial.request.workload:
        return _workload_lines(name, trial, baseline)
    notes = [note.partition(" ") for note in dict.fromkeys(trial.capture.trace.notes("lever-change"))]
    lines = [line for lever, _, change in notes if lever == name for line in change.splitlines()]
    if name != _batch_setter(trial, baseline) or any("per_device_train_batch_size" in line for line in lines):
        return tuple(lines)
    if baseline and (passes := baseline.fit.accumulation or 1) > 1 and ".zero_grad()" in "".join(lines):
        lines = [f"# raise the script's own accumulation from {passes} to {trial.fit.accumulation} passes a step"]
    where = "in the DataLoader" if trial.capture.trace.notes("batch-overridden") else "where the command has {batch}"
    return (f"batch_size={trial.fit.batch}  # {where}", *lines)


def _batch_setter(trial: Trial, baseline: Trial | None) -> str | None:
    """The lever among whose lines the new batch belongs, if there is one."""
    if lever_names.passes_of(trial.request.levers) > 1:
        return "accumulation"
    return "fsdp" if baseline and trial.fit.batch != baseline.fit.batch else None


def _workload_lines(name: str, trial: Trial, baseline: Trial | None) -> tuple[str, ...]:
    request = trial.request
    settings = settings_in(request.command)
    if name == "accumulation":
        return (f"--batch {request.batch} --set accumulation={settings['accumulation']}",)
    assert request.workload
    before = settings_in(baseline.request.command) if baseline else {}
    changed = LEVERS[name].in_workload(registry.find(request.workload), before) or {}
    return tuple(f"--set {key}={settings[key]}" for key in changed)
