"""Answers for the built-in workloads with no torch: traces made from the ones that ship with traincast."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from traincast.errors import InputError
from traincast.hardware.card import Card
from traincast.hardware.catalogue import find_card, is_as_shipped
from traincast.hardware.overhead import blas_workspace_bytes
from traincast.jobs.batch_tables import BatchTable
from traincast.jobs.shipped import archive
from traincast.jobs.shipped.settings import FAMILY_CARDS, LENGTHS, SHIPPED, TABLES, USUAL_LENGTHS, Shipped
from traincast.jobs.tabulator import LazyTable, RetimedTable, Tabulator
from traincast.results.caveats import define
from traincast.timing import calibration
from traincast.trace import column_sums
from traincast.trace.request import Request
from traincast.trace.run import Outcome, Trace
from traincast.trace.scalable import Shape
from traincast.verdict.other_cards import kernel_set
from traincast.workloads.settings import settings_in

_SHIPPED_TRACE = define(
    "shipped-trace",
    "memory",
    "time",
    errs="either",
    meaning="Nothing was run. The message names the batches and library versions of the traces. Other versions may "
    "allocate differently.",
)


def trace_for(request: Request, advice: str) -> Trace:
    """The trace that a run would have given. If that is not shipped, the error ends with the advice."""
    card, batch = request.card, request.batch
    if (shipped := _setting(request)) is None or batch is None:
        raise InputError(f"{_not_shipped(request)}\n{advice}")
    if (gpu := _captured_card(shipped, card)) is None:
        raise InputError(f"No shipped trace of these settings is of the {card.name}'s generation.\n{advice}")
    run = archive.run_in(shipped.path, gpu, shipped.nearest(batch))
    shape = Shape(batch, _length(shipped, request))
    if gpu == _family_card(card):
        process = run.at(shape, shipped.extra_steps)
    else:
        process = run.with_workspaces(shape, shipped.extra_steps, *map(blas_workspace_bytes, (_card(gpu), card)))
    request = replace(request, caveats=(*request.caveats, _SHIPPED_TRACE(_origin(shipped))))
    return Trace(request, Outcome(exit_code=0), [column_sums.sized_for(process, card)])


def has_trace(request: Request) -> bool:
    return (shipped := _setting(request)) is not None and _captured_card(shipped, request.card) is not None


def table_for(request: Request, cards: Sequence[Card], host: str | None) -> BatchTable | None:
    """The batch table of the request's settings, with the times on these cards of its generation."""
    if (shipped := _setting(request)) is None or request.card.id not in shipped.cards:
        return None
    length = _length(shipped, request)
    table = archive.table_in(TABLES, shipped.name, request.card.id, length)
    tabulator = functools.partial(tabulator_of, shipped, request.card)
    if not (table and all(is_as_shipped(card) and card.id in table.pass_microseconds for card in cards)):
        like = table or archive.table_in(TABLES, shipped.name, request.card.id, USUAL_LENGTHS[0])
        return LazyTable(tabulator, length, host, like.lasting_bytes if like else 0)
    return RetimedTable(table, tabulator, length, host) if host or calibration.load() else table


def tabulator_of(shipped: Shipped, run_on: Card) -> Tabulator:
    run = archive.run_in(shipped.path, run_on.id, shipped.nearest(shipped.batches[0] + 1))
    return Tabulator(run, run_on, shipped.extra_steps)


def generation_of(card: Card) -> Card | None:
    """The card whose runs stand for this one's in the recipes. None for a card of an unknown generation."""
    family = _family_card(card)
    return None if family is None else _card(FAMILY_CARDS[family])


_card = functools.cache(find_card)


def _setting(request: Request) -> Shipped | None:
    # Every other lever is in the workload's settings already.
    if "expandable-segments" in request.levers or request.gpu_count > 1 or request.diagnose:
        return None
    return _setting_of(request.workload or "", request.command)


@functools.lru_cache(maxsize=64)  # a plan asks once for each card
def _setting_of(workload: str, command: tuple[str, ...]) -> Shipped | None:
    values = settings_in(command)
    own = [each for each in SHIPPED if each.workload == workload]
    models = {each.model: each for each in own}
    same = {model for model, each in models.items() if each.has_model_of(workload, values)}
    return next((each for each in own if each.model in same and each.is_same_as(workload, values)), None)


def _length(shipped: Shipped, request: Request) -> int:
    return int(settings_in(request.command)["seq_len"]) if shipped.takes_any_length else 1


def _origin(shipped: Shipped) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in archive.archive_in(shipped.path).libraries.items())
    *smaller, largest = sorted({shape.batch for batch in shipped.batches for shape in shipped.shapes(batch)})
    runs = "runs of a few of the model's layers" if shipped.takes_any_length else "runs"
    origin = f"This is from {runs} at batch {', '.join(map(str, smaller))} and {largest}, made with {versions}"
    other = "batch or length" if shipped.takes_any_length else "batch"
    return f"Nothing was run here. {origin}. Any other {other} is extrapolated."


def _not_shipped(request: Request) -> str:
    if not request.workload:
        return "\n  ".join(
            ["No trace of a command is shipped. These workloads are:", *_first_of_each(SHIPPED, "workload")]
        )
    values = settings_in(request.command)
    if own := [each for each in SHIPPED if each.has_model_of(request.workload, values)]:
        lengths = f", with seq_len from {LENGTHS[0]} to {LENGTHS[-1]}" if own[0].takes_any_length else ""
        return "\n  ".join(
            [f"No trace of these settings is shipped. These are{lengths}:", *(each.flags for each in own)]
        )
    if own := [each for each in SHIPPED if each.workload == request.workload]:
        return "\n  ".join([f"No trace of {values['model']} is shipped. These are:", *_first_of_each(own, "model")])
    return "\n  ".join(
        [f"No trace of the {request.workload} workload is shipped. These are:", *_first_of_each(SHIPPED, "workload")]
    )


def _first_of_each(settings: Sequence[Shipped], field: str) -> list[str]:
    return list({getattr(each, field): each.flags for each in reversed(settings)}.values())[::-1]


def _captured_card(shipped: Shipped, card: Card) -> str | None:
    family = _family_card(card)
    return next((gpu for gpu in (family, FAMILY_CARDS.get(family or "")) if gpu in shipped.cards), None)


def _family_card(card: Card) -> str | None:
    return _families().get(kernel_set(card))


@functools.cache
def _families() -> dict[tuple[int, int], str]:
    return {kernel_set(_card(gpu)): gpu for gpu in FAMILY_CARDS}
