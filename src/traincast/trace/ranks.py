"""How a run used its cards: the strategy, each card's own allocations, and the weights that ranks would share."""

import collections
import functools
import re

import msgspec

from traincast.trace import records
from traincast.trace.records import Record
from traincast.trace.run import Process

# Where a script uses several, the later says more: ZeRO's optimizer is used with DDP.
_STRATEGIES = ("ddp", "zero1", "zero2", "zero3", "fsdp", "fsdp2")
_NOT_MATCHED = {records.Op, records.Alloc, records.Free, records.Reusable}
_LAYER = re.compile(r".*?\.\d+(?=\.|$)")


class GpuLayout(msgspec.Struct, frozen=True):
    strategy: str = "single"
    cards: int = 1  # that the run used
    replicas: int = 1  # how many batches the ranks work on at once
    per_machine: int = 1
    has_ranks: bool = False  # even if only one

    @property
    def is_single_gpu(self) -> bool:
        """Whether the script is for one card, and knows nothing of others."""
        return self.cards == 1 and not self.has_ranks


def layout_of(process: Process) -> GpuLayout:
    noted = process.notes("strategy")
    if ranks := process.last(records.Ranks):
        if ranks.count <= 1:
            return GpuLayout(has_ranks=True)
        splits = [int(size) for size in process.notes("ranks-per-replica") if size.isdecimal() and int(size)]
        fallback = "tensor_parallel" if splits else "distributed"
        strategy = next((name for name in reversed(_STRATEGIES) if name in noted), fallback)
        replicas = max(1, ranks.count // max(splits, default=1))
        return GpuLayout(strategy, ranks.count, replicas, max(1, ranks.per_machine), has_ranks=True)
    if (count := len(process.devices)) > 1:
        return GpuLayout("data_parallel" if "data_parallel" in noted else "model_split", count, 1, count)
    return GpuLayout()


class _OneCard(Process):
    """A process with the allocations of its other cards left out."""

    def __init__(self, whole: Process, device: int) -> None:
        self.text, self._whole, self._device = whole.text, whole, device

    @functools.cached_property
    def records(self) -> list[Record]:
        kept: list[Record] = []
        own: set[int] = set()
        for record in self._whole.records:
            match record:
                case records.Alloc(address, _, self._device):
                    own.add(address)
                case records.Alloc(address):
                    own.discard(address)
                    continue
                case records.Free(address) | records.Reusable(address) if address not in own:
                    continue
                case records.Totals(device) if device != self._device:
                    continue
            kept.append(record)
        return kept


def each_card(process: Process) -> list[Process]:
    devices = process.devices
    return [_OneCard(process, device) for device in devices] if len(devices) > 1 else [process]


class Weights(msgspec.Struct, frozen=True):
    """Bytes by module."""

    parameters: collections.Counter[str]
    gradients: collections.Counter[str]


def weights_of(process: Process) -> Weights:
    sizes: dict[int, int] = {}
    live: dict[int, str] = {}  # the module of each weight, by address
    parameters, trained_with, gradients, this_pass = (collections.Counter[str]() for _ in range(4))
    for record in process.records:
        if type(record) is records.Alloc:  # `match` is slow, and these four kinds are nearly all of a trace
            sizes[record.address] = record.size_bytes
        elif type(record) is records.Free and record.address in live:
            parameters[live.pop(record.address)] -= sizes[record.address]
        if type(record) in _NOT_MATCHED:
            continue
        match record:
            case records.Tag("parameters", module, addresses):
                for address in filter(sizes.__contains__, addresses):
                    live[address] = module
                    parameters[module] += sizes[address]
            case records.Tag("gradients", module, addresses):
                this_pass[module] += sum(sizes.get(address, 0) for address in addresses)
            case records.Update() | records.Backward():
                gradients |= this_pass
                this_pass.clear()
                trained_with = +parameters
    return Weights(_in_modules(trained_with), _in_modules(gradients))


def _in_modules(module_bytes: collections.Counter[str]) -> collections.Counter[str]:
    """Less what only the optimizer holds, such as master weights: DDP and FSDP see a module's parameters alone."""
    return collections.Counter({module: size for module, size in module_bytes.items() if module}) or module_bytes


@functools.lru_cache(maxsize=1 << 14)
def layer_of(module: str) -> str:
    """The outermost numbered block that holds the module, or "" if none does."""
    return found[0] if (found := _LAYER.match(module)) else ""


def by_layer(module_bytes: collections.Counter[str]) -> collections.Counter[str]:
    """The bytes of each layer.

    As FSDP is usually applied: to each numbered block, with the rest, under the empty name, as one more unit.
    """
    layers = collections.Counter[str]()
    for module, size_bytes in module_bytes.items():
        layers[layer_of(module)] += size_bytes
    return layers
