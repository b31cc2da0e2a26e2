import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import traincast
from traincast.hardware.catalogue import all_cards, find_card
from traincast.timing.step import step_time

RTX_3090, RTX_3060, H100 = map(find_card, ("rtx-3090", "rtx-3060", "h100-sxm-80gb"))


def ids(time):
    return [caveat.id for caveat in time.caveats]


def test_a_large_product_runs_near_the_data_sheet(looped):
    time = step_time(looped(lambda s: s.matmul(8192)), RTX_3090)
    assert time.seconds == approx(2 * 8192**3 / 71e12, rel=0.12)
    assert (time.bound, time.basis, time.caveats) == ("compute", "simulated", ())


def test_a_large_sum_runs_near_the_bandwidth(looped):
    time = step_time(looped(lambda s: s.add(1 << 28)), RTX_3090)
    assert 0.8 < 12 * (1 << 28) / time.seconds / 936e9 < 0.95
    assert time.bound == "bandwidth"


def test_a_faster_card_does_nothing_for_small_operators(looped):
    process = looped(lambda s: s.add(64, times=1000))
    slow, fast = step_time(process, RTX_3060), step_time(process, H100)
    assert slow.seconds == fast.seconds == fast.host_seconds
    assert 0.005 < fast.seconds < 0.03
    assert fast.bound == "host"
    assert "time-host-bound" in ids(fast)


def test_the_tf32_switch_counts_only_on_cards_that_have_it(looped):
    plain = looped(lambda s: s.matmul(8192, "float32"))
    allowed = looped(lambda s: s.record("backends", True, True, False).matmul(8192, "float32"))
    assert step_time(plain, H100).seconds > 4 * step_time(allowed, H100).seconds
    t4 = find_card("t4")
    assert step_time(plain, t4).seconds == step_time(allowed, t4).seconds


def test_a_wait_stops_the_host_from_running_ahead(looped):
    def step(script, waits):
        script.matmul(8192)
        if waits:
            script.wait()
        script.add(64, times=1000)

    free, held = (step_time(looped(lambda s, waits=waits: step(s, waits)), RTX_3090) for waits in (False, True))
    assert free.seconds == approx(max(free.gpu_seconds, free.host_seconds))
    product = step_time(looped(lambda s: s.matmul(8192)), RTX_3090)
    assert held.seconds == approx(product.seconds + held.host_seconds, rel=0.1)


def test_accumulation_adds_up_and_backward_is_the_last_pass(looped):
    def passes(count):
        def step(script):
            for _ in range(count):
                script.matmul(4096).matmul(4096, times=2, backward=True).record("backward", 0)

        return step_time(looped(step), RTX_3090)

    assert passes(4).seconds == approx(4 * passes(1).seconds)
    assert passes(4).backward_seconds == approx(passes(1).seconds * 2 / 3)


def test_the_first_step_and_the_steered_ones_are_left_out(script, looped):
    run = script().matmul(16384).update().matmul(4096).update().record("stage", "largest_batch").matmul(8192).update()
    assert step_time(run.process(), H100) == step_time(looped(lambda s: s.matmul(4096)), H100)


def test_a_step_that_evaluates_is_left_out(script, looped):
    run = script().update().matmul(4096).update().record("evaluation", 0).matmul(8192).update()
    assert step_time(run.process(), H100) == step_time(looped(lambda s: s.matmul(4096)), H100)


def test_a_step_of_a_gan_holds_both_optimizers(looped):
    gan = looped(lambda s: s.matmul(4096).update(1).matmul(4096).update(1).matmul(4096))
    assert step_time(gan, H100).seconds == approx(step_time(looped(lambda s: s.matmul(4096, times=3)), H100).seconds)


def test_a_replayed_graph_costs_the_gpu_but_not_the_host(script):
    run = script().update().add(64, times=100).update().add(64, times=100).add(64, times=100, replayed=True).update()
    for _ in range(2):
        run.add(64, times=100, replayed=True).update()
    time = step_time(run.process(), H100)
    assert time.host_seconds == 0
    assert 100e-6 < time.seconds < 600e-6


def test_an_unknown_operator_is_named_and_widens_the_range(script, looped):
    vector = script.tensor(1 << 28)
    time = step_time(looped(lambda s: s.op("mamba::scan", [vector], [vector])), RTX_3090)
    assert time.seconds == approx(2**30 / 936e9, rel=0.25)
    assert (time.basis, ids(time)) == ("extrapolated", ["time-unknown-operator"])
    assert "mamba::scan" in time.caveats[0].message
    assert time.seconds_high > 3 * time.seconds


@pytest.mark.parametrize(
    "name", ["aten::mm", "aten::convolution", "aten::_flash_attention_forward", "aten::_cudnn_rnn"]
)
def test_arguments_of_another_release_fall_back_to_bytes(script, looped, name):
    time = step_time(looped(lambda s: s.op(name, [script.tensor(1 << 20)], [script.tensor(0)])), RTX_3090)
    assert "time-unknown-operator" in ids(time)


