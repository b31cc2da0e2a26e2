"""The rules against what torch really dispatches. The arithmetic expected here is worked out from each layer's size."""

import collections
import sys
import threading
from pathlib import Path

import pytest
from pytest import approx

from traincast.hardware.catalogue import find_card
from traincast.launch import virtual
from traincast.timing.calibration import HOST_BLOCK
from traincast.timing.operators import cost_of
from traincast.trace import records
from traincast.trace.request import Request

BACKENDS = records.Backends(matmul_tf32=False, cudnn_tf32=True, cudnn_benchmark=False)
ATTENTION_FLOPS = 3.5 * 4 * 2 * 8 * 4096**2 * 64


@pytest.fixture(scope="module")
def trace():
    command = (sys.executable, str(Path(__file__).with_name("operator_zoo.py")))
    trace = virtual.capture(Request(command=command, card=find_card("h100-sxm-80gb")), threading.Event())
    assert "MEASURED" in trace.output_tail, trace.output_tail
    return trace


@pytest.fixture(scope="module")
def costs(trace):
    (process,) = trace.gpu_processes
    groups = [[]]
    for op in process.all(records.Op):
        call = process.calls[op.call]
        if call.name == "cuda::synchronize":
            groups.append([])
        else:
            groups[-1].append(cost_of(call, op.kernel_launches, BACKENDS))
    names = trace.output_tail.partition("CASES")[2].splitlines()[0].split()
    return dict(zip(names, groups[1:], strict=False))


def kernels(costs):
    return [kernel for cost in costs for kernel in cost.kernels]


@pytest.mark.parametrize(
    ("case", "flops"),
    [
        ("linear", 6 * 2048 * 1024 * 4096),
        ("conv", 6 * 8 * 32 * 32 * 64 * 128 * 9),
        ("conv1d", 6 * 8 * 1024 * 64 * 128 * 5),
        ("conv3d", 6 * 2 * 16**3 * 64 * 128 * 27),
        ("transposed", 6 * 8 * 32 * 32 * 128 * 64 * 4),
        ("lstm", 6 * 64 * 100 * 4 * 512 * (256 + 512)),
        ("autocast_lstm", 6 * 64 * 100 * 4 * 512 * (256 + 512)),
        ("flash", ATTENTION_FLOPS),
        ("flash_causal", ATTENTION_FLOPS / 2),
        ("efficient_causal", ATTENTION_FLOPS / 2),
        ("cudnn_causal", ATTENTION_FLOPS / 2),
    ],
)
def test_arithmetic_of_both_passes(costs, case, flops):
    assert sum(kernel.flops for kernel in kernels(costs[case])) == approx(flops, rel=0.04)


def test_every_operator_has_a_rule(costs):
    assert len(costs) == 29
    assert [kernel.unknown for case in costs.values() for kernel in kernels(case) if kernel.unknown] == []


def test_kinds(costs):
    kinds = {case: collections.Counter(kernel.kind for kernel in kernels(each)) for case, each in costs.items()}
    assert (kinds["conv"]["layout"], kinds["channels_last"]["layout"]) == (3, 0)
    assert (kinds["linear"]["matmul"], kinds["unaligned"]["unaligned_matmul"]) == (3, 3)
    assert (kinds["depthwise"]["depthwise"], kinds["depthwise"]["depthwise_weight"]) == (2, 1)
    assert kinds["softmax"] >= collections.Counter(softmax=2, elementwise=1)
    assert kinds["conv3d"].keys() >= {"convolution_3d", "convolution_3d_input", "convolution_3d_weight"}
    assert "3D convolutions" in {kernel.unmeasured for kernel in kernels(costs["conv3d"])}


def test_attention_draws_its_dropout_mask_in_both_passes(costs):
    def draws(case):
        return [kernel.elements for kernel in kernels(costs[case]) if not kernel.launches]

    scores = 2 * 8 * 4096**2
    assert draws("flash") == draws("efficient_causal") == draws("cudnn_causal") == []
    assert (draws("efficient_dropout"), draws("flash_dropout")) == ([scores] * 2, [scores / 4] * 2)


def test_only_the_backward_pass_of_a_tf32_convolution_has_transposed_operands(costs):
    precisions = [kernel.precision for kernel in kernels(costs["tf32_conv"]) if kernel.flops]
    assert precisions == ["tf32", "tf32_transposed", "tf32_transposed"]


def test_a_broadcast_is_not_a_transposition(costs):
    assert [kernel.kind for case in ("broadcast", "transposition") for kernel in kernels(costs[case])] == [
        "strided",
        "transpose",
    ]


def test_a_compiled_kernel_that_works_in_place_reads_and_writes_that_tensor(script):
    def moved_bytes(**work):
        call = records.Call(0, "kernel::triton_poi_fused_gelu_0", [script.tensor(1000)] * 2, work, [])
        return cost_of(call, 1, BACKENDS).kernels[0].bytes

    assert (moved_bytes(loaded=[0, 1], stored=[0]), moved_bytes()) == (6000, 4000)


def test_a_4_bit_product_unpacks_its_weight_as_its_backward_pass_does(script):
    packed, rows = script.tensor(4096 * 4096 // 2, 1, dtype="uint8"), script.tensor(2048, 4096)
    calls = {"gemm_4bit": ([rows, packed], [rows]), "dequantize_4bit": ([packed], [script.tensor(4096, 4096)])}
    product, unpacking = (
        cost_of(records.Call(0, f"bitsandbytes::{name}", args, {}, outputs), 1, BACKENDS)
        for name, (args, outputs) in calls.items()
    )
    assert product.kernels[:1] == unpacking.kernels and unpacking.kernels[0].bytes == 2.5 * 4096**2
    assert product.kernels[1].flops == 2 * 2048 * 4096**2
    assert unpacking.host == {"python_operator": 1}


def test_waits(costs):
    waiting = {case for case, each in costs.items() if any(cost.waits for cost in each)}
    assert waiting == {"item", "mask", "download", "upload"}


def test_the_calibration_s_block_is_counted_rightly(costs):
    def host(case):
        return sum((collections.Counter(cost.host) for cost in costs[case]), collections.Counter())

    assert host("two_blocks") - host("one_block") == HOST_BLOCK


def test_the_calibration_times_every_precision(trace):
    assert "MEASURED fp32 tf32 fp16 bf16" in trace.output_tail


def test_tf32_is_seen_when_an_update_comes_before_the_first_backward_pass():
    script = """
import torch
torch.backends.cuda.matmul.allow_tf32 = True
weight = torch.ones(8, device="cuda", requires_grad=True)
weight.grad = torch.zeros_like(weight)
torch.optim.Adam([weight]).step()
weight.sum().backward()
"""
    request = Request(command=(sys.executable, "-c", script), card=find_card("rtx-3090"))
    trace = virtual.capture(request, threading.Event())
    assert trace.processes[0].backends.matmul_tf32
