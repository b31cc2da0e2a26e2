"""The host and the GPU side by side: the host launches ahead, the GPU follows, and at each wait they meet."""

from collections.abc import Iterable, Sequence

from traincast.timing.roofline import Coefficients, KernelCost, Machine, kernel_seconds
from traincast.timing.work import Counts, Slice, Work

OFFLOAD_GB_S = 40  # assumed: about what two channels of DDR4 sustain, be it a desktop's or one card's share of a server


class StepTimeline:
    """One step's work, priced on one machine."""

    def __init__(self, work: Work, machine: Machine, coefficients: Coefficients, host_slowdown: float = 1) -> None:
        known: dict[tuple[str, str], KernelCost] = {}
        for kernel in work.kernels:
            if (kernel.kind, kernel.precision) not in known:
                known[kernel.kind, kernel.precision] = machine.price(kernel.kind, kernel.precision)
        self.prices = [known[kernel.kind, kernel.precision] for kernel in work.kernels]
        self.kernel_seconds = list(map(kernel_seconds, work.kernels, self.prices))
        self._stretches = [
            (
                times,
                [(self.gpu_seconds(each.kernels), host_slowdown * host_seconds(each, coefficients)) for each in slices],
            )
            for slices, times in work.stretches.items()
        ]

    def gpu_seconds(self, counts: Counts) -> float:
        seconds = self.kernel_seconds
        return sum([seconds[position] * times for position, times in counts])

    def seconds(self, gpu_scale: float = 1, host_scale: float = 1) -> float:
        return sum(times * _stretch_seconds(slices, gpu_scale, host_scale) for times, slices in self._stretches)


def host_seconds(part: Slice, coefficients: Coefficients) -> float:
    return host_work_seconds(part.host, coefficients)


def host_work_seconds(work: Iterable[tuple[str, int]], coefficients: Coefficients) -> float:
    """The time of the host's work, given as how often it does each kind."""
    return 1e-6 * sum(
        count * (1e-3 / OFFLOAD_GB_S if name == "offloaded_byte" else coefficients[f"host.{name}_us"])
        for name, count in work
    )


def _stretch_seconds(slices: Sequence[tuple[float, float]], gpu_scale: float, host_scale: float) -> float:
    gpu_clock = host_clock = 0.0
    for gpu, host in slices:
        host_clock += host * host_scale
        gpu_clock = max(gpu_clock + gpu * gpu_scale, host_clock)
    return gpu_clock
