"""The runs of milabench that are rebuilt, each with what was measured and what traincast answers."""

import collections
import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from loops.runner import Environment, Runner
from loops.setups import Setup, options_of
from traincast.hardware.catalogue import find_card
from traincast.results.fit import FitResult
from traincast.timing.step import StepTime, step_time
from traincast.units import MIB
from traincast.verdict.capture import Capture, Target
from traincast.verdict.judge import judge

# The source's meter counts what the driver sets aside: the total that nvidia-smi prints for the card, less torch's.
_METER_TOTAL_MIB = {"h100-sxm-80gb": 81_559, "h200-sxm-141gb": 143_771, "l40s": 46_068}
_LOOPS = {"transformers": "transformer", "torchvision": "classifier", "diffusers": "diffusion"}
_PACKAGES = {"transformer": ("transformers==4.49.0",)}


@dataclass(frozen=True)
class Measured:
    setup: Setup
    step_seconds: float
    device_bytes: float | None  # of the memory that torch can reach


@dataclass(frozen=True)
class Scored:
    measured: Measured
    time: StepTime
    fit: FitResult


def read(reference: Path) -> list[Measured]:
    """The smallest, the middle and the largest batch of each exact sweep. The choice sees no measured value."""
    memory_mib = {each["run"]: float(each["value_mib"]) for each in _rows(reference / "memory" / "memory2.csv")}
    sweeps = collections.defaultdict(list)
    for fields in _rows(reference / "speed" / "speed2.csv"):
        run = _measured(fields, memory_mib.get(fields["run"]))
        sweeps[fields["run"].rpartition("/")[0]].append(run)
    ordered = (sorted(runs, key=lambda run: run.setup.batch) for runs in sweeps.values())
    return [runs[index] for runs in ordered for index in sorted({0, len(runs) // 2, len(runs) - 1})]


def environment_of(setup: Setup) -> Environment:
    return Environment(packages=_PACKAGES.get(setup.loop.partition(":")[2], ()))


def captured(runs: list[Measured], cache: Path) -> Iterator[tuple[Measured, Capture]]:
    for environment in dict.fromkeys(environment_of(run.setup) for run in runs):
        runner = Runner(cache, environment)
        chosen = [run for run in runs if environment_of(run.setup) == environment]
        runner.capture(run.setup for run in chosen)
        yield from ((run, Capture(runner.trace(run.setup))) for run in chosen)


def answer(runs: list[Measured], cache: Path) -> Iterator[Scored]:
    for run, capture in captured(runs, cache):
        card = find_card(run.setup.gpu)
        yield Scored(run, step_time(capture.process, card), judge(capture, Target(card)))


def _rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        for fields in csv.DictReader(file):
            if (fields["source"], fields["rebuildable"]) == ("milabench", "exact"):
                yield fields | dict(pair.partition("=")[::2] for pair in fields["extra"].split(";"))


def _measured(fields: dict[str, str], memory_mib: float | None) -> Measured:
    setup = Setup(
        loop=f"loops.milabench:{_LOOPS[fields['library'].split()[0]]}",
        model=fields["model"],
        batch=int(fields["batch_per_gpu"]),
        precision=fields["precision"],
        seq_len=int(fields["seq_len"] or 0),
        image_size=fields["image_size"],
        gpu=fields["gpu"],
        options=options_of(**{key: fields[key] for key in ("attention", "layout", "setup_forward") if key in fields}),
    )
    set_aside_bytes = _METER_TOTAL_MIB[setup.gpu] * MIB - find_card(setup.gpu).capacity_bytes
    return Measured(setup, float(fields["step_ms"]) / 1000, memory_mib and memory_mib * MIB - set_aside_bytes)
