"""Each launcher and strategy, on virtual cards. The model has 512 MiB of weights, and AdamW keeps twice that."""

import json
from pathlib import Path

import pytest

from traincast import fit
from traincast.errors import InputError, UnsupportedError
from traincast.hardware.cluster import Cluster, find_cards
from traincast.timing.parallel import parallel_step_time, replicated_step_time, sharded_step_time
from traincast.trace import files, records
from traincast.trace.bundle import load_all
from traincast.units import MIB
from traincast.verdict.capture import Capture, Target
from traincast.verdict.judge import judge

WEIGHTS_BYTES = 512 * MIB
HERE = Path(__file__).parent


@pytest.fixture
def fitted(words, tmp_path):
    def fitted(line, gpus, **options):
        return fit(words(line), gpu=gpus, timeout_seconds=800, **options)

    return fitted


def judged_by_count(path):
    traces = {trace.request.gpu_count: trace for trace in load_all(path)}
    return {n: judge(Capture(trace), Target(trace.request.card, gpu_count=n)) for n, trace in traces.items()}


def test_memory_does_not_fall_under_ddp(ddp):
    by_count = judged_by_count(ddp[1])
    assert by_count[2].strategy == by_count[64].strategy == "ddp"
    assert by_count[1].peak_allocated_bytes == by_count[2].peak_allocated_bytes == by_count[64].peak_allocated_bytes
    assert "not one of" in next(each.message for each in by_count[2].caveats if each.id == "memory-does-not-add-up")


def test_ddp_runs_on_a_single_card_too(ddp):
    assert judged_by_count(ddp[1])[1].verdict == "fits"


def test_sixty_four_ranks_are_the_work_of_two(ddp):
    traces = {trace.request.gpu_count: trace for trace in load_all(ddp[1])}
    assert len(traces[64].processes) == len(traces[2].processes) and len(traces[64].gpu_processes) == 1
    (process,) = traces[64].gpu_processes
    assert process.last(records.Ranks) == records.Ranks(64, 8)
    sent_bytes = sum(each.size_bytes for each in process.all(records.Collective) if each.kind == "all_reduce")
    assert sent_bytes == pytest.approx(WEIGHTS_BYTES * len(process.all(records.Backward)), rel=0.01)


@pytest.mark.slow
def test_memory_falls_under_fsdp_as_the_projection_says(captured, single, ask):
    result, _ = captured("RANKED fsdp --rows 512 --samples 160", "2x3090", "8x3090")
    real = {option.gpu_count: option for option in result.options}
    assert real[2].strategy == real[8].strategy == "fsdp"
    # The weights and the optimizer's state go from a half to an eighth.
    assert real[2].needed_bytes - real[8].needed_bytes > 0.9 * 3 * WEIGHTS_BYTES * (1 / 2 - 1 / 8)
    for count, option in ask(single, "2x3090", "8x3090")[1].items():
        (projected,) = option.alternatives
        assert (projected.strategy, projected.basis) == ("fsdp", "extrapolated")
        assert projected.needed_bytes == pytest.approx(real[count].needed_bytes, rel=0.05)
        assert projected.total_seconds == pytest.approx(real[count].total_seconds, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "project"), [("adapters", sharded_step_time), ("masters", replicated_step_time)])
def test_a_projection_over_pcie_takes_as_long_as_the_run_on_two_ranks(fitted, tmp_path, kind, project):
    processes = []
    for ranks, gpus in (("", "3090"), ("env RANK=0 WORLD_SIZE=2", "2x3090")):
        fitted(f"{ranks} PYTHON {HERE / 'adapters.py'} {kind}", gpus, save=tmp_path / f"{gpus}.trace")
        processes.append(Capture(files.load(tmp_path / f"{gpus}.trace")).process)
    cluster = Cluster(*find_cards("2x3090"))
    projected, real = project(processes[0], cluster), parallel_step_time(processes[1], cluster)
    assert real.communication_seconds > 0.05 * real.time.seconds
    assert projected.time.seconds == pytest.approx(real.time.seconds, rel=0.05)


