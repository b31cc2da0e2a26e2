"""FSDP for a script that uses one card: it runs as rank 0 under torchrun, with its models sharded block by block."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from .. import settings
from ..patching import wrap
from ..ranks.launchers import become_rank_zero
from ..recording import models
from ..sites import script_line
from .support import networks, spelling, trainers
from .support.blocks import repeated_blocks
from .support.state import LeverState

lever = LeverState("fsdp")

_MACHINES = settings.GPU_COUNT // settings.GPUS_PER_MACHINE
_MAX_WHOLE_SHARE = 0.5  # of the card, for weights that may be put on it before they are sharded
_OTHER_CHANGES = (
    '# wherever the script names "cuda:0", write "cuda"\n'
    "# give the training DataLoader a DistributedSampler, in place of shuffle\n"
    "# save with torch.distributed.checkpoint, since each rank has only its shard"
)

_sharded: set[int] = set()
_has_other_trainer = False  # Lightning or Accelerate, which wrap the model themselves


def _home_of_fully_shard() -> Any:
    public = importlib.import_module("torch.distributed.fsdp")
    return public if hasattr(public, "fully_shard") else importlib.import_module("torch.distributed._composable.fsdp")


def _join_ranks(home: Any) -> None:
    lines = ["# at the top, before anything goes to the card", "import os", f"from {home.__name__} import fully_shard"]
    if not torch.distributed.is_initialized():
        torch.cuda.set_device(0)
        torch.distributed.init_process_group("nccl")
        lines += [
            'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))',
            'torch.distributed.init_process_group("nccl")',
        ]
    lever.note_change("\n".join(lines))


def _shard(model: Any, where: str) -> dict[int, Any]:
    """Shards the model, and returns what has taken the place of each parameter, by the old one's id."""
    home, name = _home_of_fully_shard(), spelling.name_of(model) or "model"
    if not _sharded:
        _join_ranks(home)
    networks.edit(model)  # while it has its own class
    bare = networks.unwrapped(model)
    written, blocks = repeated_blocks(name, bare)
    lever.note_change(
        f"# once {name}, the {type(bare).__name__}, is made and loaded: {where}\n"
        f"for part in {written[:-1]}{', ' * bool(blocks)}{name}]:\n"
        "    fully_shard(part)"
    )
    _sharded.update(map(id, model.modules()))
    replacements = {}
    for part in (*blocks, bare):
        before = [(each, key, old) for each in part.modules() for key, old in each._parameters.items()]
        home.fully_shard(part)
        for owner, key, old in before:
            if (new := owner._parameters[key]) is not old:
                replacements[id(old)] = new
                old.data = old.new_empty(0)  # the optimizer still holds it, as it would not in the changed script
    return replacements


def _is_ours() -> bool:
    return lever.is_wanted and not _has_other_trainer


def _shard_for_optimizer(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    """Shards each model that a new optimizer trains. Only now is it known to be complete, and to be trained."""
    original(optimizer, *args, **kwargs)
    if not _is_ours():
        return
    held = set(map(id, models.parameters_of(optimizer)))
    for model in models.outermost_modules():
        if id(model) not in _sharded and not held.isdisjoint(map(id, model.parameters())):
            replacements = _shard(model, f"before its parameters are listed for the optimizer at {script_line()}")
            for group in optimizer.param_groups:
                group["params"][:] = [replacements.get(id(each), each) for each in group["params"]]
    if _sharded:
        lever.note_change(_OTHER_CHANGES)


def _shard_if_too_large(model: Any, dtype: Any) -> None:
    """Shards a model that is on its way to the card, if it would take much of that whole."""
    on_host = [each for each in model.parameters() if each.is_cpu]
    size_bytes = sum(each.numel() * (dtype or each.dtype).itemsize for each in on_host)
    is_large = size_bytes > _MAX_WHOLE_SHARE * torch.cuda.get_device_properties(0).total_memory
    if is_large and _is_ours() and repeated_blocks("", model)[1]:
        cast = f", and after .to({dtype})" if dtype else ""
        _shard(model.to(dtype) if dtype else model, f"before its move to the card at {script_line()}{cast}")


def _to(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
    if device is not None and device.type == "cuda":
        _shard_if_too_large(model, dtype)
    return original(model, *args, **kwargs)


def _cuda(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    _shard_if_too_large(model, None)
    return original(model, *args, **kwargs)


def _in_training_arguments(arguments: Any) -> None:
    if lever.offer():
        is_a_switch = hasattr(arguments, "_apply_legacy_fsdp_to_config")  # the options were words until then
        switches: dict[str, Any] = {"fsdp": True if is_a_switch else "full_shard auto_wrap"}
        if settings.BATCH and LeverState("accumulation").value is None:
            switches["per_device_train_batch_size"] = settings.BATCH
        trainers.set_training_arguments(lever, arguments, **switches)


def _notice_other_trainer(*arguments: Any) -> None:
    global _has_other_trainer
    _has_other_trainer = True


def _offer(model: Any) -> None:
    if not _has_other_trainer and models.optimizers:
        lever.offer()


def install() -> None:
    networks.on_new_model.append(_offer)
    trainers.on_training_arguments.append(_in_training_arguments)
    trainers.on_lightning_arguments.append(_notice_other_trainer)
    trainers.on_accelerator.append(_notice_other_trainer)
    if lever.is_wanted:
        become_rank_zero(settings.GPUS_PER_MACHINE, _MACHINES)
        machines = f"--nnodes {_MACHINES} " if _MACHINES > 1 else ""
        lever.note_change(f"# start the script with torchrun {machines}--nproc-per-node {settings.GPUS_PER_MACHINE}")
        wrap(torch.optim.Optimizer, "__init__", _shard_for_optimizer)
        wrap(torch.nn.Module, "to", _to)
        wrap(torch.nn.Module, "cuda", _cuda)
