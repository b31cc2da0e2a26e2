"""The projection to FSDP, with tied weights, gradients that accumulate, and autocast under checkpointing."""

import pytest

from validation import sharding


@pytest.mark.slow
def test_the_projection_allocates_what_fsdp_does(tmp_path):
    names = "BERT at batch 1, fp32, accumulation", "Llama at batch 8, autocast, checkpointing, accumulation"
    for errors in sharding.errors_of([sharding.CASES[name] for name in names], (4,), tmp_path):
        assert abs(errors["peak_allocated_bytes", 4]) < 0.02
        assert abs(errors["needed_bytes", 4]) < 0.05