@pytest.mark.slow
def test_fsdp2(fitted, single, tmp_path):
    result = fitted("RANKED fsdp2 --rows 512 --samples 160", "8xa100-sxm-80gb", save=tmp_path / "run.trace")
    assert result.strategy == "fsdp2" and result.breakdown["optimizer_state"] == 2 * WEIGHTS_BYTES / 8
    cluster = Cluster(*find_cards("8xa100-sxm-80gb"))
    real = parallel_step_time(Capture(files.load(tmp_path / "run.trace")).process, cluster)
    projected = sharded_step_time(Capture(files.load(single[1])).process, cluster)
    assert "time-unknown-operator" not in [caveat.id for caveat in real.time.caveats]
    assert real.link == "nvlink" and real.time.seconds == pytest.approx(projected.time.seconds, rel=0.1)


@pytest.mark.slow
def test_torchs_zero_in_processes_that_the_script_starts_itself(fitted):
    result = fitted("PYTHON TRAIN zero1 --start by-hand --samples 160", "4xa5000")
    assert result.strategy == "zero1" and result.breakdown["optimizer_state"] == 2 * WEIGHTS_BYTES / 4


@pytest.mark.slow
def test_data_parallel_loads_the_first_card_and_splits_one_batch(captured):
    result, path = captured("PYTHON TRAIN data_parallel --samples 160", "2x3090")
    (option,) = result.options
    assert (option.strategy, option.batch, option.steps) == ("data_parallel", 8, 200)
    first, second = judged_by_count(path)[2].needed_bytes_by_gpu
    assert first - second > 2 * WEIGHTS_BYTES


@pytest.mark.slow
def test_accelerate_deals_out_the_batches(fitted):
    result = fitted(f"PYTHON -m accelerate.commands.launch --multi_gpu {HERE / 'libraries.py'} accelerate", "4xa5000")
    assert result.strategy == "ddp"
    assert (result.sharing.rank_batch, result.sharing.steps_per_epoch, result.sharing.repeated_samples) == (8, 4, 28)


@pytest.mark.slow
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed(fitted, interpreter, stage):
    line = f"{interpreter('deepspeed')} -m deepspeed.launcher.runner {HERE / 'libraries.py'} deepspeed {stage}"
    result = fitted(line, "4xa5000")
    assert (result.strategy, result.accumulation) == (f"zero{stage}", 1)
    assert result.breakdown["optimizer_state"] == pytest.approx(2 * WEIGHTS_BYTES / 4, rel=0.01)


def test_run_gives_every_rank_the_same_values(traincast, words):
    code = (
        "import json, torch, torch.distributed as d; d.init_process_group('nccl'); t = torch.tensor([3]).cuda();"
        "d.all_reduce(t); o = [0] * 256; d.all_gather_object(o, 'x'); d.barrier();"
        "print(json.dumps([torch.cuda.device_count(), t.item(), o]))"
    )
    done = traincast("run", "--gpu", "256xa5000", "--", *words("env RANK=0 WORLD_SIZE=256 PYTHON"), "-c", code)
    assert json.loads(done.out) == [8, 3 * 256, ["x"] * 256], done.err


def test_a_trace_says_nothing_of_another_count(ddp, ask):
    with pytest.raises(InputError, match="set-up of 64, not 4"):
        fit(gpu="4x3090", trace=ddp[1])
    result, by_count = ask(ddp, "2x3090", "4x3090")
    assert (by_count[4].verdict, by_count[4].total_seconds, result.fastest.gpu_count) == ("unknown", None, 2)


def test_what_cannot_be_simulated_is_refused_by_name(fitted):
    with pytest.raises(UnsupportedError, match=r"Mixed cards \(RTX 3090 and RTX 4090\)"):
        fitted("PYTHON TRAIN ddp", "3090+4090")
    with pytest.raises(UnsupportedError, match="other machines"):
        fitted("/nowhere/srun PYTHON TRAIN ddp", "2x3090")


@pytest.mark.parametrize("text", ["4xa5000", "4 × RTX A5000", "a5000x4", "A5000:4", "2xa5000 + 2xa5000"])
def test_ways_to_name_a_set_up(text):
    card, count = find_cards(text)
    assert (card.id, count) == ("rtx-a5000", 4)
