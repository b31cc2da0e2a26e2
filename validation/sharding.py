"""Scores the projection of one card's run to FSDP against virtual runs of FSDP, and writes the table."""

import argparse
import dataclasses
from pathlib import Path

from msgspec.structs import replace

from loops.runner import DEFAULT_CACHE, Environment, Runner
from loops.setups import Setup, options_of
from traincast.verdict.capture import Capture, Target
from traincast.verdict.judge import judge
from validation.memory.tables import markdown, write

RANKS = (2, 8)
FIGURES = ("peak_allocated_bytes", "needed_bytes")


def _setup(model: str, batch: int, precision: str, **options: object) -> Setup:
    return Setup("validation.sharding_loop:train", model, batch, precision, seq_len=512, options=options_of(**options))


CASES = {
    "Llama at batch 1, fp32": _setup("llama", 1, "fp32"),
    "Llama at batch 8, autocast, checkpointing, accumulation": _setup(
        "llama", 8, "amp-bf16", checkpointing="yes", accumulation=2
    ),
    "Llama at batch 4, fp32, reentrant checkpointing": _setup("llama", 4, "fp32", checkpointing="reentrant"),
    "BERT at batch 8, autocast": _setup("bert", 8, "amp-bf16"),
    "BERT at batch 1, fp32, accumulation": _setup("bert", 1, "fp32", accumulation=2),
}


def errors_of(setups: list[Setup], counts: tuple[int, ...], cache: Path) -> list[dict[tuple[str, int], float]]:
    """For each setup, the projection's relative error by figure and number of ranks."""
    runner = Runner(cache, Environment(gpu_count=max(counts)))
    runner.capture(dataclasses.replace(setup, ranks=count) for setup in setups for count in (1, *counts))

    def figures(setup: Setup, ranks_run: int, count: int) -> list[int]:
        trace = runner.trace(dataclasses.replace(setup, ranks=ranks_run))
        trace = dataclasses.replace(trace, request=replace(trace.request, gpu_count=ranks_run))
        result = judge(Capture(trace), Target(trace.request.card, gpu_count=count), "fsdp")
        return [getattr(result, figure) for figure in FIGURES]

    return [
        {
            (figure, count): projected / run - 1
            for count in counts
            for figure, projected, run in zip(
                FIGURES, figures(setup, 1, count), figures(setup, count, count), strict=True
            )
        }
        for setup in setups
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.sharding", description=__doc__)
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where runs are kept, to be used again")
    found = errors_of(list(CASES.values()), RANKS, parser.parse_args().cache)
    lines = [
        [name, *(f"{errors[figure, count]:+.1%}" for figure in FIGURES for count in RANKS)]
        for name, errors in zip(CASES, found, strict=True)
    ]
    table = markdown(["six layers of", "allocated, 2 cards", "8 cards", "need, 2 cards", "8 cards"], lines)
    print(table)
    write({"sharding": table}, Path(__file__).with_name("scaling") / "README.md")


if __name__ == "__main__":
    main()
