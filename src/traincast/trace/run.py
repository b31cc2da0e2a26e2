"""A trace in memory: the request, how the command ended, and the records of each of its processes."""

import functools
import itertools
import re
import typing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from traincast.errors import InputError
from traincast.trace import records
from traincast.trace.records import Backends, Call, Record, Site
from traincast.trace.request import Request

R = TypeVar("R")

_decoder = msgspec.json.Decoder(Record)
_MEMORY = {records.Alloc, records.Free, records.Reusable, records.Tag}
_BULK: set[type] = {records.Op, Site, Call, *_MEMORY}
_CODES = {kind: code for code, kind in enumerate(typing.get_args(Record))}
_TAGS = {kind.__struct_config__.tag for kind in _CODES}
# How Python's JSON writes a byte of a file name that is not UTF-8: as the second half of a pair, with no first.
_STRAY_BYTE = re.compile(rb"\\udc(?<!\\ud[89ab]..\\udc)[89a-f][0-9a-f]")
_DEFAULT_BACKENDS = Backends(matmul_tf32=False, cudnn_tf32=True, cudnn_benchmark=False)


class NetworkUse(msgspec.Struct, frozen=True, kw_only=True):
    """What the run did, or tried to do, outside itself. It names hosts, programs and files, and holds no secrets."""

    held_back: tuple[str, ...] = ()
    read: tuple[str, ...] = ()  # servers that got requests which were checked
    unchecked: tuple[str, ...] = ()  # the others that it connected to
    refused: tuple[str, ...] = ()


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    exit_code: int | None = None  # negative for a signal; None if we ended it
    timed_out: bool = False
    refused_calls: tuple[str, ...] = ()
    read_card: bool = False  # through NVML or nvidia-smi
    network: NetworkUse = NetworkUse()


class Process:
    def __init__(self, text: bytes) -> None:
        whole_lines = text[: text.rfind(b"\n") + 1]  # a kill may have cut the last
        self.text = _STRAY_BYTE.sub(rb"\\ufffd", whole_lines)

    @classmethod
    def of(cls, made: list[Record]) -> "Process":
        """A process of records that were made, not read. They are written out only if the text is asked for."""
        process = cls.__new__(cls)
        process.records = made
        return process

    @functools.cached_property
    def text(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(self.records)

    @functools.cached_property
    def records(self) -> list[Record]:
        try:
            return _decoder.decode_lines(self.text)
        except msgspec.DecodeError:  # which of the lines is at fault decides what happens
            decode = functools.cache(_decode)  # most lines come again in each step
        return [record for record in map(decode, filter(None, self.text.splitlines())) if record is not None]

    @functools.cached_property
    def outline(self) -> list[Record]:
        """The records without the operators, the allocations and their places, which are nearly all of a trace."""
        return self.all_but(*_BULK)

    @functools.cached_property
    def without_memory(self) -> "Process":
        """The outline and the operators, which are all that bears on time."""
        return self._with_only(self.all_but(*_BULK - {records.Op}), self.outline)

    def all_but(self, *left_out: type) -> list[Record]:
        """The records of every other kind."""
        is_kept = bytes(kind not in left_out for kind in _CODES).ljust(256)
        return list(itertools.compress(self.records, self._codes.translate(is_kept)))

    @functools.cached_property
    def _codes(self) -> bytes:
        """The kind of each record, in a form that is quick to search."""
        return bytes(map(_CODES.__getitem__, map(type, self.records)))

    def _with_only(self, kept: list[Record], outline: list[Record]) -> "Process":
        process = Process.of(kept)
        process.outline, process.sites, process.calls = outline, self.sites, self.calls
        process.without_memory = process
        return process

    @functools.cached_property
    def devices(self) -> list[int]:
        """The cards that it allocated on."""
        return sorted({alloc.device for alloc in self.all(records.Alloc)})

    @functools.cached_property
    def _by_kind(self) -> dict[type, list[Any]]:
        return {}

    def all(self, kind: type[R]) -> list[R]:
        if kind not in self._by_kind:
            if kind in _BULK:
                self._by_kind[kind] = self.all_but(*_CODES.keys() - {kind})
            else:
                self._by_kind[kind] = [each for each in self.outline if type(each) is kind]
        return self._by_kind[kind]

    def backward_calls(self) -> set[int]:
        """The numbers of the calls that a backward pass made."""
        backward = {number for number, site in self.sites.items() if site.phase == "backward"}
        return {op.call for op in self.all(records.Op) if op.site in backward}

    def last(self, kind: type[R]) -> R | None:
        return self.all(kind)[-1] if self.all(kind) else None

    def notes(self, kind: str) -> list[str]:
        return [note.detail for note in self.all(records.Note) if note.kind == kind]

    @property
    def backends(self) -> Backends:
        """The switches that choose kernels: as recorded, or else torch's defaults."""
        return self.last(Backends) or _DEFAULT_BACKENDS

    @property
    def cuda_version(self) -> tuple[int, int]:
        build = self.last(records.Torch)
        major, minor = map(int, ((build and build.cuda_version) or "13.0").split(".")[:2])
        return major, minor

    @functools.cached_property
    def sites(self) -> dict[int, Site]:
        return {site.number: site for site in self.all(Site)}

    @functools.cached_property
    def calls(self) -> dict[int, Call]:
        return {call.number: call for call in self.all(Call)}


def _decode(line: bytes) -> Record | None:
    try:
        record: Record = _decoder.decode(line)
    except msgspec.DecodeError as error:
        tag = line[2:].partition(b'"')[0].decode(errors="replace")
        if isinstance(error, msgspec.ValidationError) and tag not in _TAGS:
            return None  # from a later release
        raise InputError(f"The trace has a damaged record: {error}") from error
    return record


@dataclass(frozen=True)
class Trace:
    request: Request
    outcome: Outcome
    processes: list[Process]
    output_tail: str = field(default="", compare=False)  # never saved: it may hold the user's data
    script_warnings: tuple[str, ...] = field(default=(), compare=False)  # nor are these

    def notes(self, kind: str) -> list[str]:
        return [detail for process in self.processes for detail in process.notes(kind)]

    @property
    def gpu_processes(self) -> list[Process]:
        return [each for each in self.processes if each.devices or bool(each.last(records.OutOfMemory))]
