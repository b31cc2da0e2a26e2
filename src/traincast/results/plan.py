"""The answer to "how long, how much, on which card?". docs/plan.md explains each field."""

import math
from typing import Literal

import msgspec

from traincast.errors import Fault
from traincast.hardware.prices import USER, Price
from traincast.results import Basis, Result
from traincast.results.charts import Charts
from traincast.results.fit import Observed, Verdict
from traincast.results.fixes import Recipe
from traincast.results.host_ram import HostRam
from traincast.results.multi_gpu import Sharing


class Alternative(msgspec.Struct, frozen=True, kw_only=True):
    """Another way to use an option's cards."""

    strategy: str
    verdict: Verdict
    basis: Basis
    needed_bytes: int | None
    rounds: int
    total_seconds: float | None


class TimePart(msgspec.Struct, frozen=True, kw_only=True):
    """Time that a job takes besides its training steps."""

    name: Literal["start_up", "compiling", "loading", "evaluation", "checkpoints"]
    seconds: float
    basis: Basis
    detail: str


class Option(msgspec.Struct, frozen=True, kw_only=True):
    """One way to run the job. Times and costs are None where it does not fit, or where nothing is known."""

    gpu: str
    gpu_name: str
    gpu_count: int = 1
    machines: int = 1
    strategy: str = "single"
    runs_at_once: int = 1
    rounds: int = 1
    owned: bool = False
    batch: int | None = None
    global_batch: int | None = None
    batch_is_split: bool = False
    accumulation: int | None = None
    verdict: Verdict
    basis: Basis = "simulated"
    needed_bytes: int | None = None
    capacity_bytes: int
    has_kernels: bool = True
    steps: int | None = None
    step_seconds: float | None = None
    step_seconds_low: float | None = None
    step_seconds_high: float | None = None
    bound: str | None = None
    host: str | None = None  # the class of machine that the times are for, or `calibrated`
    link: str | None = None
    communication_seconds: float | None = None  # of each step, that the computing does not hide
    outside_seconds: float | None = None  # that the script's own work, or a queue's producer, adds to each step
    sharing: Sharing | None = None
    no_gain: str | None = None  # why these cards do no better than fewer
    alternatives: tuple[Alternative, ...] = ()
    samples_per_second: float | None = None
    tokens_per_second: float | None = None  # without the padding, if its share is known
    padding_share: float | None = None
    total_seconds: float | None = None
    other_times: tuple[TimePart, ...] = ()
    job_seconds: float | None = None  # the training steps of `total_seconds`, and the other times
    job_cost_usd: float | None = None
    usd_per_hour: float | None = None  # the rent, or the power of a card that is owned
    cost_usd: float | None = None
    rental: Price | None = None
    purchase: Price | None = None
    power_usd_per_hour: float | None = None
    break_even_hours: float | None = None
    excluded_by: Literal["memory", "unknown", "deadline", "budget", "no_price", "host_ram"] | None = None
    host_ram: HostRam | None = None

    @property
    def fits(self) -> bool:
        return self.verdict in ("fits", "tight")

    @property
    def name(self) -> str:
        return f"{self.gpu_count} × {self.gpu_name}" if self.gpu_count > 1 else self.gpu_name

    @property
    def has_users_purchase_price(self) -> bool:
        return self.purchase is not None and self.purchase.source == USER

    @property
    def cards_per_run(self) -> int:
        return 1 if self.strategy == "one_per_card" else self.gpu_count

    @property
    def spans_machines(self) -> bool:
        return self.machines > 1 and self.cards_per_run > 1

    @property
    def processes_per_machine(self) -> int:
        """How many training processes share a machine, each with its own loader and its own loop."""
        per_run = 1 if self.strategy in ("data_parallel", "model_split") else self.cards_per_run
        return math.ceil(self.runs_at_once * per_run / self.machines)


class Pick(msgspec.Struct, frozen=True, kw_only=True):
    gpu: str
    gpu_count: int = 1
    reason: str

    def names(self, option: Option) -> bool:
        return (self.gpu, self.gpu_count) == (option.gpu, option.gpu_count)


class OwnedCardAdvice(Pick, frozen=True, kw_only=True):
    advice: Literal["keep", "trade_off", "switch", "unknown"]


class Starved(msgspec.Struct, frozen=True, kw_only=True):
    gpu: str
    gpu_name: str
    gpu_count: int = 1
    step_seconds: float  # with the loader as it is
    slowdown: float
    workers_needed: int
    cores_needed: int


class Pipeline(msgspec.Struct, frozen=True, kw_only=True):
    basis: Basis = "measured"
    workers: int
    cores: int
    in_times: bool = False
    batch: int | None = None
    batches_timed: int
    batch_seconds: float  # for one worker
    batch_cpu_seconds: float
    starved: tuple[Starved, ...] = ()


class RecipePlan(msgspec.Struct, frozen=True, kw_only=True):
    """One usual way to train a model, on the single card where it costs least or, with no prices, is fastest."""

    recipe: Recipe
    gpu: str
    gpu_name: str
    samples: int
    total_seconds: float  # of the training steps
    cost_usd: float | None


class PlanResult(Result, frozen=True, kw_only=True):
    options: tuple[Option, ...]
    excluded: tuple[Option, ...]
    cheapest: Pick | None
    fastest: Pick | None
    have: OwnedCardAdvice | None
    input_pipeline: Pipeline | None
    electricity: Price
    runs: int = 1
    whole_catalogue: bool
    captures: int
    observed: Observed | None = None
    recipes: tuple[RecipePlan, ...] = ()
    job_file: str | None = None
    script_warnings: tuple[str, ...] = ()
    fault: Fault | None = None  # if the run gave no answer
    charts: Charts | msgspec.UnsetType = msgspec.UNSET  # not part of --json


class VariedRow(msgspec.Struct, frozen=True, kw_only=True):
    values: dict[str, str]
    options: tuple[Option, ...] = ()
    cheapest: Pick | None = None
    fastest: Pick | None = None
    error: str | None = None


class VariedPlan(PlanResult, frozen=True, kw_only=True):
    values: dict[str, str]
    varied: tuple[VariedRow, ...]
