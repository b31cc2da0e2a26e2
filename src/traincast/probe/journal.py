"""This process's part of the trace: JSON arrays, one to a line, appended so that a kill loses only the tail."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable
from typing import Any, Protocol

from . import settings

encode = json.JSONEncoder(separators=(",", ":")).encode


def as_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode("ascii")


class Pending(Protocol):
    """The lines that have yet to be flushed."""

    def append(self, line: str, /) -> None: ...

    def clear(self) -> None:
        """Drops them, in a process that has just been forked."""

    def take(self) -> bytes: ...


class _Lines(list[str]):
    def take(self) -> bytes:
        taken = self[:]
        del self[: len(taken)]  # another thread may have added more
        return as_lines(taken)


class Journal:
    def __init__(self) -> None:
        self.pending: Pending = _Lines()
        self._start()
        os.register_at_fork(after_in_child=self._start)
        journals.append(self)

    def _start(self) -> None:
        self._path = os.path.join(settings.RUN_FOLDER, "trace", f"{time.monotonic_ns():020}-{os.getpid()}.jsonl")
        self._noted: set[tuple[str, str]] = set()
        self.writes = 0
        self.pending.clear()

    def move_here(self) -> None:
        """Carries on in a run that was forked from a fork server, whose file the launcher has copied for it."""
        copy = os.path.join(settings.RUN_FOLDER, "trace", os.path.basename(self._path))
        self._path = f"{copy.rpartition('-')[0]}-{os.getpid()}.jsonl"
        if os.path.exists(copy):
            os.rename(copy, self._path)

    @property
    def note_count(self) -> int:
        return len(self._noted)

    def write(self, *record: Any) -> None:
        self.write_line(encode(record))

    def write_line(self, line: str) -> None:
        self.writes += 1
        self.pending.append(line)

    def note(self, kind: str, detail: str = "") -> None:
        """Record, once and at once, a fact that qualifies the answer."""
        if (kind, detail) not in self._noted:
            self._noted.add((kind, detail))
            self._append(as_lines([encode(("note", kind, detail))]))

    def flush(self) -> None:
        self._append(self.pending.take())

    def _append(self, lines: bytes) -> None:
        if lines:
            with open(self._path, "ab") as file:
                file.write(lines)


journals: list[Journal] = []
journal = Journal()
