"""Reduces a trace, once, to work that can be priced on any card in about a millisecond."""

import collections
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence

import msgspec

from traincast.timing.kernels import Kernel
from traincast.timing.operators import Cost, cost_of
from traincast.trace import records
from traincast.trace.records import Record
from traincast.trace.run import Process

MAX_SLICES = 8
_MIN_SLICE_OPERATORS = 16
_SIZE_CLASSES_PER_DOUBLING = 2
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(records.Call).decode

Counts = tuple[tuple[int, float], ...]  # a kernel's position in `Work.kernels`, and how often it runs


class Slice(msgspec.Struct, frozen=True):
    """Consecutive operators, over which the host and the GPU are each taken to move at an even pace."""

    kernels: Counts
    host: tuple[tuple[str, int], ...]


class Work(msgspec.Struct, frozen=True, kw_only=True):
    """The kernels and host work of the mean step, for any card."""

    kernels: list[Kernel]  # those of one kind and much the same size are merged into their mean
    counts: Counts
    last_backward: Counts
    # The stretches between the host's waits for the GPU, and how often each comes in a step.
    stretches: dict[tuple[Slice, ...], float]


def work_of(process: Process, steps: Sequence[Sequence[Record]]) -> Work:
    return Schedule(process, steps).work_in(process)


class Schedule:
    """The order of some steps' operators, each as the number of its `_Key`. It is the same at any batch."""

    def __init__(self, process: Process, steps: Sequence[Sequence[Record]]) -> None:
        updating, backward = (
            {number for number, site in process.sites.items() if site.phase == phase}
            for phase in ("optimizer", "backward")
        )
        self._keys: dict[_Key, int] = collections.defaultdict(itertools.count().__next__)

        def numbered(some: Iterable[Record]) -> list[int]:
            keys = self._keys
            return [
                keys[op.call, op.kernel_launches, op.replayed, op.site in updating]
                for op in some
                if type(op) is records.Op
            ]

        self._step_count, self._blocks = len(steps), [(numbered(itertools.chain.from_iterable(steps)), 1)]
        self._blocks += [(numbered(block), times) for step in steps for block, times in _skipped_work(step)]
        self._runs: collections.Counter[int] = collections.Counter()
        for block, times in self._blocks:
            self._runs.update({key: count * times for key, count in collections.Counter(block).items()})
        last_backward = (op for step in steps for op in _last_backward(step, backward))
        self._last_backward = collections.Counter(numbered(last_backward))
        self._sliced: dict[frozenset[int], collections.Counter[tuple[_Tally, ...]]] = {}

    def work_in(self, process: Process) -> Work:
        """The work, with the shapes that the calls have in this process."""
        backends, steps = process.backends, self._step_count
        costs = [_cost(process, backends, key) for key in self._keys]
        kernels, positions = _merge(costs, self._runs)

        def counts(tally: Iterable[tuple[int, int]], share: float = 1) -> Counts:
            total: dict[int, float] = collections.defaultdict(float)
            for key, times in tally:
                for position in positions[key]:
                    total[position] += times * share
            return tuple(total.items())

        stretches: collections.Counter[tuple[Slice, ...]] = collections.Counter()
        for parts, times in self._stretches(frozenset(key for key, cost in enumerate(costs) if cost.waits)).items():
            stretches[tuple(Slice(counts(part), _host_work(part, costs)) for part in parts)] += times
        return Work(
            kernels=kernels,
            counts=counts(self._runs.items(), 1 / steps),
            last_backward=counts(self._last_backward.items(), 1 / steps),
            stretches={stretch: times / steps for stretch, times in stretches.items()},
        )

    def _stretches(self, waiting: frozenset[int]) -> collections.Counter[tuple["_Tally", ...]]:
        if waiting not in self._sliced:
            found = self._sliced[waiting] = collections.Counter()
            for block, times in self._blocks:
                for parts in _stretches(block, waiting):
                    found[tuple(tuple(collections.Counter(part).items()) for part in parts)] += times
        return self._sliced[waiting]


_Key = tuple[int, int, bool, bool]  # the call, its launches, and whether it is replayed and in the optimizer
_Tally = tuple[tuple[int, int], ...]  # the number of a key, and how often it comes


def _skipped_work(step: Sequence[Record]) -> list[tuple[list[records.Op], int]]:
    """Each run of operators that stands for others, with how many of those there are."""
    blocks: list[tuple[list[records.Op], int]] = [([], 0)]
    for record in step if records.Repeat in map(type, step) else ():
        if type(record) is records.Op:
            blocks[-1][0].append(record)
        elif type(record) is records.Repeat:
            blocks.append(([], record.times - 1))
    return [(ops, times) for ops, times in blocks if ops and times > 0]


