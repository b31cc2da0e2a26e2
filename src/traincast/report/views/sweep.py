"""The tables of `fit --vary` and of several `--gpu`."""

from collections.abc import Sequence

from traincast.report.blocks import (
    Section,
    Table,
    Text,
    section,
    table,
    text,
)
from traincast.report.views.fixes import joined
from traincast.report.views.verdicts import VERDICT_STYLES, in_words
from traincast.results.fixes import CardGain, Cell, Largest, Verdict
from traincast.units import format_bytes, format_seconds

_MAX_GRID_COLUMNS = 6


def varied(cells: Sequence[Cell]) -> list[Section]:
    sections = []
    for gpu_name in dict.fromkeys(cell.gpu_name for cell in cells):
        own = [cell for cell in cells if cell.gpu_name == gpu_name]
        names = list(own[0].values)
        is_grid = len(names) == 2 and len({cell.values[names[1]] for cell in own}) <= _MAX_GRID_COLUMNS
        has = next((f", which has {format_bytes(cell.capacity_bytes)}" for cell in own if cell.capacity_bytes), "")
        sections.append(section(f"On the {gpu_name}{has}", _grid(own, *names) if is_grid else _list(own)))
    return sections


def _verdict(verdict: Verdict, needed_bytes: int | None) -> Text:
    word = "failed" if verdict == "unknown" else in_words(verdict)
    return text(f"{word}, {format_bytes(needed_bytes)}" if needed_bytes else word, VERDICT_STYLES[verdict])


def _largest(largest: Largest | None) -> str:
    if largest is None:
        return ""
    if largest.value is None:
        return "none"
    return f"{largest.value} or more" if largest.limited_by == "range" else str(largest.value)


def _search_result(cell: Cell) -> str:
    if cell.largest:
        return f"{cell.largest.name} {_largest(cell.largest)}"
    return "" if cell.max_batch is None else f"batch {cell.max_batch}" if cell.max_batch else "none"


def _list(cells: Sequence[Cell]) -> Table:
    was_searched = any(map(_search_result, cells))
    names = list(cells[0].values)
    rows = table(f"  {names[0]}", *names[1:], "largest", "needs", ">step", ">samples/s")
    for cell in cells:
        first, *others = cell.values.values()
        rows.add_row(
            f"  {first}",
            *others,
            _search_result(cell),
            _verdict(cell.verdict, cell.needed_bytes),
            format_seconds(cell.step_seconds) if cell.step_seconds else "",
            f"{cell.samples_per_second:,.1f}" if cell.samples_per_second else "",
        )
    return rows if was_searched else rows.without([len(names)])


def _grid(cells: Sequence[Cell], down: str, across: str) -> Table:
    columns = dict.fromkeys(cell.values[across] for cell in cells)
    rows = table(f"  {down}", *(f"{across} {value}" for value in columns))
    for value in dict.fromkeys(cell.values[down] for cell in cells):
        row = [cell for cell in cells if cell.values[down] == value]
        texts = [_search_result(cell) or _verdict(cell.verdict, cell.needed_bytes) for cell in row]
        rows.add_row(f"  {value}", *texts)
    return rows


def cards(gains: Sequence[CardGain]) -> list[Section]:
    size = next((gain.largest.name for gain in gains if gain.largest), None)
    facts: dict[str, list[Text | str]] = {
        "memory": [format_bytes(gain.capacity_bytes) for gain in gains],
        "the job as it is": [_verdict(gain.verdict, gain.needed_bytes) for gain in gains],
        "largest batch": ["" if gain.max_batch is None else str(gain.max_batch or "none") for gain in gains],
        f"largest {size}": [_largest(gain.largest) for gain in gains],
        "levers needed": [
            "none is enough" if gain.levers_needed is None else joined(gain.levers_needed) or "none" for gain in gains
        ],
        "levers dropped": [", ".join(gain.levers_dropped) for gain in gains],
        "fastest step": [format_seconds(gain.step_seconds) if gain.step_seconds else "" for gain in gains],
        "timed with": [joined(gain.timed_with) for gain in gains],
        "speed": [f"{gain.speedup:.2g}×" if gain.speedup else "" for gain in gains],
    }
    rows = table("", *(gain.gpu_name for gain in gains))
    for name, cells in facts.items():
        if any(cells):
            rows.add_row(f"  {name}", *cells)
    summaries = [section(None, text(gain.summary)) for gain in gains if gain.summary]
    return [section("What a bigger card buys", rows), *summaries]
