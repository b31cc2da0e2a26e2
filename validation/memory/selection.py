"""Which rows are rebuilt. None of this looks at a measured value."""

import random
from collections.abc import Sequence

from validation.memory.rows import Row
from validation.memory.sources import SOURCES

# How many runs to rebuild where they are slow. Runs with an `exact` row are always rebuilt, and do not count.
_SAMPLED_RUNS = {
    "canifinetune": 2,
    "dreambooth_t4": 2,
    "hf_sdpa_albert": 4,
    "hf_sdpa_albert_pr": 4,
    "hf_sdpa_bert_pr": 2,
    "maisi": 3,
    "peft_flux2": 1,
    "vmamba_log": 3,
}

_NOT_REBUILT = {
    "hf_sdpa_vision": "The script was not published with the figures.",
    "peft_llama": "It trains on real text of unknown lengths, and its peak includes generation.",
    "torchtune": "It has its own model code and recipes, which have not been rebuilt.",
}


def exclusion(row: Row) -> str | None:
    """Why the row is never rebuilt here, if it is not."""
    source = row.source
    if row.is_of_whole_device:
        return "`validation.memory.device` scores them."
    if source == "peft_flux2" and row.setup.option("method") not in ("full", "LORA"):
        return "Of PEFT's methods, only full training, LoRA and DoRA have been rebuilt."
    return None if source in SOURCES else _NOT_REBUILT.get(source, "No loop has been written for this source.")


def left_out(rows: Sequence[Row], sampled: bool) -> dict[Row, str]:
    """Each row that is not rebuilt, with the reason."""
    reasons = {row: reason for row in rows if (reason := exclusion(row))}
    exact = {(row.source, row.setup) for row in rows if row.grade == "exact"}
    for source, count in _SAMPLED_RUNS.items() if sampled else ():
        optional = [
            row for row in rows if row.source == source and row not in reasons and (source, row.setup) not in exact
        ]
        setups = list(dict.fromkeys(row.setup for row in optional))
        random.Random(source).shuffle(setups)
        why = f"Not in the seeded sample of {count} of these {len(setups)} runs. `--all` rebuilds them."
        reasons |= {row: why for row in optional if row.setup not in setups[:count]}
    return reasons
