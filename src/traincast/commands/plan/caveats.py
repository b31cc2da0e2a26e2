"""What qualifies a plan. Each rule looks at the answer and gives its message, or nothing."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from traincast.commands.plan.card_groups import CardGroup
from traincast.commands.plan.options import HOUR_SECONDS, Estimate
from traincast.commands.plan.question import PlanQuestion
from traincast.hardware.prices import FREE_SESSION_HOURS, KAGGLE_HOURS_A_WEEK, USER
from traincast.jobs import split_batch
from traincast.results import Caveat
from traincast.results.caveats import KINDS, Rules, listed, merged
from traincast.results.plan import Option, PlanResult
from traincast.trace import records
from traincast.trace.request import BatchSplit
from traincast.units import format_seconds, format_usd
from traincast.verdict import host_ram, multi_gpu
from traincast.verdict.caveats import NO_KERNELS

SHORT_STEP_SHARE = 0.05


@dataclass(frozen=True)
class _Plan:
    question: PlanQuestion
    result: PlanResult
    estimates: Sequence[Estimate]
    group: CardGroup  # that of the best option

    @property
    def options(self) -> list[Option]:
        return [estimate.option for estimate in self.estimates]

    @property
    def picked(self) -> list[Estimate]:
        picks = [pick for pick in (self.result.cheapest, self.result.fastest, self.result.have) if pick]
        return [estimate for estimate in self.estimates if any(pick.names(estimate.option) for pick in picks)]


_rules = Rules[_Plan]()


def caveats_of(
    question: PlanQuestion, result: PlanResult, estimates: Sequence[Estimate], group: CardGroup
) -> list[Caveat]:
    """The plan's own caveats, and then those of its set-ups, its times and its verdicts."""
    plan = _Plan(question, result, estimates, group)
    described = (plan.picked or estimates) if question.whole_catalogue else estimates
    strategies = [each.strategy for each in described]
    groups = [group, *(each.group for each in strategies if each.group and not each.group.failure)]
    of_set_ups = merged(*(each.caveats for each in strategies))
    of_times = [caveat for each in strategies if each.time for caveat in each.time.caveats]
    # From one group to the next, these differ only in their figures.
    of_verdicts = [caveat for caveat in merged(*(each.reference.caveats for each in groups)) if _is_for_plans(caveat)]
    of_ram = merged(*(host_ram.caveats_of_check(each.option.host_ram, group.capture) for each in described))
    return list(dict.fromkeys([*_rules.apply(plan), *of_ram, *of_set_ups, *of_times, *of_verdicts]))


def _is_for_plans(caveat: Caveat) -> bool:
    kind = KINDS.get(caveat.id)  # a trace from a later release may carry a kind that is not known here
    return kind is None or not kind.fit_only


def _names(options: Iterable[Option]) -> str:
    return listed([option.name for option in options])


def _as_typed(option: Option) -> str:
    return f"{option.cards_per_run}x{option.gpu}" if option.cards_per_run > 1 else option.gpu


@_rules.caveat("training-steps-only", "time", "cost", errs="low")
def training_steps_only(plan: _Plan) -> str | None:
    """The message names what is not in the [job's time](plan.md#the-jobs-time)."""
    if not any(option.steps for option in plan.options):
        return None
    if not plan.group.capture.process.all(records.StartUp):  # a built-in trainer, or an earlier release's trace
        if plan.result.input_pipeline:
            return "Times are of training steps and their loading: no start-up, evaluation or checkpoints."
        return "Times are of training steps with the data at hand: no start-up, loading, evaluation or checkpoints."
    counted = {part.name for option in plan.options for part in option.other_times}
    unseen = [name for name in ("evaluation", "checkpoints") if name not in counted]
    rest = f", and any {' or '.join(unseen)}, for which the script showed no pace" if unseen else ""
    return f"Times leave out downloads and reading the weights{rest}."


