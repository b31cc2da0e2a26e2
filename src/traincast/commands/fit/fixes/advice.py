"""What is left when no lever that can be run is enough: levers that can only be estimated, and larger cards."""

from msgspec.structs import replace

from traincast.commands.fit.fixes.forecast import needed_if_scaled
from traincast.hardware.card import Card
from traincast.hardware.catalogue import find_card
from traincast.jobs.levers import LEVERS, Lever
from traincast.jobs.trial import Trial
from traincast.results.fixes import Advice, SmallestCard
from traincast.verdict.other_cards import is_valid_for
from traincast.verdict.smallest_card import smallest_holding

_MIN_SAVING_SHARE = 0.05


def estimate_bytes(lever: Lever, trial: Trial) -> int | None:
    """The need with one more lever, from what each category holds. None if the lever has no such estimate."""
    if not (lever.suggestion and lever.suggestion.factors):
        return None
    return needed_if_scaled(trial, lever.suggestion.factors(trial.capture))


def advice_for(trial: Trial, on_top_of: tuple[str, ...]) -> list[Advice]:
    """The levers that could not be run in a script, and would save a part worth having."""
    found = []
    for lever in LEVERS.values():
        if (suggestion := lever.suggestion) and lever.works_on(trial.target) and suggestion.applies(trial.capture):
            needed_bytes = estimate_bytes(lever, trial)
            if needed_bytes is None or needed_bytes < trial.needed_bytes * (1 - _MIN_SAVING_SHARE):
                found.append(
                    Advice(
                        lever=lever.name,
                        on_top_of=on_top_of,
                        needed_bytes=needed_bytes,
                        effect=lever.effect,
                        change=suggestion.change,
                    )
                )
    return found


def smallest_card(trial: Trial, applied: tuple[str, ...]) -> SmallestCard:
    own, capture = trial.target.card, trial.capture

    def needed_bytes(card: Card) -> int:
        return trial.needed_bytes - capture.context_bytes(own) + capture.context_bytes(card)

    found = smallest_holding(own, needed_bytes, lambda card: is_valid_for(capture.trace, card))
    is_sure = found.gpu is None or (is_valid_for(capture.trace, find_card(found.gpu)) and trial.time)
    return replace(found, levers=applied, basis=trial.fit.basis if is_sure else "extrapolated")
