"""What a plan is asked, and what can be known to be wrong with it before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from traincast.commands.plan.length import Length
from traincast.errors import InputError
from traincast.hardware.card import Card
from traincast.hardware.catalogue import all_cards, find_card
from traincast.hardware.cluster import Cluster, find_cards
from traincast.hardware.hosts import CALIBRATED, HOSTS
from traincast.hardware.prices import CLOUDS, Prices, is_price, shipped_prices
from traincast.jobs import lever_checks
from traincast.timing import calibration
from traincast.timing.links import bridges_help
from traincast.verdict.capture import Target

MAX_RUNS = MAX_CORES = 100_000
MAX_NETWORK_GBIT_S = 100_000


@dataclass(frozen=True, kw_only=True)
class PlanQuestion:
    set_ups: tuple[Cluster, ...]  # with the one that is owned
    whole_catalogue: bool
    length: Length  # of each run
    prices: Prices
    runs: int = 1
    cores: int | None = None  # of each machine. Where they are known, the times include the loading
    ram_bytes: int | None = None  # of each machine
    split_batch: bool | None = None  # None: as the script shows
    have: Cluster | None = None
    budget_usd: float | None = None
    deadline_seconds: float | None = None
    as_written: bool = False  # weigh only what the command does with no change to the script

    @property
    def cards(self) -> list[Card]:
        return list({set_up.card.id: set_up.card for set_up in self.set_ups}.values())


def check_limits(budget_usd: float | None, runs: int, cores: int | None, network_gbit_s: float | None) -> None:
    if budget_usd is not None and not is_price(budget_usd):
        raise InputError(f"--budget must be an amount of dollars, not {budget_usd:g}.")
    _check_range("--runs", runs, 1, MAX_RUNS)
    _check_range("--cores", cores, 1, MAX_CORES)
    _check_range("--network", network_gbit_s, 0.01, MAX_NETWORK_GBIT_S)


def set_ups_of(
    names: Sequence[str],
    have: str | None,
    levers: Sequence[str],
    nvlink: bool,
    network_gbit_s: float | None,
    host: str | None,
) -> tuple[tuple[Cluster, ...], Cluster | None]:
    """The set-ups to weigh, and the one among them that is owned. With no names, every card that can use the levers."""
    _check_host(host)
    own_host = host or (CALIBRATED if have and calibration.load() else None)
    owned = Cluster(*find_cards(have), nvlink, network_gbit_s, own_host) if have else None
    named = [Cluster(*find_cards(name), nvlink, network_gbit_s, host) for name in names]
    for each in filter(None, (*named, owned)):
        lever_checks.check_card(Target(each.card), levers)
    whole_cards = [card for card in all_cards() if not card.is_slice]
    usable = [card for card in whole_cards if not lever_checks.unusable_on(Target(card), levers)]
    if not usable:
        lever_checks.check_card(Target(whole_cards[0]), levers)
    others = named or [Cluster(card, host=host) for card in usable]
    return tuple({(each.card.id, each.count): each for each in (*others, owned) if each}.values()), owned


def _check_host(host: str | None) -> None:
    if host is not None and host not in (*HOSTS, CALIBRATED):
        raise InputError(f"--host is one of {', '.join(HOSTS)} or {CALIBRATED}, not {host!r}.")
    if host == CALIBRATED and not calibration.load():
        raise InputError(f"--host {CALIBRATED} needs this machine's timings. Run `traincast calibrate` first.")


def _check_range(option: str, value: float | None, low: float, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{option} must be from {low:g} to {high:,}, not {value}.")


def check_links(question: PlanQuestion, nvlink: bool, network_gbit_s: float | None) -> None:
    joined = (1 < each.count <= each.card.links.nvlink_cards or bridges_help(each) for each in question.set_ups)
    if nvlink and not any(joined):
        raise InputError("--nvlink is for cards that a bridge can join, such as 2x3090. No set-up here is one.")
    if network_gbit_s and all(each.count == each.per_machine for each in question.set_ups):
        raise InputError("--network is for set-ups of several machines, such as 16xh100-sxm. No set-up here is one.")


def prices_of(
    file: Path | None, rental: Mapping[str, float], purchase: Mapping[str, float], electricity: float | None
) -> Prices:
    """The prices to plan with. Those given by card name beat the file's, which beat the shipped ones.

    In place of a file there may be the name of a cloud.
    """
    cloud = str(file).lower() if file and str(file).lower() in CLOUDS and not file.is_file() else None
    prices = shipped_prices(cloud)
    if file and not cloud:
        from traincast.hardware.price_file import with_price_file  # it imports numpy, which is slow to start

        prices = with_price_file(prices, file)
    return prices.overridden(_by_card(rental), _by_card(purchase), electricity)


def _by_card(prices: Mapping[str, float]) -> dict[str, float]:
    return {find_card(name).id: usd for name, usd in prices.items()}
