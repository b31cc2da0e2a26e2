"""What a kernel costs on a card: the physical model.

A kernel is held back by the slowest of three things: its arithmetic, the elements that the SMs must handle, and its
memory traffic. Only plain arithmetic is done on coefficients and sizes, so the fit can pass arrays through this code.
"""

from collections.abc import Mapping
from typing import NamedTuple

from traincast.hardware.card import Card
from traincast.timing.kernels import Kernel, Precision

Coefficients = Mapping[str, float]

_SEGMENTS_WITH_ECC = ("datacenter",)
# From Hopper on, these kernels have their tiles fetched for them, and Blackwell shares each tile between two SMs.
_FED_BY_COPY_ENGINE = (
    "matmul",
    "convolution",
    "convolution_weight",
    "winograd_convolution",
    "convolution_3d",
    "convolution_3d_input",
    "convolution_3d_weight",
    "cudnn_attention",
    "cudnn_attention_backward",
)
_WATTS_PER_SM = 3.0  # where a card's power is not known


class KernelCost(NamedTuple):
    """The unit costs of one kind of kernel, in one precision, on one card."""

    flop_seconds: float = 0
    element_seconds: float = 0
    byte_seconds: float = 0
    launch_seconds: float = 0
    idle_sms: float = 0  # on average, while the last wave of blocks runs
    starved_sms: float = 0  # the same, in the limit of far too few blocks
    cache_bytes: float = 1  # the traffic at which half of the cache's saving is left
    cache_saving: float = 0
    overlap: float = 1  # 1 would add the three times up, infinity take the longest


def limits(kernel: Kernel, price: KernelCost) -> tuple[float, float, float]:
    """The seconds that arithmetic, elements and memory would each take alone."""
    spread = (1 + 2 * price.idle_sms / kernel.blocks + (price.starved_sms / kernel.blocks) ** 2) ** 0.5
    missed = 1 - price.cache_saving / (1 + (kernel.bytes / price.cache_bytes) ** 2)
    return (
        kernel.flops * price.flop_seconds * spread,
        kernel.elements * price.element_seconds * spread,
        kernel.bytes * price.byte_seconds * missed,
    )


def kernel_seconds(kernel: Kernel, price: KernelCost) -> float:
    arithmetic, elements, memory = limits(kernel, price)
    power = price.overlap
    busy: float = (arithmetic**power + elements**power + memory**power) ** (1 / power)
    return busy + kernel.launches * price.launch_seconds


def generation(card: Card) -> str:
    """The card's family of chips, which do much the same work for a watt."""
    major, minor = card.compute_capability
    if major < 8:
        return "volta" if minor == 0 else "turing"  # each with the Pascal chip of its kind
    if major == 8 and minor < 9:
        return "a100" if minor == 0 else "ampere"
    return "hopper" if major in (9, 10) else "ada"


def tensor_tflops(card: Card, precision: Precision) -> float | None:
    """The peak, if the card has tensor cores for this precision."""
    rates = card.tflops
    return {
        "tf32": rates.tf32,
        "tf32_transposed": rates.tf32,
        "tf32x3": rates.tf32 and rates.tf32 / 3,
        "fp16": rates.fp16 if card.has_tensor_cores else None,
        "bf16": rates.bf16,
        "fp8": rates.fp8 or (2 * rates.fp16 if card.has_tensor_cores else None),  # int8 too
    }.get(precision)


