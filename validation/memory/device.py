"""Scores the whole device's peak, as nvidia-smi shows it, on every source that measures it."""

import collections
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from calibration import arguments
from loops.runner import ROOT, Runner
from traincast.results.fit import FitResult
from traincast.verdict.capture import Capture, Target
from traincast.verdict.judge import judge
from traincast.verdict.need import error_bytes
from validation.memory import device_runs
from validation.memory.device_runs import DeviceRun
from validation.memory.sources import OLD_PYTHON
from validation.memory.tables import markdown, write


class Scored(NamedTuple):
    run: DeviceRun
    fit: FitResult

    @property
    def error(self) -> float:
        return self.fit.peak_device_bytes / self.run.device_bytes - 1

    @property
    def is_within_margin(self) -> bool:
        """Whether the card used no more than our figure and the margin that `fits` asks for."""
        return self.run.device_bytes <= self.fit.peak_device_bytes + error_bytes(self.fit.peak_device_bytes)


def scored(runs: Sequence[DeviceRun], cache: Path) -> Iterator[Scored]:
    for environment in dict.fromkeys(run.environment for run in runs):
        runner, own = Runner(cache, environment), [run for run in runs if run.environment == environment]
        runner.capture(run.setup for run in own)
        for run in own:
            trace = runner.trace(run.setup)
            target = Target(trace.request.card, environment.in_use_bytes, gpu_count=run.shards)
            yield Scored(run, judge(Capture(trace), target, "fsdp"))


def _figures(errors: Sequence[float]) -> list[object]:
    median, bias, worst = statistics.median(map(abs, errors)), statistics.median(errors), max(errors, key=abs)
    return [len(errors), f"{median:.1%}", f"{bias:+.1%}", f"{worst:+.1%}"]


def tables(every: Sequence[Scored]) -> dict[str, str]:
    by_source = collections.defaultdict(list)
    for each in every:
        by_source[each.run.source].append(each)
    device = [
        [name, *_figures([each.error for each in group]), sum(each.is_within_margin for each in group)]
        for name, group in (by_source | {"**all**": every}).items()
    ]
    allocated = [
        [name, *_figures([each.fit.peak_allocated_bytes / each.run.allocated_bytes - 1 for each in group])]
        for name, group in by_source.items()
        if group[0].run.allocated_bytes
    ]
    headings = ["source", "rows", "median error", "bias", "worst"]
    return {"device": markdown([*headings, "within the margin"], device), "both-meters": markdown(headings, allocated)}


def main() -> None:
    parser = arguments.parser_for("validation.memory.device", __doc__)
    parser.add_argument("--old-python", type=Path, default=OLD_PYTHON, help="a Python with torch 2.4 and torchvision")
    options = parser.parse_args()
    if not options.old_python.is_file():
        parser.error(f"there is no file {options.old_python}")
    runs = device_runs.read(options.reference, str(options.old_python.absolute()))
    built = tables(list(scored(runs, options.cache)))
    print(*built.values(), sep="\n\n")
    write(built, ROOT / "docs" / "accuracy.md", Path(__file__).with_name("README.md"))


if __name__ == "__main__":
    main()
