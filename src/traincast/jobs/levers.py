"""The levers, or ways to save memory: one record for each. `probe/levers/` applies them to a script."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from traincast.memory import frozen
from traincast.memory.phases import max_bytes
from traincast.results.fixes import Effect
from traincast.trace import observed, records
from traincast.verdict.capture import Capture, Target
from traincast.workloads import sizes
from traincast.workloads.settings import Choice, Workload

Settings = Mapping[str, str]
# The settings to change in a workload: none if the lever is on already, and None if it has no place for it.
InWorkload = Callable[[Workload, Settings], dict[str, str] | None]


@dataclass(frozen=True)
class Switch:
    """A workload's setting, and what becomes of each value of it."""

    setting: str
    changes: Mapping[str, str]

    def __call__(self, workload: Workload, settings: Settings) -> dict[str, str] | None:
        value = settings.get(self.setting)
        if value is None or value not in self.changes:
            return {} if value in self.changes.values() else None
        setting, new = workload.setting(self.setting), self.changes[value]
        return None if isinstance(setting, Choice) and new not in setting.choices else {self.setting: new}


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """What `--fix` says of a lever that it could not run in a script."""

    change: str  # what to write
    applies: Callable[[Capture], bool]
    # The factor on each category. `update` is the optimizer's temporaries.
    factors: Callable[[Capture], dict[str, float]] | None = None


@dataclass(frozen=True, kw_only=True)
class Lever:
    name: str
    effect: Effect  # on what is trained
    in_workload: InWorkload
    aliases: tuple[str, ...] = ()
    rivals: tuple[str, ...] = ()  # which cannot be used with it. A pair need be named only once
    min_capability: tuple[int, int] = (0, 0)
    on_windows: bool = True
    min_gpu_count: int = 1
    shows_in: Callable[[Capture, str], bool] | None = None  # by what ran. None: it is on if it was asked for
    why_no_effect: str = "torch ignored it"
    needs_survey: bool = True  # a script has a place for it only if the probe notes one
    is_last_resort: bool = False  # tried when all else fails
    runs_in_scripts: bool = True  # and not only in a built-in workload
    lowers_precision: bool = False
    costs_time: bool = False
    disturbs_batch_norm: bool = False
    shrinks: str | None = None  # the one category that it can save on, if there is just one
    turned_off: Switch | None = None  # in a workload that has it on, for a larger card
    suggestion: Suggestion | None = None

    def is_on(self, capture: Capture) -> bool:
        return self.shows_in(capture, self.name) if self.shows_in else self.name in capture.trace.request.levers

    def works_on(self, target: Target) -> bool:
        has_cards = target.card.compute_capability >= self.min_capability and target.gpu_count >= self.min_gpu_count
        return has_cards and (self.on_windows or not target.windows)


def _was_changed(capture: Capture, name: str) -> bool:
    return any(note.startswith(f"{name} ") for note in capture.trace.notes("lever-change"))


def _was_offered(capture: Capture, name: str) -> bool:
    return name in capture.trace.notes("lever-offered")


def _is_not_left_off(capture: Capture, name: str) -> bool:
    return _was_changed(capture, name) or not _was_offered(capture, name)


def _is_noted_on(capture: Capture, name: str) -> bool:
    return name in capture.process.notes("lever-on")


def _is_the_precision(capture: Capture, name: str) -> bool:
    return observed.observe(capture.process).precision == name


def _accumulates(capture: Capture, name: str) -> bool:
    is_split = _was_changed(capture, name) or bool(capture.trace.request.workload)
    return is_split and observed.accumulation_of(capture.process) > 1


def _fuses_attention(capture: Capture, name: str) -> bool:
    return _is_not_left_off(capture, name) and observed.observe(capture.process).attention not in (None, "math")


def _uses_adam(capture: Capture) -> bool:
    return "Adam" in (observed.observe(capture.process).optimizer or "")


def _lacks_bitsandbytes(capture: Capture) -> bool:
    """Whether the script uses Adam, and the probe found no 8-bit optimizer to put in its place."""
    name = "8bit-optimizer"
    return _uses_adam(capture) and not (_was_offered(capture, name) or _is_noted_on(capture, name))


def _trains_most_weights(capture: Capture) -> bool:
    return max_bytes(capture.phase_peaks, "gradients") > max_bytes(capture.phase_peaks, "parameters") / 4


