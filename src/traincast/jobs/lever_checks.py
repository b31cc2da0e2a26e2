"""Which levers a card can use, which a job has a place for, and whether those that were asked for took effect."""

from collections.abc import Iterable

from traincast.errors import InputError
from traincast.jobs import lever_names
from traincast.jobs.levers import LEVERS, Lever
from traincast.trace import observed
from traincast.verdict.capture import Capture, Target
from traincast.workloads import registry
from traincast.workloads.settings import settings_in


def unusable_on(target: Target, texts: Iterable[str]) -> list[str]:
    """The names of those levers that the card or its system cannot do."""
    levers = map(lever_names.lever_of, lever_names.parse(texts, target.card))
    return [lever.name for lever in levers if not lever.works_on(target)]


def check_card(target: Target, texts: Iterable[str]) -> None:
    if names := unusable_on(target, texts):
        if target.gpu_count < LEVERS[names[-1]].min_gpu_count:
            raise InputError(
                f"The lever {names[-1]} is for `fit` on several cards, as in `fit --gpu 2x3090`. `plan` needs none."
            )
        system = " on Windows" if target.windows else ""
        raise InputError(f"The {target.card.name}{system} cannot use {' or '.join(names)}.")


def check_applied(capture: Capture) -> None:
    """Raises if a lever that was asked for took no effect, since the answer would be about another job."""
    if capture.is_cut_short:
        return
    for lever in map(lever_names.lever_of, capture.trace.request.levers):
        if not lever.is_on(capture):
            raise InputError(f"The lever {lever.name} had no effect: {lever.why_no_effect}.")


def available(capture: Capture, target: Target) -> list[Lever]:
    """The levers that are off, that the job has a place for and that the card can do, but accumulation and FSDP."""
    applied = capture.trace.request.levers
    names = [name for name in LEVERS if name not in ("accumulation", "bf16", "fp16", "fsdp", *applied)]
    if observed.observe(capture.process).precision == "fp32":
        names.append(lever_names.mixed_precision_on(target.card))
    levers = (LEVERS[name] for name in names if not lever_names.rivals_among([name, *applied]))
    return [each for each in levers if _has_place(capture, each) and each.works_on(target) and not each.is_on(capture)]


def _has_place(capture: Capture, lever: Lever) -> bool:
    request = capture.trace.request
    if not request.workload:
        return not lever.needs_survey or lever.name in capture.trace.notes("lever-offered")
    workload = registry.find(request.workload)
    changes = lever.in_workload(workload, settings_in(request.command))
    if not changes:
        return changes is not None and not lever.needs_survey
    return not registry.missing_libraries(workload, changes)
