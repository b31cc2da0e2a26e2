"""The measured steps that can be rebuilt, each with the setup of its loop."""

import csv
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from calibration.split import SPLIT, checksum, stem
from loops.setups import Setup, options_of
from traincast.hardware.card import Card
from traincast.hardware.catalogue import find_card

Fields = dict[str, str]
# Fitted rows are scored by cross-validation. The others are never fitted; `loose` ones are too ill-described to be.
Role = Literal["fitted", "untouched", "loose"]

TABLES = ("speed.csv", "speed2.csv")
# Where a source does not say which variant it had, the commonest.
_VARIANTS = {
    "v100": "v100-sxm-16gb",
    "v100-sxm": "v100-sxm-16gb",
    "a100": "a100-sxm-80gb",
    "h100": "h100-sxm-80gb",
}
# Compiling takes a minute for each, so only the settings that several cards share: (model, precision, batch).
_COMPILED = {
    ("resnet50", "tf32", 64),
    ("vit_b_16", "tf32", 64),
    ("gpt2-small-untied", "bf16", 8),
}
_TIMM_TRAINING, _TIMM_INFERENCE = "timm_benchmark:training_time", "timm_benchmark:inference_time"
_SAMPLERS = ("diffusers-docs", "stable-fast")
ADAPTER_KEYS = ("lora_r", "lora_dropout", "lora_targets", "autocast")
_FORWARD_SHARE = 1 / 3  # of a training step
_USES_SDPA = re.compile(r"vit.?b_?16|ddpm|stable-diffusion|sdxl")


