"""Works out the batch tables of the recipes from the shipped traces. It needs no torch."""

import gc
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from traincast.hardware.catalogue import all_cards, find_card, is_as_shipped
from traincast.jobs.batch_tables import StoredTable
from traincast.jobs.shipped import archive, generation_of, tabulator_of
from traincast.jobs.shipped.settings import GENERATIONS, SHIPPED, TABLES, USUAL_LENGTHS, Shipped
from traincast.launch.limits import usable_cores


def runs_of(settings: Sequence[Shipped]) -> list[tuple[str, str]]:
    """The name and the card of each run that has tables."""
    return [(each.name, gpu) for each in settings for gpu in GENERATIONS if each.is_recipe and gpu in each.cards]


def tables_of(name: str, gpu: str, lengths: Sequence[int] = USUAL_LENGTHS) -> dict[tuple[str, str, int], StoredTable]:
    shipped, run_on = next(each for each in SHIPPED if each.name == name), find_card(gpu)
    cards = [card for card in all_cards() if is_as_shipped(card) and generation_of(card) == run_on]
    tabulator = tabulator_of(shipped, run_on)
    return {
        (name, gpu, length): tabulator.table(length).stored(cards)
        for length in (lengths if shipped.takes_any_length else [1])
    }


def write_tables(settings: Sequence[Shipped]) -> None:
    """The other settings keep their tables, and an interrupted run keeps what it has made."""
    tables = dict(archive.tables_in(TABLES)) if TABLES.exists() else {}
    # A trace is hundreds of thousands of small objects, which the collector would walk again and again.
    with ProcessPoolExecutor(usable_cores(), initializer=gc.set_threshold, initargs=(1_000_000,)) as pool:
        try:
            for made in pool.map(tables_of, *zip(*runs_of(settings), strict=True)) if runs_of(settings) else ():
                tables |= {key: archive.raw(table) for key, table in made.items()}
        finally:
            listed = set(runs_of(SHIPPED))
            archive.write({key: tables[key] for key in sorted(tables) if key[:2] in listed}, TABLES)
