"""Finds a model's repeated layers, so that their memory is summed under one name."""

import collections
import functools
import re
from collections.abc import Mapping

import numpy as np

from traincast.memory.timeline import MemoryTimeline

# As in `3`, `layer3`, `encoder_layer_3` and `Mixed_5b`, but not a kernel's size, as in `branch3x3`.
_INDEX = re.compile(r"(?<!\dx)(?<!\d)\d+(?!\d|x\d)(?:[a-z]$)?")
_MIN_LIKE_LEAVES = 3  # two, such as an MLP's `fc1` and `fc2`, are parts of a layer


def summed_names(*timelines: MemoryTimeline) -> Mapping[str, str]:
    """For each module, its name with `*` for the index of each repeated layer on its path.

    `layers.encoder_layer_3.mlp.0` becomes `layers.encoder_layer_*.mlp.0`. A module with no layers of its own is
    repeated only where several siblings have the same size.
    """
    sizes = [_sizes(timeline) for timeline in timelines]
    paths = _paths(frozenset(module for each in sizes for module in each))
    repeated = set(paths.repeated_containers)
    for siblings in paths.like_leaves:
        alike = collections.defaultdict(list)
        for path in siblings:
            alike[tuple([each.get(path) for each in sizes])].append(path)
        repeated.update(path for same in alike.values() if len(same) >= _MIN_LIKE_LEAVES for path in same)
    return _summed(paths, frozenset(repeated))


class _Paths:
    """What the modules' names alone show, which is the same at every batch."""

    def __init__(self, modules: frozenset[str]) -> None:
        self.modules, self.containers = modules, set[str]()
        for path in modules:
            while "." in path and (path := path.rpartition(".")[0]) not in self.containers:
                self.containers.add(path)
        alike = collections.defaultdict(list)
        for path in self.containers | modules:
            parent, dot, name = path.rpartition(".")
            if dot:
                alike[path in self.containers, parent, _starred(name)].append(path)
        groups = [(are_containers, paths) for (are_containers, _, _), paths in alike.items() if len(paths) > 1]
        self.repeated_containers = [path for are_containers, paths in groups if are_containers for path in paths]
        self.like_leaves = [paths for are_containers, paths in groups if not are_containers]


_paths = functools.lru_cache(maxsize=2)(_Paths)


@functools.lru_cache(maxsize=2)
def _summed(paths: _Paths, repeated: frozenset[str]) -> Mapping[str, str]:
    names: dict[str, str] = {}
    for path in sorted(paths.containers | paths.modules, key=len):
        parent, dot, name = path.rpartition(".")
        # A list of one block has no sibling, and must still count with the longer lists beside it.
        if path in repeated or (name.isdigit() and path in paths.containers):
            name = _starred(name)
        names[path] = names[parent] + dot + name if dot else name
    return {module: names[module] for module in paths.modules}


@functools.lru_cache(maxsize=1024)
def _starred(name: str) -> str:
    return _INDEX.sub("*", name)


def _sizes(timeline: MemoryTimeline) -> dict[str, tuple[int, int]]:
    """Each module's largest weight or, if it has none, its largest tensor."""
    modules, sizes_bytes, are_weights = timeline.modules, timeline.sizes_bytes, timeline.categories.are("parameters")
    weights, tensors = np.zeros((2, len(modules.names)), sizes_bytes.dtype)
    np.maximum.at(weights, modules.codes[are_weights], sizes_bytes[are_weights])
    np.maximum.at(tensors, modules.codes, sizes_bytes)
    largest = zip(modules.names, weights.tolist(), tensors.tolist(), strict=True)
    return {module: (weight, 0 if weight else tensor) for module, weight, tensor in largest if tensor}