@_rules.caveat("length-from-script", "time", "cost", errs="either")
def length_from_script(plan: _Plan) -> str | None:
    """No length was given, so it is that of the script's training loop or its framework."""
    length = plan.question.length
    if length.source is None:
        return None
    count, unit = (length.steps, "step") if length.steps else (length.epochs, "epoch")
    return (
        f"The length, {count:,.0f} {unit}{'' if count == 1 else 's'}, is from {length.source}. Stopping early, or any "
        "other training in the script, is not counted. --steps or --epochs sets it."
    )


@_rules.caveat("padding-not-seen", "time", "cost", errs="low")
def padding_not_seen(plan: _Plan) -> str | None:
    """The length is in tokens, and nothing showed which of them are padding."""
    if plan.question.length.tokens and any(each.steps and each.padding_share is None for each in plan.options):
        return "Every position counts as a token, as no padding was seen. If there is some, the text takes more steps."
    return None


@_rules.caveat("steps-scaled", "training", errs="no")
def steps_scaled(plan: _Plan) -> str | None:
    """Some set-ups take the same samples in another number of steps."""
    steps = plan.question.length.steps
    other = next((option for option in plan.options if steps and option.steps not in (None, steps)), None)
    if other is None:
        return None
    counted_with = plan.question.length.counted_with
    cards = "one card" if counted_with and counted_with.replicas == 1 else "the fewest cards"
    return (
        f"The {steps:,} steps are those of a run on {cards}. Other set-ups are given the same samples: "
        f"{other.steps:,} steps on {other.name}. Set the script's length to match, and mind the learning rate."
    )


@_rules.raising(multi_gpu.SAMPLES_REPEATED)
def samples_repeated(plan: _Plan) -> str | None:
    # Where it is why the cards gain nothing, it has been said already.
    causes = {
        option.gpu_count: multi_gpu.why_samples_repeat(option.sharing) for option in plan.options if not option.no_gain
    }
    sentences = [f"With {count} cards, {cause}." for count, cause in sorted(causes.items()) if cause]
    groups = (each.strategy.group for each in plan.estimates if each.strategy.cards > 1)
    if any(group and group.trace.notes("sampler-ignores-ranks") for group in groups):
        sentences.append("The sampler takes no notice of the rank: use DistributedSampler.")
    return " ".join(sentences) or None


@_rules.caveat("cores-not-counted", "time", "cost", errs="low")
def cores_not_counted(plan: _Plan) -> str | None:
    """The machine's CPU cores are taken to be enough."""
    if plan.question.cores or not any(option.steps and option.processes_per_machine > 1 for option in plan.options):
        return None
    return "The cards of a machine share its CPU cores, which are taken to be enough. --cores N counts them in."


@_rules.caveat("batch-does-not-fit", "memory", errs="no", weight="routine")
def batch_does_not_fit(plan: _Plan) -> str | None:
    """Some cards are too small for the batch and have no time."""
    small = [option for option in plan.options if option.verdict == "does_not_fit"]
    if not small:
        return None
    largest = max(small, key=lambda option: (option.owned, option.capacity_bytes))
    return (
        "Every card is planned at the same batch, and one that it does not fit gets no time. "
        f"`traincast fit --gpu {_as_typed(largest)} --max-batch` finds a smaller batch, for more accumulation."
    )


@_rules.raising(NO_KERNELS)
def no_kernels(plan: _Plan) -> str | None:
    build = plan.group.capture.process.last(records.Torch)
    if build and (names := _names(option for option in plan.options if option.steps and not option.has_kernels)):
        return f"torch {build.version} has no kernels for: {names}. Their figures are for a build that has them."
    return None


def _impossible_split(estimate: Estimate) -> BatchSplit | None:
    splits = (each.split for each in (estimate.strategy, *estimate.other_strategies))
    return next((split for split in splits if split and not split.is_possible), None)


