"""Counts the tokens in a step: the integers that a model is given in rows, and looks up in an embedding."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from traincast.timing.mixed_sizes import weighted_steps
from traincast.timing.steady import steady_steps
from traincast.trace import observed, records
from traincast.trace.records import Record
from traincast.trace.run import Process

_ID_DTYPES = ("int64", "int32")


@dataclass(frozen=True)
class StepTokens:
    positions: float  # in the mean step of one process, with the padding
    padding_share: float | None  # None if nothing showed which of them are padding

    @property
    def count(self) -> float:
        return self.positions * (1 - (self.padding_share or 0))


def step_tokens(process: Process) -> StepTokens | None:
    """The tokens in the steps that are timed. None if they have none, or if images or sound come with them."""
    return _step_tokens(process.without_memory)


@functools.lru_cache(maxsize=8)
def _step_tokens(process: Process) -> StepTokens | None:
    steps = steady_steps(process)
    if not steps or _uploads_images_or_sound(process, steps[-1]):
        return None
    weighted = weighted_steps(process, steps[-1]) or [(1 / len(steps), step) for step in steps]
    counts = [(share, _positions(process, step)) for share, step in weighted]
    if not all(count for _, count in counts):
        return None
    return StepTokens(sum(share * count for share, count in counts), _padding_share(process))


def _uploads_images_or_sound(process: Process, step: list[Record]) -> bool:
    calls = map(process.calls.__getitem__, {record.call for record in step if type(record) is records.Op})
    copied = (each for call in calls if call.name == "aten::_to_copy" for each in _tensors(call))
    return any(not each["gpu"] and "float" in each["dtype"] and len(each["shape"]) > 2 for each in copied)


def _tensors(call: records.Call) -> list[dict[str, Any]]:
    return [item for item in call.args if isinstance(item, dict)]


def _positions(process: Process, step: list[Record]) -> int:
    """How many ids the first table is asked for. Later ones hold positions, segments or a decoder's targets."""
    lookups = list(_lookups(process, step))
    return sum(count for table, count in lookups if table == lookups[0][0])


def _lookups(process: Process, step: list[Record]) -> Iterator[tuple[tuple[str, int], int]]:
    """Yields each lookup of a model's own input that will be trained on: where it is made, and its count of ids."""
    input_counts: set[int] = set()
    # Inductor names a kernel after the operators that it has fused.
    embedding = {
        number
        for number, call in process.calls.items()
        if call.name == "aten::embedding" or (call.name.startswith("kernel::") and "embedding" in call.name)
    }
    for record in step:
        if type(record) is records.ModelCall:
            input_counts = _id_counts(record) if record.with_gradients else set()
        elif type(record) is records.Op and record.call in embedding and process.sites[record.site].phase != "backward":
            call = process.calls[record.call]
            counts = (math.prod(each["shape"]) for each in _tensors(call) if each["dtype"] in _ID_DTYPES)
            if count := next((count for count in counts if count in input_counts), 0):
                yield (call.name, record.site), count


def _id_counts(call: records.ModelCall) -> set[int]:
    """The sizes of a call's rows of integers: whole, and without the one that a model may keep back as a target."""
    shapes = [shape for dtype, shape in call.inputs if dtype in _ID_DTYPES and len(shape) > 1 and shape[-1] > 1]
    shifted = {math.prod(shape) // size * (size - 1) for shape in shapes for size in shape if size > 2}
    return {*map(math.prod, shapes), *shifted}


def _padding_share(process: Process) -> float | None:
    loader = observed.training_loader(process)
    if loader is None:
        return None
    found = [each for each in process.all(records.Padding) if each.loader == loader.number]
    positions = sum(each.positions for each in found)
    return sum(each.padded for each in found) / positions if positions else None
