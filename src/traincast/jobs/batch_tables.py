"""A job's memory and speed at each power of two of the batch, from which any card's answer can be read."""

import msgspec

from traincast.hardware.card import Card
from traincast.hardware.overhead import blas_workspace_bytes, context_bytes


class BatchTable:
    """Row `n` is of batch `2**n`, and a batch between two rows lies on the straight line between them."""

    __slots__ = ()

    @property
    def row_count(self) -> int:
        raise NotImplementedError

    def need_bytes(self, row: int) -> int:
        """The least that torch's allocator does with, apart from cuBLAS's workspaces. It never falls."""
        raise NotImplementedError

    def bounds(self, row: int) -> tuple[int, int]:
        """The least and the most that the need can be, by what has been worked out so far."""
        return self.need_bytes(row), self.need_bytes(row)

    def narrow(self, row: int) -> None:
        """Does more of the work that brings the bounds together."""

    def categories(self) -> dict[str, int]:
        """The bytes of each, at the peak of batch 1."""
        raise NotImplementedError

    def microseconds(self, card: Card, row: int) -> int:
        """The time of a pass, with its share of the update."""
        raise NotImplementedError

    def overhead_bytes(self, card: Card) -> int:
        """The context, and cuBLAS's workspaces."""
        raise NotImplementedError

    @property
    def lasting_bytes(self) -> int:
        """Of the weights and the optimizer's state, if that is known at once. No batch or length needs less."""
        return 0

    def needs_more(self, row: int, room_bytes: int) -> bool:
        while (bounds := self.bounds(row))[0] <= room_bytes < bounds[1]:
            self.narrow(row)
        return bounds[0] > room_bytes

    def rows_within(self, room_bytes: int) -> int:
        return next((row for row in range(self.row_count) if self.needs_more(row, room_bytes)), self.row_count)

    def largest_batch(self, room_bytes: int) -> int:
        """The largest batch for which the allocator needs no more than this, or 0."""
        rows = self.rows_within(room_bytes)
        if rows in (0, 1, self.row_count):
            return rows and 1 << (rows - 1)
        batch = 1 << (rows - 1)

        def between(below: int, above: int) -> int:
            return batch + batch * (room_bytes - below) // (above - below)

        while len(largest := set(map(between, self.bounds(rows - 1), self.bounds(rows)))) > 1:
            self.narrow(rows - 1)
            self.narrow(rows)
        return largest.pop()

    def samples_per_second(self, card: Card, batch: int) -> float:
        row = batch.bit_length() - 1
        below = self.microseconds(card, row)
        above = below if batch == 2**row else self.microseconds(card, row + 1)
        return float(1e6 * batch / (below + (above - below) * (batch / 2**row - 1)))


class StoredTable(BatchTable, msgspec.Struct, frozen=True, kw_only=True):
    """The rows end with the first batch that no card holds."""

    allocator_bytes: list[int]
    blas_workspaces: int
    category_bytes: dict[str, int]
    cuda_version: tuple[int, int]
    pass_microseconds: dict[str, list[int]]  # by card: at the batches that it holds, and at the next

    @property
    def row_count(self) -> int:
        return len(self.allocator_bytes)

    def need_bytes(self, row: int) -> int:
        return self.allocator_bytes[row]

    def categories(self) -> dict[str, int]:
        return self.category_bytes

    def microseconds(self, card: Card, row: int) -> int:
        return self.pass_microseconds[card.id][row]

    def overhead_bytes(self, card: Card) -> int:
        return overhead_bytes_on(card, self.cuda_version, self.blas_workspaces)

    @property
    def lasting_bytes(self) -> int:
        return self.category_bytes["parameters"] + self.category_bytes["optimizer_state"]


def overhead_bytes_on(card: Card, cuda_version: tuple[int, int], blas_workspaces: int) -> int:
    return context_bytes(card, cuda_version) + blas_workspaces * blas_workspace_bytes(card)
