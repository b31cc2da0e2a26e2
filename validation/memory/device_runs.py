"""Every `exact` or `close` run for which the whole device's peak is known and a loop exists."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from calibration.rows import ADAPTER_KEYS, card_named
from loops import configs
from loops.runner import Environment
from loops.setups import Setup, options_of
from traincast.hardware.catalogue import find_card
from traincast.units import MIB
from validation.memory import rows
from validation.memory.sources import SOURCES
from validation.milabench import runs as milabench

# NVML's figure counts what the driver sets aside, which is its total less torch's. This total is the source's own.
_GPU_INSIGHTS_TOTAL_MIB = 40_960


@dataclass(frozen=True)
class DeviceRun:
    source: str
    setup: Setup
    environment: Environment
    device_bytes: float  # of the memory that torch can reach
    allocated_bytes: float | None = None
    shards: int = 1


def read(reference: Path, old_python: str) -> list[DeviceRun]:
    with (reference / "memory" / "memory2.csv").open(newline="", encoding="utf-8") as file:
        second = [
            dict(pair.partition("=")[::2] for pair in fields["extra"].split(";")) | fields
            for fields in csv.DictReader(file)
        ]
    return [*_milabench(reference), *_gpu_insights(second), *_fms(second), *_first_collection(reference, old_python)]


def _milabench(reference: Path) -> Iterator[DeviceRun]:
    for run in milabench.read(reference):
        if run.device_bytes:
            yield DeviceRun("milabench", run.setup, milabench.environment_of(run.setup), run.device_bytes)


def _first_collection(reference: Path, old_python: str) -> Iterator[DeviceRun]:
    for row in rows.read(reference / "memory" / "memory.csv"):
        if row.is_of_whole_device:
            yield DeviceRun(row.source, row.setup, SOURCES[row.source].environment(old_python), row.value_bytes)


def _setup(loop: str, fields: dict[str, str], *option_keys: str) -> Setup:
    return Setup(
        loop=loop,
        model=fields["model"],
        batch=int(fields["batch"]),
        precision=fields["precision"].replace("_", "-"),
        seq_len=int(fields["seq_len"] or 0),
        image_size=fields["image_size"],
        gpu=card_named(fields["gpu"]).id,
        options=options_of(**{key: fields[key] for key in option_keys if key in fields}),
    )


def _gpu_insights(second: list[dict[str, str]]) -> Iterator[DeviceRun]:
    for fields in second:
        if fields["source"] == "gpu_insights":
            setup = _setup("loops.gpu_insights:training_memory", fields, "layout", "samples_on_gpu")
            set_aside_bytes = _GPU_INSIGHTS_TOTAL_MIB * MIB - find_card(setup.gpu).capacity_bytes
            yield DeviceRun("gpu_insights", setup, Environment(), float(fields["value_mib"]) * MIB - set_aside_bytes)


def _fms_environment(fields: dict[str, str]) -> Environment:
    """The run's own transformers and PEFT, unless that release gives SDPA a mask, which its flash kernel refuses."""
    if configs.TRANSFORMERS[fields["model"]]["model_type"] == "gpt_bigcode":
        return Environment()
    releases = (release.replace(" ", "==") for release in fields["library"].split(", "))
    return Environment(packages=tuple(each for each in releases if each.startswith(("transformers", "peft"))))


def _fms(second: list[dict[str, str]]) -> Iterator[DeviceRun]:
    """Its meter takes off the first sample, and so the driver's share."""
    own = [fields for fields in second if fields["source"] == "fms" and fields["model"] in configs.TRANSFORMERS]
    peak_bytes = {(each["run"], each["metric"]): float(each["value_mib"]) * MIB for each in own if each["value_mib"]}
    for fields in own:
        if fields["metric"] == "nvidia_smi":
            shards = int(fields.get("gpus", 1))
            yield DeviceRun(
                "fms" if shards == 1 else "fms, projected to FSDP",
                _setup("loops.fine_tuning:fms", fields, *ADAPTER_KEYS),
                _fms_environment(fields),
                peak_bytes[fields["run"], "nvidia_smi"],
                peak_bytes[fields["run"], "max_allocated"],
                shards,
            )
