"""Finds the script's modules and optimizers, and tells the trace which memory is theirs."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from .. import sites
from ..journal import journal
from ..patching import wrap
from ..virtual.operators import PLAIN_TYPES, tensors_in
from . import allocations

_MIN_FROZEN_SHARE = 0.01  # a fixed kernel or table here and there is not a backbone

# By id, since a module that is also a dataclass cannot be hashed.
_modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
embeddings: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
stepped: weakref.WeakSet[Any] = weakref.WeakSet()


def find_modules(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """Remembers each module that is made.

    Frozen encoders and EMA copies are in no optimizer, and may never be called.
    """
    original(module, *args, **kwargs)
    _modules[id(module)] = module
    if isinstance(module, torch.nn.Embedding):
        embeddings[id(module)] = module


def find_optimizers(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    """Remembers each optimizer that is made.

    A run is not steady until each of its optimizers has taken steps.
    """
    original(optimizer, *args, **kwargs)
    optimizers[id(optimizer)] = optimizer


def unused_optimizers() -> list[Any]:
    return [optimizer for optimizer in optimizers.values() if optimizer not in stepped]


def name_of(optimizer: Any) -> str:
    return type(optimizer).__name__ if isinstance(optimizer, torch.optim.Optimizer) else str(optimizer.name)


def parameter_ids() -> set[int]:
    """Returns the ids of every module's parameters."""
    return {id(each) for module in list(_modules.values()) for each in module._parameters.values()}


def outermost_modules() -> list[Any]:
    """Returns the modules that are no part of another."""
    modules = list(_modules.values())
    children = {id(child) for module in modules for child in module._modules.values()}
    return [module for module in modules if id(module) not in children]


def has_frozen_part() -> bool:
    """Whether more than a trifle of the parameters on the card is frozen, whether or not an optimizer holds it."""
    counts = {True: 0, False: 0}
    with torch._C.DisableTorchFunction():
        for module in list(_modules.values()):
            for each in tensors_in(module._parameters.values()):
                if each.is_cuda and each.is_floating_point():
                    counts[each.requires_grad] += each.numel()
    return counts[False] > _MIN_FROZEN_SHARE * counts[True]


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def frozen_parameters() -> list[Any]:
    """Returns the parameters on the card that an optimizer holds but has never trained, unless they are a trifle."""
    with torch._C.DisableTorchFunction():
        states = [(optimizer, optimizer.state) for optimizer in list(optimizers.values())]
        held = [(state, each) for optimizer, state in states for each in parameters_of(optimizer)]
        frozen = [
            parameter
            for state, parameter in held
            if parameter.is_cuda and not parameter.requires_grad and parameter.is_floating_point()
            if not state.get(parameter)
        ]
        frozen_count, held_count = sum(each.numel() for each in frozen), sum(each.numel() for _, each in held)
    return frozen if frozen_count > _MIN_FROZEN_SHARE * held_count else []


def record_frozen() -> None:
    """Records the frozen parameters, with the gradients and optimizer state that training them would add."""
    if frozen := frozen_parameters():
        states = [item for optimizer in list(optimizers.values()) for item in optimizer.state.items() if item[1]]
        with torch._C.DisableTorchFunction():
            state_bytes = sum(each.nbytes for _, state in states for each in nested_tensors(state) if each.is_cuda)
            trained = sum(parameter.numel() for parameter, _ in states if isinstance(parameter, torch.Tensor))
            count, gradient_bytes = sum(each.numel() for each in frozen), sum(each.nbytes for each in frozen)
        journal.write("frozen", count, gradient_bytes + round(count * state_bytes / max(trained, 1)))


def note_unquantized_experts() -> None:
    """Notes the size and type of stacked experts that are frozen but not quantized, in a model that otherwise is."""
    modules = list(_modules.values())
    if not any(type(each).__module__.startswith("bitsandbytes.") for each in modules):
        return
    owners = [each for each in modules if "expert" in type(each).__name__.lower()]
    with torch._C.DisableTorchFunction():
        weights = [each for owner in owners for each in tensors_in(owner._parameters.values()) if each.dim() == 3]
        plain = [each for each in weights if each.is_cuda and each.is_floating_point() and not each.requires_grad]
        if plain:
            size_bytes = sum(each.nbytes for each in plain)
            journal.note("unquantized-experts", f"{size_bytes} {str(plain[0].dtype).removeprefix('torch.')}")


def nested_tensors(state: Any) -> list[Any]:
    if isinstance(state, dict):
        if PLAIN_TYPES.issuperset(map(type, state.values())):  # as most optimizers have it
            return list(state.values())
        return [tensor for item in state.values() for tensor in nested_tensors(item)]
    return tensors_in([state])


def tag_model_memory() -> None:
    modules = list(_modules.values())
    children = {id(child) for module in modules for child in module._modules.values()}
    owners = {}
    for module in modules:
        if id(module) not in children and sites.known_name(module) is None:
            sites.name_modules(module)
    with torch._C.DisableTorchFunction():
        for module in modules:
            if not (module._parameters or module._buffers):
                continue
            name = sites.known_name(module) or type(module).__name__
            parameters = tensors_in(module._parameters.values())
            owners.update(dict.fromkeys(map(id, parameters), name))
            scales = [vars(p.quant_state) for p in parameters if getattr(p, "quant_state", None)]
            held = parameters + tensors_in(module._buffers.values())
            held += nested_tensors(dict(enumerate(scales))) if scales else []
            allocations.tag("parameters", name, held)
            allocations.tag("gradients", name, tensors_in([p.grad for p in parameters if p.is_leaf]))
        for optimizer in list(optimizers.values()):
            state = optimizer.state
            for parameter in parameters_of(optimizer):
                name = owners.get(id(parameter), "")
                if not name:
                    allocations.tag("parameters", name, [parameter])
                    allocations.tag("gradients", name, tensors_in([parameter.grad]))
                allocations.tag("optimizer_state", name, nested_tensors(state.get(parameter)))


def install() -> None:
    wrap(torch.nn.Module, "__init__", find_modules)
    wrap(torch.nn.Module, "__setstate__", find_modules)
    wrap(torch.optim.Optimizer, "__init__", find_optimizers)
