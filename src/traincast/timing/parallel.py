"""The time of one optimizer step on several cards: as the script ran there, or projected from one card."""

import collections
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence

import msgspec

from traincast.hardware.cluster import Cluster
from traincast.results import Caveat
from traincast.results.caveats import define
from traincast.timing.links import BEST, TYPICAL, WORST, Interconnect, bridges_help, usual_network_gbit_s
from traincast.timing.operators import OFFLOADED_WORK
from traincast.timing.overlap import Item, StreamSimulator, TimedOperator, one_card_seconds, priced
from traincast.timing.steady import steady_steps
from traincast.timing.step import StepTime, step_time
from traincast.trace import ranks, records
from traincast.trace.run import Process
from traincast.units import MIB

BUCKET_BYTES = 25 * MIB  # DDP's default
_BUCKET_TRAFFIC = 4  # each gradient is read and written on its way into its bucket, and again on its way out
_NOTABLE_SHARE = 0.05
_GATHER_STREAM = 1
_GATHERS_IN_FLIGHT = 2  # FSDP's limit
_ADAPTER_SHARE = 0.5  # a layer whose gradients are smaller than this share of its weights is mostly frozen

_LINK_GLOO = define("link-gloo", "time", errs="either", meaning="Gradients go over gloo, at an assumed rate.")
_LINK_DEPENDS_ON_HOST = define(
    "link-depends-on-host",
    "time",
    errs="either",
    meaning="PCIe between the cards differs from host to host, which is most of the range.",
)
_NETWORK_ASSUMED = define("network-assumed", "time", errs="low", meaning="The rate between machines was not given.")
_OFFLOAD_NOT_TIMED = define(
    "offload-not-timed",
    "time",
    errs="low",
    weight="serious",
    meaning="The CPU's work for an offloaded optimizer is not in the time.",
)


class ParallelTime(msgspec.Struct, frozen=True, kw_only=True):
    time: StepTime
    communication_seconds: float  # that the computing does not hide
    link: str


def parallel_step_time(process: Process, cluster: Cluster) -> ParallelTime:
    """The step time of a run that used these cards."""
    layout = ranks.layout_of(process)
    return _time(process, cluster, layout.per_machine, list, first_card_only=layout.strategy == "data_parallel")


def replicated_step_time(process: Process, cluster: Cluster) -> ParallelTime:
    """The step time that a run on one card would have if it were wrapped in DDP."""
    gradients = ranks.weights_of(process).gradients
    return _projected(process, cluster, lambda items: list(_with_buckets(items, gradients, cluster)))


def sharded_step_time(process: Process, cluster: Cluster) -> ParallelTime:
    """The step time that a run on one card would have if each of its layers were wrapped in FSDP."""
    weights = ranks.weights_of(process)
    return _projected(process, cluster, lambda items: list(_with_shards(items, weights, cluster.count)))


_Change = Callable[[list[Item]], list[Item]]


def _projected(process: Process, cluster: Cluster, change: _Change) -> ParallelTime:
    found = _time(process, cluster, cluster.per_machine, change)
    return msgspec.structs.replace(found, time=msgspec.structs.replace(found.time, basis="extrapolated"))


