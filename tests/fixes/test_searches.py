"""The other questions, on real runs, as the terminal shows them."""

import pytest

from traincast.commands.fit import fit
from traincast.commands.plan import plan
from traincast.errors import InputError
from traincast.report.formats import terminal
from traincast.units import GIB


def shown(result):
    return terminal.write(result, width=400).partition("\nCaveats\n")[0]


@pytest.mark.slow
def test_when_nothing_fits_it_names_a_card_and_estimates_the_rest(job):
    result = fit(**job("plain.py"), gpu="3050-6gb", fix=True, in_use_bytes=round(4.4 * GIB))
    assert not result.fixes and "Nothing that was run on one card makes it fit" in shown(result)
    as_it_is, smallest = result.smallest_cards
    assert not as_it_is.levers and smallest.levers and as_it_is.memory_gb > smallest.memory_gb
    advice = {each.lever: each for each in result.advice}
    assert advice.keys() >= {"fsdp", "lora", "qlora"}
    assert all(each.basis == ("simulated" if each.lever == "fsdp" else "extrapolated") for each in result.advice)
    assert advice["qlora"].needed_bytes < advice["lora"].needed_bytes < smallest.needed_bytes
    assert advice["fsdp"].gpu_count > 1 and advice["fsdp"].needed_bytes <= result.capacity_bytes
    run = advice["fsdp"].confirmed
    assert (
        run.batch * run.accumulation * advice["fsdp"].gpu_count == result.batch and "8bit-optimizer" not in run.levers
    )


@pytest.mark.slow
def test_each_lever_is_placed_in_a_typical_loop(job):
    levers = ["amp,sdpa,checkpointing", "set-to-none", "accumulation=2", "fused"]
    result = fit(**job("typical.py", batch=32, levers=levers), gpu="3060")
    changes = {change.lever: "\n".join(change.lines) for change in result.what_if.changes}
    assert changes["bf16"].startswith('torch.autocast("cuda", dtype=torch.bfloat16)  # at ')
    assert changes["bf16"].endswith("typical.py:37, in place of torch.autocast('cuda', enabled=AMP)")
    assert "need_weights=False" in changes["sdpa"] and "typical.py:15" in changes["sdpa"]
    assert "for block in [*net.blocks]" in changes["checkpointing"]
    assert "typical.py:36" in changes["set-to-none"] and "typical.py:32" in changes["fused-optimizer"]
    assert "scaler.step(optimizer)" in changes["accumulation"] and "optimizer.step()" not in changes["accumulation"]
    assert (result.observed.precision, result.observed.attention) == ("bf16", "flash")
    assert result.what_if.effect == "batch_norm"


@pytest.mark.slow
def test_accelerate_is_given_its_own_switches(job):
    promised = fit(**job("accelerated.py", batch=32, levers=["fp16", "accumulation=2"]), gpu="2060")
    lines = [line.partition("  #")[0] for change in promised.what_if.changes for line in change.lines]
    assert lines == [
        "batch_size=16",
        "gradient_accumulation_steps=2",
        "with accelerator.accumulate(model):",
        "mixed_precision='fp16'",
    ]
    assert "accelerated.py:15" in promised.top_lines[0].name
    changed = fit(**job("accelerated.py", "fp16", "2"), gpu="2060")
    assert changed.peak_allocated_bytes == pytest.approx(promised.peak_allocated_bytes, rel=0.02)


@pytest.mark.slow
def test_the_largest_value_fits_and_the_next_does_not(job):
    sized = job("plain.py", "--length", "{length}")
    largest = fit(**sized, gpu="3050-6gb", maximize="length=512..8192:512").largest
    assert (largest.value, largest.next_value, largest.limited_by) == (512, 1024, "memory")

    result = fit(**sized, gpu=["3050-6gb", "3060"], vary={"length": "512,1024,[red]x"})
    assert [cell.verdict for cell in result.varied] == ["fits", "does_not_fit", "unknown", "fits", "fits", "unknown"]
    assert "invalid int value" in result.varied[2].error and "[red]x" in shown(result)

    rows = plan(**sized, gpu="3060", steps=100, vary={"length": [512, 1024]}).varied
    short, long = (row.options[0] for row in rows)
    assert [short.needed_bytes, long.needed_bytes] == [cell.needed_bytes for cell in result.varied[3:5]]
    assert long.total_seconds / short.total_seconds == pytest.approx(2, rel=0.1)


def test_plan_answers_for_the_changed_job(job):
    before, after = (plan(**job("plain.py", levers=each), gpu="3060", steps=100).options[0] for each in ([], ["bf16"]))
    assert after.needed_bytes < 0.8 * before.needed_bytes and after.step_seconds < before.step_seconds


@pytest.mark.parametrize("ask", [fit, lambda **job: plan(**job, steps=100)])
def test_a_lever_with_no_effect_is_an_error(job, ask):
    with pytest.raises(InputError, match="sdpa had no effect"):
        ask(**job("plain.py", levers=["sdpa"]), gpu="3060")


@pytest.mark.slow
def test_what_a_bigger_card_buys(job):
    result = fit(**job("plain.py"), gpu=["3060", "3050-6gb"])
    small, big = result.cards
    assert (small.verdict, big.verdict, result.gpu) == ("does_not_fit", "fits", big.gpu)
    assert small.levers_needed == big.levers_dropped == ("bf16",) and big.levers_needed == ()
    assert small.max_batch < 16 < big.max_batch
    assert big.timed_with == ("bf16",) and big.speedup > 1
    assert f"takes a batch of {big.max_batch} in one pass" in big.summary and "by accumulation" in big.summary
    assert big.summary in shown(result)
