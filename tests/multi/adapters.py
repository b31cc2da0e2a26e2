"""Trains a few wide layers, each with adapters beside frozen weights or with fp32 master weights, on any ranks."""

import os
import sys

import torch
from torch import distributed, nn
from torch.distributed import fsdp

WIDTH = 4096


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(WIDTH, WIDTH, bias=False).requires_grad_(False)
        self.down, self.up = nn.Linear(WIDTH, 16, bias=False), nn.Linear(16, WIDTH, bias=False)

    def forward(self, x):
        return self.frozen(x) + self.up(self.down(x))


class Layer(nn.Sequential):
    def __init__(self):
        super().__init__(*(Adapted() for _ in range(7)))


def is_unit(module):
    """As PEFT wraps a model: each layer, and each trained module apart."""
    return isinstance(module, Layer) or (isinstance(module, nn.Linear) and module.weight.requires_grad)


has_masters, has_ranks = sys.argv[1] == "masters", "RANK" in os.environ
with torch.device("cuda"):
    model = nn.Sequential(*(Layer() for _ in range(6))).bfloat16()
if has_masters:
    model.requires_grad_()
weights = list(model.parameters())
if has_ranks:
    distributed.init_process_group("nccl")
    if has_masters:
        model = nn.parallel.DistributedDataParallel(model)
    else:
        model = fsdp.FullyShardedDataParallel(model, auto_wrap_policy=fsdp.wrap.CustomPolicy(is_unit))
trained = [each.detach().float() if has_masters else each for each in model.parameters() if each.requires_grad]
optimizer = torch.optim.SGD(trained)
for _ in range(4):
    model(
        torch.ones(2048 if has_masters else 8192, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    ).mean().backward()
    if has_masters:
        for master, weight in zip(trained, weights, strict=True):
            master.grad = weight.grad.float()
    optimizer.step()
    model.zero_grad()
    torch.cuda.synchronize()
