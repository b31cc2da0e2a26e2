"""The strategies by which a set-up could run the job, each with its verdict and its step."""

import dataclasses
import functools
from dataclasses import dataclass

from msgspec.structs import replace

from traincast.commands.plan import outside
from traincast.commands.plan.card_groups import CardGroup, CardGroups
from traincast.commands.plan.length import StepInput, step_input_of
from traincast.errors import InputError
from traincast.hardware.cluster import Cluster
from traincast.results import Basis, Caveat
from traincast.results.fixes import Verdict
from traincast.timing import parallel
from traincast.timing.step import StepTime
from traincast.trace.request import BatchSplit
from traincast.verdict import multi_gpu
from traincast.verdict.judge import judge

ONE_PER_CARD = "one_per_card"
_PROJECTIONS = {"ddp": parallel.replicated_step_time, "fsdp": parallel.sharded_step_time}


@dataclass(frozen=True, kw_only=True)
class StrategyEstimate:
    name: str
    cards: int  # that each run is given
    is_projected: bool = False
    group: CardGroup | None = None
    split: BatchSplit | None = None
    verdict: Verdict = "unknown"
    needed_bytes: int | None = None
    basis: Basis = "simulated"
    step_input: StepInput | None = None
    time: StepTime | None = None
    outside_seconds: float = 0  # of that time
    communication_seconds: float | None = None
    link: str | None = None
    caveats: tuple[Caveat, ...] = ()


def card_counts(set_up: Cluster, runs: int) -> list[int]:
    """How many cards a run might be given: one each, or all of them."""
    return [1, set_up.count] if runs > 1 and set_up.count > 1 else [set_up.count]


def strategies_of(set_up: Cluster, groups: CardGroups, runs: int, as_written: bool) -> list[StrategyEstimate]:
    """The set-up's strategies, simplest first. With `as_written`, only those that need no change to the script."""
    found = []
    for count in card_counts(set_up, runs):
        cluster, own = replace(set_up, count=count), groups.own(set_up.card, count)
        group = own or groups.nearest(set_up.card, count)
        name = "single" if set_up.count == 1 else ONE_PER_CARD if count == 1 else "unknown"
        if group is None or group.failure:
            found.append(StrategyEstimate(name=name, cards=count, group=group, split=groups.splits.get(count)))
        elif count == 1 or not group.is_single_gpu:
            found.append(_estimate(group, cluster, group.reference.strategy if count > 1 else name, bool(own)))
        elif not as_written:
            found += (_estimate(group, cluster, projection, bool(own)) for projection in _PROJECTIONS)
    if not found:
        raise InputError(f"The script uses one card, so a job for {set_up.name} would leave the others idle.")
    return [_with_outside_time(each, groups) for each in found]


def _with_outside_time(strategy: StrategyEstimate, groups: CardGroups) -> StrategyEstimate:
    if strategy.group is None or strategy.time is None:
        return strategy
    time = outside.added_to(strategy.time, outside.least_measured(groups, strategy.group.gpu_count))
    return dataclasses.replace(strategy, time=time, outside_seconds=time.seconds - strategy.time.seconds)


def _estimate(group: CardGroup, cluster: Cluster, name: str, is_own: bool) -> StrategyEstimate:
    """The strategy's estimate. Unless the group is the card's own, its run gives a time but no verdict."""
    card, count, process = cluster.card, cluster.count, group.capture.process
    is_projected = count > 1 and group.is_single_gpu
    need = group.need_on(card, count, name)
    time = together = None
    # A run that was cut short may have done only part of a step.
    if not (need and need.verdict == "does_not_fit") and not group.capture.failure:
        if count > 1:
            together = (_PROJECTIONS[name] if is_projected else parallel.parallel_step_time)(process, cluster)
        time = together.time if together else group.time_on(card, cluster.host)
    basis = (need or group.reference).basis if is_own else "extrapolated"
    caveats = judge(group.capture, group.target(card, count), name).caveats if need and count > 1 else ()
    return StrategyEstimate(
        name=name,
        cards=count,
        is_projected=is_projected,
        group=group,
        verdict=need.verdict if need and is_own else "unknown",
        needed_bytes=need.needed_bytes if need else None,
        basis=time.basis if time and basis != "extrapolated" else basis,
        split=group.split,
        step_input=_projected_input(group, count) if is_projected else _step_input(group),
        time=time,
        communication_seconds=together.communication_seconds if together else None,
        link=together.link if together else None,
        caveats=tuple(caveat for caveat in caveats if caveat.id in multi_gpu.ABOUT_SET_UP),
    )


def _projected_input(group: CardGroup, count: int) -> StepInput:
    return _step_input(group).as_share_of(group.split) if group.split else _step_input(group).dealt_to(count)


@functools.lru_cache(maxsize=16)
def _step_input(group: CardGroup) -> StepInput:
    return step_input_of(group.capture, group.reference)
