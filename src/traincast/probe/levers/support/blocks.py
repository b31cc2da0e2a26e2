"""Finds a model's repeated blocks, which are what gets checkpointed or sharded."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import torch

from . import networks

_CONTAINERS = (torch.nn.ModuleList, torch.nn.Sequential)


def is_trained(module: Any) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _repeated(path: str, module: Any) -> list[tuple[str, Any]]:
    """Returns the children that have layers of their own, and a sibling of the same class."""
    blocks = [(name, child) for name, child in networks.children(path, module) if child._modules and is_trained(child)]
    counts = collections.Counter(type(child) for _, child in blocks)
    return [(name, child) for name, child in blocks if counts[type(child)] > 1]


def _is_stack(module: Any) -> bool:
    is_never_called = isinstance(module, (torch.nn.ModuleList, torch.nn.ModuleDict))
    return is_never_called or (isinstance(module, _CONTAINERS) and bool(_repeated("", module)))


def _blocks(path: str, module: Any, parents: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yields the outermost repeated blocks under a module of the `parents` class, with how to write them in a list."""
    repeated = _repeated(path, module) if isinstance(module, parents) else []
    chosen = {name: child for name, child in repeated if not _is_stack(child)}
    if chosen and isinstance(module, _CONTAINERS) and len(chosen) == len(module):
        yield f"*{path}", list(chosen.values())
        return
    for name, child in networks.children(path, module):
        yield from [(name, [child])] if name in chosen else _blocks(name, child, parents)


def repeated_blocks(path: str, model: Any) -> tuple[str, list[Any]]:
    """Returns the outermost repeated blocks that are trained: as a list is written in Python, and themselves."""
    found = list(_blocks(path, model, _CONTAINERS)) or list(_blocks(path, model, torch.nn.Module))
    return f"[{', '.join(name for name, _ in found)}]", [block for _, blocks in found for block in blocks]