@_rules.caveat("batch-too-small-to-split", "training", errs="no")
def batch_too_small_to_split(plan: _Plan) -> str | None:
    """A set-up has more cards than the batch that they are to divide has samples."""
    split = min(filter(None, map(_impossible_split, plan.estimates)), key=lambda each: each.cards, default=None)
    return split_batch.why_impossible(split) if split else None


@_rules.caveat("card-not-run", "memory", "time", errs="either", weight="serious")
def card_not_run(plan: _Plan) -> str | None:
    """No run gives a verdict for some cards."""
    unknown = [each for each in plan.estimates if each.option.verdict == "unknown" and not _impossible_split(each)]
    if names := _names(each.option for each in unknown if not (each.strategy.group and each.strategy.group.failure)):
        return (
            f"No run gives a verdict for: {names}. torch takes another path there, the script reads the card's name "
            "or size, or only a run at that capacity can tell. Any time shown is an estimate from another card's run, "
            "and none is recommended. To settle one, give the command and name it with --gpu."
        )
    return None


@_rules.caveat("failed-on-card", "memory", "time", errs="no", weight="serious")
def failed_on_card(plan: _Plan) -> str | None:
    """The command failed on some cards and worked on others."""
    failed = [
        (replace(each.option, gpu_count=strategy.cards, strategy=strategy.name), strategy.group.failure)
        for each in plan.estimates
        for strategy in (each.strategy, *each.other_strategies)
        if strategy.group and strategy.group.failure
    ]
    if not failed:
        return None
    (first, error), names = failed[0], _names({option.name: option for option, _ in failed}.values())
    lines = str(error).splitlines()
    cause = " ".join(dict.fromkeys([lines[0], lines[-1].removeprefix("  | ")]))
    return f"The command failed on: {names}. `traincast fit --gpu {_as_typed(first)}` shows more than this: {cause}"


@_rules.caveat("short-steps", "time", "cost", errs="high")
def short_steps(plan: _Plan) -> str | None:
    """The last step of each epoch is short, and timing it in full adds more than 5%."""
    step_inputs = {
        each.strategy.step_input for each in plan.estimates if each.strategy.step_input and each.option.steps
    }
    share = max((plan.question.length.applied_to(step_input).short_step_share for step_input in step_inputs), default=0)
    if share > SHORT_STEP_SHARE:
        return f"The last step of each epoch is short but is timed in full, so totals err high by up to {share:.0%}."
    return None


@_rules.caveat("limit-at-risk", "time", "cost", errs="either", weight="serious")
def limit_at_risk(plan: _Plan) -> str | None:
    """At the slow end of its range, a recommended card goes over the budget or the deadline."""
    budget, deadline = plan.question.budget_usd, plan.question.deadline_seconds
    for option in (each.option for each in plan.picked if not each.option.excluded_by):
        if not (option.step_seconds and option.step_seconds_high):
            continue
        slow = f"At the slow end of its range, the {option.name} would"
        stretch = option.step_seconds_high / option.step_seconds
        if deadline is not None and (seconds := (option.job_seconds or 0) * stretch) > deadline:
            return f"{slow} miss the deadline, at {format_seconds(seconds)}."
        if budget is not None and (usd := (option.job_cost_usd or 0) * stretch) > budget:
            return f"{slow} go over the budget, at {format_usd(usd)}."
    return None


@_rules.caveat("prices-skipped", "cost", errs="either", weight="serious")
def prices_skipped(plan: _Plan) -> str | None:
    """The price file names cards that are not known, and their rows are not used."""
    names = plan.question.prices.unknown_cards
    if not names:
        return None
    return f"Skipped in the price file, as no known card: {listed(names, 20)}. `traincast gpus` lists the known ones."


