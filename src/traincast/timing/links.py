"""The time of one collective on the links between cards. `python -m calibration.links` fits `links.json`."""

import functools
import math
from pathlib import Path

import msgspec

from traincast.hardware.card import Card
from traincast.hardware.cluster import Cluster
from traincast.hardware.hosts import host_of
from traincast.trace.records import Collective

FITTED_FILE = Path(__file__).with_name("links.json")
_BASEBOARD_CARDS = 4  # NVLink for this many is built into the machine; for fewer it is a bridge that may be absent

# Assumed, for want of measurements. internals/timing.md gives the grounds.
_NETWORK_SHARE = 0.9
_NETWORK_HOP_SECONDS = 20e-6
_UNKNOWN_NETWORK_SLOWDOWN = 4
_GLOO_GB_S = (3.0, 1.0, 0.4)
_GLOO_HOP_SECONDS = 100e-6
_NVLINK_BUSY_SMS, _PCIE_BUSY_SMS = 16, 4

BEST, TYPICAL, WORST = range(3)


class LinkModel(msgspec.Struct, frozen=True):
    shares: dict[str, tuple[float, float, float]]  # of the peak, by topology: on a good, a typical and a poor host
    launch_seconds: float
    hop_seconds: float
    ramp_seconds: float  # transfers much shorter than this do not reach the full rate


@functools.cache
def fitted() -> LinkModel:
    return msgspec.json.decode(FITTED_FILE.read_bytes(), type=LinkModel)


def local_link(cluster: Cluster, cards: int) -> str:
    """The name of the link that joins this many cards of one machine."""
    links = cluster.card.links
    if cards <= links.nvlink_cards and (cluster.bridged or not _takes_bridges(cluster.card)):
        return "nvlink"
    return "pcie" if links.pcie_peer_to_peer else "pcie_no_p2p"


def _takes_bridges(card: Card) -> bool:
    return 0 < card.links.nvlink_cards < _BASEBOARD_CARDS or (card.links.nvlink_cards > 0 and "nvl" in card.id)


def bridges_help(cluster: Cluster) -> bool:
    """Whether NVLink bridges would join all the cards of a machine, or pairs that reach each other over PCIe."""
    links, cards = cluster.card.links, cluster.per_machine
    return _takes_bridges(cluster.card) and cards > 1 and (cards <= links.nvlink_cards or links.pcie_peer_to_peer)


def topology_of(link: str, cards: int, bridged: bool = False) -> str:
    """The kind of path that sets the pace of a ring through this many cards of one machine.

    Two cards with peer-to-peer talk through one switch or root. A longer ring also crosses between roots and sockets,
    where its hops compete. Bridges take every other hop off PCIe. Without peer-to-peer all goes through the host's RAM.
    """
    if link != "pcie":
        return link
    return "pcie_pair" if cards <= 2 else "nvlink_pairs" if bridged else "pcie"


def usual_network_gbit_s(card: Card) -> float:
    """The network rate of the usual machine with this card.

    NVIDIA's eight-card servers have an adapter for each card: 200 Gbit/s with the A100, and 400 since.
    """
    if card.links.nvlink_cards < 8 or card.compute_capability < (8, 0):
        return 100
    return 1600 if card.compute_capability < (9, 0) else 3200


def bus_share(kind: str, ranks: int) -> float:
    """How much of the buffer each link of a ring carries."""
    if kind in ("broadcast", "reduce", "copy"):
        return 1
    return (2 if kind == "all_reduce" else 1) * (ranks - 1) / ranks


def ring_seconds(kind: str, size_bytes: float, ranks: int, gb_s: float, model: LinkModel, hops: int = 0) -> float:
    flowing = bus_share(kind, ranks) * size_bytes / (gb_s * 1e9)
    hops = hops or (2 if kind == "all_reduce" else 1) * (ranks - 1)
    return model.launch_seconds + hops * model.hop_seconds + flowing + math.sqrt(flowing * model.ramp_seconds)


class Interconnect:
    """One set-up's links, on a good, typical or poor host."""

    def __init__(self, cluster: Cluster, per_machine: int, grade: int = TYPICAL) -> None:
        self._cluster, self._per_machine, self._grade = cluster, min(per_machine, cluster.per_machine), grade
        self.local = local_link(cluster, self._per_machine)
        self.machines = math.ceil(cluster.count / self._per_machine)
        busy_sms = _NVLINK_BUSY_SMS if self.local == "nvlink" else _PCIE_BUSY_SMS
        self.busy_share = busy_sms / cluster.card.sm_count  # of the card, while NCCL's kernel runs

    def seconds(self, collective: Collective) -> float:
        kind, size_bytes, ranks = collective.kind, collective.size_bytes, max(2, collective.ranks)
        here = min(ranks, math.ceil(self._per_machine / max(1, collective.stride)))
        machines = math.ceil(ranks / here)
        # Groups that each have a few of a machine's cards work at once, and share its adapters.
        network_gb_s = self._network_gb_s() * here / self._per_machine if machines > 1 else math.inf
        if collective.backend.startswith("gloo"):
            return self._gloo_seconds(collective, min(_GLOO_GB_S[self._grade], network_gb_s))
        gb_s = min(self._local_gb_s() if here > 1 else math.inf, network_gb_s)
        # Between machines, NCCL reduces over a tree. Everything else goes round the ring.
        is_tree = kind == "all_reduce" and machines > 1
        crossings = 2 * math.log2(machines) if is_tree else machines - 1
        hops = 2 * here if is_tree else 0
        return ring_seconds(kind, size_bytes, ranks, gb_s, fitted(), hops) + crossings * _NETWORK_HOP_SECONDS

    def _local_gb_s(self) -> float:
        card, bridged = self._cluster.card, self._cluster.bridged and bridges_help(self._cluster)
        peak_gb_s = card.links.nvlink_gb_s if self.local == "nvlink" else self._pcie_gb_s()
        topology = topology_of(self.local, self._per_machine, bridged)
        share = fitted().shares[topology][self._grade]
        lanes_are_known = host_of(card, self._cluster.host).pcie_lanes is not None
        if self._grade == WORST and topology.startswith("pcie") and not lanes_are_known:
            # A poor host has all its cards behind one root, where they divide the rate that a pair gets.
            share = min(share, fitted().shares[topology_of(self.local, 2)][WORST] * 2 / self._per_machine)
        return peak_gb_s * share

    def _pcie_gb_s(self) -> float:
        return host_of(self._cluster.card, self._cluster.host).pcie_gb_s(self._cluster.card, self._per_machine)

    def _network_gb_s(self) -> float:
        given = self._cluster.network_gbit_s
        slowdown = _UNKNOWN_NETWORK_SLOWDOWN if given is None and self._grade == WORST else 1
        return (given or usual_network_gbit_s(self._cluster.card)) / 8 * _NETWORK_SHARE / slowdown

    def _gloo_seconds(self, collective: Collective, gb_s: float) -> float:
        """The time of a collective over gloo: down to the host, through its sockets, and up again."""
        size_bytes, ranks = collective.size_bytes, max(2, collective.ranks)
        staged_bytes = 2 * size_bytes if collective.backend == "gloo" else 0
        through_sockets = bus_share(collective.kind, ranks) * size_bytes / (gb_s * 1e9)
        return ranks * _GLOO_HOP_SECONDS + through_sockets + staged_bytes / (self._pcie_gb_s() * 1e9)