class Machine:
    """A card's sustained rates. `slowdowns`, by precision and for `bandwidth`, come from `traincast calibrate`."""

    def __init__(self, card: Card, coefficients: Coefficients, slowdowns: Mapping[str, float] | None = None) -> None:
        self.card = card
        self._fitted = coefficients
        self._slowdowns = slowdowns or {}
        memory = "hbm" if card.has_hbm else "ecc_gddr" if card.segment in _SEGMENTS_WITH_ECC else "gddr"
        self._bytes_per_second = card.bandwidth_gb_s * 1e9 * coefficients[f"memory.{memory}"]
        self._streaming_clock = self._clock_share(card.tflops.fp32 * coefficients["power.streaming_load"])
        self._fp32_clock = self._clock_share(card.tflops.fp32 * coefficients["power.fp32_load"])
        self._tensor_clock = self._clock_share(card.tflops.fp16)

    def _clock_share(self, tflops: float) -> float:
        """The share of the boost clock that the card holds.

        A card that would draw more than its power limit at this rate slows down.
        """
        watts = self.card.power_watts or _WATTS_PER_SM * self.card.sm_count
        load = tflops / watts / self._fitted[f"power.{generation(self.card)}_tflops_per_watt"]
        share: float = (1 + load**3) ** (-self._fitted["power.falloff"] / 3)
        return share * (self._fitted["power.geforce_boost"] if self.card.segment == "geforce" else 1)

    def _flops_per_second(self, precision: Precision) -> float:
        card, fitted = self.card, self._fitted
        if peak := tensor_tflops(card, precision):
            if precision == "tf32_transposed":  # which Hopper's own instructions for products cannot take at all
                is_hopper = card.compute_capability[0] == 9
                peak = peak * fitted["arithmetic.tf32_transposed_hopper" if is_hopper else "arithmetic.tf32_transposed"]
            return 1e12 * peak * self._tensor_clock
        rate = 1e12 * card.tflops.fp32 * self._fp32_clock
        # Only from Volta to the A100 does the integer arithmetic of indexing have lanes of its own.
        has_integer_lanes = (7, 0) <= card.compute_capability <= (8, 0)
        rate = rate * fitted["arithmetic.fp32" if has_integer_lanes else "arithmetic.shared_lanes"]
        if precision == "fp64":
            return rate / (2 if card.has_hbm else 32)
        if precision == "bf16":
            # The P100 and the V100 have twice the shared memory's bandwidth for each lane.
            return rate * fitted["arithmetic.emulated_bf16_hbm" if card.has_hbm else "arithmetic.emulated_bf16"]
        if precision == "fp16" and card.is_turing:
            return rate * fitted["arithmetic.fp16_on_gtx_16"]
        return rate

    def price(self, kind: str, precision: Precision) -> KernelCost:
        fitted, card = self._fitted, self.card
        launch_seconds = fitted["kernel.launch_cycles"] / (card.boost_mhz * 1e6)
        if kind.endswith("transfer"):
            link_seconds = 1 / (card.links.pcie_gb_s * 1e9 * fitted["transfer.pcie"])
            staging_seconds = 1e-9 / fitted["transfer.pageable_gb_s"] if kind == "pageable_transfer" else 0
            return KernelCost(byte_seconds=link_seconds + staging_seconds, launch_seconds=launch_seconds)
        on_tensor_cores = bool(tensor_tflops(card, precision))
        if kind.endswith("layout") and not on_tensor_cores:
            return KernelCost()
        efficiency = fitted.get(f"{kind}.efficiency", 1)
        if kind == "winograd_convolution" and not on_tensor_cores:
            efficiency = efficiency * fitted["arithmetic.winograd_gain"]
        slowdown, clock_share = 1.0, self._streaming_clock
        if f"{kind}.efficiency" in fitted:
            slowdown = self._slowdowns.get("tf32" if "tf32" in precision else precision, 1)
            clock_share = self._tensor_clock if on_tensor_cores else self._fp32_clock
        cycles = fitted[f"{kind}.cycles"]
        if on_tensor_cores and generation(card) == "hopper" and kind in _FED_BY_COPY_ENGINE:
            cycles = cycles * fitted["arithmetic.hopper_loads"] ** (card.compute_capability[0] - 8)
        idle_sms = card.sm_count * fitted["kernel.idle_share"]
        return KernelCost(
            flop_seconds=slowdown / (self._flops_per_second(precision) * efficiency),
            element_seconds=slowdown * cycles / (card.sm_count * card.boost_mhz * 1e6 * clock_share),
            byte_seconds=self._slowdowns.get("bandwidth", 1) * fitted[f"{kind}.traffic"] / self._bytes_per_second,
            launch_seconds=launch_seconds,
            idle_sms=idle_sms,
            # The libraries answer a small product with smaller tiles. Other kernels leave the SMs without work.
            starved_sms=idle_sms if "matmul" in kind or "convolution" in kind else card.sm_count,
            cache_bytes=card.l2_bytes * fitted["cache.reach"],
            cache_saving=1 / (1 + fitted["cache.miss_odds"]),
            overlap=fitted["kernel.overlap"],
        )
