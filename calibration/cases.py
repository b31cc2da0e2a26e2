"""A case is one measured time, with the work behind it and the card that did it."""

import collections
import csv
import gzip
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

import msgspec

from calibration import rows, timed_runs
from calibration.kernel_tables import MIN_EAGER_SECONDS, TABLES
from calibration.rows import Fields, Role
from loops.runner import LoopError, Runner
from loops.setups import Setup
from traincast.errors import InputError
from traincast.hardware.card import Card
from traincast.timing.kernels import Kernel
from traincast.timing.operators.matrix import product
from traincast.timing.steady import steady_steps
from traincast.timing.work import Slice, Work, work_of
from traincast.trace import records
from traincast.trace.run import Process
from validation.card import measurements

_OPERATORS_PER_CARD = 60
_BEST_MATMUL_SIDE = 8192


class Case(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    role: Role = "fitted"
    card: Card
    work: Work
    seconds: float
    setup: Setup | None = None  # None for a single operator
    torch_version: tuple[int, ...] = ()

    @property
    def has_old_software(self) -> bool:
        return self.source == "ryujaehun" or () < self.torch_version < (1, 12)


def steps(reference: Path, cache: Path) -> list[Case]:
    """A case for each measured step. Repeats of one setting on one card and one torch count once, by their median."""
    table = rows.read(reference)
    runner = Runner(cache)
    timed_runs.capture(runner, (row.setup for row in table))
    works, parameters = {}, {}
    for setup in dict.fromkeys(row.setup for row in table):
        try:
            process = timed_runs.process_of(runner, setup)
        except LoopError:
            continue  # counted below
        works[setup] = step_work(process)
        if optimizer := process.last(records.Optimizer):
            parameters[setup.model] = sum(optimizer.parameter_counts.values())
    rebuilt = [row for row in table if row.setup in works and _is_the_same_network(row, parameters)]
    if lost := collections.Counter(row.source for row in table) - collections.Counter(row.source for row in rebuilt):
        print(f"Rows whose network today's libraries do not rebuild: {dict(lost)}")
    repeats = collections.defaultdict(list)
    for row in rebuilt:
        repeats[row.source, row.role, row.card, row.setup, row.torch_version].append(row.seconds)
    return [
        Case(
            source=source,
            role=role,
            card=card,
            work=works[setup],
            seconds=statistics.median(seconds),
            setup=setup,
            torch_version=version,
        )
        for (source, role, card, setup, version), seconds in repeats.items()
    ]


def _is_the_same_network(row: rows.Row, parameters: dict[str, int]) -> bool:
    """Whether the parameter counts agree. A library may have changed a network, and kept the name."""
    rebuilt = parameters.get(row.setup.model)
    return not (row.parameters and rebuilt) or abs(rebuilt / row.parameters - 1) < 0.02


def step_work(process: Process) -> Work:
    if found := steady_steps(process):
        return work_of(process, found)
    ops = process.all(records.Op)  # inference: what follows the set-up's wait
    start = next(number for number, op in enumerate(ops) if process.calls[op.call].name == "cuda::synchronize")
    return work_of(process, [ops[start + 1 :]])


def operators(reference: Path) -> list[Case]:
    """A case for each of a seeded sample of the kernel timings, with as many from each card of a table."""
    folder = reference / "speed" / "operators"
    cases = list(_best_matmuls(folder))
    for name, table in TABLES.items():
        by_card = collections.defaultdict(list)
        for fields in _read(folder, name):
            if any(float(fields[column] or 0) / 1000 > table.min_seconds for column in table.columns):
                by_card[fields["gpu"]].append(fields)
        for gpu, lines in by_card.items():
            card = rows.card_named(gpu)
            for fields in random.Random(0).sample(lines, min(len(lines), _OPERATORS_PER_CARD)):
                for column, kernels in zip(table.columns, table.kernels_of(fields), strict=False):
                    if (seconds := float(fields[column] or 0) / 1000) > table.min_seconds:
                        cases.append(_operator_case(name, card, kernels, seconds, table.starts_idle))
    return cases


def own_kernels(path: Path) -> list[Case]:
    """A case for each kernel that `python -m validation.card` timed. Its networks are left out, to score the fit."""
    figures, traces = measurements.read(path)
    if figures.is_rehearsal:
        raise InputError(f"{path} is of a rehearsal, whose times mean nothing.")
    return [
        Case(source="own_kernels", card=traces[measurements.KERNELS].request.card, work=work, seconds=timing.seconds)
        for timing, work in measurements.kernel_work(figures, traces)
        if timing.seconds > MIN_EAGER_SECONDS
    ]


def _read(folder: Path, name: str) -> Iterator[Fields]:
    with gzip.open(folder / f"{name}.csv.gz", "rt", newline="", encoding="utf-8") as file:
        yield from csv.DictReader(file)


def _operator_case(source: str, card: Card, kernels: list[Kernel], seconds: float, starts_idle: bool = False) -> Case:
    counts = tuple((position, 1.0) for position in range(len(kernels)))
    slices = (Slice((), (("operator", 1),) if starts_idle else ()), Slice(counts, ()))
    work = Work(kernels=kernels, counts=counts, last_backward=(), stretches={slices: 1.0})
    return Case(source=source, card=card, work=work, seconds=seconds)


def _best_matmuls(folder: Path) -> Iterator[Case]:
    rates = collections.defaultdict(list)
    for fields in _read(folder, "community_best_matmul"):
        rates[fields["gpu"], fields["dtype"]].append(float(fields["tflops"]) * 1e12)
    for (gpu, precision), flops_per_second in rates.items():
        try:
            card = rows.card_named(gpu)
        except InputError:
            continue  # not in the catalogue, or more than one card
        if precision not in ("fp32", "fp16") and (precision != "bf16" or card.tflops.bf16):
            continue  # where the card has bf16, it runs as fp16 does
        kernel = product("matmul", precision, 1, *[_BEST_MATMUL_SIDE] * 3)
        yield _operator_case(
            "community_best_matmul", card, [kernel], kernel.flops / statistics.median(flops_per_second)
        )