def _weight_bytes(capture: Capture) -> int:
    """Of one trained weight."""
    return 4 if observed.observe(capture.process).weight_precision == "fp32" else 2


def _caches(workload: Workload, settings: Settings) -> dict[str, str] | None:
    names = [name for name in ("cache_latents", "cache_embeddings") if name in settings]
    return {name: "yes" for name in names if settings[name] == "no"} if names else None


def _is_packed(capture: Capture, name: str) -> bool:
    request = capture.trace.request
    return name in request.levers if request.workload else _is_noted_on(capture, name)


def _qlora_factors(capture: Capture) -> dict[str, float]:
    if _trains_most_weights(capture):
        return _ADAPTERS | {"parameters": _NF4_BYTES / _weight_bytes(capture)}
    return {"parameters": 1 - frozen.packing_share(capture.process, capture.timeline)}


_ADAMS = ("adam", "adamw", "adamw-fused")
_ADAPTERS = {"gradients": 0.01, "optimizer_state": 0.01, "update": 0.01}
_NF4_BYTES = 0.8  # for each weight, with the embeddings and the head, which stay in 16 bits or more

# In the order in which they are listed and applied.
_TABLE = (
    Lever(
        name="accumulation",  # it takes a number, so `Job` splits the batch and `FixSearch` chooses the split
        aliases=("gradient-accumulation", "accum"),
        effect="rounding",
        in_workload=lambda workload, settings: None,
        shows_in=_accumulates,
        why_no_effect="the script's optimizer still stepped after each pass",
        costs_time=True,
        disturbs_batch_norm=True,  # smaller passes have other statistics
    ),
    Lever(
        name="expandable-segments",
        aliases=("expandable",),
        effect="none",
        in_workload=lambda workload, settings: {},
        on_windows=False,
        shows_in=lambda capture, name: any(settings.expandable for settings in capture.timeline.settings),
        needs_survey=False,
    ),
    Lever(
        name="set-to-none",
        effect="none",
        in_workload=lambda workload, settings: {},
        shows_in=_is_not_left_off,
        shrinks="gradients",
    ),
    Lever(
        name="bf16",
        aliases=("bfloat16",),
        effect="rounding",
        in_workload=Switch("precision", {"fp32": "bf16", "fp16": "bf16", "fp16-true": "bf16-true"}),
        rivals=("fp16",),
        min_capability=(8, 0),
        shows_in=_is_the_precision,
        why_no_effect="the matrix products did not run in bf16",
        needs_survey=False,
        lowers_precision=True,
    ),
    Lever(
        name="fp16",
        aliases=("float16",),
        effect="rounding",
        in_workload=Switch("precision", {"fp32": "fp16", "bf16": "fp16", "bf16-true": "fp16-true"}),
        min_capability=(7, 0),
        shows_in=_is_the_precision,
        why_no_effect="the matrix products did not run in fp16",
        needs_survey=False,
        lowers_precision=True,
    ),
    Lever(
        name="sdpa",
        aliases=("attention", "efficient-attention", "memory-efficient-attention", "flash-attention"),
        effect="rounding",
        in_workload=Switch("attention", {"eager": "sdpa"}),
        shows_in=_fuses_attention,
        why_no_effect="the model has no attention that transformers, diffusers or torch can switch",
        suggestion=Suggestion(
            change="torch.nn.functional.scaled_dot_product_attention(q, k, v) in place of softmax(q @ k.mT) @ v",
            applies=lambda capture: "math" in (observed.observe(capture.process).attention or ""),
        ),
    ),
    Lever(
        name="checkpointing",
        aliases=("gradient-checkpointing", "activation-checkpointing", "checkpoint"),
        effect="none",
        in_workload=Switch("checkpointing", {"no": "yes"}),
        turned_off=Switch("checkpointing", {"yes": "no"}),
        shows_in=_is_noted_on,
        why_no_effect="the model has neither a switch for it nor repeated blocks",
        costs_time=True,
        disturbs_batch_norm=True,  # a recomputed pass updates the running statistics twice
    ),
    Lever(
        name="fused-optimizer",
        aliases=("fused", "fused-adam", "fused-adamw"),
        effect="rounding",
        in_workload=Switch("optimizer", dict.fromkeys(("adam", "adamw"), "adamw-fused")),
        rivals=("8bit-optimizer", "offload"),
        shows_in=lambda capture, name: any(each.variant == "fused" for each in capture.process.all(records.Optimizer)),
        why_no_effect="the optimizer is not torch's Adam or AdamW",
        shrinks="optimizer_state",
    ),
    Lever(
        name="8bit-optimizer",
        aliases=("8bit", "8bit-adam", "8bit-adamw", "adam-8bit", "adamw-8bit"),
        effect="rounding",
        in_workload=Switch("optimizer", dict.fromkeys(_ADAMS, "adamw-8bit") | {"adamw-paged": "adamw-8bit-paged"}),
        turned_off=Switch("optimizer", {"adamw-8bit": "adamw-fused"}),
        min_capability=(6, 0),
        shows_in=_is_noted_on,
        why_no_effect="it needs torch's Adam or AdamW, and bitsandbytes beside the script's torch",
        lowers_precision=True,
        shrinks="optimizer_state",
        suggestion=Suggestion(
            change="pip install bitsandbytes, and use bitsandbytes.optim.AdamW8bit",
            applies=_lacks_bitsandbytes,
            factors=lambda capture: {"optimizer_state": 1 / _weight_bytes(capture), "update": 0},
        ),
    ),
    Lever(
        name="caching",
        aliases=("cache-latents", "cached-latents", "cache-embeddings", "cached-embeddings"),
        effect="none",
        in_workload=_caches,
        runs_in_scripts=False,
        suggestion=Suggestion(
            change="compute the frozen encoders' outputs, such as latents or text embeddings, before training, and "
            "take those models off the card; only if their inputs are the same in every epoch",
            applies=lambda capture: True,
            factors=lambda capture: {"parameters": 1 - frozen.encoder_share(capture.process, capture.timeline)},
        ),
    ),
    Lever(
        name="offload",
        effect="rounding",
        in_workload=Switch("optimizer", dict.fromkeys(_ADAMS, "adamw-paged") | {"adamw-8bit": "adamw-8bit-paged"}),
        min_capability=(6, 0),
        on_windows=False,
        is_last_resort=True,
        runs_in_scripts=False,
        costs_time=True,
        shrinks="optimizer_state",
        suggestion=Suggestion(
            change='bitsandbytes.optim.PagedAdamW(...), or optim="paged_adamw_32bit" in TrainingArguments',
            applies=_uses_adam,
            factors=lambda capture: {"optimizer_state": 0, "update": 0},
        ),
    ),
    Lever(
        name="lora",
        effect="different_model",
        in_workload=Switch("method", {"full": "lora"}),
        rivals=("qlora",),
        is_last_resort=True,
        runs_in_scripts=False,
        suggestion=Suggestion(
            change="load the model in 16 bits; "
            'peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))',
            applies=_trains_most_weights,
            factors=lambda capture: _ADAPTERS | {"parameters": 2 / _weight_bytes(capture)},
        ),
    ),
    Lever(
        name="qlora",
        aliases=("4bit", "nf4"),
        effect="different_model",
        in_workload=Switch("method", {"full": "qlora", "lora": "qlora"}),
        min_capability=(6, 0),
        shows_in=_is_packed,
        why_no_effect="it needs PEFT's adapters on a model from transformers' from_pretrained, not yet quantized",
        is_last_resort=True,
        suggestion=Suggestion(
            change='load the model with BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"), '
            "and train only LoRA adapters",
            applies=lambda capture: True,
            factors=_qlora_factors,
        ),
    ),
    Lever(
        name="smaller-inputs",
        effect="different_task",
        in_workload=sizes.halved,
        is_last_resort=True,
        runs_in_scripts=False,
        suggestion=Suggestion(
            change="halve the tokens, pixels or voxels in a sample; --max NAME finds the largest size that fits",
            applies=lambda capture: True,
            factors=lambda capture: {"activations": 0.5, "inputs": 0.5},
        ),
    ),
    Lever(
        name="fsdp",  # it takes more cards, so `--fix` comes to it only when no other will do
        effect="rounding",
        in_workload=lambda workload, settings: None,
        rivals=("8bit-optimizer", "qlora"),  # bitsandbytes takes a sharded tensor for a whole one
        on_windows=False,  # which has no NCCL
        min_gpu_count=2,
        shows_in=lambda capture, name: capture.layout.strategy in ("fsdp", "fsdp2"),
        why_no_effect="it needs a plain loop with one of torch's optimizers, or Hugging Face's Trainer",
        disturbs_batch_norm=True,  # each card has statistics of its own
    ),
)
LEVERS = {lever.name: lever for lever in _TABLE}