def _time(
    process: Process, cluster: Cluster, per_machine: int, change: _Change, first_card_only: bool = False
) -> ParallelTime:
    alone = step_time(process, cluster.card, cluster.host)
    items = priced(process, (steady_steps(process) or [process.records])[-1], cluster.card, cluster.host)
    unscaled_seconds, items = one_card_seconds(items) or 1, change(items)

    def seconds(alone_seconds: float, links: Interconnect | None) -> float:
        # Scaled so that without communication it is the single-card model's answer, calibration included.
        return StreamSimulator(links, alone_seconds / unscaled_seconds, first_card_only).step_seconds(items)

    best, typical, worst = (Interconnect(cluster, per_machine, grade) for grade in (BEST, TYPICAL, WORST))
    total_seconds, free_seconds = seconds(alone.seconds, typical), seconds(alone.seconds, None)
    high_seconds = seconds(alone.seconds_high, worst)
    is_gloo = any(isinstance(item, records.Collective) and item.backend == "gloo" for item in items)
    link = "gloo" if is_gloo else "network" if typical.machines > 1 else typical.local
    matters = high_seconds - seconds(alone.seconds_high, None) > _NOTABLE_SHARE * high_seconds
    caveats = tuple(_caveats(process, cluster, link, matters))
    is_guess = is_gloo or first_card_only or bool(process.notes("offload"))
    time = msgspec.structs.replace(
        alone,
        seconds=total_seconds,
        seconds_low=min(total_seconds, seconds(alone.seconds_low, best)),
        seconds_high=max(total_seconds, high_seconds),
        basis="extrapolated" if is_guess else alone.basis,
        caveats=alone.caveats + caveats,
    )
    return ParallelTime(time=time, communication_seconds=max(0, total_seconds - free_seconds), link=link)


def _caveats(process: Process, cluster: Cluster, link: str, matters: bool) -> Iterator[Caveat]:
    if link == "gloo":
        message = (
            "The script sends its gradients over gloo, through the host, at an assumed 1 GB/s (0.4 to 3). "
            "NCCL is usually several times as fast, but does not run on Windows."
        )
        yield _LINK_GLOO(message)
    if link.startswith("pcie") and matters:
        message = "PCIe between cards differs severalfold from host to host, which is most of the range."
        if bridges_help(cluster) and not cluster.bridged:
            message += " If the cards have NVLink bridges, give --nvlink."
        yield _LINK_DEPENDS_ON_HOST(message)
    if link == "network" and cluster.network_gbit_s is None:
        usual = usual_network_gbit_s(cluster.card)
        message = (
            f"Machines of {cluster.card.name} cards are taken to have {usual:,.0f} Gbit/s each. Many have far less"
        )
        yield _NETWORK_ASSUMED(f"{message}; give yours with --network.")
    if process.notes("offload") and not any(call.name == OFFLOADED_WORK for call in process.calls.values()):
        yield _OFFLOAD_NOT_TIMED("What the CPU computes for an offloaded optimizer is not in the time.")


def _send(kind: str, size_bytes: int, count: int, stream: int | None = None) -> records.Collective:
    return records.Collective(kind, size_bytes, count, 1, "nccl", "", 0, stream)


def _passes(items: Sequence[Item]) -> list[list[Item]]:
    """The items split after each backward pass. The last list holds what follows the last pass."""
    ends = [position + 1 for position, item in enumerate(items) if isinstance(item, records.Backward)]
    return [list(items[start:end]) for start, end in itertools.pairwise([0, *ends, len(items)])]


def _with_buckets(items: list[Item], gradients: collections.Counter[str], cluster: Cluster) -> Iterator[Item]:
    """The items with DDP's all-reduces added.

    Gradients are sent only in a pass that an update follows, as under `no_sync`.
    """
    passes = _passes(items)
    updated = [any(isinstance(item, records.Update) for item in each) for each in passes[1:]]
    sends = [*updated[:-1], True, False] if updated else [False]
    ready = _gradients_ready([each if sent else [] for each, sent in zip(passes, sends, strict=True)], gradients)
    for one_pass, ready_bytes in zip(passes, ready, strict=True):
        bucket_bytes = 0
        for position, item in enumerate(one_pass):
            bucket_bytes += ready_bytes[position]
            if bucket_bytes >= BUCKET_BYTES or (bucket_bytes and isinstance(item, records.Backward)):
                yield TimedOperator(
                    _BUCKET_TRAFFIC * bucket_bytes / (cluster.card.bandwidth_gb_s * 1e9), 0, "", "backward", ""
                )
                yield _send("all_reduce", bucket_bytes, cluster.count)
                bucket_bytes = 0
            yield item


