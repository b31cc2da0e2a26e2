"""The shipped files: one with the runs of each setting, and one with the batch tables of all."""

import functools
import lzma
from pathlib import Path
from typing import Any

import msgspec

from traincast.jobs.batch_tables import StoredTable
from traincast.trace.scalable import ScalableRun


class Archive(msgspec.Struct, frozen=True):
    libraries: dict[str, str]  # the versions that ran
    runs: dict[tuple[str, int], msgspec.Raw]  # by card and batch


Tables = dict[tuple[str, str, int], msgspec.Raw]  # by setting, card and length


def raw(value: ScalableRun | StoredTable) -> msgspec.Raw:
    """A part of a file that is decoded only if it is asked for."""
    return msgspec.Raw(msgspec.msgpack.encode(value))


def write(content: Archive | Tables, path: Path) -> None:
    path.write_bytes(lzma.compress(msgspec.msgpack.encode(content), preset=6))
    for cached in (_read, run_in):
        cached.cache_clear()


def archive_in(path: Path) -> Archive:
    archive: Archive = _read(path, Archive)
    return archive


@functools.lru_cache(maxsize=4)
def run_in(path: Path, gpu: str, batch: int) -> ScalableRun:
    return msgspec.msgpack.decode(archive_in(path).runs[gpu, batch], type=ScalableRun)


def tables_in(path: Path) -> Tables:
    tables: Tables = _read(path, Tables)
    return tables


def table_in(path: Path, name: str, gpu: str, length: int) -> StoredTable | None:
    found = tables_in(path).get((name, gpu, length))
    return None if found is None else msgspec.msgpack.decode(found, type=StoredTable)


@functools.lru_cache(maxsize=3)
def _read(path: Path, kind: Any) -> Any:
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()), type=kind)
