"""Matches a name, as people type it or as the driver prints it, to cards.

A name is a set of words: `RTX3060ti 8G` is {rtx, 3060, ti, 8gb}. A card matches when it has every one of them.
"""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from traincast.hardware.card import Card

Words = frozenset[str]

_AS_WRITTEN = r"\g<0>"
# Each pattern, tried in this order, and the word that it stands for. None drops it.
_SPELLINGS: dict[str, str | None] = {
    r"nvidia|geforce|tesla|gpu|generation|edition|graphics|card|tensor core|\((?:r|tm)\)": None,
    r"laptop|mobile|notebook|(?<=\d{4})m\b|(?<=\d{3}ti)m\b": "laptop",
    r"super|(?<=\d{4})s\b|(?<=ti)s\b|(?<=\d{4} )s\b|(?<=ti )s\b": "super",
    r"max ?q": "maxq",
    r"pci ?e(?:xpress)?": "pcie",
    r"sxm[456]?(?!\d)|sxm(?=\d\d)": "sxm",
    r"(?:rtx|gtx|quadro|titan|ti|pro|ada)": _AS_WRITTEN,
    r"mig": "mig",
    r"([1-7])g (\d{1,3}) ?gb": r"\1g.\2gb",  # a MIG profile
    r"(\d{1,3}) ?(?:gib|gb|g)(?![a-z])": r"\1gb",
    r"(gh|gb|[abhlptv]) ?(\d{1,4})(?!\d| ?gi?b)": r"\1\2",
    r"(?:sxm|hbm)\de?|\d{1,4}|[^\W\d]+": _AS_WRITTEN,
}
_PATTERNS = [(re.compile(pattern), word) for pattern, word in _SPELLINGS.items()]
_MODEL = re.compile(r"[a-z]{0,2}\d+")
_SERIES = frozenset({"rtx", "gtx"})
# These make another product (4070 Ti, L40S, A10G, 4090 D), so they are never assumed.
_SUFFIXES = frozenset({"ti", "super", "s", "g", "d", "sff"})
_BASEBOARD_CARDS = 8  # bridges between PCIe cards join four at most


def words(text: str) -> Words:
    text = unicodedata.normalize("NFKC", text.replace("™", " ")).casefold()
    text = re.sub(r"[^\w()]+|_", " ", text)
    found, position = set(), 0
    while position < len(text):
        for pattern, word in _PATTERNS:
            if match := pattern.match(text, position):
                if word:
                    found.add(match[0] if word == _AS_WRITTEN else match.expand(word))
                position = match.end()
                break
        else:
            position += 1
    return frozenset(found)


class Index:
    def __init__(self, cards: Sequence[Card]) -> None:
        self._labels = {card: [words(label) for label in (card.id, card.name, *card.aliases)] for card in cards}
        self._driver = {card: words(card.driver_name) for card in cards}
        self._words = {card: self._all_words(card) for card in cards}

    def _all_words(self, card: Card) -> Words:
        own = self._driver[card].union(*self._labels[card], {f"{card.memory_gb:g}gb"})
        # People say "RTX 6000" for the RTX A6000 too, so it belongs among the candidates.
        numbers = {word[1:] for word in own if re.fullmatch(r"a\d000", word)}
        on_baseboard = "sxm" in own or card.links.nvlink_cards >= _BASEBOARD_CARDS
        return own | numbers | {"sxm" if on_baseboard else "pcie"}

    def containing(self, text: str) -> list[Card]:
        """Every card that has all the words, Ti, Super and laptop parts included."""
        wanted = words(text)
        return [card for card, own in self._words.items() if wanted and wanted <= own]

    def meant_by(self, text: str) -> list[Card]:
        """One card if the name settles it, several if it is ambiguous, none if it is unknown."""
        wanted = words(text)
        named = [card for card, labels in self._labels.items() if wanted in labels]
        reported = [card for card, driver in self._driver.items() if wanted == driver]
        if wanted and len(exact := named or reported) == 1:
            return exact
        found = self.containing(text)
        models = {word for word in wanted if _MODEL.fullmatch(word)}
        if not models:
            return found if len(found) > 1 else []
        family = [card for card, own in self._words.items() if models <= own and own & _SUFFIXES <= wanted]
        if "laptop" not in wanted:
            family = [card for card in family if card.segment != "laptop"] or family
        if not any(word == "mig" or "." in word for word in wanted):
            family = [card for card in family if not card.is_slice]
        found = [card for card in found if card in family]
        spelled_out = [card for card in found if any(label - _SERIES <= wanted for label in self._labels[card])]
        return spelled_out if len(spelled_out) == 1 else found

    def near(self, text: str, count: int = 5) -> list[Card]:
        """The cards with the same model number or, failing that, a similar spelling."""
        wanted = words(text)
        models = {word for word in wanted if _MODEL.fullmatch(word)}
        spelling = " ".join(sorted(wanted - _SERIES))

        def likeness(card: Card) -> float:
            labels = (" ".join(sorted(label - _SERIES)) for label in self._labels[card])
            spelled = max(difflib.SequenceMatcher(None, spelling, label).ratio() for label in labels)
            own = self._words[card]
            return spelled + (1 + len(wanted & own)) if models & own else spelled

        scores = {card: likeness(card) for card in self._words}
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:count]
        return [card for card in best if scores[card] >= max(0.7, scores[best[0]] / 3)]
