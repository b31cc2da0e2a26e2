"""A plan: the recommendations first, then the cards side by side."""

import collections
from collections.abc import Sequence

from msgspec.structs import replace

from traincast.report.blocks import (
    Block,
    Section,
    Style,
    Table,
    Text,
    figure,
    section,
    strong,
    table,
    text,
)
from traincast.report.views import host_ram, job, recipes
from traincast.report.views.verdicts import VERDICT_STYLES, in_words
from traincast.results.multi_gpu import LINK_NAMES, STRATEGY_NAMES
from traincast.results.plan import Alternative, Option, Pipeline, PlanResult
from traincast.units import format_bytes, format_seconds, format_usd

_MAX_CATALOGUE_ROWS = 12
_MAX_DIVIDED = 2
_PART_NAMES = {
    "start_up": "start-up",
    "compiling": "compiling",
    "loading": "waiting for data",
    "evaluation": "evaluation",
    "checkpoints": "checkpoints",
}
_LEFT_OUT = {
    "memory": "too small",
    "unknown": "with no verdict",
    "host_ram": "short of host RAM",
    "deadline": "over the deadline",
    "budget": "over the budget",
    "no_price": "with no price to hold to the budget",
}


def render(result: PlanResult) -> list[Section]:
    shown = _shown(result)
    sections = [section(None, *_advice(result)), _cards(result, shown)]
    if result.recipes:
        as_given = section("As the model was given", *sections[0].blocks)
        sections = [*recipes.plans(result), as_given, replace(sections[1], is_detail=not result.fastest)]
    if divided := [option for option in shown if option.other_times][:_MAX_DIVIDED]:
        sections.append(section("Where the time goes", _time_parts(divided)))
    if multi_gpu := [option for option in shown if option.gpu_count > 1 and option.needed_bytes]:
        # For one run, the advice already names the way.
        ways = _strategies(multi_gpu, result.runs)
        sections.append(section("Ways to use several cards", ways, is_detail=result.runs == 1 and bool(result.fastest)))
    if linked := [option for option in shown if option.steps and option.link]:
        sections.append(section("What the cards share", _shared(linked), is_detail=True))
    if for_sale := {option.gpu: option for option in shown if option.steps and option.purchase and not option.owned}:
        is_asked = any(option.has_users_purchase_price for option in for_sale.values())
        sections.append(section("Rent or buy", _rent_or_buy(list(for_sale.values())), is_detail=not is_asked))
    if result.input_pipeline and any(option.steps for option in result.options):
        heading = f"Input pipeline ({'in' if result.input_pipeline.in_times else 'not in'} the step times)"
        sections.append(section(heading, *_pipeline(result.input_pipeline, shown), is_detail=True))
    return sections


def format_cost(usd: float) -> str:
    """A cost, short enough for a table."""
    return format_usd(usd).replace("under ", "<")


def _shown(result: PlanResult) -> list[Option]:
    everything = [*result.options, *result.excluded]
    if not result.whole_catalogue:
        return everything
    # With nothing inside the limits, the best of what was left out shows how far off they are.
    first = [option for option in result.options or result.excluded if option.steps] or everything
    picks = [pick for pick in (result.cheapest, result.fastest, result.have) if pick]
    return [
        each for each in everything if each in first[:_MAX_CATALOGUE_ROWS] or any(pick.names(each) for pick in picks)
    ]


def _advice(result: PlanResult) -> list[Block]:
    rows = table("", "")
    for label, pick in (("Cheapest", result.cheapest), ("Fastest", result.fastest), ("Your card", result.have)):
        if pick:
            rows.add_row(strong(label), pick.reason)
    for option in (*result.options, *result.excluded):
        if option.no_gain:
            rows.add_row(strong("No gain"), option.no_gain)
    if result.observed:
        rows.add_row("Job", job.summary_of(result.observed))
    if result.fastest:
        return [rows]
    fits = any(option.fits for option in result.excluded)
    headline = "No card that fits is within the limits." if fits else "It is not known to fit on any of these cards."
    return [strong(headline), rows] if rows.rows else [strong(headline)]


