"""Records an operator from its signature alone, once a call with the same signature has been recorded in full.

A signature is the operator with its numbers and the layouts of its tensors, as native/cuda/shortcut.c reads them. It
decides the call's record and how its values are made. The site, the kernel launches and the allocations are still taken
from each call, so the trace is the same, and nothing depends on whole passes repeating.
"""

from __future__ import annotations

import itertools
import threading
from typing import Any

import torch

from ..virtual import device, dispatch, values
from ..virtual.contents import Formula
from ..virtual.operators import Operator, device_addresses, is_cuda, tensors_in
from . import allocations, outside_time, recorder

_MAX_SIGNATURE_BYTES = 16 << 20  # in all, for a script whose calls never repeat

Addresses = tuple[int, ...]  # of the tensors on a card that have elements


class _KnownCall:
    __slots__ = ("card", "formula", "in_place", "number", "operator", "results", "worth")

    def __init__(
        self, number: int, operator: Operator, args: Any, kwargs: dict[str, Any], tensors: list[Any], outputs: list[Any]
    ) -> None:
        self.number, self.operator, self.results = number, operator, b""
        self.card = recorder.card_of(tensors)
        self.in_place: list[int] = []  # which of the inputs' addresses it writes
        if operator.written and not operator.is_view:
            starts = [0, *itertools.accumulate(len(device_addresses(tensors_in([item]))) for item in args)]
            self.in_place = [each for index, _ in operator.written for each in range(starts[index], starts[index + 1])]
            outputs = operator.written_tensors(args, kwargs)
        self.worth = values.NEVER if operator.is_view else values.worth_computing(operator, tensors, outputs)
        self.formula = None if self.worth is values.NEVER else Formula(operator, args, kwargs, outputs)


class _NewCall(threading.local):
    """The call with a new signature that is being recorded in full."""

    signature: bytes | None = None
    inputs: Addresses = ()
    outputs: Addresses = ()
    known: _KnownCall | None = None


_new = _NewCall()
_known: dict[bytes, _KnownCall | None] = {}  # None where the signature does not say enough
_signature_bytes = 0


def _before(signature: bytes, inputs: Addresses) -> Any:
    """Begins a known call, and returns what `_after` needs, or True if that has nothing to add.

    Otherwise the call is recorded in full: None asks for `_learn` after that, and False does not.
    """
    known = _known.get(signature)
    if known is None:
        if signature in _known:
            return False
        _new.signature, _new.inputs, _new.known = signature, inputs, None
        return None
    site, phase = recorder.enter(known.card)
    if known.operator.is_view:  # which allocates and launches nothing
        recorder.write(known.number, site, 0)
        outside_time.after_operator(phase)
        return True
    in_place = [inputs[position] for position in known.in_place] if known.in_place else ()
    computation = None
    if known.formula and (known.worth is values.ALWAYS or values.is_any_known(inputs)):
        computation = values.begin_computation(known.formula, inputs, in_place)
    values.running.operator = known.operator
    scope = allocations.OperatorScope(site).__enter__()
    return signature, known, phase, scope, in_place, computation, device.kernel_launches.value


def _after(results: bytes | None, outputs: Addresses, begun: Any) -> None:
    """Ends a known call. It has no results if it raised."""
    signature, known, phase, scope, in_place, computation, launches_before = begun
    values.running.operator = None
    scope.__exit__(results is None)
    if results is None:
        return
    if results != known.results:  # some switch of torch's has changed them
        _known[signature] = computation = None
    if computation:
        values.end_computation(computation, in_place if known.operator.written else outputs)
    else:
        for address in in_place:
            values.forget(address)
    if scope.made:
        scope.classify(recorder.category_of_results(phase, known.card), outputs)
    recorder.write(known.number, scope.site, device.kernel_launches.value - launches_before)
    outside_time.after_operator(phase)


def _on_full_record(
    number: int, operator: Operator, args: Any, kwargs: dict[str, Any], tensors: list[Any], outputs: list[Any]
) -> None:
    if _new.signature is None or not _is_decided_by_signature(operator, args, tensors, outputs):
        return
    if device_addresses(tensors) == _new.inputs:  # or it has resized one of them
        _new.known = _KnownCall(number, operator, args, kwargs, tensors, outputs)
        _new.outputs = device_addresses(outputs)


def _is_decided_by_signature(operator: Operator, args: Any, tensors: list[Any], outputs: list[Any]) -> bool:
    if operator.name.endswith(".ScalarList"):  # an optimizer's, whose numbers are new at each step
        return False
    if any(tensor.layout is not torch.strided or tensor.is_nested for tensor in outputs):
        return False
    if operator.is_view:
        return all(map(is_cuda, tensors))
    has_out_argument = any(index >= len(args) for index, _ in operator.written)
    if operator.reads_back or values.running.read_card or operator.leaves_values or has_out_argument:
        return False
    if operator.is_heavy:  # its values are made up. An array on the host may hold lengths, which decide its sizes
        return all(tensor.is_cuda or not tensor.dim() for tensor in tensors)
    return not operator.is_random and all(map(is_cuda, tensors + outputs))


def _learn(results: bytes | None, outputs: Addresses) -> None:
    """Keeps what the full record of a new call has shown."""
    global _signature_bytes
    signature, known, _new.signature, _new.known = _new.signature, _new.known, None, None
    if signature is None:
        return
    if _signature_bytes > _MAX_SIGNATURE_BYTES:
        _known.clear()
        _signature_bytes = 0
    _signature_bytes += len(signature)
    _known[signature] = None
    if known and results is not None and outputs == _new.outputs:
        known.results, _known[signature] = results, known


def install() -> None:
    recorder.call_listeners.append(_on_full_record)
    dispatch.start_shortcut(_before, _after, _learn)