def _cost(process: Process, backends: records.Backends, key: _Key) -> Cost:
    call, launches, replayed, in_optimizer = key
    if replayed:  # it launches nothing itself, so the kernels are those of the call as it was recorded
        launches = launches or _recorded_launches(process).get(call, 0)
    cost = _cost_of(_encode(msgspec.structs.replace(process.calls[call], number=0)), launches, backends)
    if replayed:
        return Cost(cost.kernels, {}, False)
    if in_optimizer:  # with no module around it, and no graph to build or follow
        host = {f"optimizer_{name}" if name.endswith("operator") else name: count for name, count in cost.host.items()}
        return Cost(cost.kernels, host, cost.waits)
    return cost


@functools.lru_cache(maxsize=1 << 13)  # runs on other cards make most of the same calls
def _cost_of(call: bytes, launches: int, backends: records.Backends) -> Cost:
    return cost_of(_decode(call), launches, backends)


@functools.lru_cache(maxsize=1)
def _recorded_launches(process: Process) -> dict[int, int]:
    return {op.call: op.kernel_launches for op in process.all(records.Op) if not op.replayed}


def _merge(costs: list[Cost], times: dict[int, int]) -> tuple[list[Kernel], dict[int, list[int]]]:
    classes: dict[Hashable, int] = {}
    members = collections.defaultdict(list)
    positions = {}
    for key, cost in enumerate(costs):
        positions[key] = [classes.setdefault(_size_class(kernel), len(classes)) for kernel in cost.kernels]
        for position, kernel in zip(positions[key], cost.kernels, strict=True):
            members[position].append((kernel, times[key]))
    return [_mean(members[position]) for position in range(len(classes))], positions


@functools.lru_cache(maxsize=1 << 13)
def _size_class(kernel: Kernel) -> Hashable:
    # Below these floors a size no longer matters, and neither do blocks beyond any card's SMs.
    sizes = (kernel.bytes + 1e5, kernel.flops + 1e7, kernel.elements + 1e5, 1 + 100 / max(kernel.blocks, 1))
    classes = tuple(round(math.log2(size) * _SIZE_CLASSES_PER_DOUBLING) for size in sizes)
    return kernel.kind, kernel.precision, kernel.launches, kernel.unmeasured, kernel.erratic, kernel.unknown, classes


def _mean(members: list[tuple[Kernel, int]]) -> Kernel:
    total = sum(times for _, times in members)
    means = {
        field: sum(getattr(kernel, field) * times for kernel, times in members) / total
        for field in ("bytes", "flops", "elements")
    }
    inverse_blocks = sum(times / max(kernel.blocks, 1) for kernel, times in members) / total
    return msgspec.structs.replace(members[0][0], **means, blocks=1 / inverse_blocks if inverse_blocks else math.inf)


def _stretches(keys: list[int], waiting: frozenset[int]) -> list[list[list[int]]]:
    """The operators, split at the host's waits for the GPU.

    The steps repeat, so what follows the last wait runs on into the first stretch.
    """
    ends = [position + 1 for position, key in enumerate(keys) if key in waiting]
    if not ends:
        return [[keys]]  # the faster of the two runs as far ahead as it likes
    stretches = [keys[ends[-1] :] + keys[: ends[0]], *(keys[start:end] for start, end in itertools.pairwise(ends))]
    return [_sliced(stretch) for stretch in stretches]


def _sliced(keys: list[int]) -> list[list[int]]:
    size = max(_MIN_SLICE_OPERATORS, math.ceil(len(keys) / MAX_SLICES))
    return [keys[start : start + size] for start in range(0, len(keys), size)]


def _host_work(tally: _Tally, costs: list[Cost]) -> tuple[tuple[str, int], ...]:
    total: dict[str, int] = collections.defaultdict(int)
    for key, times in tally:
        for name, count in costs[key].host.items():
            total[name] += times * count
    return tuple(total.items())


def _last_backward(step: Sequence[Record], backward_sites: set[int]) -> list[records.Op]:
    finished: list[records.Op] = []
    running: list[records.Op] = []
    for record in step:
        if type(record) is records.Op and record.site in backward_sites:
            running.append(record)
        elif type(record) is records.Backward:
            finished, running = running, []
    return running or finished  # a replayed graph has no record of its passes
