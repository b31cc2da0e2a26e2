"""FSDP as a lever: the printed change, started by torchrun, takes the memory that was promised."""

import re
import sys
from pathlib import Path

import pytest

from traincast.commands.fit import fit
from traincast.report.formats import terminal

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
GPU = "3050-6gb"


def lines_of(fix):
    (change,) = (change for change in fix.changes if change.lever == "fsdp")
    return list(change.lines)


def pasted(source, fix, imports_mark, sharding_mark):
    lines = lines_of(fix)
    batch = re.fullmatch(r"(batch_size=\d+)  # in the DataLoader", lines[0])
    source = re.sub(r"batch_size=\d+", batch[1], source) if batch else source
    top, sharding = (next(n for n, line in enumerate(lines) if line.startswith(mark)) for mark in ("# at", "# once"))
    source = source.replace(imports_mark, "\n".join([imports_mark, *lines[top:sharding], ""]))
    return source.replace(sharding_mark, "\n".join(lines[sharding:]))


def assert_promise_is_kept(source, fix, folder):
    (count,) = re.findall(r"# start the script with torchrun --nproc-per-node (\d)", "\n".join(lines_of(fix)))
    (folder / "edited.py").write_text(source)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", count]
    edited = fit([*torchrun, folder / "edited.py"], gpu=f"{count}x{GPU}")
    assert (edited.strategy, edited.verdict, edited.batch) == ("fsdp2", fix.verdict, fix.batch)
    assert edited.peak_allocated_bytes == pytest.approx(fix.peak_allocated_bytes, rel=0.02)
    assert edited.needed_bytes == pytest.approx(fix.needed_bytes, rel=0.02)


def test_a_model_that_no_lever_fits_on_one_card_is_sharded_before_it_is_moved(job, tmp_path):
    answer = fit(**job("large.py"), gpu=GPU, fix=True)
    advice = answer.advice[0]
    fix = advice.confirmed
    assert not answer.fixes and (advice.lever, advice.basis, fix.levers) == ("fsdp", "simulated", ("fsdp",))
    assert (advice.gpu_count, fix.batch) == (4, 2) and fix.needed_bytes < answer.breakdown["parameters"]
    assert "On each of 4 such cards, confirmed by a virtual run" in terminal.write(answer, width=400)
    assert_promise_is_kept(pasted((HERE / "large.py").read_text(), fix, "# imports", "# sharding"), fix, tmp_path)


def test_where_the_script_cannot_be_sharded_the_advice_stays_an_estimate(job):
    answer = fit(**job("large.py", "copied"), gpu=GPU, fix=True)
    advice = answer.advice[0]
    assert (advice.lever, advice.basis, advice.confirmed) == ("fsdp", "extrapolated", None)
    assert any(each.id == "lever-failed" and "only an estimate" in each.message for each in answer.caveats)


def test_a_model_on_the_card_is_sharded_before_its_optimizer_is_made(job, tmp_path):
    fix = fit(**job("plain.py", batch=4, levers=["fsdp"]), gpu=f"2x{GPU}").what_if
    assert "for part in [*net, net]:" in lines_of(fix) and fix.saved_bytes > 0
    source = (HERE / "plain.py").read_text().replace("batch_size=16", "batch_size=4")
    assert_promise_is_kept(pasted(source, fix, "TensorDataset\n\n", "# after the model"), fix, tmp_path)


def test_trainer_is_given_its_own_switch(job, tmp_path):
    fix = fit(**job("trainer.py", batch=4, levers=["fsdp"]), gpu=f"2x{GPU}").what_if
    (switches,) = (line.removesuffix("  # in TrainingArguments") for line in lines_of(fix) if line[0] != "#")
    assert switches == "fsdp=True, per_device_train_batch_size=4"
    source = (HERE / "trainer.py").read_text().replace("# more settings", f"settings.update({switches})")
    assert_promise_is_kept(source, fix, tmp_path)