def test_bf16_without_the_hardware_is_slow_and_a_guess_for_convolutions(script, looped):
    half, brain = (
        step_time(looped(lambda s, d=d: s.matmul(8192, d)), find_card("t4")) for d in ("float16", "bfloat16")
    )
    assert brain.seconds > 8 * half.seconds
    assert (brain.basis, ids(brain)) == ("simulated", [])
    pictures, weight = (script.tensor(*shape, dtype="bfloat16") for shape in [(64, 256, 32, 32), (256, 256, 3, 3)])
    args = [pictures, weight, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1]
    convolution = step_time(looped(lambda s: s.op("aten::convolution", args, [pictures])), find_card("t4"))
    assert (convolution.basis, ids(convolution)) == ("extrapolated", ["time-unmeasured"])


@pytest.mark.parametrize(
    ("groups", "side", "channels_last", "warned"),
    [(4, 3, True, True), (4, 3, False, False), (1, 3, True, False), (256, 7, True, False), (256, 9, True, True)],
)
def test_convolutions_that_cudnn_may_run_slowly_are_named(script, looped, groups, side, channels_last, warned):
    pictures = script.tensor(64, 256, 32, 32) | ({"strides": [1 << 18, 1, 1 << 13, 256]} if channels_last else {})
    weight = script.tensor(256, 256 // groups, side, side)
    args = [pictures, weight, None, [1, 1], [side // 2] * 2, [1, 1], False, [0, 0], groups]
    time = step_time(looped(lambda s: s.op("aten::convolution", args, [pictures])), RTX_3090)
    assert ids(time) == ["time-erratic-kernel"] * warned
    assert (time.seconds_high > 3 * time.seconds) == warned


def test_a_depthwise_convolution_with_channels_last_is_named_in_fp32(script, looped):
    pictures = script.tensor(64, 256, 32, 32) | {"strides": [1 << 18, 1, 1 << 13, 256], "dtype": "float32"}
    args = [
        pictures,
        script.tensor(256, 1, 7, 7) | {"dtype": "float32"},
        None,
        [1, 1],
        [3, 3],
        [1, 1],
        False,
        [0, 0],
        256,
    ]
    time = step_time(looped(lambda s: s.op("aten::convolution", args, [pictures])), RTX_3090)
    assert ids(time) == ["time-erratic-kernel"]


@pytest.mark.parametrize(
    ("length", "dtype", "basis"),
    [(256, "float32", "simulated"), (4096, "float32", "extrapolated"), (4096, "float16", "simulated")],
)
def test_efficient_attention_is_a_guess_beyond_the_lengths_fitted(script, looped, length, dtype, basis):
    heads = script.tensor(8, 8, length, 64, dtype=dtype)
    process = looped(lambda s: s.op("aten::_scaled_dot_product_efficient_attention", [heads] * 3, [heads]))
    assert step_time(process, RTX_3090).basis == basis


def test_a_run_with_no_second_step_says_so(script):
    for run in (script(), script().matmul(4096), script().matmul(4096).update()):
        assert ids(step_time(run.process(), H100))[0] == "time-no-steady-step"


def test_varying_shapes_are_averaged_and_reported(script, looped):
    run = script().update()
    for side in (4096, 8192):
        run.record("model_call", "Net", [["float16", [side]]], True, False).matmul(side).update()
    time = step_time(run.process(), H100)
    each = [step_time(looped(lambda s, side=side: s.matmul(side)), H100).seconds for side in (4096, 8192)]
    assert time.seconds == approx(sum(each) / 2)
    assert ids(time) == ["time-shapes-vary"]


@given(
    operators=st.lists(st.tuples(st.sampled_from(["matmul", "add", "wait"]), st.integers(0, 9000)), min_size=1),
    card=st.sampled_from(all_cards()),
)
def test_the_step_lies_between_the_slower_side_and_both_together(looped, operators, card):
    def step(script):
        for name, size in operators:
            script.wait() if name == "wait" else getattr(script, name)(size)

    time = step_time(looped(step), card)
    assert max(time.gpu_seconds, time.host_seconds) * 0.999 <= time.seconds
    assert time.seconds <= (time.gpu_seconds + time.host_seconds) * 1.001
    assert 0 < time.seconds_low < time.seconds < time.seconds_high


def test_it_needs_neither_torch_nor_numpy():
    check = "import sys, traincast.timing.step; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_diffusion_unet_is_warned_of_and_a_transformer_is_not():
    for workload, is_warned in (("dreambooth", True), ("bert", False), ("vision", False)):
        answer = traincast.plan(gpu="3090", workload=workload, steps=10, shipped=True)
        assert ("time-diffusion" in ids(answer)) == is_warned
