"""Runs each case once on the virtual GPU, between two waits."""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from traincast.workloads import calibration


def half(*shape):
    return torch.empty(*shape, device="cuda", dtype=torch.float16, requires_grad=True)


def layer(module, *shape, layout=torch.preserve_format):
    module, inputs = (
        module.to("cuda", torch.float16, memory_format=layout),
        half(*shape).detach().to(memory_format=layout),
    )
    return lambda: both_ways(module(inputs.requires_grad_()))


def both_ways(outputs):
    outputs = outputs[0] if isinstance(outputs, tuple) else outputs
    outputs.backward(torch.empty_like(outputs))


def attention(backend, causal, dropout=0.0):
    def run():
        parts = [half(2, 8, 4096, 64) for _ in "qkv"]
        with sdpa_kernel(backend):
            both_ways(functional.scaled_dot_product_attention(*parts, dropout_p=dropout, is_causal=causal))

    return run


def autocast_lstm():
    both_ways(nn.LSTM(256, 512, batch_first=True, device="cuda")(half(64, 100, 256).float()))


vector = half(1000).detach()
CASES = {
    "linear": layer(nn.Linear(1024, 4096), 8, 256, 1024),
    "unaligned": layer(nn.Linear(1024, 4097), 8, 256, 1024),
    "conv": layer(nn.Conv2d(64, 128, 3, padding=1), 8, 64, 32, 32),
    "channels_last": layer(nn.Conv2d(64, 128, 3, padding=1), 8, 64, 32, 32, layout=torch.channels_last),
    "conv1d": layer(nn.Conv1d(64, 128, 5, padding=2), 8, 64, 1024),
    "conv3d": layer(nn.Conv3d(64, 128, 3, padding=1), 2, 64, 16, 16, 16),
    "transposed": layer(nn.ConvTranspose2d(128, 64, 2, 2), 8, 128, 32, 32),
    "depthwise": layer(nn.Conv2d(64, 64, 3, padding=1, groups=64), 8, 64, 32, 32),
    "lstm": layer(nn.LSTM(256, 512, batch_first=True), 64, 100, 256),
    "autocast_lstm": torch.autocast("cuda")(autocast_lstm),
    "norms": layer(nn.Sequential(nn.GroupNorm(4, 8), nn.BatchNorm2d(8), nn.LayerNorm(8), nn.RMSNorm(8)), 8, 8, 8, 8),
    "softmax": layer(nn.Softmax(-1), 64, 200),
    "resampling": layer(nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Dropout()), 8, 8, 8, 8),
    "flash": attention(SDPBackend.FLASH_ATTENTION, False),
    "flash_causal": attention(SDPBackend.FLASH_ATTENTION, True),
    "efficient_causal": attention(SDPBackend.EFFICIENT_ATTENTION, True),
    "cudnn_causal": attention(SDPBackend.CUDNN_ATTENTION, True),
    "flash_dropout": attention(SDPBackend.FLASH_ATTENTION, False, 0.1),
    "efficient_dropout": attention(SDPBackend.EFFICIENT_ATTENTION, False, 0.1),
    "tf32_conv": lambda: both_ways(nn.Conv2d(64, 64, 3, device="cuda")(half(8, 64, 32, 32).float())),
    "broadcast": lambda: vector[:, None].expand(-1, 1000) / 2,
    "transposition": lambda: half(1000, 1000).detach().T.contiguous(),
    "item": lambda: vector.sum().item(),
    "mask": lambda: vector[vector > 0],
    "download": lambda: vector.cpu(),
    "upload": lambda: torch.ones(9).cuda(),
    "early_upload": lambda: torch.ones(9).pin_memory().cuda(non_blocking=True),
    "one_block": calibration.host_pass(1),
    "two_blocks": calibration.host_pass(2),
}

for case in CASES.values():
    torch.cuda.synchronize()
    case()
torch.cuda.synchronize()
print("\nCASES", *CASES)
print("MEASURED", *calibration.measure(256, 1024, duration_seconds=0)["matmul_seconds"])
sys.stdout.flush()