class Row(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    source: str
    role: Role
    card: Card
    setup: Setup
    seconds: float
    torch_version: tuple[int, ...]  # empty where it is not known
    parameters: float | None


def card_named(name: str) -> Card:
    return find_card(_VARIANTS.get(name, name))


def read_table(reference: Path) -> list[Fields]:
    """The lines of the tables of steps, each with the pairs in its `extra` as further fields."""
    table = []
    for name in TABLES:
        with (reference / "speed" / name).open(newline="", encoding="utf-8") as file:
            table += [fields | _extras(fields) for fields in csv.DictReader(file)]
    return table


def read(reference: Path) -> list[Row]:
    table = [fields for fields in read_table(reference) if "suspect" not in fields]
    single = [fields for fields in table if fields["gpu_count"] == "1"]
    rows = _timm([fields for fields in single if fields["source"] == "timm"])
    for fields in single:
        if fields["source"] in _SAMPLERS and fields["compiled"] == "0":
            rows.append(_row(fields, "denoising:step", "layout", role="untouched"))
        elif fields["mode"] == "train" and fields["source"] in _SOURCES and _is_quick_to_capture(fields):
            rows += _SOURCES[fields["source"]](fields)
    return rows


def _extras(fields: Fields) -> Fields:
    return dict(pair.partition("=")[::2] for pair in fields["extra"].split(";"))


def _version(fields: Fields) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", fields["torch_version"])[:2]))


def _is_quick_to_capture(fields: Fields) -> bool:
    setting = (fields["model"], fields["precision"], int(fields["batch_per_gpu"] or 0))
    return fields["compiled"] != "1" or setting in _COMPILED or fields["source"] == "gpu-insights"


def _row(fields: Fields, loop: str, *keys: str, source: str = "", role: Role = "fitted", **options: str) -> Row:
    card = card_named(fields["gpu"])
    options |= {key: fields[key] for key in keys if fields.get(key)}
    before_ampere = _USES_SDPA.search(fields["model"]) and card.compute_capability < (8, 0)
    setup = Setup(
        loop=f"loops.{loop}",
        model=fields["model"],
        batch=int(fields["batch_per_gpu"]),
        precision=fields["precision"],
        seq_len=int(fields["seq_len"] or 0),
        image_size=fields["image_size"],
        gpu="t4" if before_ampere else "rtx-3090",  # it matters only where torch chooses an attention kernel
        options=options_of(**options),
    )
    return Row(
        id=fields["id"],
        source=source or fields["source"],
        role=role,
        card=card,
        setup=setup,
        seconds=float(fields["step_ms"]) / 1000,
        torch_version=_version(fields),
        parameters=float(fields["params_m"]) * 1e6 if fields.get("params_m") else None,
    )


def _timm(table: list[Fields]) -> list[Row]:
    sizes = SPLIT["timm"]
    training = [fields for fields in table if fields["mode"] == "train"]
    names = {each["model"] for each in training if float(each["params_m"]) <= sizes["max_million_parameters"]}
    by_stem = {stem(name): name for name in sorted(names, key=checksum, reverse=True)}
    drawn = sorted(by_stem.values(), key=checksum)
    fitted, inferred = drawn[: sizes["trained"]], drawn[: sizes["inferred"]]
    untouched = drawn[sizes["trained"] :][: sizes["untouched"]]
    rows = [_row(fields, _TIMM_TRAINING, "layout") for fields in training if fields["model"] in fitted]
    for fields in training:
        if fields["model"] in untouched:
            rows.append(_row(fields, _TIMM_TRAINING, "layout", source="timm, untouched", role="untouched"))
    # Of several runs of one setting, the one on the newest torch.
    inference = {
        (fields["model"], fields["gpu"], fields["layout"]): fields
        for fields in sorted((each for each in table if each["model"] in inferred), key=_version)
        if (fields["mode"], fields["compiled"], fields["precision"]) == ("infer", "0", "amp-fp16")
        and _version(fields) >= (2, 4)
    }
    return rows + [_row(fields, _TIMM_INFERENCE, "layout", source="timm inference") for fields in inference.values()]


def _lambda(fields: Fields, role: Role = "fitted") -> list[Row]:
    if fields["model"] != "resnet50":
        return [_row(fields, "lambda_labs:squad", role=role)]
    return [_row(fields, "lambda_labs:imagenet", "layout", role=role, foreach=str(int(_version(fields) >= (2, 0))))]


def _nvidia(fields: Fields) -> list[Row]:
    if fields["model"].startswith("nnunet"):
        source = f"nnU-Net {'3D' if '3d' in fields['model'] else '2D'}, NVIDIA"
        return [_row(fields, "medical:nnunet", source=source, role="loose")]
    return _lambda(fields, "untouched") if fields["rebuildable"] == "close" else []


def _neusight(fields: Fields) -> list[Row]:
    exact = fields["rebuildable"] == "exact"
    return [_row(fields, "language_models:neusight", "layers", "hidden", "heads", "vocab")] if exact else []


def _peft(fields: Fields) -> list[Row]:
    keys = ("method", "rank", "dora", "targets")
    if "Llama" in fields["model"]:
        return [_row(fields, "peft_comparison:llama_time", *keys)]
    return [_row(fields, "peft_comparison:flux_time", *keys, source="peft, FLUX.2", role="untouched")]


def _nnunet(fields: Fields) -> list[Row]:
    """The liver's plan is known: one channel, and a batch of 2. Its epoch includes forward passes for validation."""
    if (fields["model"], fields["data"]) != ("nnunet-3d_fullres-liver", "synthetic"):
        return []
    steps = int(fields["train_steps"]) + int(fields["val_steps"]) * _FORWARD_SHARE
    fields = fields | {"batch_per_gpu": "2", "step_ms": str(1000 * float(fields["epoch_s"]) / steps)}
    return [_row(fields, "medical:nnunet", source="nnU-Net 3D, DKFZ", role="loose", channels="1")]


def _fms(fields: Fields) -> list[Row]:
    """Mixtral is left out: the source's transformers ran the experts in another way than today's."""
    return [] if "Mixtral" in fields["model"] else [_row(fields, "fine_tuning:fms", *ADAPTER_KEYS, role="untouched")]


def _recent_timm(fields: Fields) -> list[Row]:
    is_close = fields["rebuildable"] == "close"
    return [_row(fields, "timm_benchmark:recent_training_time", role="untouched")] if is_close else []


def _gpu_insights(fields: Fields) -> list[Row]:
    """Cards without TF32 share the capture of those with it, as it changes no operator."""
    if fields["rebuildable"] != "close":
        return []
    row = _row(fields, "gpu_insights:training_time", "compiled", "layout", role="untouched")
    is_fp32 = row.setup.precision == "fp32"
    return [replace(row, setup=dataclasses.replace(row.setup, precision="tf32", gpu=Setup.gpu)) if is_fp32 else row]


_SOURCES: dict[str, Callable[[Fields], list[Row]]] = {
    "kai-gpu-benchmark": lambda fields: [_row(fields, "classifiers:kai", "compiled", source="kai")],
    "ryujaehun": lambda fields: [
        _row(fields | {"precision": fields["precision"].replace("fp32", "tf32")}, "classifiers:ryujaehun")
    ],
    "rasbt": lambda fields: [
        _row(fields, "language_models:rasbt", "compiled", "optimizer", "attention", "layers", "vocab")
    ],
    "dreambooth": lambda fields: [
        _row(fields, "workloads:dreambooth_time", "optimizer", "checkpointing", role="loose")
    ],
    "cudnn-llama": lambda fields: [_row(fields, "fine_tuning:cudnn_llama", "attention", role="untouched")],
    "fms": _fms,
    "gpu-insights": _gpu_insights,
    "nikolasent": _recent_timm,
    "rtx5090d": _recent_timm,
    "lambda": _lambda,
    "nvidia": _nvidia,
    "neusight": _neusight,
    "nnunet": _nnunet,
    "peft": _peft,
}