def _cards(result: PlanResult, shown: Sequence[Option]) -> Section:
    heading, ram = _run_length(shown, result.runs), host_ram.of_plan(shown)
    part = section(heading, _options(shown), *_not_shown(result, shown), *ram)
    if not result.whole_catalogue:
        return part
    every_card = replace(_options([*result.options, *result.excluded]), is_searchable=True)
    return replace(part, unabridged=section(heading, every_card, *ram).blocks)


def _run_length(options: Sequence[Option], runs: int) -> str | None:
    """What the times are for, such as "5 runs of 800 steps of batch 4 (simulated)"."""
    timed = [option for option in options if option.steps]
    if not timed:
        return None
    lengths = "; or ".join(dict.fromkeys(map(_steps, sorted(timed, key=lambda option: option.cards_per_run))))
    if padding_share := timed[0].padding_share:
        lengths += f", {padding_share:.0%} of it padding"
    bases = ", ".join(dict.fromkeys(option.basis for option in timed))
    return f"{runs:,} runs of {lengths} ({bases})" if runs > 1 else f"{lengths} ({bases})"


def _steps(option: Option) -> str:
    words = f"{option.steps:,} steps"
    if option.batch:
        words += f" of batch {option.global_batch if option.batch_is_split else option.batch}"
    if option.accumulation != 1:
        words += f" × {option.accumulation} passes"
    if option.cards_per_run > 1:
        words += f" {'split over' if option.batch_is_split else 'on'} {option.cards_per_run} cards"
    return words


def _options(options: Sequence[Option]) -> Table:
    tokens_column = 6
    rows = table(
        "card", "verdict", ">needs", ">step", ">range", ">samples/s", ">tokens/s", ">total", ">$/h", ">cost", ""
    )
    for option in options:
        verdict = text(in_words(option.verdict), VERDICT_STYLES[option.verdict])
        needs = figure(option.needed_bytes or None, format_bytes)
        rows.add_row(option.name, verdict, needs, *_figures(option), _remarks(option))
    return rows if any(option.tokens_per_second for option in options) else rows.without([tokens_column])


def _figures(option: Option) -> list[Text]:
    if option.step_seconds is None:
        return [text("")] * 7
    low, high = _step(option.step_seconds_low or 0), _step(option.step_seconds_high or 0)
    span = f"{low.split()[0] if low.split()[1] == high.split()[1] else low}-{high}"
    return [
        figure(option.step_seconds, _step),
        figure(option.step_seconds_high or 0, lambda _: span),
        figure(option.samples_per_second, _rate),
        figure(option.tokens_per_second, _rate),
        figure(option.job_seconds or 0, format_seconds),
        figure(option.usd_per_hour, "{:.2f}".format),
        figure(option.job_cost_usd, format_cost, missing="no price"),
    ]


def _rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def _step(seconds: float) -> str:
    return f"{seconds:.2f} s" if 1 <= seconds < 10 else format_seconds(seconds)


def _remarks(option: Option) -> str:
    remarks = {
        "yours": option.owned,
        f"{option.bound}-bound": option.bound,
        f"has {format_bytes(option.capacity_bytes)}": option.verdict in ("does_not_fit", "tight"),
        "no kernels in your torch": option.steps and not option.has_kernels,
        f"over the {option.excluded_by}": option.excluded_by in ("deadline", "budget"),
        "short of host RAM": option.excluded_by == "host_ram",
        "left out of the budget": option.excluded_by == "no_price",
    }
    return ", ".join(remark for remark, applies in remarks.items() if applies)


def _time_parts(options: Sequence[Option]) -> Table:
    rows = table("", *(f">{option.name}" for option in options), "", indented=True)
    rows.add_row("training steps", *(format_seconds(option.total_seconds or 0) for option in options))
    for name, label in _PART_NAMES.items():
        parts = [next((part for part in option.other_times if part.name == name), None) for option in options]
        if first := next(filter(None, parts), None):
            times = (format_seconds(part.seconds) if part else "" for part in parts)
            rows.add_row(label, *times, f"{first.basis}, {first.detail}")
    return rows


