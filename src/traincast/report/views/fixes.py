"""The fixes, the what-if, and what is left when nothing fits."""

from collections.abc import Sequence

from traincast.report.blocks import (
    Block,
    Code,
    Section,
    Table,
    Text,
    section,
    table,
    text,
)
from traincast.report.views.verdicts import in_words
from traincast.results.fit import FitResult
from traincast.results.fixes import Advice, Fix, SmallestCard
from traincast.units import format_bytes, format_seconds

_EFFECTS = {
    "none": "the same",
    "rounding": "rounding only",
    "batch_norm": "other BatchNorm statistics",
    "different_model": "a different model",
    "different_task": "a different task",
}
_SAME_TIME_TOLERANCE = 0.005


def sections(result: FitResult) -> list[Section]:
    parts = []
    if result.what_if:
        parts.append(section("What if", _figures([result.what_if]), _changes(result.what_if)))
    smallest_cards = [_smallest(card) for card in result.smallest_cards]
    if result.fixes:
        title = "Ways to make it fit, each confirmed by a virtual run; least time lost first"
        parts.append(section(title, _figures(result.fixes, numbered=True)))
        for number, fix in enumerate(result.fixes, start=1):
            parts.append(section(f"{number}. {joined(fix.levers)}", _changes(fix)))
        if smallest_cards:
            parts.append(section(None, *smallest_cards))
    elif smallest_cards:
        goal = "gives it more room" if result.fits else "makes it fit"
        where = " on one card" if any(each.confirmed for each in result.advice) else ""
        parts.append(section(f"Nothing that was run{where} {goal}", *smallest_cards))
    else:
        return parts
    for each in result.advice:
        if run := each.confirmed:
            title = f"On each of {each.gpu_count} such cards, confirmed by a virtual run"
            parts.append(section(title, _figures([run]), text(each.change), _changes(run)))
    if estimates := [each for each in result.advice if not each.confirmed]:
        parts.append(
            section("Not run, but estimated (extrapolated)", *_advice(estimates), is_detail=bool(result.fixes))
        )
    if result.levers_alone:
        parts.append(section("Each lever alone", _figures(result.levers_alone), is_detail=bool(result.fixes)))
    return parts


def joined(levers: tuple[str, ...]) -> str:
    return " + ".join(levers)


def _time(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return "same" if abs(ratio - 1) < _SAME_TIME_TOLERANCE else f"{ratio - 1:+.0%}"


def _figures(fixes: Sequence[Fix], numbered: bool = False) -> Table:
    rows = table("levers", ">needs", ">saves", "verdict", ">step", ">time", "result", indented=True)
    for number, fix in enumerate(fixes, start=1):
        rows.add_row(
            f"{number}. {joined(fix.levers)}" if numbered else joined(fix.levers),
            format_bytes(fix.needed_bytes),
            "" if fix.saved_bytes is None else format_bytes(fix.saved_bytes),
            in_words(fix.verdict),
            format_seconds(fix.step_seconds) if fix.step_seconds else "",
            _time(fix.time_ratio),
            _EFFECTS[fix.effect],
        )
    return rows


def _changes(fix: Fix) -> Code:
    lines = [line for change in fix.changes for line in change.lines]
    return Code(text("\n".join(lines)))


def _smallest(card: SmallestCard) -> Text:
    job, need = f"With {joined(card.levers)}" if card.levers else "As it is", format_bytes(card.needed_bytes)
    if card.gpu is None:
        return text(f"{job}, it needs {need}, which no single card has.")
    name = f"{card.gpu_name}, {card.memory_gb:g} GB"
    return text(f"{job}, the smallest card for it is the {name}, where it needs {need} ({card.basis}).")


def _advice(advice: Sequence[Advice]) -> list[Block]:
    rows = table("  lever", ">needs about", ">time", "result", "how")
    for each in advice:
        rows.add_row(
            f"  {each.lever} over {each.gpu_count} cards" if each.gpu_count > 1 else f"  {each.lever}",
            format_bytes(each.needed_bytes) if each.needed_bytes else "less",
            _time(each.time_ratio),
            _EFFECTS[each.effect],
            each.change,
        )
    notes = []
    for base in dict.fromkeys(each.on_top_of for each in advice if each.on_top_of):
        names = ", ".join(each.lever for each in advice if each.on_top_of == base)
        notes.append(text(f"  {names}: on top of {joined(base)}."))
    return [rows, *notes]
