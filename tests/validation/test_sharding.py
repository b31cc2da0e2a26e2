"""The projection to FSDP, with tied weights, gradients that accumulate, and both kinds of checkpointing."""

import pytest

from validation import sharding


@pytest.mark.slow
def test_the_projection_allocates_what_fsdp_does(tmp_path):
    names = [name for name in sharding.CASES if "accumulation" in name or "reentrant" in name]
    for errors in sharding.errors_of([sharding.CASES[name] for name in names], (4,), tmp_path):
        assert abs(errors["peak_allocated_bytes", 4]) < 0.02


@pytest.mark.slow
def test_a_tied_weights_gradient_fragments_the_card_as_under_fsdp(tmp_path):
    (errors,) = sharding.errors_of([sharding.CASES["BERT at batch 1, fp32, accumulation"]], (8,), tmp_path)
    assert abs(errors["needed_bytes", 8]) < 0.05