def _strategies(options: Sequence[Option], runs: int) -> Table:
    rounds_column = 4
    rows = table("cards", "way", "verdict", ">each needs", ">rounds", ">steps take", "")
    for option in options:
        strategies: list[Option | Alternative] = [option, *option.alternatives]
        for each in strategies:
            is_chosen = each is option and option.fits and option.alternatives
            rows.add_row(
                option.name if each is option else "",
                STRATEGY_NAMES.get(each.strategy, each.strategy),
                in_words(each.verdict),
                format_bytes(each.needed_bytes) if each.needed_bytes else "",
                str(each.rounds),
                format_seconds(each.total_seconds) if each.total_seconds else "",
                f"chosen, {each.basis}" if is_chosen else each.basis,
            )
    return rows if runs > 1 else rows.without([rounds_column])


def _shared(options: Sequence[Option]) -> Table:
    rows = table("cards", "link", ">wait a step", ">batch", ">steps an epoch", ">samples repeated")
    for option in options:
        epoch = option.sharing
        rows.add_row(
            option.name,
            LINK_NAMES[option.link or ""],
            _step(option.communication_seconds or 0),
            str(option.batch or ""),
            f"{epoch.steps_per_epoch:,}" if epoch else "",
            f"{epoch.repeated_samples:,} of {epoch.drawn_samples:,}" if epoch else "",
        )
    return rows


def _not_shown(result: PlanResult, shown: Sequence[Option]) -> list[Text]:
    counts = collections.Counter(_group_of(each) for each in (*result.options, *result.excluded) if each not in shown)
    groups = ", ".join(f"{count} {group}" for group, count in counts.items())
    return [text(f"Not shown: {groups}. --html FILE and --csv list every card.", Style.MUTED)] if counts else []


def _group_of(option: Option) -> str:
    if option.excluded_by:
        return _LEFT_OUT[option.excluded_by]
    return "more that fit" if option.fits else _LEFT_OUT["unknown" if option.verdict == "unknown" else "memory"]


def _rent_or_buy(options: Sequence[Option]) -> Table:
    rows = table("card", ">to buy", ">rent $/h", ">power $/h", "buying pays after")
    for option in options:
        assert option.purchase
        power = option.power_usd_per_hour
        unknown = "no rent is known" if option.rental is None else "its power is not known" if power is None else None
        hours = option.break_even_hours
        rows.add_row(
            option.gpu_name,
            f"${option.purchase.usd:,.0f}" + (f" ({option.purchase.date})" if option.purchase.date else ""),
            f"{option.rental.usd:.2f}" if option.rental else "",
            "" if power is None else f"{power:.2f}",
            unknown or ("never: power costs more than rent" if hours is None else f"{hours:,.0f} hours of training"),
        )
    return rows


def _pipeline(pipeline: Pipeline, shown: Sequence[Option]) -> list[Block]:
    opening = (
        f"A batch takes one worker {format_seconds(pipeline.batch_seconds)}, "
        f"{format_seconds(pipeline.batch_cpu_seconds)} of it on the CPU (measured over {pipeline.batches_timed} "
        f"batches). With num_workers={pipeline.workers} on {pipeline.cores} cores, "
    )
    if not pipeline.starved:
        return [text(f"{opening}it keeps every card fed.")]
    up_to = "" if pipeline.workers else "up to "
    rows = table("card", ">step", ">slower by", ">workers to feed it", ">cores")
    names = {(option.gpu, option.gpu_count): option.name for option in shown}
    for each in pipeline.starved:
        if name := names.get((each.gpu, each.gpu_count)):
            figures = _step(each.step_seconds), f"{up_to}{each.slowdown:.1f}×", each.workers_needed, each.cores_needed
            rows.add_row(name, *map(str, figures))
    return [text(f"{opening}it would starve {len(pipeline.starved)} of the cards."), *([rows] if rows.rows else [])]
