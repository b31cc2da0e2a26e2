"""The parts of torch.distributed that `import torch` leaves out: torchrun, DTensor, FSDP and ZeRO."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any

import torch

from .. import settings
from ..journal import journal
from ..patching import wrap, wrap_if_present
from ..ranks.launchers import become_rank_zero
from ..ranks.strategies import count_as_parameters
from ..virtual import dispatch


def launch_rank_zero_only(api: Any) -> None:
    """Makes torchrun start rank 0 alone.

    Its agent, which Accelerate uses too, would wait for the other machines, and call them.

    Tested by test_sixty_four_ranks_are_the_work_of_two.
    """
    wrap(api, "launch_agent", _launch_agent)


def _launch_agent(original: Any, config: Any, entrypoint: Any, args: list[Any], **options: Any) -> dict[int, Any]:
    per_machine, machines = config.nproc_per_node, config.max_nodes
    if machines == 1 and per_machine in (settings.GPUS_PER_MACHINE, settings.GPU_COUNT):
        per_machine, machines = settings.GPUS_PER_MACHINE, settings.GPU_COUNT // settings.GPUS_PER_MACHINE
    become_rank_zero(per_machine, machines)
    os.environ.update(
        ROLE_NAME=config.role,
        TORCHELASTIC_RUN_ID=config.run_id or "none",
        TORCHELASTIC_MAX_RESTARTS=str(config.max_restarts),
    )
    if callable(entrypoint):
        return {0: entrypoint(*args)}
    if exit_code := subprocess.call([entrypoint, *(str(word).replace("${local_rank}", "0") for word in args)]):
        sys.exit(128 - exit_code if exit_code < 0 else exit_code)
    return {0: None}


def disable_probe_in_shape_inference(module: Any) -> None:
    """Switches the probe's dispatch key off while DTensor works out an operator's shapes.

    It does so on fake tensors, whose dispatch trips over the key.

    Tested by test_tensor_parallel_ranks_share_their_samples.
    """

    def propagate(original: Any, *args: Any, **kwargs: Any) -> Any:
        with dispatch.intercepting(False):
            return original(*args, **kwargs)

    for method in ("_propagate_tensor_meta", "_propagate_tensor_meta_non_cached"):
        wrap_if_present(module, f"ShardingPropagator.{method}", propagate)


def note_fsdp(module: Any) -> None:
    """Notes that the script uses FSDP, and whether it offloads.

    FSDP can be told not to shard, and is then plain data parallelism.

    Tested by test_each_strategy_is_noted.
    """

    def init(original: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        original(model, *args, **kwargs)
        journal.note("strategy", "ddp" if model.sharding_strategy.name == "NO_SHARD" else "fsdp")
        if model.cpu_offload.offload_params:
            journal.note("offload")

    wrap_if_present(module, "FullyShardedDataParallel.__init__", init)


def label_fsdp_weights(module: Any) -> None:
    """Counts what FSDP gathers as parameters.

    It lives for one pass, and would otherwise be taken for activations.

    Tested by test_gathered_weights_count_as_parameters.
    """
    wrap_if_present(module, "FlatParamHandle.unshard", count_as_parameters)


def note_fsdp2(module: Any) -> None:
    """Notes that the script uses FSDP2 and whether it offloads, and counts what it gathers as parameters.

    `fully_shard` is imported by name before it could be wrapped, so the group that it makes is wrapped instead.

    Tested by test_each_strategy_is_noted, test_gathered_weights_count_as_parameters.
    """

    def init(original: Any, group: Any, *args: Any, **kwargs: Any) -> None:
        original(group, *args, **kwargs)
        journal.note("strategy", "fsdp2")
        if any(parameter.offload_to_cpu for parameter in group.fsdp_params):
            journal.note("offload")

    wrap_if_present(module, "FSDPParamGroup.__init__", init)
    for method in ("unshard", "wait_for_unshard"):
        wrap_if_present(module, f"FSDPParamGroup.{method}", count_as_parameters)


def note_zero(module: Any) -> None:
    """Notes that the script uses torch's own ZeRO.

    It shards the optimizer's state, so that memory falls with more cards even under DDP.

    Tested by test_each_strategy_is_noted.
    """

    def init(original: Any, *args: Any, **kwargs: Any) -> None:
        journal.note("strategy", "zero1")
        original(*args, **kwargs)

    wrap_if_present(module, "ZeroRedundancyOptimizer.__init__", init)


def note_tensor_parallel(api: Any) -> None:
    """Notes how many ranks split each layer.

    They work on the same samples, and so do not multiply the batch.

    Tested by test_tensor_parallel_ranks_share_their_samples.
    """

    def parallelize(original: Any, module: Any, device_mesh: Any = None, *args: Any, **kwargs: Any) -> Any:
        mesh = device_mesh or torch.distributed.device_mesh._mesh_resources.get_current_mesh()
        journal.note("ranks-per-replica", str(mesh.size()))
        return original(module, device_mesh, *args, **kwargs)

    wrap(api, "parallelize_module", parallelize)
