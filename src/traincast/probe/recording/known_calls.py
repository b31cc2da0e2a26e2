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

from ..journal import journal
from ..virtual import dispatch, values
from ..virtual.contents import Computation, Formula
from ..virtual.operators import Operator, device_addresses, is_cuda, tensors_in
from . import allocations, outside_time, recorder

_MAX_SIGNATURE_BYTES = 16 << 20  # in all, for a script whose calls never repeat

Addresses = tuple[int, ...]  # of the tensors on a card that have elements


class _KnownCall:
    __slots__ = ("card", "checksum", "formula", "in_place", "number", "operator", "worth")

    def __init__(
        self, number: int, operator: Operator, args: Any, kwargs: dict[str, Any], tensors: list[Any], outputs: list[Any]
    ) -> None:
        self.number, self.operator, self.checksum = number, operator, 0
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
    """Begins a known call, and returns what the C kernel needs to record it.

    That is its number, its site, the checksum and the category of its results, and what `_after` needs, if anything.
    Otherwise the call is recorded in full: None asks for `_learn` after that, and False does not.
    """
    known = _known.get(signature)
    if known is None:
        if signature in _known:
            return False
        _new.signature, _new.inputs, _new.known = signature, inputs, None
        return None
    if recorder.graph_operators is not None:
        return False
    site, phase = recorder.enter(known.card)
    if known.operator.is_view:  # which allocates and launches nothing
        outside_time.after_operator(phase)
        return known.number, site, 0, b"", None
    in_place = [inputs[position] for position in known.in_place] if known.in_place else ()
    computation = None
    if known.formula and (known.worth is values.ALWAYS or values.is_any_known(inputs)):
        computation = values.begin_computation(known.formula, inputs, in_place)
    begun = (phase, in_place, computation) if computation or in_place or phase in outside_time.TIMED_PHASES else None
    return known.number, site, known.checksum, recorder.category_of_results(phase, known.card), begun


def _after(begun: tuple[str, Addresses, Computation | None], outputs: Addresses | None = None) -> None:
    """Ends a known call. It is given no outputs if they were not as expected."""
    phase, in_place, computation = begun
    if computation and outputs is not None:
        values.end_computation(computation, in_place if computation.formula.operator.written else outputs)
    else:
        for address in in_place:
            values.forget(address)
    outside_time.after_operator(phase)


def _doubt(signature: bytes) -> None:
    """Has the call recorded in full from now on, since some switch of torch's has changed its results."""
    _known[signature] = None


def _flush() -> None:
    journal.flush()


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


def _learn(checksum: int, outputs: Addresses) -> None:
    """Keeps what the full record of a new call has shown. The checksum of its results is 0 if it has none."""
    global _signature_bytes
    signature, known, _new.signature, _new.known = _new.signature, _new.known, None, None
    if signature is None:
        return
    if _signature_bytes > _MAX_SIGNATURE_BYTES:
        _known.clear()
        _signature_bytes = 0
    _signature_bytes += len(signature)
    _known[signature] = None
    if known and checksum and outputs == _new.outputs:
        known.checksum, _known[signature] = checksum, known


def install() -> None:
    recorder.call_listeners.append(_on_full_record)
    dispatch.start_shortcut(_before, _after, _learn, _doubt, allocations.on_operator_error, _flush)
