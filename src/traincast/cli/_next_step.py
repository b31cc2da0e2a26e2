"""The one command that naturally follows an answer, made from the words that the user typed."""

from collections.abc import Iterator

import click

from traincast.cli import TYPED_WORDS
from traincast.cli._output import NextStep
from traincast.results.fit import FitResult
from traincast.results.plan import Option, PlanResult
from traincast.trace.placeholders import mentions

_SAMPLE_STEPS, _SAMPLE_COUNT = 1000, 10_000
_LARGEST_SET_UP = "8xh200"
# These ask the question or choose the output. All other flags describe the job, and carry over.
_OF_THE_QUESTION = {
    "--gpu", "--max-batch", "--max", "--fix", "--vary", "--baseline", "--tolerance", "--save", "--html", "--verbose"
}  # fmt: skip


def after_fit(result: FitResult) -> NextStep | None:
    """Where the job fits, its time and cost. Where it does not, a change that is still untried, or other cards."""
    typed = click.get_current_context().params
    gpu = ["--gpu", f"{result.gpu_count}x{result.gpu}" if result.gpu_count > 1 else result.gpu]
    values = dict(result.values)
    if result.largest:
        values[result.largest.name] = str(result.largest.value or result.largest.next_value)
    if result.max_batch is not None and not result.cards:
        values["batch"] = str(result.recommended_batch or result.max_batch or 1)
    batch = ["--batch", values.pop("batch")] if "batch" in values else []
    settings = [word for name, value in values.items() for word in ("--set", f"{name}={value}")]
    job = [*batch, *settings]
    has_length = bool(result.coverage and result.coverage.total_epochs) and not (typed["workload"] or typed["model"])
    length = [] if has_length else ["--steps", str(_SAMPLE_STEPS)]
    if result.best_recipe:
        return _step("the time and cost of each way", "plan", *gpu, *settings, "--samples", str(_SAMPLE_COUNT))
    if result.recipes:
        return _step("the cards that each way fits on", "plan", *settings, "--samples", str(_SAMPLE_COUNT))
    if "fsdp" in ",".join(typed["levers"]).lower():  # which `plan` does not take
        return None
    if result.fits or (result.max_batch and not result.cards):
        return _step("its time and cost", "plan", *gpu, *job, *length)
    if result.fixes:
        levers = [word for lever in result.fixes[0].levers for word in ("--with", lever)]
        return _step("the time and cost with the first fix", "plan", *gpu, *job, *levers, *length)
    if result.smallest_cards and not any(card.gpu for card in result.smallest_cards):
        return _step("whether several cards hold it", "plan", "--gpu", _LARGEST_SET_UP, *job, *length)
    if _can_run(result) and not typed["fix"]:
        return _step("the cheapest changes that make it fit", "fit", *gpu, "--fix", *job)
    if not (typed["trace"] or typed["fix"]) and result.max_batch is None and not result.cards and result.batch != 1:
        return _step("the largest batch that fits", "fit", *gpu, "--max-batch", *settings)
    return _step("the cards that it fits on", "plan", *job, *length)


def after_plan(result: PlanResult) -> NextStep | None:
    """How to fit on a card that is too small, or else how large a batch the recommended one takes."""
    typed = click.get_current_context().params
    if typed["trace"] or typed["vary"]:
        return None
    if result.recipes:
        first = result.recipes[0]
        way = [word for name, value in first.recipe.settings.items() for word in ("--set", f"{name}={value}")]
        return _step(
            "where that way's memory goes", "fit", "--gpu", first.gpu, *way, "--batch", str(first.recipe.batch)
        )
    everything = [*result.options, *result.excluded]
    job = ["--set", "run=0"] if mentions(typed["command"], "run") and "run" not in typed["settings"] else []
    pick = result.cheapest or result.fastest
    wanted = [each for each in everything if each.owned or not (result.whole_catalogue and pick)]
    if small := [each for each in wanted if each.verdict == "does_not_fit"]:
        option = max(small, key=lambda each: (each.owned, each.capacity_bytes))
        search = "--fix" if _can_run(result) else "--max-batch"
        return _step(f"what would fit on the {option.gpu_name}", "fit", *_gpu_of(option), search, *job)
    if best := next((each for each in everything if pick and pick.names(each) and each.batch), None):
        return _step(f"the largest batch on the {best.gpu_name}", "fit", *_gpu_of(best), "--max-batch", *job)
    return None


def _gpu_of(option: Option) -> list[str]:
    """The cards that the script uses as it is written."""
    is_as_written = option.cards_per_run > 1 and option.basis != "extrapolated"
    return ["--gpu", f"{option.cards_per_run}x{option.gpu}" if is_as_written else option.gpu]


def _can_run(result: FitResult | PlanResult) -> bool:
    # Without --shipped or --fresh, only this caveat says where the answer came from.
    is_shipped = any(caveat.id == "shipped-trace" for caveat in result.caveats)
    return not (is_shipped or click.get_current_context().params["trace"])


def _step(purpose: str, name: str, *flags: str) -> NextStep:
    context = click.get_current_context()
    assert context.parent and isinstance(context.parent.command, click.Group)
    target = context.parent.command.get_command(context.parent, name)
    assert target
    carried = _options_of(target).keys() - _OF_THE_QUESTION
    if "--batch" in flags or "--max-batch" in flags:
        carried.remove("--batch")
    job = [word for flag, words in _typed_options(context) if flag in carried for word in words]
    command = context.params["command"]
    return NextStep(purpose, ["traincast", name, *job, *flags, *(["--", *command] if command else [])])


def _options_of(command: click.Command) -> dict[str, click.Option]:
    options = [each for each in command.params if isinstance(each, click.Option)]
    return {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}


def _typed_options(context: click.Context) -> Iterator[tuple[str, list[str]]]:
    """Yields each flag that came before the user's command, with the words that it was typed as."""
    options, words = _options_of(context.command), iter(context.meta[TYPED_WORDS])
    for word in words:
        flag, equals, _ = word.partition("=")
        if flag not in options:
            return
        yield flag, [word] if equals or options[flag].is_flag else [word, next(words)]