def _gradients_ready(passes: list[list[Item]], gradients: collections.Counter[str]) -> list[collections.Counter[int]]:
    """For each pass, the bytes that are ready before each position: a module's, after its backward operators."""
    ready = [collections.Counter[int]() for _ in passes]
    placed = set()
    for one_pass, ready_bytes in zip(passes, ready, strict=True):
        last = {item.module: position for position, item in enumerate(one_pass) if _is_backward(item)}  # type: ignore[union-attr]
        for module, size_bytes in gradients.items():
            # Attention uses its output projection's weights without calling it.
            if (position := last.get(module, last.get(module.rpartition(".")[0]))) is not None and "." in module:
                ready_bytes[position + 1] += size_bytes
                placed.add(module)
    # A compiled model shows no modules, so its gradients are taken to come at an even pace.
    other_bytes = sum(size_bytes for module, size_bytes in gradients.items() if module not in placed)
    for one_pass, ready_bytes in list(zip(passes, ready, strict=True))[-2:-1]:
        positions = [position + 1 for position, item in enumerate(one_pass) if _is_backward(item)] or [
            len(one_pass) - 1
        ]
        ready_bytes.update(dict.fromkeys(positions, other_bytes // len(positions)))
    return ready


def _is_backward(item: Item) -> bool:
    return isinstance(item, TimedOperator) and item.phase == "backward"


def _with_shards(items: list[Item], weights: ranks.Weights, count: int) -> Iterator[Item]:
    """The items with FSDP's gathers and reductions added.

    Layers are taken to be alike. Each is gathered while the one before it runs, in both directions of every pass,
    or only during that one's last units if it has many.
    """
    layers = max(1, len(ranks.by_layer(weights.parameters)))
    gather = _send("all_gather", weights.parameters.total() // layers, count, _GATHER_STREAM)
    scatter = _send("reduce_scatter", weights.gradients.total() // layers, count)
    start: list[Item] = [
        records.Mark(0, 0, 0),
        records.Wait(0, 0, _GATHER_STREAM),
        gather,
        records.Mark(1, 0, _GATHER_STREAM),
    ]
    lag = max(0, 1 - _GATHERS_IN_FLIGHT / _units_in_a_layer(weights))

    def schedule(phase: str) -> collections.deque[tuple[float, list[Item]]]:
        """What is queued once so many layers of this phase have run."""
        queued = collections.deque[tuple[float, list[Item]]]([(0, start)])
        for layer in range(layers):
            queued.append((layer, [records.Wait(1, 0, 0)]))
            reduced = [scatter] if phase == "backward" and layer else []
            queued.append((layer + lag, [*(start if layer + 1 < layers else []), *reduced]))
        return queued

    for one_pass in _passes(items):
        done = dict.fromkeys(("forward", "backward"), 0.0)
        totals = {
            p: sum(t.gpu_seconds for t in one_pass if isinstance(t, TimedOperator) and t.phase == p) for p in done
        }
        queues = {phase: schedule(phase) for phase in done}
        for item in one_pass:
            if isinstance(item, TimedOperator) and totals.get(item.phase):
                while queues[item.phase] and done[item.phase] >= queues[item.phase][0][0]:
                    yield from queues[item.phase].popleft()[1]
                done[item.phase] += layers * item.gpu_seconds / totals[item.phase]
            elif isinstance(item, TimedOperator) and item.phase == "optimizer":
                item = item._replace(gpu_seconds=item.gpu_seconds / count)
            elif isinstance(item, records.Backward):
                yield scatter
            yield item


def _units_in_a_layer(weights: ranks.Weights) -> float:
    """How many units FSDP makes of a layer. Adapters are each wrapped apart from the frozen weights around them."""
    trained = collections.Counter(map(ranks.layer_of, +weights.gradients))
    parameters, gradients = ranks.by_layer(weights.parameters), ranks.by_layer(weights.gradients)
    adapters = [trained[layer] for layer in trained if layer and gradients[layer] < _ADAPTER_SHARE * parameters[layer]]
    return 1 + statistics.fmean(adapters or [0])
