"""The parts that `--fix`, `--with`, `--vary`, `--max` and several `--gpu` add to an answer. See docs/fixes.md."""

from typing import Literal

import msgspec

from traincast.results import Basis

Verdict = Literal["fits", "tight", "does_not_fit", "unknown"]
Effect = Literal["none", "rounding", "batch_norm", "different_model", "different_task"]  # mildest first


class LeverChange(msgspec.Struct, frozen=True, kw_only=True):
    lever: str
    effect: Effect
    lines: tuple[str, ...]  # what to write


class Fix(msgspec.Struct, frozen=True, kw_only=True):
    """One run with levers pulled, beside the job as it was."""

    levers: tuple[str, ...]  # as `--with` takes them
    verdict: Verdict
    basis: Basis
    batch: int | None
    accumulation: int | None
    needed_bytes: int
    saved_bytes: int | None
    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None
    step_seconds: float | None
    time_ratio: float | None  # to the step as it was, on a card of this speed with memory enough
    effect: Effect
    changes: tuple[LeverChange, ...]


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    """A lever that was not run, or that takes more cards."""

    lever: str
    basis: Basis = "extrapolated"
    on_top_of: tuple[str, ...] = ()
    gpu_count: int = 1
    needed_bytes: int | None = None
    time_ratio: float | None = None
    effect: Effect
    change: str
    confirmed: Fix | None = None  # the run on `gpu_count` cards, if one was made and fitted


class SmallestCard(msgspec.Struct, frozen=True, kw_only=True):
    levers: tuple[str, ...]
    gpu: str | None  # None if no card is large enough
    gpu_name: str | None
    memory_gb: float | None
    basis: Basis
    needed_bytes: int


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """One usual way to train a model. Its verdict, its need and the need's parts are at batch 1."""

    method: str
    settings: dict[str, str]  # as `--set` takes them
    verdict: Verdict
    basis: Basis = "extrapolated"
    needed_bytes: int
    breakdown: dict[str, int]
    batch: int  # the largest that leaves a margin, or else 1. 0 if none fits
    samples_per_second: float | None
    smallest_card: SmallestCard | None = None  # where it does not fit


class Largest(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    value: int | str | None  # None if not even the least fits
    next_value: int | str | None
    limited_by: Literal["memory", "range", "failure"]
    tried: tuple[int | str, ...]


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    gpu: str
    gpu_name: str
    values: dict[str, str]
    verdict: Verdict
    basis: Basis = "simulated"
    batch: int | None = None
    max_batch: int | None = None
    largest: Largest | None = None
    needed_bytes: int | None = None
    peak_allocated_bytes: int | None = None
    step_seconds: float | None = None
    samples_per_second: float | None = None
    error: str | None = None
    capacity_bytes: int | None = None


class CardGain(msgspec.Struct, frozen=True, kw_only=True):
    """One card, beside the smallest of those named."""

    gpu: str
    gpu_name: str
    capacity_bytes: int
    verdict: Verdict  # of the job as it is
    basis: Basis
    needed_bytes: int | None
    max_batch: int | None
    largest: Largest | None
    levers_needed: tuple[str, ...] | None  # None if no fix was found
    levers_dropped: tuple[str, ...]
    step_seconds: float | None  # of the fastest set-up that was run and fits, at the job's effective batch
    timed_with: tuple[str, ...]
    speedup: float | None = None
    summary: str = ""
