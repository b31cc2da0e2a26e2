"""Reads the levers that `--with` is given."""

import re
from collections.abc import Collection, Iterable

from traincast.errors import InputError
from traincast.hardware.card import Card
from traincast.jobs.levers import LEVERS, Lever
from traincast.verdict.capture import Target
from traincast.workloads.settings import spelling, suggestion

MAX_PASSES = 512  # for each update; the probe gives up on a script that makes twice as many

_BY_SPELLING = {spelling(alias): name for name, lever in LEVERS.items() for alias in (name, *lever.aliases)}
_MIXED_PRECISION = set(map(spelling, ("mixed-precision", "amp", "autocast")))


def parse(texts: Iterable[str], card: Card) -> tuple[str, ...]:
    """The levers' own names, in a fixed order. `accumulation` keeps its `=N`."""
    found: dict[str, str] = {}
    for text in filter(None, (part.strip() for each in texts for part in re.split("[,+]", each))):
        typed, _, value = (part.strip() for part in text.partition("="))
        name = _own_name(typed, card)
        if name == "accumulation" and not (re.fullmatch("[0-9]{1,4}", value) and 2 <= int(value) <= MAX_PASSES):
            raise InputError(f"Say into how many passes to split the batch, from 2 to {MAX_PASSES}: accumulation=4.")
        if value and name != "accumulation":
            raise InputError(f"The lever {name} takes no value.")
        word = f"{name}={int(value)}" if value else name
        if found.setdefault(name, word) != word:
            raise InputError(f"The lever {name} is given twice, with different values.")
    if rivals := rivals_among(found):
        raise InputError(f"Choose between {' and '.join(rivals)}.")
    return tuple(found[name] for name in LEVERS if name in found)


def _own_name(typed: str, card: Card) -> str:
    if spelling(typed) in _MIXED_PRECISION:
        return mixed_precision_on(card)
    if name := _BY_SPELLING.get(spelling(typed)):
        return name
    raise InputError(f"There is no lever {typed!r}.{suggestion(typed, LEVERS)} The levers: {', '.join(LEVERS)}.")


def name_of(word: str) -> str:
    """The lever's name, without its `=N`."""
    return word.partition("=")[0]


def lever_of(word: str) -> Lever:
    return LEVERS[name_of(word)]


def passes_of(words: Iterable[str]) -> int:
    """Into how many passes the levers split the batch."""
    return next((int(word.partition("=")[2]) for word in words if name_of(word) == "accumulation"), 1)


def rivals_among(names: Collection[str]) -> tuple[str, str] | None:
    """Two of the levers that cannot be used together, if there are any."""
    pairs = ((name, rival) for name, lever in LEVERS.items() if name in names for rival in lever.rivals)
    return next((pair for pair in pairs if pair[1] in names), None)


def mixed_precision_on(card: Card) -> str:
    return "bf16" if LEVERS["bf16"].works_on(Target(card)) else "fp16"
