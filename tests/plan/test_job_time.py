"""The job's time beyond its steps: evaluation, checkpoints, loading and start-up, each at the script's own pace."""

import sys

import pytest

import traincast
from traincast.commands.plan.job_time import COMPILE_SECONDS, DISK_BYTES_PER_SECOND
from traincast.trace import records
from traincast.trace.bundle import load_all
from traincast.units import format_seconds

WIDTH, BATCH, BATCHES, EVALUATED_BATCHES, EPOCHS = 4096, 2048, 50, 30, 40
HEAD = f"""
import time, torch
from torch.utils.data import DataLoader

class Rows:
    def __init__(self, count, seconds=0):
        self.count, self.seconds = count, seconds
    def __len__(self):
        return self.count
    def __getitem__(self, index):
        time.sleep(self.seconds)
        return index

def loss_of(rows):
    return model(torch.empty({BATCH}, {WIDTH}, device="cuda")).sum()

def train(rows):
    model.train()
    loss_of(rows).backward()
    optimizer.step()
    optimizer.zero_grad()

@torch.no_grad()
def evaluate():
    model.eval()
    for rows in DataLoader(Rows({EVALUATED_BATCHES})):
        loss_of(rows)

with torch.device("cuda"):
    model = torch.nn.Sequential(*(torch.nn.Linear({WIDTH}, {WIDTH}, bias=False) for _ in range(4)))
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
"""


def planned(tmp_path, loop, **options):
    (tmp_path / "train.py").write_text(HEAD + loop)
    command, saved = [sys.executable, str(tmp_path / "train.py")], tmp_path / "run.trace"
    result = traincast.plan(command, gpu="3090", save=saved, **options)
    (option,) = result.options
    (process,) = load_all(saved)[0].gpu_processes
    assert len(process.all(records.StartUp)) == 1
    periods = process.all(records.Period)
    return result, {part.name: part for part in option.other_times}, {each.work: each for each in periods}


def test_evaluations_and_checkpoints_are_counted_at_the_scripts_pace(tmp_path, cli):
    loop = f"""
step, save_every = 0, 500
for epoch in range({EPOCHS}):
    for rows in DataLoader(Rows({BATCHES})):
        train(rows)
        step += 1
        if step % save_every == 0:
            torch.save(model.state_dict(), "last.pt")
    if (epoch + 1) % 2:
        continue
    evaluate()
"""
    result, parts, _ = planned(tmp_path, loop)
    (option,) = result.options
    # A forward pass has 4 products, and a step 11, as the input needs no gradient.
    forward_seconds = option.step_seconds * 4 / 11
    assert parts["evaluation"].seconds == pytest.approx(EPOCHS / 2 * EVALUATED_BATCHES * forward_seconds, rel=0.1)
    weights_and_momentum_bytes = 2 * 4 * WIDTH * WIDTH * 4
    assert parts["checkpoints"].seconds == pytest.approx(4 * weights_and_momentum_bytes / DISK_BYTES_PER_SECOND)
    assert option.total_seconds == pytest.approx(EPOCHS * BATCHES * option.step_seconds)
    assert option.job_seconds == pytest.approx(option.total_seconds + sum(part.seconds for part in parts.values()))
    assert option.job_cost_usd == pytest.approx(option.job_seconds / 3600 * option.usd_per_hour)

    between_seconds = (option.total_seconds + option.job_seconds) / 2
    late = traincast.plan(gpu="3090", trace=tmp_path / "run.trace", deadline_seconds=between_seconds)
    assert [each.excluded_by for each in late.excluded] == ["deadline"]
    printed = " ".join(cli("plan", "--gpu", "3090", "--trace", "run.trace").out.split())
    assert f" {format_seconds(option.job_seconds)} {option.usd_per_hour:.2f} " in printed  # the table's total
    assert "simulated, every 2 epochs (" in printed and "512 MiB at 500 MB/s, every 500 steps (" in printed


def test_a_pace_that_the_script_does_not_show_is_named_and_a_slow_loader_is_counted(tmp_path):
    loop = f"""
for epoch in range({EPOCHS}):
    for rows in DataLoader(Rows({BATCHES}, seconds=0.02)):
        train(rows)
    if epoch in (0, 7, 31):
        evaluate()
"""
    result, parts, periods = planned(tmp_path, loop)
    assert periods["evaluation"].every is None and parts.keys() - {"start_up"} == {"loading"}
    assert parts["loading"].seconds == pytest.approx(EPOCHS * BATCHES * result.input_pipeline.batch_seconds)
    (message,) = (caveat.message for caveat in result.caveats if caveat.id == "training-steps-only")
    assert "any evaluation or checkpoints" in message


def test_each_triton_kernel_is_compiled_once(tmp_path):
    (tmp_path / "kernels.py").write_text(
        "import triton, triton.language as tl\n"
        "@triton.jit\ndef clear(pointer):\n    tl.store(pointer, 0)\n"
        "@triton.jit\ndef fill(pointer):\n    tl.store(pointer, 1)\n"
    )
    loop = """
from kernels import clear, fill
for step in range(100):
    train(None)
    for kernel, size in ((clear, 8), (clear, 16), (fill, 8)):
        kernel[(1,)](torch.empty(size, device="cuda"))
"""
    _, parts, _ = planned(tmp_path, loop)
    assert parts["compiling"].seconds == 2 * COMPILE_SECONDS