@_rules.caveat("prices-dated", "cost", errs="either", weight="routine")
def prices_dated(plan: _Plan) -> str | None:
    """The rents are the shipped ones, from a few providers on one day."""
    rents = [each.rental for each in plan.options if each.steps and each.rental and each.rental.source != USER]
    if not rents:
        return None
    dates = sorted({rent.date or "" for rent in rents})
    when = f"on {dates[0]}" if len(dates) == 1 else f"from {dates[0]} to {dates[-1]}"
    several = (
        " Several cards are priced as that many single ones." if any(o.gpu_count > 1 for o in plan.options) else ""
    )
    if cloud := plan.question.prices.cloud:
        spare = _names(o for o in plan.options if o.steps and o.rental and o.gpu_count % o.rental.machine_cards)
        whole = f" The cost is that of a whole machine of several cards for: {spare}." if spare else ""
        return (
            f"Rents are {cloud}'s on-demand prices in its cheapest US region {when}, before storage and tax."
            f"{several}{whole}"
        )
    return (
        f"Rents are the median of a few providers' on-demand prices {when}, before storage and tax, and "
        f"providers differ severalfold. Give yours with --price CARD=USD or --prices FILE.{several}"
    )


@_rules.caveat("free-t4", "cost", errs="high")
def free_t4(plan: _Plan) -> str | None:
    """The job fits on the T4 that Colab and Kaggle lend for nothing, in a week of Kaggle's quota."""
    lent = [o for o in plan.options if o.gpu == "t4" and o.gpu_count <= 2 and not (o.owned or o.excluded_by)]
    option = next((o for o in lent if o.job_seconds and o.job_seconds <= KAGGLE_HOURS_A_WEEK * HOUR_SECONDS), None)
    if option is None:
        return None
    seconds = option.job_seconds or 0
    sessions = math.ceil(seconds / (FREE_SESSION_HOURS * HOUR_SECONDS))
    where = "Colab and Kaggle lend a T4" if option.gpu_count == 1 else "Kaggle lends two T4s"
    needs = "one session" if sessions == 1 else f"{sessions} sessions and checkpoints to resume from"
    return (
        f"{where} free, when available: up to {FREE_SESSION_HOURS} h a session, and on Kaggle about "
        f"{KAGGLE_HOURS_A_WEEK} h a week. At {format_seconds(seconds)}, this job needs {needs}."
    )


@_rules.caveat("no-price", "cost", errs="no", weight="routine")
def no_price(plan: _Plan) -> str | None:
    """Some cards have no price, and so no cost."""
    if names := _names(option for option in plan.options if option.steps and option.usd_per_hour is None):
        return f"No price is known, so no cost is given, for: {names}."
    return None


@_rules.caveat("ownership-costs", "cost", errs="either", weight="routine")
def ownership_costs(plan: _Plan) -> str | None:
    """What the cost of owning counts and leaves out."""
    if not any(option.steps and (option.owned or option.purchase) for option in plan.result.options):
        return None
    return (
        f"Owning counts the card alone, at full power and ${plan.question.prices.electricity.usd:g} a kWh, with no "
        "resale. Dated purchase prices are launch prices, which shops may be far from; give --purchase-price CARD=USD."
    )


@_rules.caveat("loader-on-this-host", "time", errs="either", weight="routine")
def loader_on_this_host(plan: _Plan) -> str | None:
    """The loader's figures hold for the machine that ran the capture."""
    if plan.result.input_pipeline is None:
        return None
    return (
        "The loader was timed on the machine that ran the capture, perhaps with its files cached. "
        "Another machine has other CPUs and disks."
    )


@_rules.caveat("loader-not-measured", "time", "cost", errs="low")
def loader_not_measured(plan: _Plan) -> str | None:
    """The data came from something other than a torch DataLoader, or was already on the card."""
    is_timed = plan.result.input_pipeline or plan.group.capture.process.all(records.Supply)
    if is_timed or plan.group.trace.request.workload:
        return None
    return "No torch DataLoader was timed feeding this run. If the data comes slowly, every card will wait for it."
