"""One fact about each of many records, as an array. A large run has too many allocations to visit one by one."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)
Column: TypeAlias = np.ndarray

_MAX_TOTAL_BYTES = 1 << 62  # so that no sum overflows


def numbers(values: Iterable[int]) -> Column:
    return np.fromiter(values, np.int64)


def sizes(sizes_bytes: Sequence[int] | Column) -> Column:
    """As 64-bit integers or, if their sum would be too large for those, as Python's own."""
    try:
        column = np.asarray(sizes_bytes, np.int64)
    except OverflowError:
        return np.asarray(sizes_bytes, object)
    return column if column.sum(dtype=float) < _MAX_TOTAL_BYTES else column.astype(object)


@dataclass(frozen=True, eq=False)
class Labels(Generic[T]):
    """A column with few distinct values, which stand once in `names`. Some of those may go unused."""

    names: Sequence[T]
    codes: Column

    @classmethod
    def of(cls, values: Sequence[T]) -> "Labels[T]":
        codes = {name: code for code, name in enumerate(dict.fromkeys(values))}
        return cls(list(codes), numbers(map(codes.__getitem__, values)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and np.array_equal(self.codes, other.codes) and self.names == other.names

    def __getitem__(self, rows: Column) -> "Labels[T]":
        return Labels(self.names, self.codes[rows])

    def tolist(self) -> list[T]:
        return list(map(self.names.__getitem__, self.codes.tolist()))

    def are(self, name: T) -> Column:
        found: Column = self.codes == (self.names.index(name) if name in self.names else -1)
        return found

    def replaced(self, rows: Column, name: T) -> "Labels[T]":
        names, codes = self.names if name in self.names else [*self.names, name], self.codes.copy()
        codes[rows] = names.index(name)
        return Labels(names, codes)
